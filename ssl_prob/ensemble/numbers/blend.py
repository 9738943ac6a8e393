"""Everything that "auto" learns from numeric labels: their scale, each member's fit, and the members' weights.

It is one function of the labels. So a label is held out of all of it by calling that function without the label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import logsumexp

from ssl_prob.ensemble.numbers.members import Member
from ssl_prob.ensemble.numbers.ridge import spectrum_of
from ssl_prob.ensemble.numbers.scales import Scale, mean_on, scales_for
from ssl_prob.ensemble.numbers.spread import Spread, spread_from
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.transforms import Transform, through

PRIOR_LABELS = 5.0  # what equal weights are worth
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
class NumberBlend:
    saved_as = "NumberBlend"

    heads: tuple[tuple[Transform, ...], ...]  # from each built-in member's features to its mean of y
    weights: np.ndarray  # of those members, and then of the user's own
    spread: Spread

    def mean(self, seen: Sequence[Matrix], own: Sequence[np.ndarray]) -> np.ndarray:
        """`seen` are the built-in members' features of some rows, and `own` the means that the user's members give."""
        means = [through(z, (head,))[0][:, 0] for z, head in zip(seen, self.heads, strict=True)]
        return np.maximum(self.weights @ np.array([*means, *own]), self.spread.floor)


def learn_blend(
    members: Sequence[Member], seen: Sequence[Matrix], cases: Cases, own: Sequence[np.ndarray]
) -> NumberBlend:
    """`own` are the user's members' held-out predictions of the cases."""
    rows, y, weights = cases
    scale = _best_scale(seen[0][rows], y, weights)
    t = scale(y)
    heads = []
    held_out = []
    for member, z in zip(members, seen, strict=True):
        learned = member.learner.fit(z[rows], t, weights)
        mean = mean_on(scale, t, learned.held_out, weights)
        heads.append((*learned.steps, mean))
        held_out.append(mean(learned.held_out))
    predictions = np.array([*held_out, *own])
    shares = _stacked(scale(predictions) - t, weights)
    return NumberBlend(tuple(heads), shares, spread_from(scale, y, shares @ predictions, weights))


def _best_scale(z: Matrix, y: np.ndarray, weights: np.ndarray) -> Scale:
    """Return the scale on which ridge regression makes the labels likeliest, as Box and Cox choose theirs."""
    scales = scales_for(y)
    if len(np.unique(y)) < 5:
        return scales[0]
    spectrum = spectrum_of(z, weights)
    evidence = np.array(
        [logsumexp(spectrum.log_evidence(s(y))) - (len(y) - 1) * np.log(s.stretch(y)).mean() for s in scales]
    )
    evidence[0] += TO_BEND
    return scales[evidence.argmax()]


def _stacked(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weights of least squared error, which are positive, add up to 1, and are drawn towards equal ones."""
    products = (errors * weights) @ errors.T
    if not products.any():
        return np.full(len(errors), 1 / len(errors))
    least = max(products.diagonal().min(), 1e-12 * products.max())
    root = np.linalg.cholesky(products / least * len(weights) + PRIOR_LABELS * np.eye(len(errors)))
    shares = nnls(root.T, np.linalg.solve(root, np.ones(len(errors))))[0]
    return shares / shares.sum()
