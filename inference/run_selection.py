"""A labeling loop on any program: fit, select, label, again. Random rows are the comparison.

python inference/run_selection.py models/probit.py --data cancer
"""

import any_model
import common
import numpy as np

import ssl_prob as sp


def main() -> None:
    parser = any_model.options(__doc__)
    parser.add_argument("--rounds", type=common.positive, default=4)
    parser.add_argument("--batch", type=common.positive, default=5, help="labels a round (default 5)")
    args = parser.parse_args()
    trial, rng = any_model.trial(args), np.random.default_rng(args.seed)
    selected, random = trial.y.copy(), trial.y.copy()
    print("Test accuracy\nlabels  selected  random")
    for rounds_left in range(args.rounds, -1, -1):
        fit, baseline = (sp.fit(trial.model, trial.x, y) for y in (selected, random))
        print(f"{fit.n_labeled:6}  {trial.accuracy(fit):>8}  {trial.accuracy(baseline):>6}")
        if rounds_left:
            asked = sp.select(fit, trial.x, selected, args.batch).indices
            drawn = rng.permutation(np.flatnonzero(np.isnan(random)))[: args.batch]
            selected[asked], random[drawn] = trial.truth[asked], trial.truth[drawn]


if __name__ == "__main__":
    main()
