"""The information as dense matrices, and the risk that follows from them."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ssl_prob.information.complete import complete_information, expected_statistics
from ssl_prob.information.curvature import prior_precision
from ssl_prob.information.nodes import MAX_CONDITIONS, drawn, grids
from ssl_prob.information.scores import Nodes, Point, conditional_directions, equally_weighted, log_joint, scores
from ssl_prob.program.draw import has_polynomial_score
from ssl_prob.program.rows import Matrix, thinned

MAX_PARAMETERS = 6000
NULL = 1e-13  # an eigenvalue this far below the largest, once units are scaled out, is zero


class Sample(NamedTuple):
    """What a risk is computed for. `weight` is λ."""

    n_labeled: float
    n_unlabeled: float
    weight: float = 1.0
    prior: bool = False


class Parts(NamedTuple):
    marginal: np.ndarray
    conditional: np.ndarray


@dataclass(frozen=True, eq=False)
class Dense:
    point: Point
    method: str
    groups: list[np.ndarray]  # independent estimates of (marginal, conditional[, within classes])
    complete: np.ndarray | None = None  # their exact sum, if it is known

    @functools.cached_property
    def parts(self) -> Parts:
        return self._rescaled(sum(self.groups[1:], self.groups[0]) / len(self.groups))

    @functools.cached_property
    def precision(self) -> np.ndarray:
        return prior_precision(self.point)

    @functools.cached_property
    def jackknife(self) -> list[Parts]:
        """The estimate without each group in turn; empty if it is exact."""
        total, n = sum(self.groups), len(self.groups)
        return [self._rescaled((total - group) / (n - 1)) for group in self.groups] if n > 1 else []

    def risk(self, sample: Sample) -> float:
        return self._risk(self.parts, sample)

    def replicates(self, sample: Sample) -> np.ndarray:
        return np.array([self._risk(parts, sample) for parts in self.jackknife])

    def bias(self, sample: Sample) -> float:
        return 0.0

    def _risk(self, parts: Parts, sample: Sample) -> float:
        """R = ½ tr(H⁻¹ V H⁻¹ I_conditional), which is ½ tr(A⁻¹ I_conditional) when λ = 1."""
        key = (id(parts), sample.prior)
        if key not in self._whitened:
            precision = self.precision if sample.prior else np.zeros_like(parts.marginal)
            basis = whitener(precision + parts.marginal + parts.conditional)
            self._whitened[key] = [basis.T @ matrix @ basis for matrix in (precision, *parts)]
        precision, marginal, conditional = self._whitened[key]
        n_labeled, n_unlabeled, weight, _ = sample
        hessian = precision + n_labeled * (marginal + conditional) + weight * n_unlabeled * marginal
        if n_labeled > 0 and len(hessian):
            inverse = np.linalg.inv(hessian)
        else:
            values, vectors = np.linalg.eigh(hessian)
            known = values > 1e-10 * values.max(initial=0)
            if np.vdot(vectors[:, ~known], conditional @ vectors[:, ~known]) > 1e-6:
                return np.inf
            inverse = vectors[:, known] / values[known] @ vectors[:, known].T
        if weight != 1:
            inverse = inverse - weight * (1 - weight) * n_unlabeled * inverse @ marginal @ inverse
        return max(0.5 * float(np.vdot(inverse, conditional)), 0.0)

    @functools.cached_property
    def _whitened(self) -> dict[tuple[int, bool], list[np.ndarray]]:
        return {}

    def _rescaled(self, sampled: np.ndarray) -> Parts:
        """Map the sampled parts so that they add up to the exact whole. Subtracting one would be indefinite."""
        if self.complete is None:
            return Parts(sampled[0], sampled[1])
        basis = self._basis
        values, vectors = np.linalg.eigh(basis.T @ sampled.sum(0) @ basis)
        seen = values > 1e-9
        inverse_root = vectors[:, seen] / np.sqrt(values[seen]) @ vectors[:, seen].T
        root = self.complete @ basis
        t, unseen = root @ inverse_root @ basis.T, root @ vectors[:, ~seen]
        # No draw moved in an unseen direction, such as a very rare word, so none showed a doubtful label there.
        return Parts(_symmetric(t @ sampled[0] @ t.T) + unseen @ unseen.T, _symmetric(t @ sampled[1] @ t.T))

    @functools.cached_property
    def _basis(self) -> np.ndarray:
        return whitener(self.complete)  # type: ignore[arg-type]


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2


def scaled_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of the matrix scaled to a unit diagonal, and that scale. Null values are exactly 0."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 0))
    scale = np.where(scale > 1e-140, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    return np.where(values > NULL * max(values[-1], 1.0) * np.sqrt(len(values)), values, 0.0), vectors, scale


def whitener(matrix: np.ndarray) -> np.ndarray:
    """W with Wᵀ matrix W = I, over the directions where the matrix is not zero. W Wᵀ is a pseudo-inverse."""
    values, vectors, scale = scaled_eigen(matrix)
    return vectors[:, values > 0] / np.sqrt(values[values > 0]) / scale[:, None]


def dense_information(point: Point, x: Matrix, observed: bool, draws: int | None, seed: int) -> Dense:
    program, size, rng = point.path.program, point.prior.size, np.random.default_rng(seed)
    if size > MAX_PARAMETERS:
        raise MemoryError(
            f"The program has {size:,} parameters, so one dense information matrix takes {8e-9 * size**2:,.1f} GB; "
            f"the limit is {MAX_PARAMETERS:,} parameters. risk and equivalent_labels work without it."
        )
    n_groups = 8 if size <= 512 else 4 if size <= 2048 else 2
    if observed or not program.generative:
        sampled = program.regression and not has_polynomial_score(program)
        step = max(1, 2**22 // (program.n_states * program.n_classes + program.n_columns * program.n_classes))
        blocks = [slice(i, i + step) for i in range(0, x.shape[0], step)]
        groups = [
            sum(x[b].shape[0] / x.shape[0] * _sums(point, equally_weighted(x[b]), rng) for b in blocks)
            for _ in range(n_groups if sampled else 1)
        ]
        return Dense(point, "Monte Carlo" if sampled else "observed" if observed else "exact sum", groups)  # type: ignore[arg-type]
    x = thinned(x, MAX_CONDITIONS)
    if draws is None and (exact := grids(point, x, rng)):
        return Dense(point, "quadrature" if len(exact) > 1 else "exact sum", [_sums(point, g, rng) for g in exact])
    draws = draws or int(np.clip(2**32 // size**2, max(8 * size, 2**13), 2**17))
    complete = None
    if point.path.name == "exponential":
        complete = _symmetric(
            np.asarray(complete_information(point.prior, point.path, expected_statistics(point, x), point.u))
        )
    groups = [
        _sums(point, drawn(point, x, -(-draws // n_groups), rng), rng, complete is not None) for _ in range(n_groups)
    ]
    return Dense(point, "Monte Carlo", groups, complete)


def _sums(point: Point, nodes: Nodes, rng: np.random.Generator, within: bool = False) -> np.ndarray:
    """Σ weight · score scoreᵀ for x, for y given x, and, if asked, for the component given both."""
    program, size = point.path.program, point.prior.size

    def squares(nodes: Nodes, directions: np.ndarray) -> np.ndarray:
        directions = directions * np.sqrt(nodes.weight)[:, None]
        mass = np.square(directions).sum(1)
        kept = ~(mass <= 1e-18 * mass.sum())  # most classes are out of the question for most rows
        return _gram(scores(point, nodes.take(kept), directions[kept]), size)

    sums = [np.zeros((size, size)), squares(*conditional_directions(point, nodes, int(rng.integers(2**31))))]
    if program.generative:
        posterior = softmax(log_joint(point, nodes), axis=1)
        sums[0] = squares(nodes, posterior)
        if within and program.n_states > program.n_classes:
            r = posterior.reshape(len(posterior), program.n_classes, -1)
            noise = np.sqrt(r) * rng.choice([-1.0, 1.0], r.shape)
            centred = noise - r * noise.sum(2, keepdims=True) / np.maximum(r.sum(2, keepdims=True), 1e-300)
            sums.append(squares(nodes, centred.reshape(posterior.shape)))
    if not np.isfinite(sums).all():
        raise ValueError(
            "The program's score is not finite at these parameters. Check that they lie inside their supports."
        )
    return np.array(sums)


def _gram(blocks: Iterable[np.ndarray], size: int) -> np.ndarray:
    return sum((block.T @ block for block in blocks), np.zeros((size, size)))
