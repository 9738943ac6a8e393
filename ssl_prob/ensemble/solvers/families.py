"""The E-step's logits and the M-step of the generative members, for several labelings at once.

Every parameter has a first axis of labelings, and responsibilities r are (labelings, classes, rows). Objectives leave
out what no parameter changes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ssl_prob.models.normal import MEAN_SCALE, PRIOR_ROWS, WITHIN

Batch = dict[str, np.ndarray]


class ClassDensity(Protocol):
    """p(x | class) on some rows, each with a weight in each labeling."""

    def logits(self, params: Batch) -> np.ndarray:
        """(labelings, classes, rows), up to a term for each row."""

    def maximise(self, r: np.ndarray, old: Batch) -> Batch:
        """Each site in turn, given the others. `old` is empty at the start."""

    def rest(self, params: Batch) -> np.ndarray:
        """The log prior, and the weighted sum of the terms that `logits` leaves out."""


@dataclass(frozen=True, eq=False)
class Multinomial:
    smoothing: float
    z: Any
    weight: np.ndarray

    def logits(self, params: Batch) -> np.ndarray:
        return _by_class(np.log(params["probs"]), self.z)

    def maximise(self, r: np.ndarray, old: Batch) -> Batch:
        counts = _summed(r, self.z) + self.smoothing
        return {"probs": counts / counts.sum(-1, keepdims=True)}

    def rest(self, params: Batch) -> np.ndarray:
        return self.smoothing * np.log(params["probs"]).sum((1, 2))


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The priors follow the `centre` and the `variance` of the pool's columns."""

    centre: np.ndarray
    variance: np.ndarray
    z: np.ndarray
    weight: np.ndarray

    def _mean_prior(self, params: Batch) -> np.ndarray:
        return -(np.square(params["mean"] - self.centre) / self.variance).sum((1, 2)) / (2 * MEAN_SCALE**2)

    @property
    def _prior_rows(self) -> int:
        """What the prior of a covariance matrix is worth."""
        return 2 * len(self.centre) + 3

    @cached_property
    def _mode(self) -> np.ndarray:
        return np.diag(WITHIN * self.variance)


class Isotropic(Gaussian):
    def logits(self, params: Batch) -> np.ndarray:
        return _linear(params["mean"], params["mean"] / params["variance"][:, None, None], self.z)

    def maximise(self, r: np.ndarray, old: Batch) -> Batch:
        n = r.sum(2, keepdims=True)
        sums = _summed(r, self.z)
        mode = WITHIN * self.variance.mean()
        pull = np.reshape(old.get("variance", mode), (-1, 1, 1)) / (MEAN_SCALE**2 * self.variance)
        mean = (sums + pull * self.centre) / (n + pull)
        scatter = self._squares + (mean * (n * mean - 2 * sums)).sum((1, 2))
        return {"mean": mean, "variance": (scatter + PRIOR_ROWS * mode) / self._numbers}

    def rest(self, params: Batch) -> np.ndarray:
        variance = params["variance"]
        squares = self._squares + PRIOR_ROWS * WITHIN * self.variance.mean()
        return self._mean_prior(params) - (self._numbers * np.log(variance) + squares / variance) / 2

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.weight @ np.square(self.z).sum(1)

    @property
    def _numbers(self) -> np.ndarray:
        return self.weight.sum(1) * len(self.centre) + PRIOR_ROWS


class Tied(Gaussian):
    def logits(self, params: Batch) -> np.ndarray:
        return _linear(params["mean"], np.linalg.solve(params["covariance"], params["mean"].mT).mT, self.z)

    def maximise(self, r: np.ndarray, old: Batch) -> Batch:
        n = r.sum(2, keepdims=True)
        sums = _summed(r, self.z)
        sd = np.sqrt(self.variance)
        # In these axes the prior and the likelihood of every mean are both diagonal.
        values, axes = np.linalg.eigh(old.get("covariance", self._mode) / np.outer(sd, sd))
        shrunk = (sums - n * self.centre) / sd @ axes / (n + values[..., None, :] / MEAN_SCALE**2)
        mean = self.centre + sd * (shrunk @ axes.mT)
        half = mean.mT @ (n * mean / 2 - sums)
        return {"mean": mean, "covariance": (self._squares + half + half.mT) / self._rows[:, None, None]}

    def rest(self, params: Batch) -> np.ndarray:
        return self._mean_prior(params) + _wishart(params["covariance"], self._squares, self._rows)

    @cached_property
    def _squares(self) -> np.ndarray:
        """With the prior's. The labelings differ in the weights of a few rows only."""
        least = self.weight.min(0)
        some, few = np.flatnonzero(least), np.flatnonzero(np.ptp(self.weight, axis=0))
        shared = (self.z[some].T * least[some]) @ self.z[some] + self._prior_rows * self._mode
        return shared + (self.z[few].T * (self.weight - least)[:, None, few]) @ self.z[few]

    @property
    def _rows(self) -> np.ndarray:
        return self.weight.sum(1) + self._prior_rows


class Full(Gaussian):
    def logits(self, params: Batch) -> np.ndarray:
        precision = np.linalg.inv(params["covariance"])
        i, j = self._pairs
        slopes = (precision @ params["mean"][..., None])[..., 0]
        constant = np.vecdot(slopes, params["mean"]) + np.linalg.slogdet(params["covariance"])[1]
        natural = np.concatenate([slopes, precision[..., i, j] * np.where(i == j, -0.5, -1)], axis=2)
        return _by_class(natural, self._products) - constant[..., None] / 2

    def maximise(self, r: np.ndarray, old: Batch) -> Batch:
        n = r.sum(2, keepdims=True)
        i, j = self._pairs
        d = len(self.centre)
        sums, products = np.split(_summed(r, self._products), [d], axis=2)
        pull = old.get("covariance", self._mode) / (MEAN_SCALE**2 * self.variance)
        mean = (
            self.centre + np.linalg.solve(n[..., None] * np.eye(d) + pull, (sums - n * self.centre)[..., None])[..., 0]
        )
        squares = np.empty((*mean.shape, d))
        squares[..., i, j] = squares[..., j, i] = products
        half = mean[..., None] * (n * mean / 2 - sums)[..., None, :]
        scatter = squares + half + half.mT + self._prior_rows * self._mode
        return {"mean": mean, "covariance": scatter / (n[..., None] + self._prior_rows)}

    def rest(self, params: Batch) -> np.ndarray:
        prior = _wishart(params["covariance"], self._prior_rows * self._mode, self._prior_rows)
        return self._mean_prior(params) + prior.sum(1)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.centre))

    @cached_property
    def _products(self) -> np.ndarray:
        """The columns, and then the product of each pair."""
        columns = np.ascontiguousarray(self.z.T)
        products = np.empty((len(columns) + len(self._pairs[0]), len(self.z)))
        first, *blocks = np.split(products, np.cumsum([len(columns), *range(len(columns), 1, -1)]))
        first[:] = columns
        for i, block in enumerate(blocks):
            np.multiply(columns[i], columns[i:], out=block)
        return products.T


def _by_class(natural: np.ndarray, z: Any) -> np.ndarray:
    return (natural.reshape(-1, z.shape[1]) @ z.T).reshape(*natural.shape[:2], -1)


def _summed(r: np.ndarray, z: Any) -> np.ndarray:
    return (r.reshape(r.shape[0] * r.shape[1], -1) @ z).reshape(*r.shape[:2], -1)


def _linear(mean: np.ndarray, slopes: np.ndarray, z: np.ndarray) -> np.ndarray:
    return _by_class(slopes, z) - np.vecdot(slopes, mean)[..., None] / 2


def _wishart(covariance: np.ndarray, squares: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    return -(rows * np.linalg.slogdet(covariance)[1] + (np.linalg.inv(covariance) * squares).sum((-2, -1))) / 2
