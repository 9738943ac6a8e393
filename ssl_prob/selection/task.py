"""A fitted program on a pool: how doubtful each row is, and the information in its label.

A score for every row is zero beyond this process's stretch of them. `ProcessGroup.leading` ranks such scores.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse
from scipy.special import logsumexp, softmax

from ssl_prob.inference.fitted import Fit
from ssl_prob.information.scores import Point, label_factor, point_at, response_directions
from ssl_prob.program.checks.bind import require_finite
from ssl_prob.program.densities.guide import BY_THE_BOUND
from ssl_prob.program.pool import Pool
from ssl_prob.program.responses import responses
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.selection.factors import Factors
from ssl_prob.selection.spaces import Space, member_space, space_at, written_out_space

TABLE = 2**21  # log probabilities that are held at once
NEAR = 0.3  # of the mean squared distance from the centre; within it, rows are not told apart by their distance


@dataclass(frozen=True, eq=False)
class Population:
    fit: Fit
    pool: Pool
    believed: np.ndarray | None = None  # log p(y | x) to use in place of the program's own, such as a blend's
    scale: float | None = None  # of its prior, if it is one of the logistic members of "auto"

    @functools.cached_property
    def point(self) -> Point:
        return point_at(self.fit.prior_on(self.pool), self.pool.path, self.fit.leaves)

    @functools.cached_property
    def impurity(self) -> np.ndarray:
        """Gini's 1 - Σ p², which is how much a label can say, apart from where its row lies."""
        return self.by_block(lambda rows: 1.0, len(self.pool)) if self.fit.program.regression else self.by_row(_gini)

    def impurity_of(self, rows: np.ndarray) -> np.ndarray:
        """For rows of any process."""
        return np.ones(len(rows)) if self.fit.program.regression else _gini(self._falling(rows))

    def predicted(self, rows: np.ndarray) -> np.ndarray:
        return logsumexp(self._log_joint(rows).reshape(len(rows), self.fit.program.n_classes, -1), axis=2).argmax(1)

    def restraint(self, rows: np.ndarray) -> np.ndarray:
        """Weights that give a far row no more information than a typical one.

        A linear predictor's grows with the squared distance, and a wrong model is most wrong far out. In other
        programs it need not grow at all.
        """
        if self.pool.path.name != "linear" or issparse(self.pool.x) or self.fit.program.regression:
            return np.ones(len(rows))
        centre, unit = self._typical
        return (1 + NEAR) / (NEAR + np.nansum(np.square((self.pool.x[rows] - centre) / unit), axis=1))

    @functools.cached_property
    def _typical(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre and units in which the mean squared distance is 1. A member's features have their units already."""
        sample = np.asarray(self.pool.x[:: len(self.pool) // 1024 + 1], float)
        centre = np.nansum(sample, 0) / np.maximum(np.sum(~np.isnan(sample), 0), 1)
        deviations = np.abs(np.nan_to_num(sample - centre))
        variance = np.square(deviations).mean(0)
        varies = deviations.max(0) > 1e-12 * np.abs(centre)
        unit = np.where(varies, 1.0 if self.scale else variance / np.maximum(deviations.mean(0), 1e-300), np.inf)
        return centre, unit * (np.sqrt(np.sum(variance / unit**2)) or 1.0)

    def by_row(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`function` of each row's class probabilities in falling order, in bounded memory."""
        return self.by_block(lambda rows: function(self._falling(rows)), TABLE // self.fit.program.n_states)

    def _falling(self, rows: np.ndarray | slice) -> np.ndarray:
        p = softmax(self._log_joint(rows), axis=1)
        return -np.sort(-p.reshape(len(p), self.fit.program.n_classes, -1).sum(2), axis=1)

    def by_block(self, score: Callable[[slice], np.ndarray | float], size: int) -> np.ndarray:
        scores, own = np.zeros(len(self.pool)), self.pool.stretch
        size = max(1, min(size, own.stop - own.start))
        for start in range(own.start, own.stop, size):
            start = min(start, own.stop - size)  # blocks of one size compile once
            scores[start : start + size] = score(slice(start, start + size))
        return scores

    def contrasts(self, space: Space, rows: np.ndarray) -> tuple[Factors, np.ndarray]:
        """The slopes of the log odds of each row's rivals against its likeliest class, and those log odds.

        Beyond `space.rank` rivals, the last stands for all the rest. A regression gives its factors and no odds.
        """
        program = self.fit.program
        n = len(rows)
        x = self.pool.x[rows]
        if program.regression:
            some = x if n else self.pool.x[:1]
            y, weight = responses(self.pool.path, self.fit.leaves, some, 0)
            return space.factors(self.point.given_x, x, response_directions(program, weight[:n]), y[:n]), np.zeros(
                (n, 0)
            )
        log_joint = self._log_joint(rows)
        size = program.n_states // program.n_classes
        by_class = logsumexp(log_joint.reshape(n, program.n_classes, size), axis=2)
        place = np.minimum(np.argsort(np.argsort(-by_class, axis=1), axis=1), space.rank).repeat(size, axis=1)
        grouped = np.where(place[:, None] == np.arange(space.rank + 1)[:, None], log_joint[:, None], -np.inf)
        logits = logsumexp(grouped, axis=2)
        within = np.exp(grouped - logits[..., None])
        directions = (within[:, 1:] - within[:, :1]) * (logits[:, 1:, None] > IMPOSSIBLE / 2)
        slopes = space.factors(self.point, x, directions, np.zeros(directions.shape[:2]))
        if not (np.isfinite(slopes.a).all() and np.isfinite(slopes.e).all()):
            raise ValueError(
                "The program's score is not finite at the fit. If a parameter lies on the edge of its support, give "
                'that site a firmer prior; or use strategy="margin", which needs no score.'
            )
        return slopes, logits[:, 1:] - logits[:, :1]

    def _log_joint(self, rows: np.ndarray | slice) -> np.ndarray:
        if self.believed is not None:
            return self.believed[rows]
        if len(self.pool) * self.fit.program.n_states <= TABLE:
            return self._table[rows]
        part = Pool(self.pool.path, self.pool.x[rows])
        return self._of(part) if len(part) else np.zeros((0, self.fit.program.n_states))

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return self._of(self.pool)

    def _of(self, pool: Pool) -> np.ndarray:
        table = self.fit.log_joint(pool)
        require_finite(table.max(1), pool)
        if self.fit.program.indicator:  # a row that is asked for has no label so far
            table[:, 1::2] = IMPOSSIBLE
        return np.maximum(table, IMPOSSIBLE, dtype=float)


def _gini(p: np.ndarray) -> np.ndarray:
    return (p[:, 1:] * (1 + p[:, :1] - p[:, 1:])).sum(1) + 1e-300  # no cancellation when p[0] is near 1


def probabilities(odds: np.ndarray) -> np.ndarray:
    """From the log odds against the first class, along the last axis."""
    return softmax(np.concatenate([np.zeros((*odds.shape[:-1], 1)), odds], axis=-1), axis=-1)


def informative(slopes: Factors, odds: np.ndarray) -> Factors:
    """G, from `Population.contrasts`."""
    return slopes.mixed(label_factor(probabilities(odds))[..., 1:]) if odds.shape[1] else slopes


@dataclass(frozen=True, eq=False)
class Task:
    """One question that a label answers. A batch serves the weighted sum of its tasks."""

    rows: Population
    labeled: np.ndarray  # a mask
    codes: np.ndarray
    marginal: Callable[[], np.ndarray]  # I_marginal as a matrix
    target: Population | None = None  # what I_p is the mean over, if not the pool
    weight: float = 1.0
    asker: int = 0  # which of the fits that share the batch it belongs to; a blend has several tasks
    rough: bool = False  # a member of a blend may be held in less detail
    quantity: np.ndarray | None = None  # (entries, parameters): the slopes of what is to be known, in place of I_p

    @functools.cached_property
    def space(self) -> Space:
        x, counts = self.rows.pool.x, self.rows.pool.counts
        n = counts[self.labeled].sum() + self.rows.fit.settings.unlabeled_weight * counts[~self.labeled].sum()
        n_rows = max(x.shape[0], len(self.target.pool) if self.target else 0)
        if self.quantity is not None:
            return written_out_space(self.rows.point, n, n_rows, self.marginal)
        if self.rough and self.rows.scale:
            return member_space(self.rows.scale, x.shape[1], self.rows.fit.program.n_classes, n_rows)
        return space_at(self.rows.point, x, n, n_rows, self.marginal)

    @property
    def notes(self) -> tuple[str, ...]:
        program = self.rows.fit.program
        notes = [] if program.call.guide is None else [BY_THE_BOUND]
        notes += self.space.notes
        if program.censored:
            notes.append("Each label counts for what it would say if it were not censored.")
        return tuple(notes)

    @functools.cached_property
    def promise(self) -> np.ndarray:
        """A cheap guess at each row's gain, for a shortlist. In a regression the outlying rows say most."""
        x = self.rows.pool.x
        if not self.rows.fit.program.regression:
            return self.rows.impurity * ~self.labeled
        if issparse(x):
            return self.rows.by_block(lambda rows: (x[rows] * x[rows]).sum(1) + 1e-300, TABLE) * ~self.labeled
        sample = np.ma.masked_invalid(np.asarray(x[:: max(1, len(x) // 4096)], float))
        size = TABLE // x.shape[1]
        mean = sample.mean(0).filled(0.0)
        sd = np.where(sample.ptp(0).filled(0.0) > 0, sample.std(0).filled(1.0), 1.0)
        return self.rows.by_block(lambda rows: 1 + np.nansum(np.square((x[rows] - mean) / sd), 1), size) * ~self.labeled
