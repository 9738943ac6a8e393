"""The three ways to compute log p(x, state | α) on a chunk of rows.

Each splits into `coefficients`, which depends on α alone and runs once, and `log_joint`, which
runs on every chunk. `General` is the oracle that the other two are tested against.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.densities.guide import bound_of
from ssl_prob.program.families import Arrays, Coefficients, Family, Values
from ssl_prob.program.program import Program
from ssl_prob.program.site_density import site_log_density
from ssl_prob.program.trace import LABEL, Params, SiteValues, core, in_numpyro, observation, run
from ssl_prob.runtime.internals.settings import x64_enabled
from ssl_prob.runtime.internals.splitting import LinearPredictors, at_products
from ssl_prob.runtime.sparse import Sparse, dense

PathCoefficients = Any  # a tree of arrays, whose form only the path that made it knows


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
        correlated = self.gaps and any(site.correlated for site in self.program.observed.values())
        runs = max(1, sum(integral.cost for integral in (self.program.integral, self.program.marginal) if integral))
        return runs * self.program.n_states * (d * d if correlated else d)

    @property
    def work(self) -> int:
        """For `jit`: the forward algorithm pays for optimised code on fewer rows than other densities do."""
        return max(1, self.program.integral.cost // 4) if self.program.hidden and self.program.integral else 1

    @property
    def given_x(self) -> "General":
        """Of a regression: see `Program.given_x`."""
        return replace(self, program=self.program.given_x)

    def coefficients(self, params: Params) -> PathCoefficients:
        return params

    def log_joint(self, coefficients: PathCoefficients, x: Values, values: SiteValues) -> Array:
        """(rows, states), up to `log_base`."""
        return jax.vmap(lambda row, v: self.program.log_joint(coefficients, row, v, self.gaps))(dense(x), values)

    def log_base(self, x: Values, values: SiteValues) -> Array:
        """(rows,): the part of log p(x, state) that depends on neither α nor the state."""
        return jnp.zeros(x.shape[0])

    def class_logits(self, coefficients: PathCoefficients, x: Values, values: SiteValues) -> Array:
        """(rows, classes): `log_joint` with the components summed out, or a guide's own log q(y | x)."""
        if (bound := bound_of(self.program)) and bound.classifies:
            return jax.vmap(lambda row: bound.log_classifier(self.program, coefficients, row))(dense(x))
        return by_class(self.log_joint(coefficients, x, values), self.program.n_classes)

    def expected_log_joint(self, statistics: PathCoefficients, params: Params) -> Array:
        """⟨statistics, coefficients(α)⟩, which on the exponential path is E log p(x, state | α), up to `log_base`."""
        return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, statistics, self.coefficients(params))), jnp.zeros(()))

    def observations(self, x: Array) -> SiteValues:
        """What the program observes in each row."""

        def of_row(row: Array) -> SiteValues:
            sites = self.program.on_row(self.program.zeros(), row, self.program.first_state(), {})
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

    def coefficients(self, params: Params) -> PathCoefficients:
        return params, self._cut.weights(params)

    def log_joint(self, coefficients: PathCoefficients, x: Values, values: SiteValues) -> Array:
        params, weights = coefficients
        return jax.vmap(self._cut.head, (None, 0, 0))(params, x @ weights, values)

    @property
    def _cut(self) -> LinearPredictors:
        return predictors_of(self.program)


def predictors_of(program: Program) -> LinearPredictors:
    """For a program on the linear path."""
    found = linear_predictors(program)
    assert found is not None
    return found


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
        return any(family.has_base for family in self.families.values())

    @property
    def row_cost(self) -> int:
        full = any(site.correlated and not site.shared_scale for site in self.program.observed.values())
        d, states = self.program.n_columns, self.program.n_states
        return d * states if full else d + states

    def parameters(self, params: Params) -> tuple[Array, dict[str, Arrays]]:
        """log p(state), and each site's parameters in each state, read from one dummy row."""
        program = self.program

        def in_state(state: dict[str, Array]) -> tuple[Array, dict[str, Arrays]]:
            sites = run(program.call, params, jnp.zeros((1, program.n_columns)), state)
            log_state = sum((site_log_density(sites[name], latent=True) for name in program.latents), jnp.zeros(()))
            with in_numpyro():
                return log_state, {
                    name: family.parameters(core(sites[name]["fn"]), observation(sites[name]).shape)
                    for name, family in self.families.items()
                }

        log_state, parameters = jax.vmap(in_state)(program.states)
        for name, family in self.families.items():
            if program.observed[name].shared_scale:
                parameters[name] = family.with_shared_scale(parameters[name])
        return log_state, parameters

    def origins(self) -> SiteValues:
        observed = self.observations(self.origin[None])
        return {name: jnp.nan_to_num(v[0], posinf=0, neginf=0) for name, v in observed.items()}

    def coefficients(self, params: Params) -> Natural:
        log_state, parameters = self.parameters(params)
        origins = self.origins()
        return Natural(log_state, {n: f.coefficients(parameters[n], origins[n]) for n, f in self.families.items()})

    def log_joint(self, coefficients: Natural, x: Values, values: SiteValues) -> Array:
        total, origins = coefficients.log_state, self.origins()
        for name, v in self._values(x, values).items():
            family = self.families[name]
            natural, constant = coefficients.sites[name]
            if isinstance(v, Sparse):  # only ever paired with an origin of zero
                natural = tuple(self._widened(name, eta) for eta in natural)
                total = total + constant.sum(1)
            elif self.gaps and family.gaps:
                seen = ~jnp.isnan(v)
                v, total = jnp.where(seen, family.centred(v, origins[name]), family.neutral), total + seen @ constant.T
            else:
                v, total = family.centred(v, origins[name]), total + constant.sum(1)
            total = total + family.log_prob(natural, v)
        return total

    def log_base(self, x: Values, values: SiteValues) -> Array:
        total = jnp.zeros(x.shape[0])
        for name, v in self._values(x, values).items():
            family, member = self.families[name], jnp.ones(self.program.observed[name].size)
            if isinstance(v, Sparse):
                total += family.log_base(v, self._widened(name, member))
            else:
                total += family.log_base(jnp.nan_to_num(v, nan=family.neutral), member)
        return total

    def _values(self, x: Values, values: SiteValues) -> dict[str, Values]:
        if isinstance(x, Sparse) and self.takes_sparse:
            return dict.fromkeys(self.families, x)
        return {**self.observations(dense(x)), **values}

    def _widened(self, name: str, by_column: Array) -> Array:
        """Spread a site's last axis over all the columns of x, which is cheaper than slicing x."""
        columns = self.program.observed[name].columns
        if columns is None or np.array_equal(columns, np.arange(self.program.n_columns)):
            return by_column
        return jnp.zeros((*by_column.shape[:-1], self.program.n_columns)).at[..., columns].add(by_column)


def lower(program: Program, origin: Any, gaps: np.ndarray | None = None) -> General:
    """The fastest path that suits the program. `gaps` marks the columns with missing values."""
    any_gaps = gaps is not None and bool(gaps.any())

    def lowers(family: Family | None, columns: np.ndarray | None) -> bool:
        if family is None or family.gaps or gaps is None:
            return family is not None
        return not (any_gaps if columns is None else gaps[columns].any())

    if program.inner or (program.regression and (program.generative or program.latents)):
        return General(program, any_gaps, origin)
    path = General
    if not program.generative:
        path = Linear if linear_predictors(program.weighted) else General
    elif not program.latents_read_x and all(lowers(s.family, s.columns) for s in program.observed.values()):
        path = Exponential
    return path(program, any_gaps, origin)


def linear_predictors(program: Program) -> LinearPredictors | None:
    return _linear_predictors(program, x64_enabled())


@functools.lru_cache(maxsize=128)
def _linear_predictors(program: Program, x64: bool) -> LinearPredictors | None:
    """The weights W, and the map from a row's x @ W to log p(state | x), if the likelihood has no other use for x."""
    response = {LABEL: np.zeros(1)} if program.regression else {}

    def log_joint(params: Params, values: SiteValues, x: Array) -> Array:
        def in_state(state: dict[str, Array]) -> Array:
            return sum(program.log_density(run(program.call, params, x, state, values)).values(), jnp.zeros(()))

        return jax.vmap(in_state, axis_size=program.n_states)(program.states)

    return at_products(log_joint, program.zeros(), response, program.n_columns)
