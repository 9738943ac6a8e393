"""Signs that a hierarchy's joint mode is far from what the data says about its scale.

A scale should be estimated with its effects integrated out. Maximised together with them, it comes out too small if
the effects are sampled around it, and is left to the priors if it multiplies standard ones.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import constraints

from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.inference.objective import Objective
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.faults import collapsed
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, constrain, spread, unconstrain
from ssl_prob.program.rows import MIN_ROWS
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import thinned

FEWEST_EFFECTS, MEASURED_EFFECTS = 3, 16
STEP = 1e-4


class MisleadingMode(NamedTuple):
    site: str  # of the effects
    finding: str


def misleading_modes(
    prior: Prior, pool: Pool, labels: Likelihoods, settings: Settings, params: Params, converged: bool
) -> Iterator[MisleadingMode]:
    program = prior.program
    for name in collapsed(prior, params):
        if name not in settings.integrate:
            yield MisleadingMode(
                name,
                f"The prior of site '{name}' has shrunk to a point, which forces its entries together: the mode of a "
                "centred hierarchy lies at a scale of zero.",
            )
    if not converged or program.call.guide is not None:
        return
    effects = [name for name in prior.sites_in(constraints.real) if params[name].size >= FEWEST_EFFECTS]
    effects = [name for name in effects if name not in settings.integrate]
    if effects and program.multiplies and not program.call.built_in and (pair := _non_centred(prior, pool, effects)):
        yield MisleadingMode(
            pair[1],
            f"Site '{pair[0]}' scales the effects '{pair[1]}', and the joint mode misleads in such a hierarchy: the "
            "rows decide only their product, so the scale may be far off, and with it their shrinkage.",
        )
        return
    for name in (name for name in effects if name in prior.hierarchical):
        # The score that the mode leaves out of the log scale, against twice its standard deviation.
        if _undetermined(weighted(prior, pool, labels, settings), params, name) > 2 * np.sqrt(2 * params[name].size):
            yield MisleadingMode(
                name,
                f"The rows say little about each entry of site '{name}', and the joint mode misleads in such a "
                "hierarchy: the scale of their prior comes out too small, and they are shrunk too far.",
            )


def _non_centred(prior: Prior, pool: Pool, effects: list[str]) -> tuple[str, str] | None:
    """A scale and its effects: a step in the one changes every row's likelihood just as stretching the other does."""
    rows, u = Pool(pool.path, thinned(pool.x, MIN_ROWS)).plain, np.random.default_rng(0).normal(0, 0.5, prior.size)

    def change(name: str, direction: np.ndarray) -> np.ndarray:
        step = np.zeros(prior.size)
        step[prior.slices[name]] = STEP * direction[prior.slices[name]]
        with np.errstate(all="ignore"):
            after, before = (rows.log_joint(constrain(prior, u + s)) for s in (step, -step))
            found = np.nan_to_num((after - before).ravel())
            return found / np.linalg.norm(found)

    shifts = {name: change(name, np.ones(prior.size)) for name in prior.program.parameters}
    stretches = {name: change(name, u) for name in effects}
    for scale, name in itertools.product(shifts, effects):
        # On two or three distinct rows, any two changes may look alike.
        varied = len(np.unique(stretches[name].round(6))) > 4
        if scale != name and varied and abs(shifts[scale] @ stretches[name]) > 1 - 1e-9:
            return scale, name
    return None


def _undetermined(objective: Objective, params: Params, name: str) -> float:
    """Σ over the site's entries of posterior variance / prior variance, given the rest, from a sample of them."""
    prior = objective.prior
    u, sd = np.asarray(unconstrain(prior, params)), jax.device_get(spread(prior, params))[name].ravel()
    gradient, shares = objective(u)[1], []
    for entry in np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(sd) & (sd > 0)))[:MEASURED_EFFECTS]:
        moved, j = u.copy(), prior.slices[name].start + entry
        moved[j] += 0.1 * sd[entry]
        shares.append(1 / max(10 * sd[entry] * (gradient[j] - objective(moved)[1][j]), 1.0))
    return float(len(sd) * np.mean(shares)) if shares else 0.0
