"""The information where y is needed: to see which rows have a label, or how a response was censored."""

import functools
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import numpy as np
from jax import Array
from scipy.special import softmax

from ssl_prob.information.curvature import columns_of
from ssl_prob.information.dense import Dense, inverse_root, whitener
from ssl_prob.information.expectation import dense_information, require_dense
from ssl_prob.information.not_at_random import InformationNotAtRandom, Mechanism
from ssl_prob.information.risk import Sample
from ssl_prob.information.scores import Nodes, Point, log_joint, response_directions, scores
from ssl_prob.information.summary import Information
from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import chunk_size, each_chunk
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.blocks import chunked
from ssl_prob.runtime.compiling import jit
from ssl_prob.runtime.frequency import or_ones, taken
from ssl_prob.runtime.precision import in_float64


@dataclass(frozen=True, eq=False)
class LabelsAlone(Mechanism):
    """A discriminative program learns from its labels alone, however many rows they were picked from."""

    share: float = 1.0  # of the rows that have a label

    def risk(self, sample: Sample) -> float:
        return self.as_labeled.risk(Sample(0, sample.n_labeled / self.share, 1.0, sample.prior))

    def replicates(self, sample: Sample) -> np.ndarray:
        return self.as_labeled.replicates(Sample(0, sample.n_labeled / self.share, 1.0, sample.prior))


@dataclass(frozen=True, eq=False, repr=False)
class InformationOfDesign(InformationNotAtRandom):
    """For labels that depend on x, as those of the given rows do, and not otherwise on the class.

    A row as it is seen has I_marginal + E[π(x) I_conditional(x)], where π is its chance of a label. The second term is
    a sum over the rows that have one, so π need not be known.
    """

    chooser: ClassVar[str] = "The design of y"
    assumed: ClassVar[str] = "risks and errors assume that the model is right, and that labels were picked by x alone"

    _labeled: np.ndarray = field(kw_only=True)  # a mask over the rows

    def _information_in(self, n_labeled: float, n_unlabeled: float) -> np.ndarray:
        if self._point.prior.program.generative:
            return super()._information_in(n_labeled, n_unlabeled)
        return n_labeled / self.labeled_share * self.observed_data

    def _check(self, sample: Sample) -> None:
        if self._point.prior.program.generative:
            super()._check(sample)

    @functools.cached_property
    def _chances(self) -> np.ndarray:
        """Only their mean is known."""
        return np.average(self._labeled, weights=self._frequency, keepdims=True)

    @functools.cached_property
    @in_float64
    def _engine(self) -> Mechanism:
        self._require_matrices()
        rows = np.flatnonzero(self._labeled)
        of_labels = dense_information(self._point, self._x[rows], True, None, self._seed, taken(self._frequency, rows))
        added = self.labeled_share * of_labels.parts.conditional
        groups = [np.array([group[0], group[1], group[0] + added]) for group in self._dense.groups]
        if self._point.prior.program.generative:
            return Mechanism(self._point, self._dense.method, groups)
        return LabelsAlone(self._point, self._dense.method, groups, share=self.labeled_share)


@dataclass(frozen=True, eq=False, repr=False)
class InformationOfOutcomes(Information):
    """The mean curvature of the given responses' log density, which is known as the observed information.

    A censored one cannot be drawn: its flag is an outcome, and the program does not say where the others would have
    been cut off.
    """

    _responses: np.ndarray = field(kw_only=True)  # NaN where there is none

    @property
    def _wide(self) -> bool:
        return False

    @functools.cached_property
    @in_float64
    def _dense(self) -> Dense:
        require_dense(self._point)
        weight = or_ones(self._frequency, len(self._responses))
        rows = np.flatnonzero(~np.isnan(self._responses))
        nodes = Nodes(self._x[rows], {LABEL: self._responses[rows, None]}, weight[rows] / weight[rows].sum())
        point = self._point.given_x
        squares = _squares(point, nodes, response_directions(point.path.program, nodes.weight))
        if not np.isfinite(squares).all():
            raise ValueError("The score of some response is not finite. Check that y lies where its site allows.")
        marginal = np.zeros_like(squares)
        if point.path.program.generative:
            every = Nodes(self._x, {}, weight / weight.sum())
            states = softmax(log_joint(self._point, every), axis=1)
            marginal = _squares(self._point, every, np.sqrt(every.weight)[:, None] * states)
        curvature = _curvature(point, nodes)
        # Squared scores have the same mean and more noise, but they also hold at a corner or along a symmetry.
        smooth = (curvature.diagonal() >= squares.diagonal() / 4).all() and inverse_root(marginal + curvature)[1] > 1e-3
        return Dense(
            self._point, "observed", [np.array([marginal, _non_negative(curvature, marginal) if smooth else squares])]
        )


def _squares(point: Point, nodes: Nodes, directions: np.ndarray) -> np.ndarray:
    return sum((block.T @ block for block in scores(point, nodes, directions)), np.zeros((len(point.u),) * 2))


def _non_negative(curvature: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """Along what only x informs, the curvature of y given x is noise around zero."""
    basis = whitener(marginal + curvature)
    values, vectors = np.linalg.eigh(basis.T @ curvature @ basis)
    root = (marginal + curvature) @ basis @ vectors * np.sqrt(np.maximum(values, 0))
    return root @ root.T


def _curvature(point: Point, nodes: Nodes) -> np.ndarray:
    total = np.zeros((len(point.u), len(point.u)))
    size = chunk_size(point.path, nodes.x)
    responses, weights = chunked(nodes.values[LABEL], size), chunked(nodes.weight, size, 0.0)
    for i, (x, _) in enumerate(each_chunk(point.path, nodes.x, size)):
        total -= np.asarray(_hessian(point.prior, point.path, point.u, x, responses[i], weights[i]))
    return (total + total.T) / 2


@jit
def _hessian(prior: Prior, path: General, u: Array, x: Values, responses: Array, weight: Array) -> Array:
    def log_likelihood(u: Array) -> Array:
        return weight @ path.log_joint(path.coefficients(prior.constrain(u)), x, {LABEL: responses}).mean(1)

    return columns_of(jax.linearize(jax.grad(log_likelihood), u)[1], len(u))
