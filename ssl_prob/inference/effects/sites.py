"""The sites that `integrate=` names."""

import math
from collections.abc import Iterable

import jax
from numpyro.distributions import constraints

from ssl_prob.errors import ProgramError
from ssl_prob.inference.effects.joint import Sites
from ssl_prob.program.program import Program
from ssl_prob.program.trace import core_support, run

REPARAMETERISED = ("", "_decentered", "_base")  # what NumPyro's LocScaleReparam and TransformReparam add to a name


def integrated_sites(given: str | Iterable[str] | None, program: Program) -> Sites:
    """In the program's order. A reparameterised site may be named as it was written."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if given is None or not names:
        return ()
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'integrate must name a site or several, as in integrate=["effect"], not be {given!r}.')
    if program.call.guide is not None:
        raise ProgramError(f"The sites {names} cannot be integrated out of a guide's lower bound. Drop either one.")
    objections, found = _objections(program), set()
    for name in names:
        site = next((f"{name}{end}" for end in REPARAMETERISED if f"{name}{end}" in program.parameters), None)
        if name in program.row_sites:
            raise ProgramError(
                f"Site '{name}' is in the plate over rows, where whatever is not observed is summed or integrated out "
                "anyway. Leave it out of integrate, which names sites outside that plate."
            )
        if site is None:
            raise ProgramError(
                f"The program samples no site '{name}' to integrate out. If that is computed from another site, name "
                f"the one that is sampled. These can be: {[s for s in program.parameters if s not in objections]}."
            )
        if site in objections:
            raise ProgramError(f"Site '{site}' cannot be integrated out: {objections[site]}.")
        found.add(site)
    return tuple(name for name in program.parameters if name in found)


def _objections(program: Program) -> dict[str, str]:
    found = {}

    def look(x: jax.Array) -> None:
        sites = run(program.call, program.zeros(), x, program.first_state())
        for name, shape in program.parameters.items():
            if name not in sites or sites[name]["type"] != "sample":
                found[name] = "it is a numpyro.param, which has no prior. Sample it from one, or leave it out"
            elif not math.prod(shape):
                found[name] = "it is empty"
            elif not shape and core_support(sites[name]["fn"]) is not constraints.real:
                found[name] = "it is one bounded number, as a scale is. Name the effects, and their scale is estimated"

    jax.eval_shape(look, jax.ShapeDtypeStruct((1, program.n_columns), float))
    return found
