"""Keep JAX 0.10 from deadlocking on a CPU.

It splits a large batch of matrix factorisations over its thread pool and waits, so as many such
calls at once as there are threads wait for ever: on two cores, two. This package's batches are cut
into pieces too small to be split, and all others are lowered as usual. Delete this file with support for 0.10.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ssl_prob.runtime.arrays import Tree

SPLIT_AT = 200_000  # operations
OPERATIONS = {"cholesky": 1, "triangular_solve": 1, "lu": 1, "geqrf": 2, "eigh": 12, "svd": 30}  # at most, by n³

AFFECTED = jax.__version_info__[:2] == (0, 10)
MARK = "ssl_prob_unsplit"

_active = ContextVar("unsplit", default=False)


@contextlib.contextmanager
def unsplit() -> Iterator[None]:
    """For whatever is compiled within this block."""
    _wrap_rules()
    token = _active.set(True)
    try:
        yield
    finally:
        _active.reset(token)


def marked_unsplit() -> contextlib.AbstractContextManager:
    """For whatever is traced within this block. The user's transforms keep the mark, and may compile it much later."""
    _wrap_rules()
    return set_xla_metadata(**{MARK: "true"}) if AFFECTED else contextlib.nullcontext()


@functools.cache
def _wrap_rules() -> None:
    if not AFFECTED:
        return
    from jax._src.interpreters.mlir import _platform_specific_lowerings as rules

    for primitive, entry in list(rules["cpu"].items()):
        if primitive.name in OPERATIONS:
            mlir.register_lowering(primitive, functools.partial(_lowered, primitive, entry.rule), platform="cpu")


def _lowered(primitive: Primitive, usual: Callable, context: Any, *operands: object, **params: object) -> Sequence:
    symbolic = not all(isinstance(size, int) for operand in context.avals_in for size in operand.shape)
    metadata = context.jaxpr_eqn_ctx and context.jaxpr_eqn_ctx.xla_metadata
    if symbolic or not (_active.get() or MARK in (metadata or ())):
        return usual(context, *operands, **params)
    *batch, m, n = context.avals_in[-1].shape
    operations = OPERATIONS[primitive.name] * m * n * max(context.avals_in[0].shape[-2:])
    piece = max(1, (SPLIT_AT - 1) // max(operations, 1))
    if math.prod(batch) <= piece:
        return usual(context, *operands, **params)

    def in_pieces(*arrays: jax.Array) -> Tree:
        flat = [array.reshape(-1, *array.shape[-2:]) for array in arrays]
        results = jax.lax.map(lambda one: primitive.bind(*one, **params), flat, batch_size=piece if piece > 1 else None)
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    return mlir.lower_fun(in_pieces, multiple_results=primitive.multiple_results)(context, *operands)
