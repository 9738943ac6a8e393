"""The frames that `sp.estimate` and `loop.estimate` return."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ssl_prob.api.fit_program import program_on
from ssl_prob.arguments import confidence
from ssl_prob.errors import ProgramError
from ssl_prob.estimation import means
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.equation import Responses, Solution, solution_of
from ssl_prob.estimation.means import KnownNumbers
from ssl_prob.estimation.people import Fallibility, allowing
from ssl_prob.estimation.totals import (
    Known,
    Totals,
    all_totals,
    difference,
    group_totals,
    labels_for,
    random_width,
)
from ssl_prob.features.groups import Groups
from ssl_prob.features.matrix import Rows
from ssl_prob.labels.evidence import Name
from ssl_prob.labels.types import NumberType
from ssl_prob.program.pool import Pool
from ssl_prob.program.reading.read import require_program
from ssl_prob.program.trace import Model

COLUMNS = [*Range._fields, "worth"]


class Asked(NamedTuple):
    """What is to be estimated, checked before anything is fitted."""

    of: Model | None
    groups: Groups | None
    versus: int | None  # a position among the groups
    tail: float


class Answer(NamedTuple):
    """What is known of one question: that of the class, of a tag, or of the number."""

    known: Known | KnownNumbers
    classes: Sequence[Name] = ("mean",)  # those that have a line
    shown: slice = slice(1)  # and where they are among the question's
    fallibility: Fallibility | None = None  # of the people who gave the labels


class Figure(NamedTuple):
    """Of one group, or of all rows."""

    totals: Totals
    unit: int  # by which a total is divided to be shown
    plain_width: Callable[[np.ndarray], np.ndarray]  # of its share or mean, from so many plain labels of all the rows


class Lines(NamedTuple):
    group: int | None
    names: Sequence[Name]
    values: Range
    worth: np.ndarray


def asked_for(of: Model | None, groups: Groups | None, versus: Any, level: float, tags: bool) -> Asked:
    if of is not None:
        require_program(of)
    if of is not None and tags:
        raise ValueError("A program has one label a row, and y holds tags. Pass one tag's column of 0 and 1 as y.")
    if versus is not None and (groups is None or len(groups.names) < 2):
        raise ValueError("versus names the group that the others are compared with, so it needs two or more groups.")
    position = None if groups is None or versus is None else groups.position(versus)
    return Asked(of, groups, position, (1 - confidence("level", level)) / 2)


def table_of(asked: Asked, answers: Sequence[Answer], noun: str, X: Rows, seed: int) -> pd.DataFrame:
    if asked.of is None:
        noun = "statistic" if noun == NumberType.noun else noun
        parts = [lines for answer in answers for lines in _figures(asked, answer)]
    else:
        noun = "parameter"
        parts = list(_parameters(asked, answers[0], X, seed))
    parts.sort(key=lambda lines: lines.group or 0)
    names = [name for lines in parts for name in lines.names]
    index = pd.Index(names, name=noun)
    if (groups := asked.groups) is not None:
        # Codes keep the groups in their order, where text would be sorted.
        codes = [lines.group for lines in parts for _ in lines.names]
        inner, levels = pd.factorize(index)
        index = pd.MultiIndex(
            [pd.Index(groups.names, tupleize_cols=False), levels], [codes, inner], names=[groups.title, noun]
        )
    values = np.concatenate([np.zeros((4, 0)), *([*lines.values, lines.worth] for lines in parts)], axis=1)
    return pd.DataFrame(values.T, index, COLUMNS).astype({"worth": int})


def _figures(asked: Asked, answer: Answer) -> Iterator[Lines]:
    """Each class's rows, or the label's mean."""
    known, classes, shown, fallibility = answer
    groups = None if asked.groups is None else asked.groups.rows()
    if isinstance(known, KnownNumbers):
        by_group = _means(known, groups, asked.tail)
    else:
        by_group = _counts(known, groups, fallibility, asked.tail)
    n_rows = sum(each.totals.n_rows for each in by_group)

    def lines(group: int | None, values: Range, width: np.ndarray, plain: Sequence[Figure]) -> Lines:
        labels = labels_for(width, lambda n: np.linalg.norm([each.plain_width(n) for each in plain], axis=0), n_rows)
        return Lines(group, classes, Range(*np.array(values)[:, shown]), labels[shown])

    for group, figure in enumerate(by_group):
        if asked.versus is None:
            counts, _, size = figure.totals
            values = Range(*np.array(counts) / figure.unit)
            yield lines(None if groups is None else group, values, (counts.high - counts.low) / size, [figure])
        elif group != asked.versus:
            other = by_group[asked.versus]
            found = difference(figure.totals, other.totals)
            yield lines(group, found, found.high - found.low, [figure, other])


def _counts(
    known: Known, groups: list[np.ndarray] | None, fallibility: Fallibility | None, tail: float
) -> list[Figure]:
    n_rows = len(known.p)

    def plain_width(totals: Totals, n: np.ndarray) -> np.ndarray:
        size = totals.n_rows
        return random_width(totals.counts.estimate / size, n * size / n_rows, size, tail) / size

    as_given = [all_totals(known, tail)] if groups is None else group_totals(known, groups, tail)
    found = allowing(as_given, known, groups, fallibility, tail)
    return [Figure(totals, 1, partial(plain_width, totals)) for totals in found]


def _means(known: KnownNumbers, groups: list[np.ndarray] | None, tail: float) -> list[Figure]:
    n_rows = len(known.y)

    def plain_width(spread: float, size: int, n: np.ndarray) -> np.ndarray:
        return means.plain_width(spread, n * size / n_rows, size, tail)

    spreads = map(means.spread_of, [known] if groups is None else map(known.within, groups))
    found = zip(means.group_totals(known, groups, tail), spreads, strict=True)
    return [Figure(totals, totals.n_rows, partial(plain_width, spread, totals.n_rows)) for totals, spread in found]


def _parameters(asked: Asked, answer: Answer, X: Rows, seed: int) -> Iterator[Lines]:
    assert asked.of is not None
    if isinstance(answer.known, KnownNumbers):
        if not means.spread_of(answer.known):
            raise ValueError("A program's parameters need labels that differ. Label more rows.")
        known, grid = means.on_grid(answer.known)
        pool = _bound_regression(asked.of, X)
        responses: Responses | None = Responses(grid, answer.known.y)
    else:
        known = answer.known
        pool, responses = _bound_classifier(asked.of, X, answer.classes)
    n_rows = len(pool)

    def lines(group: int | None, names: list[str], values: Range, variance: np.ndarray) -> Lines:
        """`variance` / n is that from n plain labels, of many rows."""
        unit = 2 * ndtri(1 - asked.tail) * np.sqrt(variance)
        width = np.where(unit > 0, values.high - values.low, 0.0)
        return Lines(group, names, values, labels_for(width, lambda n: unit * np.sqrt(1 / n - 1 / n_rows), n_rows))

    if asked.groups is None:
        found = solution_of(pool, known, responses, asked.tail, seed)
        yield lines(None, found.names, found.values, found.spread**2)
        return
    by_group = [
        solution_of(pool.take(rows), known.within(rows), responses and responses.within(rows), asked.tail, seed)
        for rows in asked.groups.rows()
    ]
    variances = [found.spread**2 * n_rows / size for found, size in zip(by_group, asked.groups.sizes, strict=True)]
    for group, found in enumerate(by_group):
        if asked.versus is None:
            yield lines(group, found.names, found.values, variances[group])
        elif group != asked.versus:
            apart = _apart(found, by_group[asked.versus])
            yield lines(group, found.names, apart, variances[group] + variances[asked.versus])


def _apart(one: Solution, other: Solution) -> Range:
    def totals(solution: Solution) -> Totals:
        return Totals(solution.values, np.zeros((2, len(solution.names))), 1)

    return difference(totals(one), totals(other))


def _bound(model: Model, X: Rows, n_classes: int) -> Pool:
    """The program on all the rows."""
    pool = program_on(model, X, n_classes)
    program = pool.path.program
    if program.indicator or program.call.guide is not None:
        what = "a site 'labeled'" if program.indicator else "a guide"
        raise ProgramError(f"`of` is a model of rows that all have their label, so it cannot have {what}. Remove that.")
    return pool


def _bound_regression(model: Model, X: Rows) -> Pool:
    pool = _bound(model, X, 2)
    if not pool.path.program.regression:
        raise ValueError("The y of this program is a class, but the labels are numbers. Give y a numeric distribution.")
    return pool


def _bound_classifier(model: Model, X: Rows, classes: Sequence[Name]) -> tuple[Pool, Responses | None]:
    """A regression takes classes that are numbers for its responses."""
    if len(classes) < 2:
        raise ValueError("A program's parameters need labels of two classes. Label more rows, or pass classes=[...].")
    pool = _bound(model, X, len(classes))
    program = pool.path.program
    if not program.regression:
        if program.n_classes != len(classes):
            raise ValueError(
                f"Site 'y' has {program.n_classes} values, but the labels have {len(classes)} classes. Give the "
                "program a keyword n_classes and size 'y' by it, or name every class with classes=[...]."
            )
        return pool, None
    if any(isinstance(name, str) for name in classes):
        raise ValueError(
            "The y of this program is a number, but the labels are text. Make it Categorical or Bernoulli."
        )
    return pool, Responses(np.array(classes, float))
