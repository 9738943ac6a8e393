"""Products of the information and the prior's precision with vectors, for models too wide for a matrix.

Vectors are rows of a (batch, size) array, in the coordinates of `Frame.chart`. A risk is the same in any.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from ssl_prob.information.complete import Amounts, mean_statistics
from ssl_prob.information.curvature import Frame, frame_at
from ssl_prob.information.scores import Nodes, Point
from ssl_prob.program.density import IMPOSSIBLE
from ssl_prob.program.paths import General
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import chunk_size, chunked_x
from ssl_prob.program.trace import Params
from ssl_prob.runtime.blocks import chunked, total
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.sparse import for_jvp


class Space(NamedTuple):
    frame: Frame
    path: General
    lift: Any  # what the prior's diagonal curvature lacks to be non-negative
    zero: Array


class Mix(NamedTuple):
    """A sum of the informations in (x, state), in the state given x, and in the class given x."""

    complete: float = 0.0
    state: float = 0.0
    label: float = 0.0


def space_at(point: Point) -> Space:
    rng = np.random.default_rng(0)
    signs = {name: rng.choice([-1.0, 1.0], (2, *np.shape(value))) for name, value in point.params.items()}
    axes, lift, zero = _space(point.prior, point.params, signs)
    return Space(Frame(point.prior, jax.device_put(point.params), axes), point.path, lift, zero)


@jit_with(small=ONCE)
def _space(prior: Prior, params: Params, signs: Params) -> tuple:
    frame = frame_at(prior, params)
    _, times = jax.linearize(frame.prior_gradient, jax.tree.map(jnp.zeros_like, params))

    def lift(sign: Array, product: Array) -> Array:
        first, second = jnp.nan_to_num(sign * product, posinf=0.0, neginf=0.0)
        diagonal = jnp.all(jnp.abs(first - second) <= 1e-6 * (jnp.abs(first) + jnp.abs(first).mean()))
        return diagonal * jnp.maximum(-first, 0.0)

    return frame.axes, jax.tree.map(lift, signs, jax.vmap(times)(signs)), ravel_pytree(frame.centre())[0]


def _chart(space: Space) -> Callable[[Array], Params]:
    unflatten = ravel_pytree(space.frame.centre())[1]
    return lambda v: space.frame.chart(unflatten(v))


@jit_with(small=0)
def exact_times(space: Space, amounts: Amounts | None, prior: float, n: float, vectors: Array) -> Array:
    """(prior · Λ + n · I_complete) v; without `amounts`, the first term alone."""
    frame, chart = space.frame, _chart(space)
    step, step_times = jax.linearize(lambda v: frame.linear(chart(v)), space.zero)
    _, curvature_times = jax.linearize(frame.prior_gradient, jax.tree.map(jnp.zeros_like, step))

    def of_prior(v: Array) -> Array:
        e = step_times(v)
        product = jax.tree.map(
            lambda p, lift, e: jnp.nan_to_num(p, posinf=0, neginf=0) + lift * e, curvature_times(e), space.lift, e
        )
        return jax.linear_transpose(step_times, v)(product)[0]

    if amounts is None:
        return prior * jax.vmap(of_prior)(vectors)
    path: Any = space.path
    _, means_times = jax.linearize(lambda v: mean_statistics(path, chart(v), amounts), space.zero)
    _, back = jax.vjp(lambda v: path.coefficients(chart(v)), space.zero)
    return jax.vmap(lambda v: prior * of_prior(v) + n * back(means_times(v))[0])(vectors)


def in_chunks(path: General, nodes: Nodes) -> tuple:
    size = chunk_size(path, nodes.x)
    values = {name: chunked(v, size) for name, v in nodes.values.items()}
    return chunked_x(path, nodes.x, size), values, chunked(nodes.weight, size, 0.0)


@jit_with(small=0)
def sampled_times(space: Space, chunks: tuple, mix: Mix, vectors: Array, extra: Array) -> Array:
    """`mix` v over the nodes, plus the scores of the directions `extra` (chunks, batch, rows, states)."""
    path, chart = space.path, _chart(space)
    fixed, forward = jax.linearize(lambda v: path.coefficients(chart(v)), space.zero)
    tangents = jax.vmap(forward)(vectors)

    def of_chunk(chunk: tuple) -> Any:
        (x, values, weight), extra = chunk
        terms, back = jax.vjp(lambda c: path.log_joint(c, x, values), fixed)
        r = jax.nn.softmax(jnp.maximum(terms, IMPOSSIBLE)).reshape(len(terms), path.program.n_classes, -1)

        def times(tangent: Any, extra: Array) -> Any:
            t = jax.jvp(lambda c: path.log_joint(c, for_jvp(x), values), (fixed,), (tangent,))[1].reshape(r.shape)
            t = jnp.where(r > 0, t, 0.0)
            mean = (r * t).sum((1, 2), keepdims=True)
            of_class = (r * t).sum(2, keepdims=True) / jnp.maximum(r.sum(2, keepdims=True), 1e-300)
            mixed = r * (mix.complete * t + mix.state * (t - mean) + mix.label * (of_class - mean))
            return back(weight[:, None] * mixed.reshape(terms.shape) + extra)[0]

        return jax.vmap(times)(tangents, extra)

    return jax.vmap(jax.linear_transpose(forward, space.zero))(total(of_chunk, (chunks, extra)))[0]
