"""The prior p(α), with whatever it reads from x evaluated once, and the coordinates of α."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.sparse import issparse

from ssl_prob.errors import ProgramError
from ssl_prob.program.explain import ROWS
from ssl_prob.program.pool import RESIDENT_NUMBERS
from ssl_prob.program.program import Program
from ssl_prob.program.site_density import bijection_of, has_loose_support, prior_log_density
from ssl_prob.program.trace import Message, Params, core, core_support, in_numpyro, run
from ssl_prob.runtime.arrays import AnyArray
from ssl_prob.runtime.blocks import Matrix, as_dense
from ssl_prob.runtime.compiling import ONCE, jit
from ssl_prob.runtime.frequency import Frequency, repeats_of
from ssl_prob.runtime.internals.jaxprs import Graph
from ssl_prob.runtime.internals.settings import x64_enabled
from ssl_prob.runtime.internals.sparse_statistics import evaluate_sparse
from ssl_prob.runtime.internals.splitting import AtStatistics, at_statistics
from ssl_prob.runtime.internals.streaming import NeedsAllRows, evaluate_in_blocks, sizes_in

MAX_DENSE_COPY = 2**22  # numbers; a smaller sparse x is simply made dense for the prior


class Terms(NamedTuple):
    """What the prior says about each site, given the values of all sites."""

    log_prob: dict[str, Array]
    bijection: dict[str, dist.transforms.Transform]  # unconstrained -> the site's own scale
    centre: dict[str, Array]  # a starting value; not finite if the prior suggests none
    spread: dict[str, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    """Unconstrained coordinates u are NumPyro's, flattened, with the sites in program order."""

    program: Program = field(metadata={"static": True})
    graph: Graph = field(metadata={"static": True})
    structure: jax.tree_util.PyTreeDef = field(metadata={"static": True})
    supports: tuple[type, ...] = field(metadata={"static": True})  # of one event, for each site
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})  # unconstrained
    statistics: list[Array]  # of the training rows

    def terms(self, params: Params) -> Terms:
        values = [jnp.asarray(value, float) for value in jax.tree.leaves(params)]
        return jax.tree.unflatten(self.structure, self.graph(*self.statistics, *values))

    def log_prob(self, params: Params) -> Array:
        """On each site's own scale, with no Jacobian."""
        return sum(self.terms(params).log_prob.values(), jnp.zeros(()))

    def spread(self, params: Params) -> Params:
        return self.terms(params).spread

    @property
    def hierarchical(self) -> list[str]:
        """The sites whose spread depends on another site."""
        moved = self.graph.outputs_reading(slice(len(self.statistics), None))
        spreads = zip(sorted(self.program.parameters)[::-1], moved[::-1], strict=False)  # the last of `Terms`
        return [name for name, depends in spreads if depends]

    @property
    def shape_of(self) -> dict[str, tuple[int, ...]]:
        """Each site's unconstrained shape."""
        return dict(zip(self.program.parameters, self.shapes, strict=True))

    def sites_in(self, constraint: dist.constraints.Constraint) -> list[str]:
        """The sites whose events have this support, in program order."""
        sites = zip(self.program.parameters, self.supports, strict=True)
        return [name for name, support in sites if support is type(constraint)]

    @property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        return dict(zip(self.program.parameters, map(slice, ends, ends[1:]), strict=True))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def require_parameters(self) -> None:
        if not self.size:
            raise ProgramError(
                "The program has no parameters, so rows can teach it nothing: it has no information and no posterior. "
                "Declare what is unknown with numpyro.sample, outside the plate."
            )

    def split(self, u: AnyArray) -> Params:
        pieces = zip(self.slices.items(), self.shapes, strict=True)
        return {name: u[where].reshape(shape) for (name, where), shape in pieces}

    def constrain(self, u: Array) -> Params:
        return self.replaced(self.program.zeros(), self.split(u))

    def replaced(self, params: Params, unconstrained: Params) -> Params:
        """`params` with some sites set from unconstrained values, in order: a support may depend on earlier sites."""
        params = dict(params)
        bijection = None
        for name in self.program.parameters:
            if name in unconstrained:
                if bijection is None or self._has_moving_supports:
                    bijection = self.terms(params).bijection
                params[name] = bijection[name](unconstrained[name])
        return params

    @property
    def _has_moving_supports(self) -> bool:
        moved = self.graph.outputs_reading(slice(len(self.statistics), None))
        before, of_bijections, *_ = (part.num_leaves for part in self.structure.children())
        return any(moved[before : before + of_bijections])

    def positions(self, sites: Iterable[str]) -> np.ndarray:
        """Where these sites lie in u."""
        return np.concatenate([np.zeros(0, int), *(np.r_[self.slices[name]] for name in sites)])

    def moved(self, params: Params, sites: tuple[str, ...], v: Array) -> Params:
        """`params` with these sites set from v = u[positions(sites)]."""
        shapes = self.shape_of
        pieces = jnp.split(v, np.cumsum([math.prod(shapes[name]) for name in sites])[:-1])
        return self.replaced(params, {n: piece.reshape(shapes[n]) for n, piece in zip(sites, pieces, strict=False)})

    def unconstrain(self, params: Params) -> Array:
        bijection = self.terms(params).bijection
        pieces = [bijection[name].inv(jnp.asarray(params[name])).ravel() for name in self.program.parameters]
        u = jnp.concatenate(pieces or [jnp.zeros(0)])
        return jnp.nan_to_num(u, nan=jnp.nan, posinf=36.0, neginf=-36.0)  # a value on the boundary, to rounding

    def centre(self) -> Params:
        """A point in the bulk of the prior."""
        params = self.program.zeros()
        for name, shape in self.shape_of.items():
            terms = self.terms(params)
            mean = terms.centre[name]
            params[name] = jnp.where(jnp.isfinite(mean), mean, terms.bijection[name](jnp.zeros(shape)))
        return params


constrain, unconstrain = jit(Prior.constrain), jit(Prior.unconstrain, ONCE)
centre = jit(Prior.centre, ONCE)
spread = jit(Prior.spread, ONCE)
log_prior = jit(Prior.log_prob, ONCE)


def prior_of(program: Program, x: Matrix, frequency: Frequency = None) -> Prior:
    """With a `frequency`, the prior that the rows would give if each were repeated so often."""
    n_rows = rows_seen(program, x, frequency)
    split, build = _staged(program, n_rows)
    if frequency is None or not any(split.statistics.outputs_reading(slice(-1, None))):
        return build(program, _statistics(split.statistics, split.constants, x))
    if (rows := repeats_of(x, frequency)) is not None:
        return build(program, _statistics(split.statistics, split.constants, x[rows]))
    return build(program, _weighted_statistics(program, split, x, frequency * (n_rows / frequency.sum())))


def rows_seen(program: Program, x: Matrix, frequency: Frequency) -> int:
    """What the prior takes for `x.shape[0]`: the whole number nearest to the sum of the frequencies.

    Where rows are not written out, their axis is known by its length, so that must be no other axis's.
    """
    if frequency is None:
        return x.shape[0]
    if (rows := repeats_of(x, frequency)) is not None:
        return len(rows)
    taken = sizes_in(_staged(program, ROWS)[0].statistics) - {ROWS}
    return next(n for n in itertools.count(max(round(frequency.sum()), 2)) if n not in taken)


def traced_prior(program: Program, x: Array) -> Prior:
    """Inside a compiled function."""
    split, build = _staged(program, x.shape[0])
    return build(program, split.statistics(*split.constants, x))


def generic_params(program: Program) -> Params:
    """Parameters in general position, inside a compiled function. A fit's own could hide a dependence, as 0 does."""
    rng = np.random.default_rng(0)
    prior = traced_prior(program, jnp.asarray(rng.uniform(0.5, 2.5, (3, program.n_columns))))
    return prior.constrain(jnp.asarray(rng.normal(0, 0.3, prior.size)))


def restored_prior(program: Program, n_rows: int, saved: Sequence[AnyArray]) -> Prior | None:
    """The prior from its `saved` statistics, or None if they do not suit the program."""
    split, build = _staged(program, n_rows)
    statistics = split.restored(saved)
    return None if statistics is None else build(program, statistics)


evaluate = jit(Graph.__call__, ONCE, static=1)


def _statistics(graph: Graph, constants: list[AnyArray], x: Matrix) -> list[Array]:
    if not any(graph.outputs_reading(slice(-1, None))):
        return graph(*constants, np.zeros(()))
    if issparse(x) and x.shape[0] * x.shape[1] > MAX_DENSE_COPY:
        return evaluate_sparse(graph, constants, x)
    if not issparse(x) and x.size > RESIDENT_NUMBERS:
        with contextlib.suppress(NeedsAllRows):
            return evaluate_in_blocks(graph, constants, x)
    return evaluate(graph, *constants, as_dense(x))


def _weighted_statistics(program: Program, split: AtStatistics, x: Matrix, frequency: np.ndarray) -> list[Array]:
    if issparse(x) and x.shape[0] * x.shape[1] > MAX_DENSE_COPY:
        with contextlib.suppress(ProgramError):
            return evaluate_sparse(split.statistics, split.constants, x, frequency)
    try:
        return evaluate_in_blocks(split.statistics, split.constants, x, frequency)
    except NeedsAllRows as step:
        of_x = np.flatnonzero(split.statistics.outputs_reading(slice(-1, None)))
        reading = np.any([split.rest.outputs_reading(slice(i, i + 1)) for i in of_x], axis=0)
        names = sorted([*program.parameters, *program.penalties])  # their log densities are the first of `Terms`
        sites = [name for name, reads in zip(names, reading, strict=False) if reads] or names
        raise ProgramError(
            f"The prior of one of the sites {sites} takes a statistic of x ({step}) that needs the rows written out, "
            "and this sample_weight is fractional or too large for that. Such a prior may use sums, means, variances, "
            "covariances, extremes and quantiles of x; compute anything else beforehand."
        ) from None


def _staged(program: Program, n_rows: int) -> tuple[AtStatistics, Callable[[Program, list], Prior]]:
    """Split the traced prior into the statistics it takes from x and the rest, a function of α."""
    return _staged_once(program, n_rows, x64_enabled())


@functools.lru_cache(maxsize=128)
def _staged_once(program: Program, n_rows: int, x64: bool) -> tuple[AtStatistics, Callable[[Program, list], Prior]]:
    supports, shapes = {}, {}

    def terms(params: Params, x: Array) -> Terms:
        sites = run(program.call, params, x, program.first_state())
        found = Terms({name: prior_log_density(sites[name]) for name in program.penalties}, {}, {}, {})
        for name, shape in program.parameters.items():
            site = sites[name] if sites[name]["type"] == "sample" else _flat_prior(sites[name])
            with in_numpyro():
                mean = site.get("start", _moment(site["fn"], "mean"))
                found.centre[name] = jnp.broadcast_to(jnp.asarray(mean, float), shape)
                found.spread[name] = jnp.broadcast_to(jnp.sqrt(_moment(site["fn"], "variance")), shape)
            found.log_prob[name] = prior_log_density(site)
            found.bijection[name] = bijection_of(site["fn"])
            supports[name] = object if has_loose_support(core(site["fn"])) else type(core_support(site["fn"]))
            shapes[name] = tuple(found.bijection[name].inverse_shape(shape))
        return found

    rows = jax.ShapeDtypeStruct((n_rows, program.n_columns), jnp.result_type(float))  # float32, if `sp.pure` is in it
    split = at_statistics(terms, program.zeros(), rows)
    fields = split.rest, split.structure, tuple(supports.values()), tuple(shapes.values())
    return split, lambda program, statistics: Prior(program, *fields, statistics)


def _flat_prior(site: Message) -> Message:
    """A `numpyro.param` as a sample site."""
    constraint = site["kwargs"].get("constraint", dist.constraints.real)
    flat = dist.ImproperUniform(constraint, (), jnp.shape(site["value"]), validate_args=False)
    return site | {"fn": flat, "scale": None, "start": site["args"][0]}


def _moment(distribution: dist.Distribution, name: str) -> Array:
    """The mean or variance, or NaN if NumPyro has none. The mode stands in for an infinite mean."""
    base = core(distribution)
    if name == "mean" and isinstance(base, dist.InverseGamma):
        return base.rate / (base.concentration + 1)
    if name == "mean" and isinstance(base, dist.InverseWishart):
        return base.mode
    if name == "mean" and isinstance(base, dist.LogNormal):  # a vague one has its mean far out in its tail
        return jnp.exp(base.loc + jnp.minimum(jnp.square(base.scale) / 2, 2.0))
    try:
        return jnp.asarray(getattr(base, name), float)
    except (NotImplementedError, ArithmeticError):  # the variance of InverseGamma(2.0, 1.0) divides by zero
        return jnp.asarray(jnp.nan)
