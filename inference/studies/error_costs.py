"""What a loop's predictions cost when one error costs nine times the other. All rows are simulated.

Two Gaussian classes in 10 columns, of which the costly one has 30% of 2,000 rows. Each loop gets 20 random labels
and four batches of 25. The cost is the mean over 20,000 new rows.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from inference.studies.promises import MODEL, classes
from ssl_prob.loop.events import OptionSet, to_record

COSTS = pd.DataFrame([[0, 1], [9, 0]])
APART, SHARE, COLUMNS = 2.0, 0.3, 10


def run(seed: int) -> Iterator[dict]:
    rng = np.random.default_rng(seed)
    X, truth = classes(rng, 2000, APART, SHARE, COLUMNS)
    new, real = classes(rng, 20_000, APART, SHARE, COLUMNS)
    y = np.where(np.arange(len(X)) < 20, truth, np.nan)
    log_odds = APART * (new.sum(1) / np.sqrt(COLUMNS) - APART / 2) + np.log(SHARE / (1 - SHARE))
    said = {"the best possible": 1 * (log_odds > np.log(1 / 9))}

    def labeled(costs: pd.DataFrame | None) -> sp.Loop:
        loop = sp.Loop(X, y, model=MODEL, classes=[0, 1], random_rows=range(20), seed=seed, error_costs=costs)
        for _ in range(4):
            rows = loop.ask(25)
            loop.tell(rows, truth[rows])
        return loop

    plain = labeled(None)
    said["no costs"] = plain.fit.predict(new)
    record = plain.to_record()
    record["events"].append(to_record(OptionSet("error_costs", [[1, 0, 9.0]])))
    said["costs after labeling"] = sp.Loop.from_record(X, record).fit.predict(new)
    said["costs from the start"] = labeled(COSTS).fit.predict(new)
    for case, predicted in said.items():
        yield {"case": case, "cost": COSTS.to_numpy()[real, predicted].mean(), "accuracy": np.mean(predicted == real)}


def main() -> None:
    args = common.options(__doc__, seeds=30, archive=False).parse_args()
    warnings.simplefilter("ignore", sp.FitWarning)  # a run that warns counts as any other
    runs = pd.DataFrame(row for seed in common.progress(range(args.seeds), "Runs") for row in run(seed))
    common.save(args.out, "error_costs", runs)
    common.show(runs.groupby("case", sort=False).agg(["mean", "sem"]).round(3), f"{args.seeds} runs")


if __name__ == "__main__":
    main()
