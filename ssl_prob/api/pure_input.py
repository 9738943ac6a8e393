"""The parameters and rows that `sp.pure`'s functions are given, which a transform may be tracing."""

import math
import operator
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array, issparse

from ssl_prob.features.encoder import FeatureMap, Rows
from ssl_prob.program.densities.paths import General, lower
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.rows import chunked_x
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.tracing import with_numpy


def checked_params(program: Program, params: Mapping[str, Tree]) -> Params:
    """An array for each site and each leaf of a tree, in JAX's current precision."""
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map each site to its value, as fit.params does, not {type(params).__name__}.")
    leaves, shapes = program.trees.flat(params), program.parameters
    values = {name: jnp.asarray(leaves[name], float) for name in shapes if name in leaves}
    if (found := {name: value.shape for name, value in values.items()}) != shapes:
        raise ValueError(
            f"params has the shapes {found}, but the program needs {shapes}. For another number of classes, "
            "pass n_classes to sp.pure; for many settings at once, use jax.vmap."
        )
    return values


@with_numpy
def on_device(pool: Pool) -> Values:
    if issparse(pool.x) and pool.path.takes_sparse and len(pool):
        return jax.tree.map(operator.itemgetter(0), chunked_x(pool.path, pool.x, len(pool)))
    return jnp.asarray(pool.x.toarray() if issparse(pool.x) else pool.x, float)


def traced_matrix(features: FeatureMap, X: Tree) -> Array:
    """What `features` would make of an array or a dict of arrays, if it only lays their numbers side by side."""
    base = features.base
    if features is not base or base.kind == "text" or any(base.levels) or any(c.categories for c in base.columns):
        raise TypeError(
            "This model's X holds categories or words, or goes through learned features, and JAX cannot trace those. "
            "Keep X out of the transform's arguments, as in jax.jit(lambda params: pure.predict_proba(params, X))."
        )
    arrays, tree = jax.tree.flatten(dict(X) if isinstance(X, Mapping) else jnp.asarray(X), _is_list)
    arrays = [jnp.asarray(array, float) for array in arrays]
    if not all(array.ndim and array.shape[0] == arrays[0].shape[0] for array in arrays):
        raise ValueError(f"X must have its rows on the first axis, but its shapes are {[a.shape for a in arrays]}.")
    sizes = [math.prod(array.shape[1:]) for array in arrays]
    # One row that holds its own positions shows where each number goes.
    marks = np.split(np.arange(float(sum(sizes))), np.cumsum(sizes)[:-1])
    row = [mark.reshape(1, *array.shape[1:]) for mark, array in zip(marks, arrays, strict=True)]
    places = csr_array(features(jax.tree.unflatten(tree, row))).toarray()[0].astype(int)
    x = jnp.hstack([array.reshape(array.shape[0], size) for array, size in zip(arrays, sizes, strict=True)])[:, places]
    means = np.concatenate([part.means or np.full(len(part.names), np.nan) for part in _parts(features)])
    return x if np.isnan(means).all() else jnp.where(jnp.isnan(x), means, x)


def for_unseen_rows(path: General) -> General:
    """Traced rows may have gaps. They are integrated out, unless that costs a factorisation a row."""
    program = path.program
    if any(site.correlated for site in program.observed.values()) or not program.generative:
        return path
    return lower(program, path.origin, np.ones(program.n_columns, bool))


def _parts(features: Rows) -> list:
    """The features of X's entries, in the order of their columns."""
    entries = getattr(features, "entries", ())
    return [entry.features for entry in entries] or [features]


def _is_list(node: object) -> bool:
    return isinstance(node, list | tuple)
