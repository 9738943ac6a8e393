"""New data from a program: at its estimate, or at each draw from its prior or posterior."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.errors import ProgramError
from ssl_prob.information.scores import Nodes, equally_weighted, log_joint_of
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.program.densities.paths import General
from ssl_prob.program.draw import ancestral, draw, require_drawable
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.responses import responses_given_x
from ssl_prob.program.site_density import unwrapped
from ssl_prob.program.trace import LABEL, Message, Params, feasible_value, observation, run
from ssl_prob.runtime.blocks import Matrix, as_dense
from ssl_prob.runtime.compiling import ONCE, jit_with

BLOCK = 256  # rows
MOST_DRAWN = 2**20  # values of x, over all draws
MOST_SEARCHED = 2**25  # numbers in the densities of y given x, over all draws, where each needs a grid
FEWEST_ROWS = 16  # of x, in a check
MOST_DENSE = 2**24  # numbers in an x that a prior may read


def new_rows(path: General, params: Params, x: Matrix, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One draw of each observed site and of y, for each row of `x`. A class is given by its code."""
    program = path.program
    rows = equally_weighted(x)
    if program.generative:
        require_drawable(program)
        rows = equally_weighted(*draw(path, params, x, rng))
    return _observed(program, rows.x, rows.values) | {LABEL: new_labels(path, params, rows, rng)}


def new_labels(path: General, params: Params, rows: Nodes, rng: np.random.Generator) -> np.ndarray:
    """y given each row. Rows that were drawn from a regression bring their own."""
    program = path.program
    n_rows = len(rows.weight)
    if not program.regression:
        logits = log_joint_of(path, params, rows)
        return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1) // (program.n_states // program.n_classes)
    if LABEL in rows.values:
        return rows.values[LABEL][:, 0]
    found = []
    general = General(program, path.gaps, path.origin)
    for start in range(0, n_rows, BLOCK):
        block = np.asarray(as_dense(rows.x[np.arange(start, start + BLOCK) % n_rows]), float)
        found.append(_responses(general, params, block, rng.integers(2**31)))
    return np.concatenate(found)[:n_rows]


def prior_draws(program: Program, x: Matrix, n_draws: int, seed: int) -> Params | None:
    """None if the prior cannot be drawn from: it is improper, or has a factor, a mask or a scale."""
    if program.penalties or x.shape[0] * x.shape[1] > MOST_DENSE:
        return None
    try:
        return jax.device_get(_from_prior(program, n_draws, as_dense(x), seed))
    except NotImplementedError:
        return None


def replicated_labels(pool: Pool, draws: Params, seed: int) -> np.ndarray | None:
    """(draws, rows): y given each row's x. If the program says which rows get a label, a blank is an outcome too."""
    program = pool.path.program
    searched = program.regression and program.generative and not program.states_y_given_x
    if program.censored or (
        searched and len(pool) * len(jax.tree.leaves(draws)[0]) * pool.path.row_cost > MOST_SEARCHED
    ):
        return None
    path = pool.unlowered.path if pool.path.program.regression else pool.path
    size = min(len(pool), BLOCK)
    rng = np.random.default_rng(seed)
    found = []
    try:
        for start in range(0, len(pool), size):
            block = as_dense(pool.x[np.arange(start, start + size) % len(pool)])
            found.append(_labels(path, draws, block, rng.integers(2**31)))
    except NotImplementedError:
        return None
    return np.concatenate(found, axis=1)[:, : len(pool)]


def rows_to_check(pool: Pool, n_draws: int, seed: int) -> np.ndarray:
    """The rows whose x is drawn again for each draw: a sample, or none if x is too wide or cannot be drawn."""
    program = pool.path.program
    n_rows = MOST_DRAWN // (n_draws * program.n_columns)
    try:
        require_drawable(program)
    except ProgramError:
        n_rows = 0
    if n_rows < FEWEST_ROWS or not program.generative:
        return np.zeros(0, int)
    return np.sort(np.random.default_rng(seed).permutation(len(pool))[:n_rows])


def observed_sites(pool: Pool) -> dict[str, np.ndarray]:
    """What each site observes, with an axis for the rows first."""
    values = jax.device_get(_observations(pool.unlowered.path, as_dense(pool.x)))
    return {name: values[name].reshape(len(pool), *shape) for name, shape in _shapes(pool.path.program).items()}


def replicated_sites(pool: Pool, seen: dict[str, np.ndarray], draws: Params, seed: int) -> dict[str, np.ndarray]:
    """What was `seen`, anew for each draw and with its gaps; or nothing if they cannot be drawn."""
    program = pool.path.program
    x = np.asarray(as_dense(pool.x), float)
    try:
        values, moved = jax.device_get(_sites(program, draws, x if program.hidden else np.nan_to_num(x), seed))
    except NotImplementedError:
        return {}
    if any(rows.any() for rows in moved.values()):
        return {}
    return {
        name: np.where(np.isnan(like), np.nan, values[name].reshape(-1, *like.shape)) for name, like in seen.items()
    }


def _observed(program: Program, x: Matrix, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A sparse x stays sparse."""
    found = {}
    for name, shape in _shapes(program).items():
        site = program.observed[name]
        value = values[name] if site.columns is None else x[:, site.columns]
        if site.discrete and not np.isnan(value.sum()):
            value = value.astype(int)
        found[name] = value if issparse(value) else value.reshape(len(value), *shape)
    return found


def _shapes(program: Program) -> dict[str, tuple[int, ...]]:
    """Of each observed site in one row."""

    def values(x: Array) -> dict[str, Array]:
        sites = run(program.call, program.zeros(), x, program.first_state())
        return {name: observation(sites[name]) for name in program.observed}

    n_rows = 1 + max((site.size for site in program.observed.values()), default=0)  # no other axis is so long
    found = jax.eval_shape(values, jax.ShapeDtypeStruct((n_rows, program.n_columns), float))
    return {name: tuple(size for size in found[name].shape if size != n_rows) for name in program.observed}


_observations = jit_with(small=ONCE)(General.observations)
_responses = jit_with(small=ONCE)(responses_given_x)


@jit_with(small=0)
def _labels(path: General, draws: Params, x: Array, seed: Array) -> Array:
    program = path.program

    def of_draw(given: tuple[Params, Array]) -> Array:
        params, own_seed = given
        if program.regression:
            return responses_given_x(path, params, x, own_seed)
        state = jax.random.categorical(jax.random.key(own_seed), path.log_joint(path.coefficients(params), x, {}))
        label = state // (program.n_states // program.n_classes)
        return jnp.where(state % 2, label, UNLABELED) if program.indicator else label

    return jax.lax.map(of_draw, (draws, _seeds(seed, draws)))


@jit_with(small=0, static=1)
def _sites(program: Program, draws: Params, x: Array, seed: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    return jax.lax.map(lambda given: ancestral(program, given[0], x, given[1]), (draws, _seeds(seed, draws)))


def _seeds(seed: Array, draws: Params) -> Array:
    return jax.random.randint(jax.random.key(seed), jax.tree.leaves(draws)[0].shape[:1], 0, 2**62)


@jit_with(small=ONCE, static=2)
def _from_prior(program: Program, n_draws: int, x: Array, seed: Array) -> Params:
    names = list(program.parameters)

    def of_key(key: Array) -> Params:
        def fill(site: Message) -> Array | None:
            if site["name"] not in names:
                return None if site["is_observed"] else feasible_value(site["fn"])
            if site["type"] == "param" or any(part is not None for part in unwrapped(site)[1:]):
                raise NotImplementedError
            return site["fn"].sample(jax.random.fold_in(key, names.index(site["name"])), site["kwargs"]["sample_shape"])

        sites = program.call(x, jnp.zeros(len(x), int), fill)
        return {name: sites[name]["value"] for name in names}

    return jax.vmap(of_key)(jax.random.split(jax.random.key(seed), n_draws))
