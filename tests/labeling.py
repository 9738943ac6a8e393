"""A person at the command line: a table of pets, and a sheet to fill in."""

import json

import jax  # noqa: F401  (once it is loaded, the command line leaves the process and the user's cache alone)
import numpy as np
import pandas as pd
from typer.testing import CliRunner

from ssl_prob.cli import app


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


class Job:
    """Two Gaussian classes, `apart` standard deviations apart, of which the first rows are labeled."""

    def __init__(self, root, labeled=12, rows=120, apart=3.0, classes=("cat", "dog"), model="gaussian"):
        codes = np.arange(rows) % 2
        x = np.random.default_rng(0).normal(size=(rows, 2)) + np.outer(codes, [apart, 0])
        self.truth = {f"{i + 100:05}": classes[code] for i, code in enumerate(codes)}
        labels = [name if i < labeled else "" for i, name in enumerate(self.truth.values())]
        self.table = pd.DataFrame({"tag": list(self.truth), "size": x[:, 0], "mass": x[:, 1], "pet": labels})
        self.path, self.out = root / "pets.csv", root / "out"
        self.sheet = self.out / "to_label.csv"
        self.arguments = ["advise", self.path, "--label", "pet", "--id", "tag", "--out", self.out, "--model", model]

    def run(self, *options):
        self.table.to_csv(self.path, index=False)
        return run(*self.arguments, *options)

    def advise(self, n=4, *options):
        result = self.run("--next", n, "--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def answered(self):
        sheet = read_csv(self.sheet)
        return sheet.assign(pet=sheet["tag"].map(self.truth))

    def answer(self):
        self.answered().to_csv(self.sheet, index=False)

    def labels(self):
        return dict(read_csv(self.out / "labels.csv")[["tag", "pet"]].values)
