"""What is known about a program once it has been read.

Its inner latents are summed or integrated out inside `Program.log_joint`, so that no other code meets them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.families import Family, family_of
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.site_density import CENSORED, before_censoring, site_terms, typical_value
from ssl_prob.program.trace import LABEL, Call, Message, Params, SiteValues, Supplier, observation, run
from ssl_prob.program.trees import NO_TREES, Trees
from ssl_prob.runtime.arrays import Tree


class Integrand(NamedTuple):
    """A program on one row in one state, as a function of its inner latents."""

    program: "Program"
    params: Params
    row: Array  # (columns,)
    state: dict[str, Array]
    values: SiteValues
    gaps: bool
    bounded: bool

    def sites(self, inner: Mapping[str, Array | Supplier]) -> dict[str, Message]:
        return self.program.on_row(self.params, self.row, self.state, {**self.values, **inner})

    def terms(self, sites: dict[str, Message]) -> dict[str, Array]:
        """Each site's log density, not yet summed over its axes."""
        return self.program.log_terms(sites, self.gaps, self.bounded)

    def log_joint(self) -> Array:
        """log p(row, state), with the inner latents removed."""
        if self.program.integral is not None:
            return self.program.integral(self)
        return sum(self.program.log_density(self.sites({}), self.gaps, self.bounded).values(), jnp.zeros(()))

    def held(self) -> "Integrand":
        """The same, without derivatives."""
        params, row, values = jax.lax.stop_gradient((self.params, self.row, self.values))
        return self._replace(params=params, row=row, values=values)


class Integral(Protocol):
    """One way to remove a program's inner latents. It follows from the program, whose fingerprint thus covers it."""

    @property
    def method(self) -> str:
        """In words, for the user."""

    @property
    def cost(self) -> int:
        """About how many runs of the program it takes."""

    def __call__(self, integrand: Integrand) -> Array:
        """log p(row, state)."""


class Observed(NamedTuple):
    """A site in the row plate that describes x."""

    size: int  # values in one row
    distribution: type
    family: Family | None  # set if its parameters depend on α and the state alone
    discrete: bool
    bounds: tuple[float, float]
    scaled: bool  # its density is raised to a power
    masked: bool
    columns: np.ndarray | None = None  # the columns of x it observes; None if it observes a function of them
    shared_scale: bool = False  # its family's `scale` is the same in every state
    reads_x: bool = False  # its parameters depend on x
    truncates: bool = False  # it observes its columns cast to integers
    loses_gaps: bool = False  # that cast turns a gap into a number, so the gap must be put back

    @property
    def correlated(self) -> bool:
        return self.family is not None and self.family.correlated

    @property
    def has_total(self) -> bool:
        """Its values are counts, conditional on their sum."""
        return (kind := family_of(self.distribution)) is not None and kind.has_total

    @property
    def has_codes(self) -> bool:
        """Its values name categories."""
        return (kind := family_of(self.distribution)) is not None and kind.has_codes


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A program at one number of columns and classes. Programs that compute the same thing are equal."""

    fingerprint: str  # of what it computes
    call: Call
    n_columns: int
    parameters: dict[str, tuple[int, ...]]  # the sites of α, in program order, with their shapes
    penalties: tuple[str, ...]  # factors outside the plate, which belong to the prior
    latents: dict[str, int]  # discrete sites in the plate and their sizes; a class label comes first
    observed: dict[str, Observed]
    likelihood: str  # a digest of the sites in the plate
    hazards: frozenset[str]  # the kinds of step at which JAX may make up a value
    objection: str | None  # why a fit would be of another model
    latents_read_x: bool = False  # y counts as one, as it may be blank
    x_reads_label: bool = False  # False if classes share their components
    y_reads_row: bool = True  # x, or another latent
    response: Observed | None = None  # the site y
    multiplies: bool = False  # one parameter by another
    weighs: bool = False  # see `weighted`
    inner: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the row's other latents; shapes for one row
    integral: Integral | None = None  # what removes those
    hidden: dict[str, int] = field(default_factory=dict)  # the discrete ones among them, and their sizes
    marginal: Integral | None = None  # what removes a regression's y as well, where it is not known
    censoring: tuple[str, ...] = ()  # sites that stand in for a regression's y on the rows where that is masked
    view: Literal["joint", "without label", "given x"] = "joint"  # see the properties of these names
    lifts_censoring: bool = False  # see `uncensored`

    def __repr__(self) -> str:
        """The same in every process, so that compiled code can be kept under it."""
        return f"Program({self.fingerprint}, {self.weighs}, {self.view}, {self.lifts_censoring})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @property
    def has_weights(self) -> bool:
        """A scale or mask on the y of a discriminative program says how much a label counts, and not what it is."""
        masked = self.response is not None and self.response.masked and not self.censoring
        return self.scales_labels or (masked and not self.generative)

    @property
    def scales_labels(self) -> bool:
        return not self.generative and self.response is not None and self.response.scaled

    @property
    def weighted(self) -> "Program":
        """With those weights in its densities, as the objective needs them and predictions do not."""
        return replace(self, weighs=True) if self.has_weights else self

    @property
    def generative(self) -> bool:
        return bool(self.observed)

    @property
    def indicator(self) -> bool:
        """Its last latent says whether a row has its label: a state with an odd number has one."""
        return INDICATOR in self.latents

    @property
    def uses_unlabeled(self) -> bool:
        return self.generative or self.indicator

    @property
    def regression(self) -> bool:
        return LABEL not in self.latents

    @property
    def counts_y(self) -> bool:
        return self.response is not None and self.response.discrete

    @property
    def censored(self) -> bool:
        declared = self.response is not None and issubclass(self.response.distribution, CENSORED)
        return (declared or bool(self.censoring)) and not self.lifts_censoring

    @property
    def states_y_given_x(self) -> bool:
        """The distribution at a regression's site y is p(y | x) itself."""
        return not (self.latents or self.inner or self.x_reads_label)

    @property
    def without_label(self) -> "Program":
        """A regression whose `log_joint` is log p(x, state). A y that no other site reads simply drops out."""
        return replace(self.uncensored, view="without label", integral=self.marginal)

    @property
    def given_x(self) -> "Program":
        """A regression whose `log_joint` shares p(y | x) equally between the states, so each has its score."""
        return replace(self, view="given x") if self.generative or self.latents else self

    @property
    def uncensored(self) -> "Program":
        """A regression whose y is never cut off."""
        return replace(self, lifts_censoring=True) if self.censored else self

    @property
    def n_classes(self) -> int:
        return self.latents.get(LABEL, 1)

    @property
    def n_states(self) -> int:
        """Joint values of the latents. State s belongs to class s // (n_states // n_classes)."""
        return math.prod(self.latents.values())

    @property
    def states(self) -> dict[str, Tree]:
        grid = np.indices(tuple(self.latents.values())).reshape(len(self.latents), self.n_states)
        return dict(zip(self.latents, grid, strict=True))

    @property
    def row_sites(self) -> list[str]:
        return list(dict.fromkeys([LABEL, *self.latents, *self.inner, *self.observed, *self.censoring]))

    @property
    def trees(self) -> Trees:
        return self.call.trees or NO_TREES

    def zeros(self) -> Params:
        return {name: np.zeros(shape) for name, shape in self.parameters.items()}

    def first_state(self) -> dict[str, Array]:
        return dict.fromkeys(self.latents, jnp.asarray(0))

    def on_row(
        self, params: Params, row: Array, state: dict[str, Array], values: Mapping[str, Array | Supplier]
    ) -> dict[str, Message]:
        """The sites of a run on one row."""
        sites = run(self.call, params, row[None], state, values)
        for name, facts in self.observed.items():
            if facts.loses_gaps and name not in values:
                value = observation(sites[name])
                restored = jnp.where(jnp.isnan(row[facts.columns]).reshape(value.shape), jnp.nan, value)
                sites[name] = sites[name] | {"value": restored, "dtype": int}
        if self.lifts_censoring:
            sites[LABEL] = before_censoring(sites[LABEL])
        return sites

    def log_density(self, sites: dict[str, Message], gaps: bool = False, bounded: bool = True) -> dict[str, Array]:
        """The terms of log p(row, state), by site."""
        return {name: jnp.sum(terms) for name, terms in self.log_terms(sites, gaps, bounded).items()}

    def log_terms(self, sites: dict[str, Message], gaps: bool, bounded: bool) -> dict[str, Array]:
        return {name: self.terms_of(name, sites[name], gaps, bounded) for name in self.row_sites}

    def terms_of(self, name: str, site: Message, gaps: bool, bounded: bool) -> Array:
        terms = site_terms(
            site,
            latent=name in self.latents or name in self.hidden,
            gaps=gaps and name in self.observed,
            weighted=name != LABEL or self.weighs or not self.has_weights,
            bounded=bounded,
        )
        drops_out = name == LABEL and self.view == "without label" and not self.x_reads_label
        return jnp.zeros_like(terms) if drops_out or (name in self.censoring and self.lifts_censoring) else terms

    def log_joint(self, params: Params, row: Array, values: SiteValues, gaps: bool, bounded: bool = True) -> Array:
        """log p(row, state) for every state, by running the program on that one row.

        The y of a generative regression is integrated out if it is NaN, or is not among the `values`.
        Under `vmap`, whatever depends on the state alone is still computed once for all rows.
        """

        def by_state(program: Program, values: SiteValues) -> Array:
            def in_state(state: dict[str, Array]) -> Array:
                return Integrand(program, params, row, state, values, gaps, bounded).log_joint()

            return jax.vmap(in_state, axis_size=self.n_states)(self.states)

        def marginal() -> Array:
            return by_state(self.without_label, {name: value for name, value in values.items() if name != LABEL})

        if self.view == "given x":
            log_x = jax.nn.logsumexp(marginal()) if self.generative else 0.0
            return jnp.full(self.n_states, jax.nn.logsumexp(by_state(self, values)) - log_x - math.log(self.n_states))
        if not (self.regression and self.generative):
            return by_state(self, values)
        if LABEL not in values:
            return marginal()
        blank = jnp.isnan(values[LABEL])
        stand_in = typical_value(
            self.on_row(params, row, self.first_state(), {})[LABEL]
        )  # NaN would spoil the gradient
        joint = by_state(self, values | {LABEL: jnp.where(blank, stand_in.reshape(blank.shape), values[LABEL])})
        return jnp.where(blank, marginal(), joint)
