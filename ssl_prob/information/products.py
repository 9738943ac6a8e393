"""Products of the information and the prior's precision with vectors, for models too wide for a matrix.

Vectors are rows of a (batch, size) array, in the coordinates of `Frame.chart`. A risk is the same in any.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ssl_prob.information.complete import Amounts, mean_statistics
from ssl_prob.information.curvature import Curvature, prior_curvature
from ssl_prob.information.frame import Frame
from ssl_prob.information.scores import Nodes, Point
from ssl_prob.program.densities.paths import Exponential, General, PathCoefficients
from ssl_prob.program.families import Values
from ssl_prob.program.rows import chunk_size, chunked_x
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import Params, SiteValues
from ssl_prob.runtime.blocks import chunked, total
from ssl_prob.runtime.compiling import jit_with
from ssl_prob.runtime.sparse import for_jvp


class Space(NamedTuple):
    curvature: Curvature
    path: General
    zero: Array  # (size,): where the chart is at the point


class Chunks(NamedTuple):
    """Nodes, with the axes (chunk, row in chunk) first. Padding has weight zero."""

    x: Values
    values: SiteValues
    weight: Array


class Mix(NamedTuple):
    """A sum of the informations in (x, state), in the state given x, and in the class given x."""

    complete: float = 0.0
    state: float = 0.0
    label: float = 0.0


def space_at(point: Point) -> Space:
    curvature = prior_curvature(point)
    size = sum(v.size for v in jax.eval_shape(Frame.centre, curvature.frame).values())
    return Space(curvature, point.path, jax.device_put(np.zeros(size)))


def _chart(space: Space) -> Callable[[Array], Params]:
    frame = space.curvature.frame
    unflatten = ravel_pytree(frame.centre())[1]
    return lambda v: frame.chart(unflatten(v))


@jit_with(small=0)
def exact_times(space: Space, amounts: Amounts | None, prior: float, n: float, vectors: Array) -> Array:
    """(prior · Λ + n · I_complete) v; without `amounts`, the first term alone."""
    path, chart = space.path, _chart(space)
    of_prior = space.curvature.times(chart, space.zero)
    if amounts is None or not isinstance(path, Exponential):
        return prior * jax.vmap(of_prior)(vectors)
    _, means_times = jax.linearize(lambda v: mean_statistics(path, chart(v), amounts), space.zero)
    _, back = jax.vjp(lambda v: path.coefficients(chart(v)), space.zero)
    return jax.vmap(lambda v: prior * of_prior(v) + n * back(means_times(v))[0])(vectors)


def in_chunks(path: General, nodes: Nodes) -> Chunks:
    size = chunk_size(path, nodes.x)
    values = {name: chunked(v, size) for name, v in nodes.values.items()}
    return Chunks(chunked_x(path, nodes.x, size), values, chunked(nodes.weight, size, 0.0))


@jit_with(small=0)
def sampled_times(space: Space, chunks: Chunks, mix: Mix, vectors: Array, extra: Array) -> Array:
    """`mix` v over the nodes, plus the scores of the directions `extra` (chunks, batch, rows, states)."""
    path, chart = space.path, _chart(space)
    fixed, forward = jax.linearize(lambda v: path.coefficients(chart(v)), space.zero)
    tangents = jax.vmap(forward)(vectors)

    def of_chunk(chunk: tuple[Chunks, Array]) -> PathCoefficients:
        (x, values, weight), extra = chunk
        terms, back = jax.vjp(lambda c: path.log_joint(c, x, values), fixed)
        r = jax.nn.softmax(jnp.maximum(terms, IMPOSSIBLE)).reshape(len(terms), path.program.n_classes, -1)

        def times(tangent: PathCoefficients, extra: Array) -> PathCoefficients:
            t = jax.jvp(lambda c: path.log_joint(c, for_jvp(x), values), (fixed,), (tangent,))[1].reshape(r.shape)
            t = jnp.where(r > 0, t, 0.0)
            mean = (r * t).sum((1, 2), keepdims=True)
            of_class = (r * t).sum(2, keepdims=True) / jnp.maximum(r.sum(2, keepdims=True), 1e-300)
            mixed = r * (mix.complete * t + mix.state * (t - mean) + mix.label * (of_class - mean))
            return back(weight[:, None] * mixed.reshape(terms.shape) + extra)[0]

        return jax.vmap(times)(tangents, extra)

    return jax.vmap(jax.linear_transpose(forward, space.zero))(total(of_chunk, (chunks, extra)))[0]
