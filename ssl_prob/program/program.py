"""What is known about a program once it has been read."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.density import site_log_density
from ssl_prob.program.families import Family
from ssl_prob.program.trace import LABEL, Call, Message, Params, run


class Observed(NamedTuple):
    """A site in the row plate that describes x."""

    size: int  # values in one row
    columns: np.ndarray | None  # the columns of x it observes; None if it observes a function of them
    distribution: type
    family: Family | None  # set if its parameters depend on α and the state alone
    shared_scale: bool  # a multivariate normal whose covariance is the same in every state
    reads_x: bool  # its parameters depend on x
    discrete: bool
    bounds: tuple[float, float]
    scaled: bool  # its density is raised to a power


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A program at one number of columns and classes. Equal programs are the same object."""

    fingerprint: str  # of what it computes
    call: Call
    n_columns: int
    parameters: dict[str, tuple[int, ...]]  # the sites of α, in program order, with their shapes
    penalties: tuple[str, ...]  # factors outside the plate, which belong to the prior
    latents: dict[str, int]  # discrete sites in the plate and their sizes; a class label comes first
    observed: dict[str, Observed]
    latents_read_x: bool
    x_reads_label: bool  # False if classes share their components
    y_reads_row: bool = True  # x, or another latent
    response: type | None = None  # the distribution of y

    def __repr__(self) -> str:
        """The same in every process, so that compiled code can be kept under it."""
        return f"Program({self.fingerprint})"

    @property
    def generative(self) -> bool:
        return bool(self.observed)

    @property
    def regression(self) -> bool:
        return LABEL not in self.latents

    @property
    def n_classes(self) -> int:
        return self.latents.get(LABEL, 1)

    @property
    def n_states(self) -> int:
        """Joint values of the latents. State s belongs to class s // (n_states // n_classes)."""
        return math.prod(self.latents.values())

    @property
    def states(self) -> dict[str, Any]:
        grid = np.indices(tuple(self.latents.values())).reshape(len(self.latents), self.n_states)
        return dict(zip(self.latents, grid, strict=True))

    @property
    def row_sites(self) -> list[str]:
        return list(dict.fromkeys([LABEL, *self.latents, *self.observed]))

    def zeros(self) -> Params:
        return {name: np.zeros(shape) for name, shape in self.parameters.items()}

    def first_state(self) -> dict[str, Array]:
        return dict.fromkeys(self.latents, jnp.asarray(0))

    def log_density(self, sites: dict[str, Message], gaps: bool = False) -> dict[str, Array]:
        """The terms of log p(row, state), by site."""
        return {
            name: site_log_density(sites[name], latent=name in self.latents, gaps=gaps and name in self.observed)
            for name in self.row_sites
        }

    def log_joint(self, params: Params, row: Array, values: dict[str, Array], gaps: bool) -> Array:
        """log p(row, state) for every state, by running the program on that one row.

        Under `vmap`, whatever depends on the state alone is still computed once for all rows.
        """

        def in_state(state: dict[str, Array]) -> Array:
            terms = self.log_density(run(self.call, params, row[None], state, values), gaps)
            return sum(terms.values(), jnp.zeros(()))

        return jax.vmap(in_state, axis_size=self.n_states)(self.states)
