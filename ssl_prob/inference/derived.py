"""The draws of a program's deterministic sites, as many as fit in memory."""

import math

import numpy as np

from ssl_prob.errors import warn
from ssl_prob.program.deterministic import at_draws, deterministic_sites
from ssl_prob.program.explain import ROWS
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import Matrix


def derived_draws(
    program: Program, draws: Params, n_draws: int, x: Matrix, room: int
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Each site's draws, and the names of the axes of those that have one for the rows. `room` counts numbers."""
    sites, n_rows = deterministic_sites(program), x.shape[0]
    if latent := [name for name, site in sites.items() if site.reads_latent]:
        warn(
            f"The deterministic sites {latent} depend on y or on a latent site, which has no draws, so they are left "
            "out. To keep one, compute it from the parameters and x alone, for every class at once."
        )
    sizes = {name: n_draws * site.size(n_rows) for name, site in sites.items() if not site.reads_latent}
    kept, left = set(), room
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] <= left and not (sites[name].reads_x and math.prod(x.shape) > room):
            kept.add(name)
            left -= sizes[name]
    if large := [name for name in sizes if name not in kept]:
        warn(
            f"The deterministic sites {large} are left out, because {n_draws:,} draws of them on {n_rows:,} rows need "
            "over 1 GiB. To keep them, lower `draws` or `chains`, or pass fewer rows."
        )
    values = at_draws(program, [name for name in sizes if name in kept], draws, n_draws, x)
    if gappy := [name for name, value in values.items() if np.isnan(value).any()]:
        warn(f"The deterministic sites {gappy} hold NaN, as they do where they are computed from a gap in X.")
    return values, {name: _axes(name, sites[name].shape) for name in values if ROWS in sites[name].shape}


def _axes(name: str, shape: tuple[int, ...]) -> list[str]:
    return ["row" if i == shape.index(ROWS) else f"{name}_dim_{i}" for i in range(len(shape))]
