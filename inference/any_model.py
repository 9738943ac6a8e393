"""What the three runners share: a program from a file of models/, and rows to try it on."""

import argparse
import runpy
from pathlib import Path
from typing import Any, NamedTuple

import common
import numpy as np
from sklearn import datasets

DATA = {
    "wine": datasets.load_wine,
    "iris": datasets.load_iris,
    "cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,  # pixel counts, for the models of counts
}


class Trial(NamedTuple):
    model: Any
    x: np.ndarray
    y: np.ndarray  # NaN where the label is hidden
    truth: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    def accuracy(self, fit: Any) -> str:
        return f"{np.mean(fit.predict(self.x_test) == self.y_test):.1%}"


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=program, help="FILE.py:FUNCTION, or FILE.py if the function has the file's name")
    parser.add_argument("--data", choices=DATA, default="wine", help="one of scikit-learn's tables (default wine)")
    parser.add_argument("--labels", type=common.positive, default=2, help="labeled rows a class (default 2)")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def program(text: str) -> Any:
    file, _, name = (text, "", Path(text).stem) if text.endswith(".py") else text.rpartition(":")
    if not Path(file).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {file or text}")
    found = runpy.run_path(file).get(name)
    if not callable(found):
        raise argparse.ArgumentTypeError(f"{file} defines no function {name}; name one as {file}:FUNCTION")
    return found


def trial(args: argparse.Namespace) -> Trial:
    """Hold out a third of the rows, and hide all but a few labels of the rest."""
    x, truth = DATA[args.data](return_X_y=True)
    rng = np.random.default_rng(args.seed)
    test, pool = np.split(rng.permutation(len(x)), [len(x) // 3])
    if args.labels > (most := np.bincount(truth[pool]).min()):
        raise SystemExit(f"The smallest class has {most} rows, so --labels can be at most {most}.")
    y, labeled = np.full(len(pool), np.nan), common.draw(rng, truth[pool], args.labels)
    y[labeled] = truth[pool][labeled]
    return Trial(args.model, x[pool], y, truth[pool], x[test], truth[test])
