"""Margin baselines for two classes: a linear SVM, a transductive SVM, and a check for the "wrong margin".

Labels are coded as in Zhang and Oles (2000): +1 and -1, with 0 (or NaN) for an unlabeled row.
Rows are a NumPy array or a SciPy sparse matrix, which stays sparse.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.stats import binomtest

from ssl_prob.arguments import non_negative, positive
from ssl_prob.inference.solver import Step, Stop, solve
from ssl_prob.runtime.blocks import Matrix

__all__ = ["check_margin", "svm", "transductive_svm"]

MAX_NEWTON_STEPS = 200
MAX_SWITCHES = 200  # rounds at one weight
FIRST_WEIGHT = 1e-3  # of all the unlabeled rows together, as a fraction of the labeled rows'
TOLERANCE, ROUGH_TOLERANCE = 1e-10, 1e-4  # on the decrease left in the objective, relative to its value


class Hyperplane(NamedTuple):
    w: np.ndarray
    intercept: float

    def decision_function(self, X: Matrix) -> np.ndarray:
        """x·w + intercept. The margin is the band between -1 and 1."""
        x = rows_of(X)
        if x.shape[1] != len(self.w):
            raise ValueError(f"X has {x.shape[1]} columns, but the SVM was fitted on {len(self.w)}.")
        return x @ self.w + self.intercept

    def predict(self, X: Matrix) -> np.ndarray:
        return np.where(self.decision_function(X) > 0, 1, -1)


class MarginCheck(NamedTuple):
    """Each pair is (supervised, transductive)."""

    in_margin: tuple[float, float]  # the fraction of rows inside the margin
    accuracy: tuple[float, float]
    pushed_wrong: int  # rows that the supervised SVM gets right and the transductive one wrong
    pushed_right: int  # the reverse
    p_value: float  # of so many more wrong than right, were both equally likely (a sign test)

    @property
    def wrong_margin(self) -> bool:
        """The margin became emptier, and the labels say at the 5% level that it is the wrong one."""
        return self.in_margin[1] < self.in_margin[0] and self.p_value < 0.05

    def __repr__(self) -> str:
        return (
            f"{'The wrong margin' if self.wrong_margin else 'No sign of a wrong margin'} (supervised -> transductive)\n"
            f"  in the margin  {self.in_margin[0]:.1%} -> {self.in_margin[1]:.1%} of rows\n"
            f"  accuracy       {self.accuracy[0]:.1%} -> {self.accuracy[1]:.1%}\n"
            f"  pushed         {self.pushed_wrong:,} rows wrong, {self.pushed_right:,} right (p = {self.p_value:.2g})"
        )


def svm(X: Matrix, y: ArrayLike, *, C: float = 1.0) -> Hyperplane:
    """Minimise ½|w|² + C Σ max(0, 1 - y (x·w + b))² over the labeled rows. The intercept b is free.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], [-1, 0, 0, 0, 0, 1]
        >>> sp.margin.svm(X, y).predict([[1.0], [4.5]]).tolist()
        [-1, 1]
    """
    x, sign = _training_rows(X, y, C)
    x, sign = x[sign != 0], sign[sign != 0]
    return _minimise(x, sign, np.full(len(sign), C), Hyperplane(np.zeros(x.shape[1]), 0.0), TOLERANCE)


def transductive_svm(
    X: Matrix, y: ArrayLike, *, C: float = 1.0, unlabeled_weight: float = 1.0, positive_share: float | None = None
) -> Hyperplane:
    """Minimise the same loss over the unlabeled rows' labels too, each row counting `unlabeled_weight`.

    Joachims (1999), with the many switches a round of Sindhwani and Keerthi (2006): the highest-scoring
    `positive_share` of the unlabeled rows (by default the labeled rows' share) start positive. Their
    weight then doubles step by step, and pairs swap labels while that lowers the objective.
    The result is a local minimum.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], [-1, 0, 0, 0, 0, 1]
        >>> sp.margin.transductive_svm(X, y).predict([[0.3], [4.7]]).tolist()
        [-1, 1]
    """
    x, sign = _training_rows(X, y, C)
    non_negative("unlabeled_weight", unlabeled_weight)
    if positive_share is not None and not 0 < positive_share < 1:
        raise ValueError(f"positive_share must lie between 0 and 1, not {positive_share!r}.")
    plane, free = svm(x, sign, C=C), sign == 0
    if not free.any() or unlabeled_weight == 0:
        return plane
    n_positive = round(free.sum() * (positive_share or float(np.mean(sign[~free] > 0))))

    def best_guess(plane: Hyperplane) -> np.ndarray:
        """The loss of +1 against -1 falls with the score, so the best labels follow its ranks."""
        score = (x @ plane.w)[free]
        guess = np.full(len(score), -1.0)
        guess[np.lexsort((-sign[free], -score))[:n_positive]] = 1.0  # tied rows keep their labels
        return guess

    sign[free] = best_guess(plane)
    doublings = max(0, math.ceil(math.log2(unlabeled_weight * free.sum() / (FIRST_WEIGHT * (~free).sum()))))
    for left in range(doublings, -1, -1):
        cost = C * np.where(free, unlabeled_weight / 2**left, 1.0)
        tolerance = ROUGH_TOLERANCE
        for _ in range(MAX_SWITCHES):
            plane = _minimise(x, sign, cost, plane, tolerance)
            if not np.array_equal(guess := best_guess(plane), sign[free]):
                sign[free] = guess
            elif left or tolerance == TOLERANCE:
                break
            else:
                tolerance = TOLERANCE
        else:
            if not left:
                raise ValueError(f"Labels still switched after {MAX_SWITCHES} rounds. Use a smaller unlabeled_weight.")
    return plane


def check_margin(supervised: Hyperplane, transductive: Hyperplane, X: Matrix, y: ArrayLike) -> MarginCheck:
    """Did transduction maximise the wrong margin?

    An emptier margin alone shows nothing: the method makes one whether or not the classes part there.
    So `y` must hold labels that neither SVM saw, drawn at random. Its other rows count only for `in_margin`.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], [-1, 0, 0, 0, 0, 1]
        >>> alone, transductive = sp.margin.svm(X, y), sp.margin.transductive_svm(X, y)
        >>> sp.margin.check_margin(alone, transductive, X, [0, -1, -1, 0, 1, 0]).wrong_margin
        False
    """
    before, after = supervised.decision_function(X), transductive.decision_function(X)
    sign = signs_of(y, len(before))
    if not sign.any():
        raise ValueError("y holds no label. The check needs some labels that the SVMs were not fitted on.")
    was_right, is_right = (((score > 0) == (sign > 0))[sign != 0] for score in (before, after))
    wrong, right = int(np.sum(was_right & ~is_right)), int(np.sum(~was_right & is_right))
    return MarginCheck(
        (float(np.mean(np.abs(before) < 1)), float(np.mean(np.abs(after) < 1))),
        (float(was_right.mean()), float(is_right.mean())),
        wrong,
        right,
        float(binomtest(wrong, wrong + right, alternative="greater").pvalue) if wrong else 1.0,
    )


class NewtonState(NamedTuple):
    plane: Hyperplane
    score: np.ndarray  # (rows,): x·w + intercept


@dataclass(frozen=True)
class Newton:
    """The loss is quadratic while the same rows violate the margin (Keerthi and DeCoste, 2005).

    A solver maximises, so the values are minus the loss.
    """

    x: Matrix
    sign: np.ndarray  # (rows,)
    cost: np.ndarray  # (rows,)
    tolerance: float

    def init(self, plane: Hyperplane) -> tuple[NewtonState, float]:
        score = self.x @ plane.w + plane.intercept
        return NewtonState(plane, score), -self._loss(plane.w, score)

    def step(self, state: NewtonState) -> Step[NewtonState]:
        (w, intercept), score = state
        active = self.sign * score < 1
        problem = self.x[active], (self.sign - score)[active], 2 * self.cost[active], w
        loss = self._loss(w, score)
        dw, db, decrease = _newton_step(*problem, 1e-2 if issparse(self.x) else 1e-6)
        if decrease <= TOLERANCE * loss:  # a rough solve sees only the columns with the largest units
            dw, db, decrease = _newton_step(*problem, 1e-10)
        change, size = self.x @ dw + db, 1.0
        while self._loss(w + size * dw, score + size * change) > loss - 1e-4 * size * decrease and size > 1e-12:
            size /= 2
        converged = decrease <= self.tolerance * loss
        state, value = self.init(Hyperplane(w + size * dw, float(intercept + size * db)))
        return Step(state, value, converged, Stop.CONVERGED if converged else None)

    def params(self, state: NewtonState) -> Hyperplane:
        return state.plane

    def _loss(self, w: np.ndarray, score: np.ndarray) -> float:
        return 0.5 * w @ w + self.cost @ np.maximum(1 - self.sign * score, 0) ** 2


def _minimise(x: Matrix, sign: np.ndarray, cost: np.ndarray, start: Hyperplane, tolerance: float) -> Hyperplane:
    found = solve(Newton(x, sign, cost, tolerance), start, MAX_NEWTON_STEPS)
    if not found.converged:
        raise ValueError(
            f"The SVM did not converge in {found.steps} steps. {found.reason} Scale the columns of X alike, or lower C."
        )
    return found.params


def _newton_step(
    x: Matrix, residual: np.ndarray, weight: np.ndarray, w: np.ndarray, rtol: float
) -> tuple[np.ndarray, float, float]:
    """A weighted ridge regression. Centring x, which is never done in memory, eliminates the intercept."""
    total, xt = weight.sum() or 1.0, x.T

    def centred(v: np.ndarray) -> np.ndarray:
        return v - weight @ v / total

    downhill = xt @ (weight * centred(residual)) - w
    hessian = LinearOperator((len(w), len(w)), lambda v: v + xt @ (weight * centred(x @ v)), dtype=float)
    dw, _ = cg(hessian, downhill, rtol=rtol)
    db = weight @ (residual - x @ dw) / total
    return dw, db, downhill @ dw + (weight @ residual) ** 2 / total


def _training_rows(X: Matrix, y: ArrayLike, C: float) -> tuple[Matrix, np.ndarray]:
    positive("C", C)
    x = rows_of(X)
    sign = signs_of(y, x.shape[0])
    if not {-1.0, 1.0} <= set(sign):
        raise ValueError("y needs a label of each class, coded +1 and -1. Here 0 means unlabeled.")
    return x, sign


def rows_of(X: Matrix) -> Matrix:
    x: Matrix = csr_array(X, dtype=float) if issparse(X) else np.asarray(X, float)
    if x.ndim != 2:
        raise ValueError(f"X must be rows by columns, but its shape is {x.shape}.")
    if not np.isfinite(x.data if issparse(x) else x).all():
        raise ValueError("X holds missing or infinite values, which an SVM cannot take. Fill them in first.")
    return x


def signs_of(y: ArrayLike, n_rows: int) -> np.ndarray:
    try:
        sign = np.nan_to_num(np.array(y, float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Code y as +1 and -1, with 0 or NaN for an unlabeled row ({error}).") from None
    if sign.shape != (n_rows,):
        raise ValueError(f"y has shape {sign.shape}, but X has {n_rows} rows. Give one entry a row.")
    if len(odd := np.setdiff1d(sign, (-1, 0, 1))):
        raise ValueError(f"y holds {odd[0]:g}. Code the two classes as +1 and -1, with 0 or NaN for an unlabeled row.")
    return sign
