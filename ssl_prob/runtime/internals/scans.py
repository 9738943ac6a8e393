"""NumPyro's `scan`, made to say which step a site is at, and to take the programs that its enumeration takes.

That runs the first steps outside the loop, so a chain may start from `0` or `None`. Here it may also lie in a plate.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.primitives import Messenger

from ssl_prob.errors import ProgramError
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.distributions import in_scan

MAX_UNROLLED = 4  # steps that a carry may take to reach its final shape

_in_plate = numpyro.plate.process_message


class ScanStep(NamedTuple):
    position: Array  # along the first axis of the site's stacked value
    length: int


def step_of(site: Mapping) -> ScanStep | None:
    """For a site that is being sampled in the body of a scan."""
    if site["type"] != "sample" or not in_scan(site):
        return None
    if "_steps" not in site["infer"]:
        raise ProgramError(f"Site '{site['name']}' is in a scan within a scan. Write one of them as a Python loop.")
    length, reverse = site["infer"]["_steps"]
    count = site["infer"]["_scan_current_index"]
    return ScanStep(length - 1 - count if reverse else count, length)


@contextlib.contextmanager
def stepping() -> Iterator[None]:
    """Enter it outside all other handlers, and while no other thread uses NumPyro."""
    before, numpyro.plate.process_message = numpyro.plate.process_message, _noting_plate  # type: ignore[method-assign,assignment]
    try:
        with _Stepping():
            yield
    finally:
        numpyro.plate.process_message = before  # type: ignore[method-assign]


def _noting_plate(plate: numpyro.plate, message: dict) -> None:
    if message.get("fn") is scan_wrapper:
        message.setdefault("plates", []).insert(0, plate)
    else:
        _in_plate(plate, message)


class _Stepping(Messenger):
    def process_message(self, message: dict) -> None:
        if message.get("fn") is scan_wrapper:
            message["fn"] = functools.partial(_scan, message.get("plates", []), 0)


def _scan(
    plates: list, unrolled: int, body: Callable, init: Tree, xs: Tree, length: int | None, reverse: bool, **options: Any
) -> tuple:
    steps = len(jax.tree.leaves(xs)[0]) if length is None else length

    def step(carry: Tree, x: Tree) -> tuple[Tree, Tree]:
        with contextlib.ExitStack() as stack:
            for handler in (handlers.infer_config(config_fn=lambda _: {"_steps": (steps, reverse)}), *plates):
                stack.enter_context(handler)
            following, y = body(carry, x)
        return _like(carry, following), y

    if unrolled == MAX_UNROLLED or not steps or _keeps_its_form(step, init, xs):
        last, (trace, ys) = scan_wrapper(step, init, xs, steps, reverse, **options)
        for site in trace.trace.values():  # the plates outside are about to see these again
            site["infer"] = site.get("infer", {}) | {"block_plates": [plate.name for plate in plates]}
        return last, (trace, ys)
    first, rest = (-1, slice(-1)) if reverse else (0, slice(1, None))
    with handlers.scope(prefix=f"step_{unrolled}", hide_types=["plate"]):
        carry, y = body(init, jax.tree.map(lambda x: x[first], xs))
    xs = jax.tree.map(lambda x: x[rest], xs)
    last, (trace, ys) = _scan(plates, unrolled + 1, body, carry, xs, steps - 1, reverse, **options)

    def joined(one: Array, others: Array) -> Array:
        return jnp.concatenate([jnp.broadcast_to(one, (1, *others.shape[1:])), others][:: -1 if reverse else 1])

    return last, (trace, jax.tree.map(joined, y, ys))


def _keeps_its_form(step: Callable, carry: Tree, xs: Tree) -> bool:
    """Whether a step returns a carry like the one that it gets. No handler outside sees this run."""

    def zeros(site: dict) -> Array | None:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        return jnp.zeros(site["fn"].shape(site["kwargs"]["sample_shape"]), int if site["fn"].is_discrete else float)

    def following(carry: Tree, xs: Tree) -> Tree:
        with handlers.block(), handlers.substitute(substitute_fn=zeros):
            return step(carry, jax.tree.map(lambda x: x[0], xs))[0]

    def fits(old: Array, new: Array) -> bool:
        holds = (aval := jax.typeof(old)).weak_type or jnp.result_type(aval.dtype, new.dtype).kind == aval.dtype.kind
        return holds and aval.shape == new.shape

    try:
        after = jax.eval_shape(following, carry, xs)
    except Exception:  # the real run says what is wrong
        return True
    return _alike(carry, after) and jax.tree.all(jax.tree.map(fits, carry, after))


def _like(carry: Tree, following: Tree) -> Tree:
    """In the carry's types. A program written for JAX's default 32 bits starts from int32, and gets int64 here."""

    def cast(old: Array, new: Array) -> Array:
        holds = not jax.typeof(old).weak_type and jnp.result_type(old, new).kind == old.dtype.kind
        return jnp.asarray(new, old.dtype) if holds else new

    return jax.tree.map(cast, carry, following) if _alike(carry, following) else following


def _alike(*trees: Tree) -> bool:
    return len(set(map(jax.tree.structure, trees))) == 1
