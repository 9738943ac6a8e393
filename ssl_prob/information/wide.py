"""The risk of a model too wide for a dense information matrix.

R = ½ tr(A⁻¹ I_conditional) = ½ E[zᵀA⁻¹z] for probes z with covariance I_conditional. On the
exponential path A = B - L, where B = Λ + n I_complete is exact and only L, the information lost to
missing labels and components, is sampled. Each group has its own draws and probes.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from ssl_prob.errors import ProgramError
from ssl_prob.information import krylov
from ssl_prob.information.complete import Amounts, amounts_in
from ssl_prob.information.nodes import MAX_CONDITIONS, drawn, priority_sample
from ssl_prob.information.products import Chunks, Mix, Space, exact_times, in_chunks, sampled_times, space_at
from ssl_prob.information.risk import Sample
from ssl_prob.information.scores import NOT_FINITE, Nodes, Point, conditional_directions, log_joint
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.frequency import Frequency, or_ones, representative
from ssl_prob.runtime.progress import with_progress

MAX_ROWS = 2**14  # of a type 2 pool, in one group
MAX_RESPONSES = 16 * MAX_ROWS  # values of y


class Group(NamedTuple):
    chunks: Chunks
    probes: np.ndarray  # (batch, size), with covariance I_conditional


class Traces(NamedTuple):
    groups: np.ndarray  # each group's estimate
    bias: float = 0.0  # about how far their mean may be off, beyond their spread


@dataclass(frozen=True, eq=False)
class Wide:
    point: Point
    space: Space
    amounts: Amounts | None  # set if I_complete is exact
    groups: list[Group]
    crowding: float  # parameters for each drawn node; 0 if the nodes are the user's rows
    method: str = "matrix-free"
    _known: dict[tuple, Traces] = field(default_factory=dict, init=False)

    def risk(self, sample: Sample) -> float:
        return float(self._risks(sample).groups.mean())

    def replicates(self, sample: Sample) -> np.ndarray:
        risks = self._risks(sample).groups
        return (risks.sum() - risks) / (len(risks) - 1)

    def bias(self, sample: Sample) -> float:
        return self._risks(sample).bias

    def _risks(self, sample: Sample) -> Traces:
        n_labeled, n_unlabeled, weight, prior = sample
        if weight in (0, 1) or not n_unlabeled:
            return self._traces(n_labeled, weight * n_unlabeled, prior)
        # The sandwich is f + λ(1 - λ) df/dλ, for f = ½ tr(H⁻¹ I_conditional).
        low, high = (self._traces(n_labeled, weight * n_unlabeled * np.exp(step), prior) for step in (-0.15, 0.15))
        slope = (high.groups - low.groups) / 0.3
        return Traces((low.groups + high.groups) / 2 + (1 - weight) * slope, max(low.bias, high.bias))

    def _traces(self, n_labeled: float, n_unlabeled: float, prior: bool) -> Traces:
        key = (n_labeled, n_unlabeled if self.point.path.program.generative else 0, prior)
        if key not in self._known:
            self._known[key] = self._estimated(*key)
        return self._known[key]

    def _estimated(self, n_labeled: float, n_unlabeled: float, prior: bool) -> Traces:
        program, n = self.point.path.program, n_labeled + n_unlabeled
        if n == 0 and not prior:
            return Traces(np.full(len(self.groups), np.inf))
        components = program.n_states > program.n_classes
        mix = Mix(complete=n) if program.regression else Mix(n, -n, n_labeled) if program.generative else Mix(label=n)

        def inverse(b: np.ndarray, group: Group | None = None) -> np.ndarray:
            """Of B, or of all of A as one group samples it."""
            solution, converged = krylov.solve(
                lambda v: self._exact(prior, n, v) + (self._sampled(group, mix, v) if group else 0.0),
                prior * self._diagonals[0] + n * self._diagonals[1],
                b,
            )
            if not converged:
                raise np.linalg.LinAlgError(
                    "The information is too ill-conditioned to invert without a matrix, and the risk would come out "
                    "too low. Pass prior=True, centre the columns, or give sp.fisher matrix_free=False."
                )
            return solution

        if self.amounts is None or not (n_unlabeled or components) or n == 0:
            sampled = self.amounts is None
            risks = np.array([np.vdot(g.probes, inverse(g.probes, g if sampled else None)) for g in self.groups])
            risks /= 2 * len(self.groups[0].probes)
            return Traces(risks, risks.mean() * min(1.0, self.crowding) if sampled else 0.0)
        # Labels keep all of their information; with components, at least some.
        ceiling = 1 - max(n_labeled / n * (0.02 if components else 1), 1e-9)
        lost = [functools.partial(self._sampled, group, Mix(0.0, n, -n_labeled)) for group in self.groups]
        forms, bias = krylov.resolvent(inverse, lost, [group.probes for group in self.groups], ceiling)
        return Traces(forms / 2, bias / 2)

    def _exact(self, prior: float, n: float, v: np.ndarray) -> np.ndarray:
        return np.asarray(exact_times(self.space, self.amounts, float(prior), float(n), v))

    def _sampled(self, group: Group, mix: Mix, v: np.ndarray) -> np.ndarray:
        chunks, rows = group.chunks.weight.shape
        none = np.zeros((chunks, len(v), rows, self.point.path.program.n_states))
        return np.asarray(sampled_times(self.space, group.chunks, Mix(*map(float, mix)), v, none))

    @functools.cached_property
    def _diagonals(self) -> tuple[np.ndarray, np.ndarray]:
        """Of Λ and of one labeled row's information."""
        group, program = self.groups[0], self.point.path.program
        mix = Mix(complete=1.0) if program.generative or program.regression else Mix(label=1.0)

        def of_row(v: np.ndarray) -> np.ndarray:
            return self._sampled(group, mix, v) if self.amounts is None else self._exact(0, 1, v)

        shape = group.probes.shape
        return krylov.diagonal(lambda v: self._exact(1, 0, v), shape), krylov.diagonal(of_row, shape)


def wide_information(
    point: Point, x: Matrix, observed: bool, draws: int | None, seed: int, frequency: Frequency = None
) -> Wide:
    program = point.path.program
    if program.regression and program.generative:
        raise ProgramError(
            "The risk of a regression that describes x needs dense matrices. Leave matrix_free out, or make it False."
        )
    space = space_at(point.given_x)
    rng = np.random.default_rng(seed)
    size, sampled = len(space.zero), program.generative and not observed
    x = representative(x, frequency, MAX_CONDITIONS) if sampled else x
    exact = sampled and point.path.name == "exponential"
    n_groups = 4 if size > 2**11 else 8
    batch = int(np.clip(2**14 // size, 1, 32))
    counts = issparse(x) and program.observed and point.path.has_base  # whose draws are as sparse as x
    cost = x.nnz / x.shape[0] if counts else x.shape[1]
    per_group = -(-draws // n_groups) if draws else int(np.clip(2**22 // cost, 256, 2**14))
    groups = []
    for _ in with_progress(range(n_groups), "Fisher information"):
        if sampled:
            nodes = drawn(point, x, per_group, rng)
        else:
            kept = np.sort(rng.permutation(x.shape[0])[:MAX_ROWS])
            weight = or_ones(frequency, x.shape[0])[kept]
            nodes = Nodes(x[kept], {}, weight / weight.sum())
        if program.regression:
            nodes, root = conditional_directions(point, nodes, int(rng.integers(2**31)))
            nodes = nodes._replace(weight=nodes.weight * root.sum(1) ** 2)
            kept, boost = priority_sample(nodes.weight, MAX_RESPONSES, rng)
            nodes = nodes.take(kept)._replace(weight=nodes.weight[kept] * boost)
            noise = rng.choice([-1.0, 1.0], (batch, len(kept), 1)) / program.n_states
        else:
            posterior = softmax(log_joint(point, nodes), axis=1)
            if exact:
                nodes, posterior = _doubtful(nodes, posterior, rng)
            noise = label_noise(posterior, program.n_classes, batch, rng)
        chunks = in_chunks(point.path, nodes)
        n_chunks, rows = chunks.weight.shape
        extra = np.zeros((batch, n_chunks * rows, program.n_states))
        extra[:, : len(nodes.weight)] = noise * np.sqrt(nodes.weight)[:, None]
        by_chunk = extra.reshape(batch, n_chunks, rows, -1).swapaxes(0, 1)
        probes = np.asarray(sampled_times(space, chunks, Mix(), np.zeros((batch, size)), by_chunk))
        if not np.isfinite(probes).all():
            raise ValueError(NOT_FINITE)
        groups.append(Group(chunks, probes))
    crowding = size / per_group if sampled else 0.0
    return Wide(point, space, amounts_in(point.path, x) if exact else None, groups, crowding)


def _doubtful(nodes: Nodes, posterior: np.ndarray, rng: np.random.Generator) -> tuple[Nodes, np.ndarray]:
    """A quarter of the nodes, chosen by priority sampling: a row whose state is certain loses no information."""
    doubt = np.sort(posterior, axis=1)[:, :-1].sum(1) + 1e-300
    kept, boost = priority_sample(doubt, len(doubt) // 4, rng)
    chosen = nodes.take(kept)
    return chosen._replace(weight=chosen.weight * boost), posterior[kept]


def label_noise(posterior: np.ndarray, n_classes: int, batch: int, rng: np.random.Generator) -> np.ndarray:
    """Random directions whose scores have the covariance I_conditional(x)."""
    r = posterior.reshape(len(posterior), n_classes, -1)
    p = r.sum(2)
    noise = np.sqrt(p) * rng.choice([-1.0, 1.0], (batch, *p.shape))
    centred = noise - p * noise.sum(2, keepdims=True)
    return (centred[..., None] * r / np.maximum(p, 1e-300)[..., None]).reshape(batch, *posterior.shape)
