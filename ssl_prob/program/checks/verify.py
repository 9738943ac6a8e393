"""Compare what the package computes for a program with NumPyro's own evaluation of the plain function."""

import zlib
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.errors import ProgramError
from ssl_prob.program.checks.indicator import require_sound_indicator
from ssl_prob.program.densities.paths import General
from ssl_prob.program.explain import shown
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import traced_prior
from ssl_prob.program.program import Program
from ssl_prob.program.reading.matching import verify_guide
from ssl_prob.program.site_density import IMPOSSIBLE, bijection_of
from ssl_prob.program.trace import LABEL, Message, Params, enumerated, in_numpyro
from ssl_prob.runtime.blocks import as_dense, thinned
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.label_sites import STATED
from ssl_prob.runtime.internals.scans import step_of

ROWS, TRIALS = 3, 4
FLOOR = -700.0  # the package and NumPyro put different floors under the log of a probability of 0


class Trial(NamedTuple):
    ours: dict[str, Array]  # the log density of each site, summed over the rows
    numpyros: dict[str, Array]
    lowered: Array  # the sum over the sites in the plate, as the path computes it
    label_agrees: Array  # the site y observes the label that it was meant to


def verify(pool: Pool) -> None:
    """Refuse the program unless the two agree, on a few of these rows and at random parameters."""
    if not pool.path.program.call.built_in:
        require_sound_indicator(pool.path.program)
        compare(pool)
        verify_guide(pool.path.program, np.resize(_complete_rows(pool), (ROWS, pool.x.shape[1])))


def compare(pool: Pool) -> list[Trial]:
    rng, passed = np.random.default_rng(0), []
    path, program, sample = pool.weighted.path, pool.path.program, _complete_rows(pool)
    size = sum(int(np.prod(shape)) for shape in program.parameters.values())  # no fewer than the coordinates
    for _ in range(TRIALS):
        rows, noise = sample[np.resize(rng.permutation(len(sample)), ROWS)], rng.normal(0, 0.5, size)
        states = np.resize(rng.permutation(program.n_states), ROWS)
        labels, spellings = _labels(program, states, rng)
        hidden = {name: rng.integers(size, size=(ROWS, *program.inner[name])) for name, size in program.hidden.items()}
        try:
            trials = [jax.device_get(_trial(path, noise, rows, states, labels, y, hidden)) for y in spellings]
        except ProgramError:
            raise
        except Exception as error:
            raise ProgramError(
                f"The program fails when NumPyro runs it on {ROWS} rows, with a value for each of the sites "
                f"{[*program.parameters, *program.row_sites]}: {type(error).__name__}: "
                f"{shown(error).strip().splitlines()[0].rstrip('.')}. Sample every site in the function itself, not "
                "under jax.jit, jax.vmap or jax.lax, and give each latent site one value a row."
            ) from error
        passed.append(next((trial for trial in trials if trial.label_agrees), trials[0]))
        _require_agreement(program, passed[-1])
    return passed


def _complete_rows(pool: Pool) -> np.ndarray:
    """NumPyro has no gaps, so each takes another value of its column. It has no fractional counts either."""
    sample = as_dense(thinned(pool.x, 32))
    sample = np.where(np.isnan(sample), np.nan_to_num(np.fmax.reduce(sample)), sample)
    for site in pool.path.program.observed.values():
        if site.discrete and site.columns is not None:
            sample[:, site.columns] = np.ceil(sample[:, site.columns])
    return sample


def _labels(program: Program, states: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each row's y, and the ways in which a program may expect it: from 0, from 1, or as -1 and +1."""
    if not program.regression:
        codes = program.states[LABEL][states]
        return codes, [codes, codes + 1, 2 * codes - 1]
    responses = rng.permutation(ROWS) + 1.0 if program.counts_y else rng.uniform(0.1, 0.9, ROWS)
    return responses, [responses]


@jit_with(small=ONCE)
def _trial(path: General, noise: Array, rows: Array, states: Array, labels: Array, y: Array, hidden: dict) -> Trial:
    program = path.program
    prior = traced_prior(program, rows)
    params = prior.constrain(noise[: prior.size])
    state = {name: jnp.asarray(index)[states] for name, index in program.states.items()}
    values = {LABEL: labels[:, None]} if program.regression else {}

    def of_row(row: Array, state: dict, values: dict, key: Array, hidden: dict) -> tuple[dict, Array, dict]:
        given = {n: enumerated(hidden[n]) if n in hidden else partial(_somewhere, key) for n in program.inner}
        sites = program.on_row(params, row, state, values | given)
        inner = {name: sites[name]["value"] for name in program.inner}
        return program.log_density(sites), sites[LABEL]["value"].reshape(()), inner

    terms, meant, inner = jax.vmap(of_row)(rows, state, values, jax.random.split(jax.random.key(0), ROWS), hidden)
    if program.inner:  # the path gives their integral, which is checked at the fit
        lowered = sum(terms.values(), jnp.zeros(ROWS))
    else:
        lowered = path.log_joint(path.coefficients(params), rows, values)[jnp.arange(ROWS), states]
    numpyros, observed = _by_numpyro(program, params | inner, rows, y, state)
    return Trial(
        prior.terms(params).log_prob | jax.tree.map(jnp.sum, terms),
        numpyros,
        jnp.sum(lowered + path.log_base(rows, values)),
        jnp.allclose(observed.reshape(-1), meant),
    )


def _somewhere(key: Array, site: Message) -> Array:
    """A value of a continuous latent."""
    bijection = bijection_of(site["fn"])
    key = jax.random.fold_in(key, zlib.crc32(site["name"].encode()) >> 1)
    return bijection(0.5 * jax.random.normal(key, bijection.inverse_shape(site["fn"].shape())))


def _by_numpyro(program: Program, params: Params, x: Array, y: Array, state: dict[str, Array]) -> tuple[dict, Array]:
    """The log density of each site from one run on all the rows, and what the site y observed."""

    def fill(site: Message) -> Array | None:
        name = site["name"]
        if name in state and not site["is_observed"]:
            return site["fn"].enumerate_support(expand=False).reshape(-1)[state[name]].reshape(site["fn"].shape())
        if name == LABEL and STATED in site and site["is_observed"]:  # under an obs_mask, obs may hold anything
            return jnp.where(site[STATED], site["value"], y)
        if name == LABEL and not site["is_observed"]:
            return y.reshape(site["fn"].shape())
        if name in program.inner:  # stacked by row, while the plate may have put the rows on any axis
            shape, step = site["fn"].shape(), step_of(site)
            own = params[name][:, step.position] if step else params[name]
            return jnp.concatenate(list(own), int(np.argmax(np.not_equal(shape, own.shape[1:]))))
        return params.get(name)

    sites = {name: site for name, site in program.call(x, y, fill).items() if site["type"] == "sample"}
    terms = {}
    for name, site in sites.items():
        value = site["value"]
        # Codes arrive as floats, which some of NumPyro's densities cannot index with.
        value = jnp.asarray(value).astype(int) if site["fn"].has_enumerate_support else value
        with in_numpyro(validate=True):
            terms[name] = jnp.sum(site["fn"].log_prob(value) * (1 if site["scale"] is None else site["scale"]))
    return terms, sites[LABEL]["value"]


def _require_agreement(program: Program, trial: Trial) -> None:
    if not trial.label_agrees:
        raise ProgramError(
            "Site 'y' does not observe the labels as they are given. Write obs=y. To model a function of y, such as "
            "its log, pass that to sp.fit as y, or use a distribution such as LogNormal."
        )
    for name, expected in trial.numpyros.items():
        ours = trial.ours.get(name, np.nan)
        # NumPyro gives no density to some rows that have one here, such as counts with another total than declared.
        unusable = not np.isfinite(expected) or (expected < FLOOR and ours < FLOOR and _is_discrete(program, name))
        unusable |= name in program.hidden and ours < IMPOSSIBLE / 2 and expected < FLOOR
        # The tolerance allows for constants that were made in float32, outside the function.
        if not unusable and not np.isclose(ours, expected, rtol=1e-5, atol=1e-3):
            cause = (
                "A site in the plate may use only its own row of x and y, with classes coded from 0"
                if name in program.row_sites
                else "A prior may use x, but not y"
            )
            raise ProgramError(
                f"Site '{name}' has the log density {expected:.6g} when NumPyro runs the program on {ROWS} rows of X, "
                f"but {ours:.6g} as it is computed here, row by row. {cause}, and nothing may change from one run "
                "to the next, as NumPy's random numbers do."
            )
    terms = [trial.ours[name] for name in program.row_sites]
    if sum(terms) > 1e3 * FLOOR and not abs(trial.lowered - sum(terms)) <= 1e-6 * (1 + np.abs(terms).sum()):
        raise ProgramError(
            f"The sites {program.row_sites} have the log density {sum(terms):.6g} on {ROWS} rows of X, but "
            f"{trial.lowered:.6g} on the fast path that they seem to suit. Let each site observe plain columns of x, "
            "with parameters of the same shape."
        )


def _is_discrete(program: Program, name: str) -> bool:
    site = program.response if name == LABEL else program.observed.get(name)
    return name in program.latents or (site is not None and site.discrete)
