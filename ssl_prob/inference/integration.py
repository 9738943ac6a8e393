"""Say how a fit's latents were integrated out, and check an approximate integral by importance sampling."""

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from ssl_prob.errors import ProgramError, warn
from ssl_prob.program.densities.continuous import Continuous
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Integrand
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL, Params, SiteValues
from ssl_prob.runtime.blocks import as_dense
from ssl_prob.runtime.compiling import jit

ROWS, GROUPS, DRAWS = 32, 4, 512  # draws in each group
POOR = 0.05  # nats a row
NO_DENSITY = 0.01  # of the prior's draws


def checked_integral(pool: Pool, params: Params, y: np.ndarray | None = None) -> str:
    """How the inner latents were removed, in words. A poor integral is refused. `y` is a regression's."""
    program = pool.path.program
    every = np.arange(len(pool))
    if not program.regression:
        return _checked(pool, params, every, None)
    of_labeled = "" if program.integral is None else program.integral.method
    if y is not None:
        of_labeled = _checked(pool, params, np.flatnonzero(~np.isnan(y)), y)
    if not (program.x_reads_label or (program.generative and y is None)):
        return of_labeled
    of_blanks = _checked(replace(pool, path=replace(pool.path, program=program.without_label)), params, every, None)
    return (
        "; ".join(filter(None, [of_labeled, f"where y is blank, {of_blanks}"])) if program.x_reads_label else of_blanks
    )


def _checked(pool: Pool, params: Params, among: np.ndarray, y: np.ndarray | None) -> str:
    """On a few of the rows `among`."""
    integral = pool.path.program.integral
    if integral is None:
        return ""
    method = integral.method
    if not isinstance(integral, Continuous):
        return method
    names = ", ".join(f"'{name}'" for name in integral.shapes)
    rows = np.resize(np.random.default_rng(0).permutation(among)[:ROWS], ROWS)
    x = as_dense(pool.x[rows])
    values = {} if y is None else {LABEL: y[rows, None]}
    try:
        ours, sampled, undefined = jax.device_get(_both(pool.path, params, x, values))
    except NotImplementedError:
        warn(
            f"A distribution of the sites {names} has no `sample` method, so their integral is unchecked. Give it one."
        )
        return f"{method}; unchecked"
    estimate = np.logaddexp.reduce(sampled, axis=2) - np.log(GROUPS)
    weight = softmax(np.maximum(ours, estimate), axis=1)  # a state that the row rules out does not matter
    error = float(np.sum(weight * np.abs(ours - estimate)) / ROWS)
    noise = float(np.sum(weight * sampled.std(2, ddof=1)) / ROWS / np.sqrt(GROUPS))
    if undefined.mean() > NO_DENSITY:
        raise ProgramError(
            f"The program's density is NaN at {undefined.mean():.0%} of the prior's values of {names}, so it has no "
            "integral. If a latent serves as a scale or a probability, give it a distribution to suit."
        )
    if not error <= POOR + 2 * noise:
        raise ProgramError(
            f"The integral over {names} is poor: it differs from importance sampling by {error:.2f} nats a row, so "
            "the estimates and the information would be off. Use fewer latents or a guide=. If their posterior has "
            "several modes, make the choice a discrete site."
        )
    return f"{method}; {error:.3f} nats a row from importance sampling, whose own error is {noise:.3f}"


@jit
def _both(path: General, params: Params, x: Array, values: SiteValues) -> tuple[Array, Array, Array]:
    """log p(row, state) as fitted (rows, states), the same from each group of draws, and the share with no density."""
    program = path.program
    integral = cast(Continuous, program.integral)

    def sampled(case: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        i, s, key = case
        state = {name: jnp.asarray(index)[s] for name, index in program.states.items()}
        integrand = Integrand(program, params, x[i], state, {n: v[i] for n, v in values.items()}, path.gaps, True)
        return integral.importance(integrand, key, DRAWS)

    shape = len(x), program.n_states, GROUPS
    i, s, _ = np.indices(shape).reshape(3, -1)
    estimates, undefined = jax.lax.map(sampled, (i, s, jax.random.split(jax.random.key(0), len(i))))
    ours = jax.lax.map(lambda row: program.log_joint(params, row[0], row[1], path.gaps), (x, values))
    return jnp.maximum(ours, IMPOSSIBLE), jnp.maximum(estimates.reshape(shape), IMPOSSIBLE), undefined
