"""`jax.jit` with as much effort as the work deserves, with none where the work was done before, in bounded memory.

On a CPU a small fit spends nearly all its time compiling, and unoptimised code compiles several
times faster. The effort follows from the size of the arguments, so results stay reproducible.

A function's constants are arguments of its code, so programs that differ only in those are traced apart and compiled
once. JAX never sees a function that outlives its entry here, and so it releases the code when the entry is dropped.
"""

import functools
import inspect
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from ssl_prob.runtime import cache
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals import executables
from ssl_prob.runtime.internals.constants import Constants, Steps, traced
from ssl_prob.runtime.internals.settings import default_device, in_transform, tracing_settings, x64_enabled
from ssl_prob.runtime.interrupts import checkpoint

SMALL = 2**14  # numbers in the arguments
ONCE = 2**20  # the same, for code that runs about once a fit
LARGE = 2**19

# What is kept. A step of code holds about 40 kB and half a memory map, of which Linux allows a process 65,530.
MAX_CALLS = 1024
MAX_STEPS = 20_000
MAX_BYTES = 2**29  # of constants
MIN_CALLS = 48  # whatever their size, or a large program would be compiled again at each iteration

R = TypeVar("R")  # arguments go unchecked: a compiled function takes NumPy's arrays for JAX's


@dataclass(frozen=True, eq=False)
class Code:
    """A compiled function of some constants and of the arguments' leaves."""

    run: Callable[..., list]
    size: int  # its steps


class Call(NamedTuple):
    """A function at one value of its static arguments, and one type of the others."""

    code: Code
    constants: Constants
    results: jax.tree_util.PyTreeDef


class Recent:
    """The calls that were last used."""

    def __init__(self) -> None:
        self._calls: OrderedDict[Hashable, Call] = OrderedDict()
        self._codes: weakref.WeakValueDictionary[Hashable, Code] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Call | None:
        with self._lock:
            call = self._calls.get(key)
            if call is not None:
                self._calls.move_to_end(key)
            return call

    def add(self, key: Hashable, call: Call) -> Call:
        with self._lock:
            self._calls[key] = call
            while len(self._calls) > MIN_CALLS and self._is_full():
                self._calls.popitem(last=False)
        return call

    def clear(self) -> None:
        with self._lock:
            self._calls.clear()

    def shared(self, key: Hashable, code: Code) -> Code:
        """Return the code that some call has under this key, or else `code`."""
        with self._lock:
            return self._codes.setdefault(key, code)

    def _is_full(self) -> bool:
        calls = list(self._calls.values())
        steps = sum(code.size for code in {call.code for call in calls})
        held = sum(array.nbytes for call in calls for array in call.constants.values())
        return len(calls) > MAX_CALLS or steps > MAX_STEPS or held > MAX_BYTES


recent = Recent()


def jit(function: Callable[..., R], small: int = SMALL, static: int = 0) -> Callable[..., R]:
    """The first `static` arguments are no arrays, and each value of them is traced apart.

    An argument with an attribute `work` says that each number costs so many times the usual.
    """
    preparing = threading.RLock()

    @functools.wraps(function)
    def call(*arguments: Tree) -> R:
        leaves, tree = jax.tree.flatten(arguments[static:])
        if in_transform():
            return _nested(function, arguments[:static], tree)(*arguments[static:])
        checkpoint()
        effort = _effort(arguments, leaves, small)
        signature = (function, *arguments[:static], tree, *map(_type_of, leaves))
        key = (signature, effort, tracing_settings())
        found = recent.get(key)
        if found is None:
            with preparing:
                prepare = functools.partial(_prepared, function, arguments, static, effort)
                found = recent.get(key) or recent.add(key, _stored(signature, prepare, leaves))
        return found.results.unflatten(found.code.run(found.constants, *leaves))

    return call


def jit_with(small: int = SMALL, static: int = 0) -> Callable[[Callable[..., R]], Callable[..., R]]:
    return lambda function: jit(function, small, static)


@functools.lru_cache(maxsize=64)
def _nested(function: Callable[..., R], static: tuple, tree: jax.tree_util.PyTreeDef) -> Callable[..., R]:
    """For a call within a trace. A tree may hold a program, so each has a function of its own that can be dropped."""
    return jax.jit(functools.partial(function, *static))


def _type_of(leaf: Any) -> Hashable:
    """For NumPy's arrays `jax.typeof` would take as long as a small computation."""
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return _array_type(leaf.shape, leaf.dtype, x64_enabled())
    return jax.typeof(leaf)


@functools.lru_cache(maxsize=MAX_CALLS)
def _array_type(shape: tuple[int, ...], dtype: np.dtype, x64: bool) -> Hashable:
    return jax.typeof(np.broadcast_to(np.zeros((), dtype), shape))


def _effort(arguments: tuple, leaves: list, small: int) -> str:
    size = sum(leaf.size for leaf in leaves if hasattr(leaf, "shape"))
    work = size * max((getattr(argument, "work", 1) for argument in arguments), default=1)
    if work <= small:
        return "little"
    return "some" if size <= LARGE else "full"


def _prepared(function: Callable, arguments: tuple, static: int, effort: str) -> Call:
    """Trace the function. Its code is compiled when it first runs, unless another call already has it."""
    steps, constants, results = traced(lambda *arrays: function(*arguments[:static], *arrays), arguments[static:])
    run = jax.jit(_named_as(function, steps), compiler_options=_compiler_options(effort))
    key = steps.digest, effort, tracing_settings()
    return Call(recent.shared(key, Code(run, steps.size)), constants, results)


def _named_as(function: Callable, steps: Steps) -> Callable[..., list]:
    """JAX's logs and profiles show the name."""

    def run(constants: Constants, *leaves: jax.Array) -> list:
        return steps(constants, *leaves)

    run.__name__ = getattr(function, "__name__", "function")
    return run


def _stored(signature: tuple, prepare: Callable[[], Call], leaves: list) -> Call:
    """The call that an earlier run of the command left under `signature`, or else a new one."""
    if cache.folder is None:
        return prepare()
    device = default_device() or jax.local_devices()[0]
    name = repr([*map(_named, signature), default_device(), x64_enabled(), *executables.describe(device)])
    if " at 0x" in name:  # some part has no name that another process would know it by
        return prepare()
    if content := cache.read(name):
        run, (size, constants, results) = executables.load(content, device)
        return Call(Code(run, size), jax.device_put(constants), results)
    call = prepare()
    compiled = call.code.run.lower(call.constants, *leaves).compile()  # type: ignore[attr-defined]
    if content := executables.dump(compiled, (call.code.size, jax.device_get(call.constants), call.results)):
        cache.write(name, content)
    return call


def _named(part: object) -> object:
    if inspect.isfunction(part) and "<" not in part.__qualname__:  # neither a lambda nor a closure
        return f"{part.__module__}.{part.__qualname__}"
    return part


def _compiler_options(effort: str) -> dict[str, bool | int] | None:
    if effort == "full" or jax.default_backend() != "cpu":
        return None
    return executables.quick_cpu_options(optimise=effort == "some")
