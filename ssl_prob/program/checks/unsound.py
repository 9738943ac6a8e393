"""Find the rows on which a program's result rests on a value that JAX made up, for a bad index or a cast gap."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.program.prior import generic_params
from ssl_prob.program.program import Integrand, Program
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL, Params, observation
from ssl_prob.runtime.blocks import CHUNK_NUMBERS, Matrix, as_dense
from ssl_prob.runtime.compiling import jit
from ssl_prob.runtime.internals.hazards import variants


def first_unsound_row(program: Program, x: Matrix, gaps: bool) -> int | None:
    if program.hazards - {"gap"}:
        rows = np.arange(x.shape[0])
    elif program.hazards and gaps:
        rows = np.flatnonzero(np.isnan(x.sum(1)))
    else:
        return None
    size = _block_size(program)
    for start in range(0, len(rows), size):
        found = _unsound(program, as_dense(x[rows[start : start + size]]))
        if found.any():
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
        if _unsound(program, np.r_[row[:middle], sound[0, middle:]][None])[0]:
            high = middle
        else:
            low = middle
    return low


def _block_size(program: Program) -> int:
    runs = program.integral.cost if program.hidden and program.integral else 1
    return int(np.clip(CHUNK_NUMBERS // (runs * program.n_states * program.n_columns), 1, 1024))


def _unsound(program: Program, rows: np.ndarray) -> np.ndarray:
    padded = np.resize(np.asarray(rows, float), (_block_size(program), program.n_columns))
    return np.asarray(_changes(program.weighted, padded))[: len(rows)]


def traced_unsound_rows(program: Program, rows: Array) -> Array:
    """A mask of such rows, inside a compiled function."""
    rounding = 1e-11 if rows.dtype == jnp.float64 else 1e-4

    def results(params: Params, state: dict[str, Array], row: Array) -> tuple[Array, Array]:
        sites = program.on_row(params, row, state, {LABEL: jnp.ones(1)} if program.regression else {})
        n_gaps = sum((jnp.isnan(observation(sites[name])).sum() for name in program.observed), jnp.zeros((), int))
        if program.hidden and program.integral:  # a made-up value may matter in only some of the hidden states
            return program.integral(Integrand(program, params, row, state, {}, True, False)), n_gaps
        return sum(program.log_density(sites, gaps=True, bounded=False).values(), jnp.zeros(())), n_gaps

    params = generic_params(program)
    versions = variants(results, params, program.first_state(), rows[0])

    def changes(state: dict[str, Array], row: Array) -> Array:
        (actual, n_gaps), *others = (variant(params, state, row) for variant in versions)
        # A comparison that is false for a gap, and so lets it through to be integrated out, does no harm.
        differ = [~jnp.isclose(value, actual, rounding, rounding) & (n >= n_gaps) for value, n in others]
        mended = (others[0][0] > IMPOSSIBLE / 2) & (others[1][0] > IMPOSSIBLE / 2)
        return jnp.where(actual > IMPOSSIBLE / 2, differ[0] | differ[1], mended)

    in_states = jax.vmap(changes, (0, None), axis_size=program.n_states)
    return jax.vmap(in_states, (None, 0))(program.states, rows).any(1)


_changes = jit(traced_unsound_rows, static=1)
