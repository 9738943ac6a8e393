"""How much closer a coefficient gets when the rows are selected for it.

A logistic regression on five normal columns gets 40 random labels among 2,000 rows, and then 60 chosen ones.
"""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit

import ssl_prob as sp
from inference import common

ROWS, FIRST, CHOSEN = 2000, 40, 60
WEIGHTS = np.array([0.5, -1.0, 1.0, 0.0, 0.5])
CHOICES = {
    "random": {"strategy": "random"},
    "default": {},
    "for w[0]": {"quantity": "w[0]"},
    "for w[1]": {"quantity": "w[1]"},
}


def model(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 2.5).expand([x.shape[1]]).to_event(1))
    b = numpyro.sample("b", dist.Normal(0.0, 2.5))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w + b), obs=y)


def errors(seed: int, n_batches: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, len(WEIGHTS)))
    truth = 1.0 * (rng.random(ROWS) < expit(x @ WEIGHTS))
    start = np.where(np.arange(ROWS) < FIRST, truth, np.nan)
    first = sp.fit(model, x, start)
    found = {}
    for name, options in CHOICES.items():
        fit = first
        y = start.copy()
        for _ in range(n_batches):
            rows = sp.select(fit, x, y, CHOSEN // n_batches, seed=seed, **options).indices
            y[rows] = truth[rows]
            fit = sp.fit(model, x, y)
        found[name] = (fit.params["w"] - WEIGHTS)[:2]
    return found


def main() -> None:
    parser = common.options(__doc__, seeds=300, archive=False)
    parser.add_argument("--batches", type=common.positive, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", sp.FitWarning)  # a run that warns counts as any other
    seeds = common.progress(range(args.first_seed, args.first_seed + args.seeds), "Runs")
    runs = pd.concat(pd.DataFrame(errors(seed, args.batches), ["w[0]", "w[1]"]).T for seed in seeds)
    common.save(args.out, "quantity", runs)
    common.show(
        ((runs**2).groupby(level=0, sort=False).mean() ** 0.5).rename_axis("rows").round(3), "Root mean squared error"
    )


if __name__ == "__main__":
    main()
