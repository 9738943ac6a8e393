"""Latents of a row that are summed or integrated out inside `Program.log_joint`, so that no other code meets them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from jax import Array

from ssl_prob.program.trace import Message, Params, SiteValues, Supplier

if TYPE_CHECKING:
    from ssl_prob.program.program import Program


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
