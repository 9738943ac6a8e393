"""`sp.simulate`: the labeling loop, with an oracle in place of a person."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssl_prob.api.fit import fit
from ssl_prob.api.fit_program import binary_on
from ssl_prob.api.grades import require_known_order
from ssl_prob.api.select import OwnStrategy, select
from ssl_prob.api.select_input import by_column
from ssl_prob.arguments import one_of, whole
from ssl_prob.errors import ignoring_warning
from ssl_prob.estimation.measures import measures
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Rows, count_rows
from ssl_prob.features.pretrained.model import pretrained
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.reading import Targets, is_sure, read_labels, stated_order
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.progress import counting
from ssl_prob.runtime.reuse import Reusable
from ssl_prob.selection.strategies import STRATEGIES

Chooser = str | OwnStrategy
ALL = "all"


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """Learning curves. `runs` has a row for each strategy, run, number of labels and task."""

    runs: pd.DataFrame

    def table(self, measure: str | None = None, task: Any = ALL) -> pd.DataFrame:
        """The mean and sd over runs, by number of labels. `task` is a column of the oracle, or their micro-average."""
        scores = self.runs.columns[4:].tolist()
        measure = scores[0] if measure is None else one_of("measure", measure, scores)
        if task not in (tasks := self.runs["task"].unique().tolist()):
            raise ValueError(f"task must be one of {tasks}, not {task!r}.")
        groups = self.runs[self.runs["task"] == task].groupby("strategy", sort=False)
        columns = {name: runs.groupby("labels")[measure].agg(["mean", "std"]) for name, runs in groups}
        return pd.concat(columns, axis=1).fillna(0.0)

    def plot(self, measure: str | None = None, task: Any = ALL, ax: Any = None) -> Any:
        """A curve for each strategy, with bars of one sd. Returns the axes."""
        table = self.table(measure, task)
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        for name in table.columns.unique(0):
            ax.errorbar(table.index, table[name, "mean"], table[name, "std"], marker="o", ms=3, capsize=2, label=name)
        ax.set(xlabel="labels", ylabel=measure or self.runs.columns[4])
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        head = f"Test {self.runs.columns[4]} over {self.runs['run'].nunique()} runs"
        return f"{head}\n{self.table().to_string(float_format='{:.4g}'.format)}"


class Trial(NamedTuple):
    model: Model | str
    X: Reusable[Rows]
    ask: Callable[[np.ndarray], np.ndarray]  # positions -> (positions, tasks)
    classes: list[Any]  # of each task; None for a regression
    options: dict[str, Any]

    def fitted(self, y: np.ndarray, task: int, start: Fitted | None = None) -> Fitted:
        with ignoring_warning("No row is labeled"):  # a random start may well lack a rare class
            warm = None if isinstance(self.model, str) else start
            return fit(self.model, self.X, y[:, task], **{"classes": self.classes[task], "start": warm} | self.options)

    def rounds(
        self, chooser: Chooser, tasks: list[int], y: np.ndarray, fits: list[Fitted], sizes: Sequence[int], seed: int
    ) -> Iterator[list[Fitted]]:
        """The fits of these tasks at each size, when they share their labeled rows."""
        y = y.copy()
        yield fits
        for n, round_seed in zip(np.diff(sizes), np.random.SeedSequence(seed).generate_state(len(sizes)), strict=False):
            asker, known = (fits, y[:, tasks]) if len(tasks) > 1 else (fits[0], y[:, tasks[0]])
            rows = select(asker, self.X, known, int(n), strategy=chooser, seed=int(round_seed)).indices
            y[rows] = self.ask(rows)
            fits = [self.fitted(y, task, start) for task, start in zip(tasks, fits, strict=True)]
            yield fits


def simulate(
    model: Model | str,
    X: Rows,
    oracle: Any,
    X_test: Rows,
    y_test: Targets,
    sizes: Sequence[int],
    *,
    strategies: Sequence[Chooser] | Mapping[str, Chooser] = ("auto", "random"),
    runs: int = 5,
    seed: int = 0,
    first: Any = None,
    shared: bool = True,
    **options: Any,
) -> Curves:
    """Fit, select, label and fit again from the last fit, scoring each fit on a test set.

    Args:
        oracle: the true label of each row of X, or a function from positions in X to their labels. It may have a
            column for each of several tasks, as `y_test` then does.
        sizes: the rising numbers of labels to fit at. In a run, every strategy starts from the same random rows.
        strategies: what `sp.select` takes as its strategy, names and functions alike, as a list or by name.
        first: the positions of the first `sizes[0]` labels, in place of random ones.
        shared: several tasks share each batch; otherwise each selects for itself.
        options: for `sp.fit`.

    Example:
        >>> import ssl_prob as sp
        >>> from sklearn.datasets import load_iris
        >>> X, species = load_iris(return_X_y=True)
        >>> curves = sp.simulate(sp.models.gaussian(), X[::2], species[::2], X[1::2], species[1::2], [9, 15], runs=1)
        >>> curves.table().index.tolist()
        [9, 15]
    """
    choosers, n_rows, tests = _by_name(strategies), count_rows(X), by_column(y_test)
    _check(choosers, sizes, first, n_rows, runs, seed)
    check_indexes(X, oracle=oracle)
    check_indexes(X_test, y_test=y_test)
    if not all(is_sure(column, count_rows(X_test)).all() for column in tests):
        raise ValueError("y_test has blanks or a OneOf. Keep only its rows with a sure label.")
    if options.get("encoder") is not None:
        options["encoder"] = pretrained(options["encoder"])  # so that a function's vectors last
    pool = Reusable(X)
    test_rows = Reusable(X_test)
    trial = Trial(
        model, pool, _asker(oracle, n_rows, len(tests)), _classes(model, pool, oracle, tests, options), options
    )
    tasks, records = list(range(len(tests))), []
    names = list(getattr(y_test, "columns", tasks))
    with counting("Simulating", "rounds", runs * len(choosers) * len(sizes)) as advance:
        for run in range(seed, seed + runs):
            start = np.random.default_rng(run).choice(n_rows, sizes[0], replace=False) if first is None else first
            y = np.full((n_rows, len(tasks)), None)
            y[start] = trial.ask(np.asarray(start))
            fits = [trial.fitted(y, task) for task in tasks]
            if "classes" not in options:
                for fitted, test in zip(fits, tests, strict=True):
                    require_known_order(fitted, X, test)
            for name, chooser in choosers.items():
                groups = [tasks] if shared else [[task] for task in tasks]
                loops = [trial.rounds(chooser, group, y, [fits[t] for t in group], sizes, run) for group in groups]
                for size, *current in zip(sizes, *loops, strict=True):
                    scores = _scores([f for group in current for f in group], test_rows, tests, names)
                    where = {"strategy": name, "run": run, "labels": size}
                    records += [{**where, "task": task, **score} for task, score in scores.items()]
                    advance()
    return Curves(pd.DataFrame(records))


def _by_name(strategies: Chooser | Sequence[Chooser] | Mapping[str, Chooser]) -> dict[str, Chooser]:
    if isinstance(strategies, Mapping):
        return dict(strategies)
    listed = [strategies] if isinstance(strategies, str) or callable(strategies) else list(strategies)
    named = {getattr(s, "__name__", type(s).__name__) if callable(s) else s: s for s in listed}
    if any(s not in named.values() for s in listed):
        raise ValueError('Two strategies have one name. Name each: strategies={"first": ..., ...}.')
    return named


def _scores(fits: list[Fitted], X: Rows, tests: list[Targets], names: list[Any]) -> dict[Any, dict[str, float]]:
    parts = {ALL: slice(None)} | {name: slice(i, i + 1) for i, name in enumerate(names) if len(names) > 1}
    if fits[0].classes is None:
        squares = [np.square(f.predict(X) - np.asarray(y, float)) for f, y in zip(fits, tests, strict=True)]
        return {name: {"rmse": float(np.sqrt(np.mean(squares[part])))} for name, part in parts.items()}
    truth = [f.labels(y, len(y)).codes for f, y in zip(fits, tests, strict=True)]
    p = [f.predict_proba(X) for f in fits]
    return {name: measures(truth[part], p[part]) for name, part in parts.items()}


def _asker(oracle: Any, n_rows: int, n_tasks: int) -> Callable[[np.ndarray], np.ndarray]:
    if not callable(oracle) and count_rows(oracle) != n_rows:
        raise ValueError(f"oracle has {count_rows(oracle)} labels, but X has {n_rows} rows.")
    table = None if callable(oracle) else np.array(oracle, dtype=object)

    def ask(rows: np.ndarray) -> np.ndarray:
        answers = np.array(oracle(rows), dtype=object) if table is None else table[rows]
        if answers.size != len(rows) * n_tasks or not is_sure(answers.ravel(), answers.size).all():
            raise ValueError(
                f"The oracle must give {n_tasks} label(s) for each row asked about, and no blank or OneOf."
            )
        return answers.reshape(len(rows), n_tasks)

    return ask


@in_float64
def _classes(model: Model | str, X: Rows, oracle: Any, tests: list[Targets], options: dict[str, Any]) -> list[Any]:
    """Declared from the start, so that a fit can begin where the last one ended."""
    binary = None if isinstance(model, str) else binary_on(model, X, options.get("encoder"))
    if "classes" in options or (binary and binary.regression):
        return [None] * len(tests)
    pools = [[]] * len(tests) if callable(oracle) else by_column(oracle)
    return [_classes_in(test, pool) for test, pool in zip(tests, pools, strict=False)]


def _classes_in(test: Targets, pool: Targets) -> Any:
    labels = [*test, *pool]
    found = read_labels(labels, len(labels), quiet=True).classes
    order = stated_order(test)
    return found if order is None else order[order.isin(found)].tolist()


def _check(choosers: dict[str, Chooser], sizes: Sequence[int], first: Any, n_rows: int, runs: int, seed: int) -> None:
    whole("runs", runs, 1)
    whole("seed", seed)
    for chooser in choosers.values() or [None]:
        if not callable(chooser):
            one_of("strategy", chooser, STRATEGIES)
    given = np.asarray(sizes)
    if given.ndim != 1 or given.dtype.kind not in "iu" or (np.diff(np.r_[0, given, n_rows + 1]) <= 0).any():
        raise ValueError(f"sizes must be rising whole numbers from 1 to {n_rows}, the rows of X, not {sizes!r}.")
    if first is not None and not len(first) == len(np.intersect1d(first, np.arange(n_rows))) == sizes[0]:
        raise ValueError(f"first must hold sizes[0] = {sizes[0]} different positions in X.")
