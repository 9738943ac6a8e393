"""Everything that "auto" learns from numeric labels: their scale, each member's fit, and the members' weights.

It is one function of the labels. So a label is held out of all of it by calling that function without the label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ssl_prob.ensemble.numbers.members import Member
from ssl_prob.ensemble.numbers.ridge import solutions, spectrum_of, tuning_rows
from ssl_prob.ensemble.numbers.scales import Mean, Scale, mean_on, scales_for, spread_of
from ssl_prob.ensemble.numbers.spread import Spread, spread_from
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.transforms import Transform, through

LEAST_VALUES = 5  # distinct labels, to choose a scale
PRIOR_LABELS = 20.0  # what the members' prior weights are worth
SIGNALS = 1.0, 100.0  # over the noise: selection assumes that something, and not all, is left to learn
FAR = 4.0  # times the error that nine labels in ten are within
TO_BEND = 1.0  # log evidence by which a bent scale must beat the straight one


class Cases(NamedTuple):
    """The labeled rows. Copies of one row are one case, with their mean label."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # their mean is 1


def cases_of(y: np.ndarray, weights: np.ndarray, representative: np.ndarray) -> Cases:
    known = ~np.isnan(y)
    rows, case = np.unique(representative[known], return_inverse=True)
    totals = np.bincount(case, weights[known])
    return Cases(rows, np.bincount(case, weights[known] / totals[case] * y[known]), totals / totals.mean())


@dataclass(frozen=True, eq=False)
class Head:
    """A built-in member, fitted on each scale of the labels."""

    saved_as = "NumberHead"

    steps: tuple[Transform, ...]  # from its view to its features
    slopes: np.ndarray  # (features, scales)
    intercepts: np.ndarray
    means: tuple[Mean, ...]
    penalty: float  # on the last scale

    def features(self, z: Matrix) -> Matrix:
        return through(z, (self.steps,))[0]

    def predictions(self, z: Matrix) -> np.ndarray:
        """Return (scales, rows): the means of y."""
        scores = self.features(z) @ self.slopes + self.intercepts
        return np.array([mean(t) for mean, t in zip(self.means, scores.T, strict=True)])


@dataclass(frozen=True, eq=False)
class NumberBlend:
    saved_as = "NumberBlend"

    heads: tuple[Head, ...]
    shares: np.ndarray  # (heads, scales)
    own_shares: np.ndarray  # of the user's members
    spread: Spread

    def mean(self, seen: Sequence[Matrix], own: Sequence[np.ndarray]) -> np.ndarray:
        """`seen` are the built-in members' views of some rows, and `own` the means that the user's members give."""
        total = np.zeros(seen[0].shape[0])
        for head, shares, z in zip(self.heads, self.shares, seen, strict=True):
            if shares.any():
                total += shares @ head.predictions(z)
        for share, mean in zip(self.own_shares, own, strict=True):
            total += share * mean
        return np.maximum(total, self.spread.floor)

    def coordinates(self, members: Sequence[Member], seen: Sequence[Matrix]) -> np.ndarray:
        """Return features whose slopes are standard normal before any label, beside noise of variance 1."""
        selecting = [i for i, member in enumerate(members) if member.selects]
        parts = [np.full((seen[0].shape[0], 1), np.sqrt(SIGNALS[1]))]
        for head, z in ((self.heads[i], seen[i]) for i in selecting):
            parts.append(np.sqrt(np.clip(1 / head.penalty, *SIGNALS) / len(selecting)) * head.features(z))
        return np.hstack(parts)


def learn_blend(
    members: Sequence[Member], seen: Sequence[Matrix], cases: Cases, own: Sequence[np.ndarray]
) -> NumberBlend:
    """`own` are the user's members' held-out predictions of the cases."""
    rows, y, weights = cases
    seen = [z[rows] for z in seen]
    some = tuning_rows(seen[0])
    scales = _scales(seen[0][some], y[some], weights[some], scales_for(y))
    t = scales[-1](y)
    views = {member.effects: z for member, z in zip(members, seen, strict=True)}
    relevance = {effects: effects.relevance(z, t, weights) for effects, z in views.items() if effects}
    heads = []
    held_out = []
    for member, z in zip(members, seen, strict=True):
        head, on_scales = _head(member.steps(relevance[member.effects]) if member.effects else (), z, scales, cases)
        heads.append(head)
        held_out += on_scales
    predictions = np.array([*held_out, *own])
    prior = np.r_[np.repeat([member.prior for member in members], len(scales)), np.ones(len(own))]
    shares = _stacked((predictions - y) / spread_of(y), weights, prior)
    built_in, own_shares = np.split(shares, [len(held_out)])
    spread = spread_from(scales[-1], y, shares @ predictions, weights)
    return NumberBlend(tuple(heads), built_in.reshape(len(heads), -1), own_shares, spread)


def _head(steps: tuple[Transform, ...], z: Matrix, scales: list[Scale], cases: Cases) -> tuple[Head, list[np.ndarray]]:
    """With its held-out predictions of y, on each scale."""
    targets = [scale(cases.y) for scale in scales]
    found = solutions(through(z, (steps,))[0], targets, cases.weights)
    slopes, intercepts, held_out, penalties = zip(*found, strict=True)
    means = tuple(mean_on(*parts, cases.weights) for parts in zip(scales, targets, held_out, strict=True))
    head = Head(steps, np.array(slopes).T, np.array(intercepts), means, float(penalties[-1]))
    return head, [mean(t) for mean, t in zip(means, held_out, strict=True)]


def _scales(z: Matrix, y: np.ndarray, weights: np.ndarray, tried: list[Scale]) -> list[Scale]:
    """Return the straight scale, and then any on which ridge regression makes the labels likelier, as in Box and Cox.

    The straight one stays, since the likeliest scale need not give the best mean.
    """
    if len(np.unique(y)) < LEAST_VALUES:
        return tried[:1]
    evidence = np.logaddexp.reduce(spectrum_of(z, weights).log_evidence(np.array([s(y) for s in tried])), axis=1)
    evidence -= (len(y) - 1) * np.log([s.stretch(y) for s in tried]).mean(1)
    best = int(np.argmax(evidence))
    return [tried[0], tried[best]] if evidence[best] > evidence[0] + TO_BEND else tried[:1]


def _stacked(errors: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the weights of least squared error, which are positive, add up to 1, and are drawn towards `prior`."""
    products = (errors * weights * _trust(errors)) @ errors.T
    if not products.any():
        return prior / prior.sum()
    least = max(products.diagonal().min(), 1e-12 * products.max())
    root = np.linalg.cholesky(products / least * len(weights) + np.diag(PRIOR_LABELS / prior))
    shares = nnls(root.T, np.linalg.solve(root, np.ones(len(errors))))[0]
    return shares / shares.sum()


def _trust(errors: np.ndarray) -> np.ndarray:
    """Return each label's weight. One that every member misses by far would otherwise drown out all the others."""
    least = np.abs(errors).min(0)
    far = FAR * np.quantile(least, 0.9)
    return np.square(far / np.maximum(least, far)) if far else np.ones(len(least))
