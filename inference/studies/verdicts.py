"""Is the verdict right? Tied Gaussian EM at 40 labels on the table, business and KEEL suites.

The true effect is the test accuracy of the fit minus that of the same program on the labeled rows alone.
"""

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from inference.studies import table_suite
from ssl_prob.api.value import evidence

LABELS, LARGE = 40, 0.02


def one_run(split: table_suite.Split) -> dict:
    fits = [sp.fit(sp.models.gaussian("tied"), split.X, split.y, unlabeled_weight=weight) for weight in (1, 0)]
    both, alone = (np.mean(fit.predict(split.X_test) == split.y_test) for fit in fits)
    value = evidence(fits[0], split.X, split.y)  # `sp.value` without the promise, which is not tested here
    low, high = value.interval
    return {
        "effect": both - alone,
        "gain": value.gain,
        "verdict": value.verdict,
        "covered": low <= both - alone <= high,
        "width": high - low,
        "withheld": value.accuracy is None,
        "model flagged": any("model is probably wrong" in note for note in value.notes),
    }


def summary(runs: pd.DataFrame) -> pd.Series:
    large = runs[runs.effect.abs() > LARGE]
    calls, all_calls = large[large.verdict != "unclear"], runs[runs.verdict != "unclear"]
    return pd.Series(
        {
            "runs": len(runs),
            "mean effect": 100 * runs.effect.mean(),
            "mean gain": 100 * runs.gain.mean(),
            "large effects": len(large),
            "called": len(calls),
            "right": ((calls.verdict == "helps") == (calls.effect > 0)).sum(),
            "all calls": len(all_calls),
            "right sign": (np.where(all_calls.verdict == "helps", 1, -1) == np.sign(all_calls.effect)).sum(),
            "covered %": 100 * runs.covered[~runs.withheld].mean(),
            "withheld %": 100 * runs.withheld.mean(),
            "width": 100 * runs.width[~runs.withheld].mean(),
            "model flagged %": 100 * runs["model flagged"].mean(),
        }
    )


def main() -> None:
    args, found = table_suite.options(__doc__, seeds=5, names=table_suite.ALL).parse_args(), []
    for name in common.progress(args.names, "Tables"):
        table = table_suite.load(name, args.tables)
        found += [
            {"table": name, "seed": seed} | one_run(table_suite.split(table, seed, LABELS))
            for seed in table_suite.seeds(args)
        ]
    runs = pd.DataFrame(found)
    rows = {
        name: summary(own) for name, own in [*runs.groupby("table", sort=False), *table_suite.by_suite(runs).items()]
    }
    common.show(pd.DataFrame(rows).T.rename_axis("table").round(1), "Verdicts")
    common.save(args.out, "verdicts", runs)


if __name__ == "__main__":
    main()
