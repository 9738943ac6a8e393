"""Draw rows from a generative program, keeping what it conditions on: covariates, totals and gaps."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.sparse import csr_array, issparse, vstack
from scipy.special import softmax

from ssl_prob.errors import ProgramError
from ssl_prob.program.densities.paths import Exponential, General
from ssl_prob.program.families import Values, family_of
from ssl_prob.program.families.base import sample_like
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.site_density import CENSORED, site_log_density, unwrapped
from ssl_prob.program.trace import LABEL, Message, Params, SiteValues, core, observation, possible_values, run
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, Matrix
from ssl_prob.runtime.compiling import ONCE, jit, jit_with
from ssl_prob.runtime.internals.scans import step_of
from ssl_prob.runtime.sparse import dense


class Drawn(NamedTuple):
    x: Matrix
    values: dict[str, np.ndarray]  # of the sites that observe a function of x, not its columns; and a regression's y


def require_uncensored_response(program: Program) -> None:
    """NumPyro draws the uncensored value, and a flag in x would stay as it is, although it is part of the outcome."""
    if program.censored:
        raise ProgramError(
            "Site 'y' is censored. Whether a response is cut off is an outcome, which the program cannot draw, so its "
            "information comes from the responses that were seen. Pass them as y=y to sp.fisher or sp.compare."
        )


def require_drawable(program: Program) -> None:
    sites = program.observed
    remedy = "Rewrite it as a distribution over columns of x, or use the rows themselves with observed=True."
    covered = np.concatenate([[], *(site.columns for site in sites.values() if site.columns is not None)])
    for name, site in sites.items():
        if issubclass(site.distribution, CENSORED):
            raise ProgramError(
                f"Site '{name}' is censored. Whether a value is cut off is an outcome, which the program cannot draw. "
                "Use the rows themselves with observed=True."
            )
        if site.distribution is dist.Unit or (site.masked and not program.hidden) or site.scaled:
            raise ProgramError(f"Site '{name}' is a factor, or is masked or scaled, so x cannot be drawn. {remedy}")
        if site.columns is None and (program.latents_read_x or any(other.reads_x for other in sites.values())):
            raise ProgramError(f"Site '{name}' observes a function of x, and another site reads x. {remedy}")
        if site.columns is not None and np.isin(covered, site.columns).sum() > len(site.columns):
            raise ProgramError(f"Site '{name}' observes a column that another site observes too. {remedy}")


def observed_values(path: General, x: Matrix, name: str) -> Matrix:
    columns = path.program.observed[name].columns
    if columns is not None:
        return x[:, columns]
    return Pool(path, x).unlowered.map(_observed(name))


def draw(path: General, params: Params, like: Matrix, rng: np.random.Generator) -> Drawn:
    """A row from p(x | α) for each row of `like`."""
    if issparse(like) and isinstance(path, Exponential) and (x := _sparse_rows(path, params, like, rng)) is not None:
        return Drawn(x, {})
    size = max(1, min(4096 if isinstance(path, Exponential) else 512, BLOCK_NUMBERS // path.row_cost))
    parts = []
    for start in range(0, like.shape[0], size):
        block = like[start : start + size]
        x, values = _block(path, params, block.toarray() if issparse(block) else np.array(block, float), size, rng)
        parts.append(Drawn(csr_array(x) if issparse(like) else x, values))
    x = vstack([p.x for p in parts], "csr") if issparse(like) else np.concatenate([p.x for p in parts])
    return Drawn(x, {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values})


def _block(path: General, params: Params, x: np.ndarray, size: int, rng: np.random.Generator) -> Drawn:
    like = {name: observed_values(path, x, name) for name in path.program.observed}
    if isinstance(path, Exponential):
        log_state, parameters = jax.device_get(_parameters(path, params))
        state = rng.choice(len(log_state), len(x), p=softmax(log_state))
        drawn = {name: np.zeros(like[name].shape) for name in like}
        for s in np.unique(state):
            for name, family in path.families.items():
                in_state = [p[min(s, len(p) - 1)] for p in parameters[name]]  # a shared scale has one entry
                drawn[name][state == s] = family.draw(rng, in_state, like[name][state == s])
    else:
        padded = np.resize(x if path.program.hidden else np.nan_to_num(x), (size, x.shape[1]))
        try:
            drawn, moved = jax.device_get(ancestral(path.program, params, padded, rng.integers(2**31)))
        except NotImplementedError as error:
            raise ProgramError(
                f"A distribution at one of the sites {list(like)} has no `sample` method, so x cannot be drawn. "
                "Give it one, or use the rows themselves with observed=True."
            ) from error
        if changed := [name for name, rows in moved.items() if rows.any()]:
            raise ProgramError(
                f"The mask of site '{changed[0]}' depends on what is drawn, so x cannot be drawn. Take it from the "
                "lengths or the gaps alone, or use the rows themselves with observed=True."
            )
    values = {LABEL: drawn[LABEL][: len(x)]} if path.program.regression else {}
    for name, site in path.program.observed.items():
        value = np.where(np.isnan(like[name]), np.nan, drawn[name][: len(x)])
        if site.columns is None:
            values[name] = value
        else:
            x[:, site.columns] = value
    return Drawn(x, values)


_parameters = jit(Exponential.parameters, ONCE)


def _sparse_rows(path: Exponential, params: Params, like: csr_array, rng: np.random.Generator) -> csr_array | None:
    """Without a dense copy, if one site observes all of x and its family can."""
    (name, site), *others = path.program.observed.items()
    if others or site.columns is None or not np.array_equal(site.columns, np.arange(like.shape[1])):
        return None
    log_state, parameters = jax.device_get(_parameters(path, params))
    return path.families[name].draw_sparse(rng, parameters[name], softmax(log_state), like)


@jit_with(small=ONCE, static=1)
def ancestral(program: Program, params: Params, x: Array, seed: Array) -> tuple[SiteValues, SiteValues]:
    """Run the program with fixed keys, writing each draw back into x and y, until nothing changes.

    One run is not enough, because a site may read the argument `x[:, 0]` and not the site's value. Gaps and
    masked cells stay as they are. The second result says where a site's mask did not.
    """
    names = program.row_sites

    def masks(sites: dict[str, Message]) -> SiteValues:
        return {name: mask for name in names if program.hidden and (mask := unwrapped(sites[name]).mask) is not None}

    def of_row(like: Array, key: Array) -> tuple[SiteValues, SiteValues]:
        def once(carry: tuple) -> tuple:
            count, _, before, y, *_ = carry
            row = before

            def fill(site: Message) -> Array | None:
                name = site["name"]
                return _sample(site, jax.random.fold_in(key, names.index(name))) if name in names else params.get(name)

            sites = program.call(row[None], y, fill)
            values = _drawn_values(program, sites)
            row = _written(program, row, like, values)
            label = sites[LABEL]["value"].reshape(1).astype(y.dtype)
            settled = jnp.array_equal(row, before, equal_nan=True) & (label == y).all()
            if not program.hidden:  # the same distributions would give the same draws, and those are the dear part
                known = params | {name: sites[name]["value"] for name in names}
                again = program.call(row[None], label, lambda site: known.get(site["name"]))
                old, new = (jax.tree.leaves([own[name]["fn"] for name in names]) for own in (sites, again))
                pairs = zip(old, new, strict=True)
                settled |= jnp.array([True, *(jnp.array_equal(a, b, equal_nan=True) for a, b in pairs)]).all()
            moved = {name: (mask != given[name]).any() for name, mask in masks(sites).items()}
            return count + 1, settled, row, label, values, moved

        given = masks(run(program.call, params, like[None], program.first_state())) if program.hidden else {}
        empty = {name: jnp.zeros(site.size) for name, site in program.observed.items()}
        empty |= {LABEL: jnp.ones(1)} if program.regression else {}
        start = 0, False, like, empty.get(LABEL, jnp.zeros(1, int)), empty, dict.fromkeys(given, jnp.asarray(False))
        most = len(names) + program.n_columns  # each run settles at least one more column
        return jax.lax.while_loop(lambda carry: ~carry[1] & (carry[0] < most), once, start)[-2:]

    return jax.vmap(of_row)(x, jax.random.split(jax.random.key(seed), len(x)))


def draw_in_state(
    program: Program, params: Params, like: Array, state: dict[str, Array], key: Array
) -> tuple[dict[str, Array], Array]:
    """What each site observes in one draw with the discrete latents held in `state`, and their log probability.

    Weighted by that probability, the draws of all states follow p(x). A regression draws its y. It can be
    differentiated unless the program `feeds_back`.
    """
    names = _drawn_sites(program)
    suppliers = {name: functools.partial(_sample, key=jax.random.fold_in(key, i)) for i, name in enumerate(names)}

    def once(row: Array) -> tuple[Array, tuple[dict[str, Array], Array]]:
        sites = run(program.call, params, row[None], state, suppliers)
        values = _drawn_values(program, sites)
        log_state = sum((site_log_density(sites[name], latent=True) for name in state), jnp.zeros(()))
        return _written(program, row, like, values), (values, log_state)

    def unsettled(carry: tuple) -> Array:
        count, before, row, _ = carry
        return ~jnp.array_equal(row, before, equal_nan=True) & (count <= program.n_columns)

    if not feeds_back(program):
        return once(like)[1]
    start = 0, jnp.full_like(like, jnp.inf), like, jax.tree.map(jnp.zeros_like, jax.eval_shape(once, like)[1])
    return jax.lax.while_loop(unsettled, lambda carry: (carry[0] + 1, carry[2], *once(carry[2])), start)[3]


def draw_response(program: Program, params: Params, row: Array, key: Array) -> Array:
    """A regression's y, uncensored, with the latents drawn before it. That is y given x unless x tells of them."""
    names = [*program.latents, *program.inner]
    suppliers = {name: functools.partial(_sample, key=jax.random.fold_in(key, i)) for i, name in enumerate(names)}
    distribution = program.uncensored.on_row(params, row, {}, suppliers)[LABEL]["fn"]
    return distribution.sample(jax.random.fold_in(key, len(names))).astype(float).reshape(())


def feeds_back(program: Program) -> bool:
    """Whether a site may read columns that are drawn, so that a draw takes several runs."""
    return program.generative and (program.latents_read_x or any(site.reads_x for site in program.observed.values()))


def drawn_distributions(program: Program) -> dict[str, tuple[type, bool]]:
    """The type of each distribution that `draw_in_state` samples, and whether its event is more than one number."""
    found: dict[str, tuple[type, bool]] = {}

    def look(row: Array) -> None:
        sites = run(program.call, program.zeros(), row, program.first_state())
        cores = {name: core(sites[name]["fn"]) for name in _drawn_sites(program)}
        found.update({name: (type(fn), bool(fn.event_shape)) for name, fn in cores.items()})

    jax.eval_shape(look, jnp.zeros((1, program.n_columns)))
    return found


def _drawn_sites(program: Program) -> list[str]:
    return [name for name in program.row_sites if name not in (*program.latents, *program.censoring)]


def _drawn_values(program: Program, sites: dict[str, Message]) -> SiteValues:
    names = [*program.observed, LABEL] if program.regression else list(program.observed)
    return {name: observation(sites[name]).reshape(-1) for name in names}


def _written(program: Program, row: Array, like: Array, values: SiteValues) -> Array:
    """The row with each site's values in its columns, and the gaps of `like`."""
    for name, site in program.observed.items():
        row = row if site.columns is None else row.at[site.columns].set(values[name])
    return jnp.where(jnp.isnan(like), like, row)


def _sample(site: Message, key: Array) -> Array:
    distribution, mask, _ = unwrapped(site)
    if step := step_of(site):
        key = jax.random.fold_in(key, step.position)
    if not site["is_observed"] or site["name"] == LABEL:
        value = site["fn"].sample(key)
        if mask is None or site["name"] == LABEL or not distribution.has_enumerate_support:
            return value
        return jnp.where(mask, value, jax.random.choice(key, possible_values(site["fn"]), value.shape))  # it is flat
    family, like = family_of(type(distribution)), observation(site)
    value = (family.sample if family else sample_like)(distribution, like, key)
    kept = False if mask is None else ~jnp.expand_dims(mask, tuple(range(-distribution.event_dim, 0)))
    return jnp.where(kept | jnp.isnan(like), site["value"], value)


@functools.cache
def _observed(name: str) -> Callable[[General, Values], Array]:
    return lambda path, x: path.observations(dense(x))[name]
