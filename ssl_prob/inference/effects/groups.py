"""Which groups a fit has seen, and the rows that belong to others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, issparse

from ssl_prob.inference.effects import sparsity
from ssl_prob.inference.effects.joint import Sites, rows_of
from ssl_prob.inference.objective import Objective
from ssl_prob.program.checks.unsound import unsound_rows
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, unconstrain
from ssl_prob.program.responses import mean_responses
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import Matrix, thinned

SAMPLE = 256  # rows on which a column is tried


@dataclass(frozen=True, eq=False)
class Grouping:
    """A column of x that picks a row's effects."""

    saved_as = "Grouping"

    column: int
    sites: tuple[int, ...]  # positions in `Effects.sites`
    codes: np.ndarray  # every value that it held in training
    picking: np.ndarray  # some of those that pick effects


@dataclass(frozen=True, eq=False)
class Effects:
    """What prediction needs to know beside the parameters."""

    saved_as = "Effects"

    sites: Sites
    seen: np.ndarray  # (effects,): the training rows said something about it
    groupings: tuple[Grouping, ...] = ()


def effects_of(sites: Sites, objective: Objective, params: Params, x: Matrix | None = None) -> Effects:
    """With the training rows `x`, labeled or not, it also finds the columns that hold the groups."""
    prior, owner = objective.prior, sparsity.owners(sites, objective.prior)
    u = np.asarray(unconstrain(prior, params))
    read = reads_of(sites, prior, objective.pool, u, objective.y, objective.weight)
    seen, tied = np.bincount(read.indices, minlength=len(owner)) > 0, sparsity.ties(sites, prior, u)
    for site in reversed(range(len(sites) - 1)):  # a school is seen through the classes that are sampled around it
        seen |= (owner == site) & (tied @ (seen & (owner > site)))
    return Effects(sites, seen, () if x is None or issparse(x) else tuple(_groupings(sites, objective, u, x)))


def reads_of(sites: Sites, prior: Prior, pool: Pool, u: np.ndarray, y: np.ndarray, weight: np.ndarray) -> csr_array:
    pool = pool.unlowered
    return sparsity.reads(sites, prior, pool.path, u, rows_of(pool, y, weight))[: len(pool)]


def unlabeled_reads(sites: Sites, prior: Prior, pool: Pool, params: Params) -> csr_array:
    """A regression's density is taken near each row's mean."""
    program, y = pool.path.program, np.zeros(len(pool), int)
    if program.regression:
        y = np.nan_to_num(mean_responses(pool, params), nan=1.0, posinf=1.0)
        y = np.round(y) if program.counts_y else y
    return reads_of(sites, prior, pool, np.asarray(unconstrain(prior, params)), y, np.ones(len(pool)))


def _groupings(sites: Sites, objective: Objective, u: np.ndarray, x: np.ndarray) -> Iterator[Grouping]:
    """With another row's value in such a column, a row reads wholly other effects of some site."""
    prior = objective.prior
    rng = np.random.default_rng(0)
    n = len(objective.pool)
    # As many rows as were fitted, if they are few, so that nothing compiles again.
    some = np.arange(n) if n <= 16 * SAMPLE else thinned(np.arange(n), SAMPLE)
    own, others = np.asarray(objective.pool.x[some], float), np.asarray(x[rng.integers(len(x), size=len(some))], float)
    by_site = csr_array(1.0 * (sparsity.owners(sites, prior)[:, None] == np.arange(len(sites))))

    def reads(rows: np.ndarray) -> csr_array:
        return reads_of(sites, prior, Pool(objective.path, rows), u, objective.y[some], objective.weight[some])

    before, pending = reads(own), [np.flatnonzero(~(np.floor(others) < others).any(0))]
    while pending:
        if not len(columns := pending.pop()):
            continue
        after = reads(np.where(np.isin(np.arange(x.shape[1]), columns), others, own))
        had, has, kept = ((pattern @ by_site).toarray() > 0 for pattern in (before, after, before * after))
        if not (moved := had & has & ~kept).any():
            continue
        if len(columns) > 1:
            pending += np.array_split(columns, 2)
        else:
            j, picked = int(columns[0]), tuple(np.flatnonzero(moved.any(0)).tolist())
            picking = np.unique([own[moved.any(1), j], others[moved.any(1), j]])
            yield Grouping(j, picked, np.unique(np.asarray(x[:, j], float)), picking)


def new_groups(effects: Effects, prior: Prior, pool: Pool, params: Params) -> np.ndarray:
    """(rows, groupings): the row's code is a gap, or is otherwise one for which the program has no effect."""
    new, owner = np.zeros((len(pool), len(effects.groupings)), bool), sparsity.owners(effects.sites, prior)
    if issparse(pool.x):
        return new
    for i, grouping in enumerate(effects.groupings):
        given, codes = pool.x[:, grouping.column], grouping.codes
        new[:, i] = ~np.where(np.isnan(given), np.isnan(codes).any(), np.isin(given, codes))
    unknown = new.copy()
    for i, grouping in enumerate(effects.groupings):
        if len(rows := np.flatnonzero(unknown[:, i])):
            x = with_stand_ins(effects, pool.x[rows], unknown[rows] & (np.arange(new.shape[1]) != i))
            read = unlabeled_reads(effects.sites, prior, Pool(pool.path, x), params)
            new[rows, i] = unsound_rows(prior.program, x) | ~(read @ np.isin(owner, grouping.sites))
    return new


def with_stand_ins(effects: Effects, x: Matrix, new: np.ndarray) -> Matrix:
    if not new.any():
        return x
    x = np.array(x, float)
    for grouping, rows in zip(effects.groupings, new.T, strict=True):
        x[rows, grouping.column] = grouping.picking[0]
    return x


def with_spare_codes(effects: Effects, x: Matrix, new: np.ndarray) -> Matrix:
    """Each new group under the code of one that these rows lack. Under the prior, one group is like another."""
    x = np.array(x, float) if new.any() else x
    for grouping, rows in ((g, rows) for g, rows in zip(effects.groupings, new.T, strict=True) if rows.any()):
        given, spare = x[rows, grouping.column], np.setdiff1d(grouping.picking, x[~rows, grouping.column])
        codes, group = np.unique(given, return_inverse=True)
        if np.isnan(given).any():
            raise ValueError(
                f"In row {np.flatnonzero(rows)[np.isnan(given)][0]} of X the group is missing, and the likelihood "
                "depends on which rows share one. Fill it in, or leave the row out."
            )
        if len(codes) > len(spare):
            raise ValueError(
                f"X holds more groups than the sites {list(effects.sites)} have entries. Pass the groups in several "
                "parts, and add up the results if no effect is shared between the parts."
            )
        x[rows, grouping.column] = spare[group]
    return x
