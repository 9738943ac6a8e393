"""MAP on any program: L-BFGS on all rows or, with --batch-size, Adam on minibatches.

python inference/run_map.py models/neural_network.py --data digits --labels 20 --batch-size 64
"""

import any_model
import common
import optax

import ssl_prob as sp


def main() -> None:
    parser = any_model.options(__doc__)
    parser.add_argument("--batch-size", type=common.positive)
    parser.add_argument("--learning-rate", type=float, default=0.01)
    args = parser.parse_args()
    trial = any_model.trial(args)
    minibatch = {"optimizer": optax.adam(args.learning_rate), "batch_size": args.batch_size} if args.batch_size else {}
    fit = sp.fit(trial.model, trial.x, trial.y, method="map", **minibatch)
    print(fit)
    print(f"Test accuracy {trial.accuracy(fit)}")


if __name__ == "__main__":
    main()
