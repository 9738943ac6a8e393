"""`sp.estimate` on a million rows with 1,000 given labels, beside the fit and the predictions that it rests on.

The two take turns in one process, after a first call of each.
"""

import time
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import ssl_prob as sp
from inference import common

LABELS, COLUMNS = 1000, 10


def regression(x0, x1, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([3]).to_event(1))
    with numpyro.plate("rows", x0.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=w[0] + w[1] * x0 + w[2] * x1), obs=y)


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def predictions(model, X, y) -> np.ndarray:
    return sp.fit(model, X, y).predict_proba(X)


def main() -> None:
    parser = common.options(__doc__, seeds=2, archive=False)
    parser.add_argument("--rows", type=common.positive, default=1_000_000)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    truth = 1 * (rng.random(args.rows) < 0.3)
    X = pd.DataFrame(rng.normal(size=(args.rows, COLUMNS)) + 0.7 * truth[:, None]).add_prefix("x")
    y = np.where(np.arange(args.rows) < LABELS, truth, np.nan)
    asked = {"counts": {}, "12 groups": {"groups": rng.integers(12, size=args.rows)}, "a program": {"of": regression}}
    lines = {}
    for name, model in {"auto": "auto", "logistic": sp.models.logistic()}.items():
        jobs = {"predictions": partial(predictions, model, X, y)}
        jobs |= {what: partial(sp.estimate, X, y, model=model, **options) for what, options in asked.items()}
        times = pd.DataFrame({what: seconds(job) for what, job in jobs.items()} for _ in range(args.seeds + 1))
        medians = times[1:].median()
        lines[name] = {"predictions, s": medians["predictions"], **medians[list(asked)] / medians["predictions"]}
    table = pd.DataFrame(lines).T.rename_axis("model")
    common.show(table.round(2), "An estimate's time over that of the predictions")
    common.save(args.out, "estimate", table)


if __name__ == "__main__":
    main()
