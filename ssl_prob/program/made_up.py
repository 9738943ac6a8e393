"""Find the rows on which a program's result rests on a value that JAX made up."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import issparse

from ssl_prob.program.density import IMPOSSIBLE
from ssl_prob.program.inner import Integrand
from ssl_prob.program.prior import traced_prior
from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Params, observation, run
from ssl_prob.runtime.blocks import CHUNK_NUMBERS, Matrix
from ssl_prob.runtime.compiling import ONCE, jit, jit_with
from ssl_prob.runtime.internals.hazards import variants


def first_unsound_row(program: Program, x: Matrix, gaps: bool) -> int | None:
    if program.hazards - {"gap"}:
        rows = np.arange(x.shape[0])
    elif program.hazards and gaps:
        rows = np.flatnonzero(np.isnan(x.sum(1)))
    else:
        return None
    for start in range(0, len(rows), size := _block_size(program)):
        block = x[rows[start : start + size]]
        if (found := _unsound(program, block.toarray() if issparse(block) else block)).any():
            return int(rows[start + found.argmax()])
    return None


def unsound_rows(program: Program, x: np.ndarray) -> np.ndarray:
    """A mask of all such rows."""
    size = _block_size(program)
    return np.concatenate([_unsound(program, x[start : start + size]) for start in range(0, len(x), size)])


def column_at_fault(program: Program, row: np.ndarray, typical: np.ndarray) -> int | None:
    """By bisection, between a sound row and this one."""
    starts = np.stack([np.nan_to_num(typical), np.zeros_like(row), np.ones_like(row)])
    if not len(sound := starts[~np.concatenate([_unsound(program, start[None]) for start in starts])]):
        return None
    low, high = 0, len(row)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (low, middle) if _unsound(program, np.r_[row[:middle], sound[0, middle:]][None])[0] else (middle, high)
        )
    return low


def losing_gaps(program: Program, names: tuple[str, ...]) -> set[str]:
    """Those of these sites that observe a made-up value for a gap. One that fills its gaps on purpose is not."""
    zero, one = jax.device_get(_observed_of_gaps(program, names, np.full(program.n_columns, np.nan)))
    return {name for name, a, b in zip(names, zero, one, strict=True) if (a != b).all()}


@jit_with(small=ONCE, static=2)
def _observed_of_gaps(program: Program, names: tuple[str, ...], row: Array) -> list[list[Array]]:
    def observed(row: Array) -> list[Array]:
        sites = run(program.call, program.zeros(), row[None], program.first_state())
        return [observation(sites[name]) for name in names]

    return [variant(row) for variant in variants(observed, row)[1:]]


def _block_size(program: Program) -> int:
    runs = program.integral.cost if program.hidden and program.integral else 1
    return int(np.clip(CHUNK_NUMBERS // (runs * program.n_states * program.n_columns), 1, 1024))


def _unsound(program: Program, rows: np.ndarray) -> np.ndarray:
    padded = np.resize(np.asarray(rows, float), (_block_size(program), program.n_columns))
    return np.asarray(_changes(program.weighted, padded))[: len(rows)]


def rests_on_made_up(program: Program, rows: Array) -> Array:
    """A mask of such rows, inside a compiled function."""
    rounding = 1e-11 if rows.dtype == jnp.float64 else 1e-4

    def results(params: Params, state: dict[str, Array], row: Array) -> tuple[Array, Array]:
        sites = program.on_row(params, row, state, {LABEL: jnp.ones(1)} if program.regression else {})
        n_gaps = sum((jnp.isnan(observation(sites[name])).sum() for name in program.observed), jnp.zeros((), int))
        if program.hidden and program.integral:  # a made-up value may matter in only some of the hidden states
            return program.integral(Integrand(program, params, row, state, {}, True, False)), n_gaps
        return sum(program.log_density(sites, gaps=True, bounded=False).values(), jnp.zeros(())), n_gaps

    # At parameters in general position: a fit's own could hide a dependence, as a weight of zero does.
    rng = np.random.default_rng(0)
    prior = traced_prior(program, jnp.asarray(rng.uniform(0.5, 2.5, (3, program.n_columns))))
    params = prior.constrain(jnp.asarray(rng.normal(0, 0.3, prior.size)))
    versions = variants(results, params, program.first_state(), rows[0])

    def changes(state: dict[str, Array], row: Array) -> Array:
        (actual, n_gaps), *others = (variant(params, state, row) for variant in versions)
        # A comparison that is false for a gap, and so lets it through to be integrated out, does no harm.
        differ = [~jnp.isclose(value, actual, rounding, rounding) & (n >= n_gaps) for value, n in others]
        mended = (others[0][0] > IMPOSSIBLE / 2) & (others[1][0] > IMPOSSIBLE / 2)
        return jnp.where(actual > IMPOSSIBLE / 2, differ[0] | differ[1], mended)

    in_states = jax.vmap(changes, (0, None), axis_size=program.n_states)
    return jax.vmap(in_states, (None, 0))(program.states, rows).any(1)


_changes = jit(rests_on_made_up, static=1)
