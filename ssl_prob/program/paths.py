"""The three ways to compute log p(x, state | α) on a chunk of rows.

Each splits into `coefficients`, which depends on α alone and runs once, and `log_joint`, which
runs on every chunk. `General` is the oracle that the other two are tested against.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from ssl_prob.program.density import site_log_density
from ssl_prob.program.families import Arrays, Coefficients, Family, MultivariateNormal, Poisson, Values
from ssl_prob.program.jaxprs import downstream, needed, subgraph, variables
from ssl_prob.program.program import Program
from ssl_prob.program.sparse import Sparse, dense
from ssl_prob.program.trace import LABEL, Params, core, observation, run

SiteValues = dict[str, Array]  # site -> (rows, m), in place of what the program would observe


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class General:
    """Run the program on each row in each state."""

    program: Program = field(metadata={"static": True})
    gaps: bool = field(metadata={"static": True})
    origin: Array  # a typical row
    # A field, because JAX's caches do not tell registered dataclasses apart by their type.
    name: str = field(default="general", metadata={"static": True})

    @property
    def takes_sparse(self) -> bool:
        return False

    @property
    def has_base(self) -> bool:
        return False

    @property
    def row_cost(self) -> int:
        """About how many numbers one dense row takes while it is computed."""
        d = self.program.n_columns
        correlated = self.gaps and any(isinstance(s.family, MultivariateNormal) for s in self.program.observed.values())
        return self.program.n_states * (d * d if correlated else d)

    def coefficients(self, params: Params) -> Any:
        return params

    def log_joint(self, coefficients: Any, x: Values, values: SiteValues) -> Array:
        """(rows, states), up to `log_base`."""
        return jax.vmap(lambda row, v: self.program.log_joint(coefficients, row, v, self.gaps))(dense(x), values)

    def log_base(self, x: Values, values: SiteValues) -> Array:
        """(rows,): the part of log p(x, state) that depends on neither α nor the state."""
        return jnp.zeros(x.shape[0])

    def class_logits(self, coefficients: Any, x: Values, values: SiteValues) -> Array:
        """(rows, classes): `log_joint` with the components summed out."""
        return by_class(self.log_joint(coefficients, x, values), self.program.n_classes)

    def observations(self, x: Array) -> SiteValues:
        """What the program observes in each row."""

        def of_row(row: Array) -> SiteValues:
            sites = run(self.program.call, self.program.zeros(), row[None], self.program.first_state())
            return {name: observation(sites[name]).reshape(-1) for name in self.program.observed}

        return jax.vmap(of_row)(x)


def by_class(log_joint: Array, n_classes: int) -> Array:
    if log_joint.shape[-1] == n_classes:
        return log_joint
    return jax.nn.logsumexp(log_joint.reshape(*log_joint.shape[:-1], n_classes, -1), axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Linear(General):
    """A type 2 program that sees x only through products x @ W(α)."""

    name: str = field(default="linear", metadata={"static": True})

    @property
    def takes_sparse(self) -> bool:
        return True

    @property
    def row_cost(self) -> int:
        return self.program.n_columns + self.program.n_states

    def coefficients(self, params: Params) -> Any:
        return params, self._cut.weights(params)

    def log_joint(self, coefficients: Any, x: Values, values: SiteValues) -> Array:
        params, weights = coefficients
        return jax.vmap(self._cut.head, (None, 0, 0))(params, x @ weights, values)

    @property
    def _cut(self) -> Any:
        return linear_cut(self.program)


class Natural(NamedTuple):
    """Coefficients of the exponential path. Sufficient statistics have the same form."""

    log_state: Array  # (states,)
    sites: dict[str, Coefficients]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Exponential(General):
    """A type 1 program whose observations are exponential families: `log_joint` is linear."""

    name: str = field(default="exponential", metadata={"static": True})

    @property
    def families(self) -> dict[str, Family]:
        return {name: site.family for name, site in self.program.observed.items() if site.family}

    @property
    def takes_sparse(self) -> bool:
        selections = all(site.columns is not None for site in self.program.observed.values())
        return selections and not self.gaps and all(family.sparse for family in self.families.values())

    @property
    def has_base(self) -> bool:
        return any(isinstance(family, Poisson) for family in self.families.values())

    @property
    def row_cost(self) -> int:
        sites = self.program.observed.values()
        full = any(isinstance(site.family, MultivariateNormal) and not site.shared_scale for site in sites)
        d, states = self.program.n_columns, self.program.n_states
        return d * states if full else d + states

    def parameters(self, params: Params) -> tuple[Array, dict[str, Arrays]]:
        """log p(state), and each site's parameters in each state, read from one dummy row."""
        program = self.program

        def in_state(state: dict[str, Array]) -> tuple[Array, dict[str, Arrays]]:
            sites = run(program.call, params, jnp.zeros((1, program.n_columns)), state)
            log_state = sum((site_log_density(sites[name], latent=True) for name in program.latents), jnp.zeros(()))
            with numpyro.validation_enabled(False):
                return log_state, {
                    name: family.parameters(core(sites[name]["fn"]), observation(sites[name]).shape)
                    for name, family in self.families.items()
                }

        log_state, parameters = jax.vmap(in_state)(program.states)
        for name, site in program.observed.items():
            if isinstance(site.family, MultivariateNormal) and site.shared_scale:
                parameters[name] = (parameters[name][0], parameters[name][1][:1])
        return log_state, parameters

    def origins(self) -> SiteValues:
        return {
            name: jnp.nan_to_num(v[0], posinf=0, neginf=0) for name, v in self.observations(self.origin[None]).items()
        }

    def coefficients(self, params: Params) -> Natural:
        log_state, parameters = self.parameters(params)
        origins = self.origins()
        return Natural(log_state, {n: f.coefficients(parameters[n], origins[n]) for n, f in self.families.items()})

    def log_joint(self, coefficients: Natural, x: Values, values: SiteValues) -> Array:
        total, origins = coefficients.log_state, self.origins()
        for name, v in self._values(x, values).items():
            family, (natural, constant) = self.families[name], coefficients.sites[name]
            if isinstance(v, Sparse):  # only ever paired with an origin of zero
                natural = tuple(self._widened(name, eta) for eta in natural)
                total = total + constant.sum(1)
            elif self.gaps and family.gaps:
                seen = ~jnp.isnan(v)
                v, total = jnp.where(seen, family.centred(v, origins[name]), 0.0), total + seen @ constant.T
            else:
                v, total = family.centred(v, origins[name]), total + constant.sum(1)
            total = total + family.log_prob(natural, v)
        return total

    def log_base(self, x: Values, values: SiteValues) -> Array:
        total = jnp.zeros(x.shape[0])
        for name, v in self._values(x, values).items():
            member = jnp.ones(self.program.observed[name].size)
            if isinstance(v, Sparse):
                total += self.families[name].log_base(v, self._widened(name, member))
            else:
                total += self.families[name].log_base(jnp.nan_to_num(v), member)
        return total

    def _values(self, x: Values, values: SiteValues) -> dict[str, Any]:
        if isinstance(x, Sparse) and self.takes_sparse:
            return dict.fromkeys(self.families, x)
        return self.observations(dense(x)) | values

    def _widened(self, name: str, by_column: Array) -> Array:
        """Spread a site's last axis over all the columns of x, which is cheaper than slicing x."""
        columns: Any = self.program.observed[name].columns
        if np.array_equal(columns, np.arange(self.program.n_columns)):
            return by_column
        return jnp.zeros((*by_column.shape[:-1], self.program.n_columns)).at[..., columns].add(by_column)


def lower(program: Program, origin: Any, gaps: np.ndarray | None = None) -> General:
    """The fastest path that suits the program. `gaps` marks the columns with missing values."""
    any_gaps = gaps is not None and bool(gaps.any())

    def lowers(family: Family | None, columns: np.ndarray | None) -> bool:
        if family is None or family.gaps or gaps is None:
            return family is not None
        return not (any_gaps if columns is None else gaps[columns].any())

    path = General
    if not program.generative:
        path = Linear if linear_cut(program) else General
    elif not program.latents_read_x and all(lowers(s.family, s.columns) for s in program.observed.values()):
        path = Exponential
    return path(program, any_gaps, origin)


class Cut(NamedTuple):
    weights: Callable[[Params], Array]  # α -> W, (columns, predictors)
    head: Callable[[Params, Array, SiteValues], Array]  # α, one row's x @ W -> log p(state | x)


def linear_cut(program: Program) -> Cut | None:
    return _linear_cut(program, jax.enable_x64.value)


@functools.lru_cache(maxsize=128)
def _linear_cut(program: Program, x64: bool) -> Cut | None:
    """Cut the traced likelihood at its products with x, if it uses x in no other way.

    Working on the jaxpr finds `x @ w`, `jnp.dot` and `einsum` alike.
    """
    response = {LABEL: np.zeros(1)} if program.regression else {}

    def log_joint(params: Params, values: SiteValues, x: Array) -> Array:
        def in_state(state: dict[str, Array]) -> Array:
            return sum(program.log_density(run(program.call, params, x, state, values)).values(), jnp.zeros(()))

        return jax.vmap(in_state, axis_size=program.n_states)(program.states)

    closed = jax.make_jaxpr(log_joint)(program.zeros(), response, np.zeros((1, program.n_columns)))
    jaxpr, n_sites = closed.jaxpr, len(program.parameters)
    *others, x = jaxpr.invars[-(n_sites + len(response) + 1) :]
    alpha, per_row = others[:n_sites], downstream(jaxpr, [x, *others[n_sites:]])
    products = [eqn for eqn in needed(jaxpr, jaxpr.outvars) if x in variables(eqn.invars)]
    operands, axes = [], []
    for eqn in products:
        if eqn.primitive.name != "dot_general":
            return None
        side = int(eqn.invars[1] is x)
        (contracted, batch), operand = eqn.params["dimension_numbers"], eqn.invars[1 - side]
        if tuple(contracted[side]) != (1,) or batch[side] or per_row.intersection(variables([operand])):
            return None
        operands.append(operand)
        axes.append(contracted[1 - side][0])
    if not products:
        return None

    predictors = [eqn.outvars[0] for eqn in products]
    shapes = [predictor.aval.shape for predictor in predictors]
    before = subgraph(jaxpr, [*jaxpr.constvars, *alpha], operands)
    after = subgraph(jaxpr, [*jaxpr.constvars, *others, *predictors], jaxpr.outvars)

    def weights(params: Params) -> Array:
        blocks = zip(before(*closed.consts, *jax.tree.leaves(params)), axes, strict=True)
        return jnp.hstack([jnp.moveaxis(w, axis, 0).reshape(program.n_columns, -1) for w, axis in blocks])

    def head(params: Params, eta: Array, values: SiteValues) -> Array:
        pieces = jnp.split(eta, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return after(*closed.consts, *jax.tree.leaves((params, values)), *map(jnp.reshape, pieces, shapes))[0]

    return Cut(weights, head)
