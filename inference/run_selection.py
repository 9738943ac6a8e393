"""A labeling loop on any program: fit, select, label, again. Random rows are the comparison.

python inference/run_selection.py models/probit.py --data cancer
"""

import any_model
import common
import numpy as np

import ssl_prob as sp
from ssl_prob.selection.strategies import STRATEGIES


def main() -> None:
    parser = any_model.options(__doc__)
    parser.add_argument("--rounds", type=common.positive, default=4)
    parser.add_argument("--batch", type=common.positive, default=5, help="labels a round (default 5)")
    parser.add_argument("--strategy", choices=STRATEGIES, default="auto")
    args = parser.parse_args()
    trial = any_model.trial(args)
    first = np.flatnonzero(~np.isnan(trial.y))
    sizes = np.unique(np.minimum(len(first) + args.batch * np.arange(args.rounds + 1), len(trial.y)))
    data, strategies = (
        (trial.x, trial.truth, trial.x_test, trial.y_test),
        {"selected": args.strategy, "random": "random"},
    )
    curves = sp.simulate(trial.model, *data, sizes, strategies=strategies, runs=1, seed=args.seed, first=first)
    print("Test accuracy\nlabels  selected  random")
    for labels, selected, random in curves.table().xs("mean", axis=1, level=1).itertuples():
        print(f"{labels:6}  {selected:7.1f}%  {random:5.1f}%")


if __name__ == "__main__":
    main()
