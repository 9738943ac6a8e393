"""Pair a program with data: check the rows against it and choose the path."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from ssl_prob.errors import ProgramError
from ssl_prob.program.checks.unsound import column_at_fault, first_unsound_row
from ssl_prob.program.densities.paths import General, lower
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Observed, Program
from ssl_prob.program.reading.read import require_unchanged
from ssl_prob.program.site_density import IMPOSSIBLE, unwrapped
from ssl_prob.program.trace import observation
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, Matrix, as_dense
from ssl_prob.runtime.layout import columns_of_kind
from ssl_prob.runtime.sparse import dense

NEW_GROUPS = " To predict groups that training did not see, name their random effects in sp.fit(..., integrate=[...])."


def bind(
    program: Program,
    x: Matrix,
    origin: np.ndarray | None = None,
    *,
    training: bool = False,
    names: tuple[str, ...] = (),
) -> Pool:
    """`origin` is that of an earlier fit, and `names` are the columns' own, if they have any."""
    if x.shape[1] != program.n_columns:
        raise ValueError(f"X has {x.shape[1]} columns, but the model was fitted on {program.n_columns}.")
    if origin is not None:
        require_unchanged(program)
    elif program.objection:
        raise ProgramError(program.objection)
    if issparse(x):
        origin = np.zeros(x.shape[1])  # any other would fill in the zeros
    elif origin is None:
        sample = x[:: max(1, len(x) // 256)]
        origin = np.ma.median(np.ma.masked_invalid(np.asarray(sample, float)), axis=0).filled(0.0)
    pool = Pool(lower(program, origin, gap_columns(x)), x, names=names)
    if len(pool):
        _require_sound_rows(pool)
        _require_whole(pool)
        for name, site in program.observed.items():
            if training or not site.has_codes:  # a new category at prediction is ignored
                _require_in_support(pool, name, site)
    return pool


def gap_columns(x: Matrix) -> np.ndarray:
    """Which columns have a missing value."""
    return np.isnan(x.sum(0))


def require_finite(by_row: np.ndarray, pool: Pool) -> np.ndarray:
    if (wrong := ~(np.isfinite(by_row) & (by_row > IMPOSSIBLE / 2))).any():
        cause = likely_cause(pool.take(np.flatnonzero(wrong)[:1]) if len(by_row) == len(pool) else pool)
        raise ValueError(f"The program gives row {wrong.argmax()} no finite probability. {cause}")
    return by_row


def likely_cause(pool: Pool) -> str:
    """Why a density may not be finite on these rows."""
    gaps = gap_columns(pool.x)
    unobserved = gaps.copy()
    for site in pool.path.program.observed.values():
        unobserved[[] if site.columns is None else site.columns] = False
    if gaps.any():
        first = int((unobserved if unobserved.any() else gaps).argmax())
        return (
            f"X has gaps, first in {_column(pool, first)}, and a gap can be integrated "
            "out only where a site observes it. Fill the gaps in, or use a model such as gaussian() or mixed()."
        )
    cause = "Check that the data lies where its distributions allow, and that each scale is positive."
    if (inner := list(pool.path.program.inner)) and not pool.path.program.hidden:
        return f"{cause} Which entries of {inner} meet in one term must not depend on the row."
    return cause


def _column(pool: Pool, position: int) -> str:
    return f"column {repr(pool.names[position]) if pool.names else position}"


def _require_sound_rows(pool: Pool) -> None:
    program = pool.path.program
    if (i := first_unsound_row(program, pool.x, pool.path.gaps)) is None:
        return
    row = as_dense(pool.x[[i]])[0]
    j = column_at_fault(program, row, np.asarray(pool.path.origin))
    if j is None:
        raise ValueError(
            f"On row {i} of X, the program indexes outside an array, where JAX takes another entry in silence. "
            f"Give its arrays room for {program.n_classes} classes and for every code in X, counted from 0."
        )
    if np.isnan(row[j]):
        cast = j in columns_of_kind(program.call.layout, "int", "bool")
        as_floats = " Integers hold no gap, so for that, fit on the column as floats and cast it in the program."
        raise ValueError(
            f"In row {i} of X, {_column(pool, j)} has a gap, or a category that was not seen in training. The program "
            "casts it, compares it or indexes with it, which would silently give it another value. Fill it in, leave "
            "the row out, or say in the program what a gap means, with jnp.isnan or jnp.nan_to_num."
            + (as_floats if cast else "")
            + NEW_GROUPS
        )
    raise ValueError(
        f"In row {i} of X, {_column(pool, j)} holds {row[j]:g}, with which the program indexes outside an array, where "
        "JAX takes another entry in silence. Count the codes from 0 and give the array an entry for each, or leave "
        "the row out." + NEW_GROUPS
    )


def _require_whole(pool: Pool) -> None:
    """Codes, and what the lowered paths take as it is although the program would round it."""
    program, x = pool.path.program, pool.x
    wanted = np.full(program.n_columns, program.call.integer)
    cast = columns_of_kind(program.call.layout, "int", "bool")
    wanted[cast] = True
    for site in program.observed.values():
        if site.columns is not None and (site.has_codes or (site.truncates and issparse(x))):
            wanted[site.columns] = True
    flags = columns_of_kind(program.call.layout, "bool")
    if len(flags) and (found := _first(x, flags, lambda values: np.abs(values * (1 - values)) > 0)):
        raise ValueError(
            f"In row {found[0]} of X, {_column(pool, found[1])} holds {x[found]:g}, but it held booleans when the "
            "model was fitted. Give True or False."
        )
    if wanted.any() and (found := _first(x, np.flatnonzero(wanted), lambda values: np.floor(values) < values)):
        remedy = "fit on it as floats, " if found[1] in cast else ""
        raise ValueError(
            f"In row {found[0]} of X, {_column(pool, found[1])} holds {x[found]:g}, but the program takes whole "
            f"numbers there. Round the column, {remedy}or choose a model that suits it."
        )


def _require_in_support(pool: Pool, name: str, site: Observed) -> None:
    low, high = site.bounds
    x = pool.x
    direct = site.columns is not None and not site.masked
    if not site.size or ((low, high) == (-np.inf, np.inf) and (direct or not pool.path.gaps)):
        return
    values = x if direct else pool.unlowered.map(_unmasked_values(name))
    if not direct and pool.path.gaps:  # the program may mark a gap by a value of its own
        complete = ~np.isnan(x.sum(1))
        if not site.masked and (lost := np.isnan(values).any(1) & complete).any():
            raise ValueError(
                f"Site '{name}' observes NaN in row {lost.argmax()}, where X has no gap. Check what the program "
                "computes from that row, such as the log of a negative number. If the value is missing, put NaN in X."
            )
        values[~complete] = np.nan
    columns = site.columns if site.columns is not None and direct else np.arange(site.size)
    positive = site.family is not None and site.family.positive
    if found := _first(values, columns, lambda values: (values <= 0) if positive else (values < low) | (values > high)):
        needed = "above 0" if positive else f"from {low:g} to {high:g}"
        column = "" if site.columns is None else f", {_column(pool, found[1] if direct else site.columns[found[1]])}"
        raise ValueError(
            f"Site '{name}' ({site.distribution.__name__}) needs values {needed}, but X "
            f"{'holds' if column else 'gives it'} {values[found]:g} in row {found[0]}{column}. "
            "Transform the data, or choose a model that suits it."
        )


def _first(x: Matrix, columns: np.ndarray, test: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int] | None:
    """The row and column of a value in these columns that meets `test`. Of sparse x, only stored values count."""
    if issparse(x):
        entries = np.flatnonzero(test(x.data) & np.isin(x.indices, columns))
        if not len(entries):
            return None
        return int(np.searchsorted(x.indptr, entries[0], "right")) - 1, x.indices[entries[0]]
    step = max(1, BLOCK_NUMBERS // x.shape[1])
    for start in range(0, len(x), step):
        if (met := test(x[start : start + step, columns])).any():
            row, position = np.argwhere(met)[0]
            return start + row, columns[position]
    return None


@functools.cache
def _unmasked_values(name: str) -> Callable[[General, Values], jax.Array]:
    """What the site observes in each row, with NaN where it is masked."""

    def of_row(program: Program, row: jax.Array) -> jax.Array:
        site = program.on_row(program.zeros(), row, program.first_state(), {})[name]
        distribution, mask, _ = unwrapped(site)
        value = observation(site)
        kept = True if mask is None else jnp.expand_dims(mask, tuple(range(-distribution.event_dim, 0)))
        return jnp.where(kept, value, jnp.nan).reshape(-1)

    def of_chunk(path: General, x: Values) -> jax.Array:
        return jax.vmap(functools.partial(of_row, path.program))(dense(x))

    return of_chunk
