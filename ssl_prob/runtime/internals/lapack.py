"""Keep JAX 0.10 from deadlocking on a CPU.

It splits a large batch of matrix factorisations over its thread pool and waits, so as many such
calls at once as there are threads wait for ever: on two cores, two. Within this package's calls,
and after `sp.pure`, those batches are cut into pieces too small to be split. Delete this file with support for 0.10.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ssl_prob.runtime.arrays import Tree

SPLIT_AT = 200_000  # operations
OPERATIONS = {"cholesky": 1, "triangular_solve": 1, "lu": 1, "geqrf": 2, "eigh": 12, "svd": 30}  # at most, by n³

_active, _lasting = ContextVar("unsplit", default=False), threading.Event()


@contextlib.contextmanager
def unsplit() -> Iterator[None]:
    _wrap_rules()
    token = _active.set(True)
    try:
        yield
    finally:
        _active.reset(token)


def unsplit_from_now_on() -> None:
    """For functions that the user compiles, outside any call of ours. It changes no result."""
    _wrap_rules()
    _lasting.set()


@functools.cache
def _wrap_rules() -> None:
    if jax.__version_info__[:2] != (0, 10):
        return
    from jax._src.interpreters.mlir import _platform_specific_lowerings as rules

    for primitive, entry in list(rules["cpu"].items()):
        if primitive.name in OPERATIONS:
            mlir.register_lowering(primitive, functools.partial(_lowered, primitive, entry.rule), platform="cpu")


def _lowered(primitive: Primitive, usual: Callable, context: Any, *operands: object, **params: object) -> Sequence:
    symbolic = not all(isinstance(size, int) for operand in context.avals_in for size in operand.shape)
    if symbolic or not (_active.get() or _lasting.is_set()):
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
