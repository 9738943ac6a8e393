"""Where and in what precision a call computes. Importing the package changes no JAX setting."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jax.typing import DTypeLike

from ssl_prob.runtime.internals.lapack import unsplit
from ssl_prob.runtime.internals.settings import default_device
from ssl_prob.runtime.tracing import with_numpy

P = ParamSpec("P")
R = TypeVar("R")


class Placement(NamedTuple):
    """For the passes over rows. Whatever concerns the parameters alone stays in float64."""

    devices: tuple[jax.Device, ...] = ()  # of this process; none means JAX's default
    single: bool = False  # float32
    processes: int = 1  # that share the rows


_placement: ContextVar[Placement | None] = ContextVar("placement", default=None)


def placement() -> Placement:
    if (chosen := _placement.get()) is not None:
        return chosen
    return Placement((jax.local_devices()[0],), True) if jax.default_backend() == "tpu" else Placement()


@contextlib.contextmanager
def computing(
    devices: jax.sharding.Mesh | Sequence[jax.Device] | None = None, dtype: DTypeLike | None = None
) -> Iterator[None]:
    """Within this block, every verb shards its rows over `devices` and computes on them in `dtype`.

    Args:
        devices: a mesh, or a list such as `jax.devices()`. If they span processes, each process must make
            the same calls on the same X.
        dtype: "float64", or "float32", which is the default on a TPU.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> with sp.computing(dtype="float32"):
        ...     sp.fit(sp.models.gaussian("tied"), X, y).predict([[4.5]]).tolist()
        ['b']
    """
    listed = () if devices is None else tuple(np.array(getattr(devices, "devices", devices)).flat)
    if devices is not None and not (listed and all(isinstance(device, jax.Device) for device in listed)):
        raise ValueError(f"devices must be a mesh or a list of JAX devices, such as jax.devices(), not {devices!r}.")
    owners = {device.process_index for device in listed} or {jax.process_index()}
    if owners != {jax.process_index()} and len(owners) != jax.process_count():
        raise ValueError("devices must belong to this process alone, or include some of every process.")
    tpu = (listed[0].platform if listed else jax.default_backend()) == "tpu"
    name = ("float32" if tpu else "float64") if dtype is None else getattr(dtype, "__name__", str(dtype))
    if name not in ("float32", "float64") or (tpu and name == "float64"):
        raise ValueError(f'dtype must be "float32" or, except on a TPU, "float64", not {dtype!r}.')
    single = name == "float32"
    own = tuple(device for device in listed if device.process_index == jax.process_index())
    if single and not own:
        own = (jax.local_devices()[0],)
    token = _placement.set(Placement(own, single, len(owners)))
    try:
        yield
    finally:
        _placement.reset(token)


def _float64_device(where: Placement) -> jax.Device | None:
    """A device chosen for float32 may have slow float64 or none, so its host is used if JAX_PLATFORMS allows it."""
    if not where.single:
        return default_device()
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        if where.devices[0].platform != "tpu":
            return where.devices[0]
        raise ValueError(
            "The parameters need float64, which a TPU lacks, and JAX has no CPU backend. Set JAX_PLATFORMS=tpu,cpu."
        ) from None


def in_float64(entry: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public entry that computes with JAX."""

    @functools.wraps(entry)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True), jax.default_device(_float64_device(placement())), unsplit():
            return entry(*args, **kwargs)

    return with_numpy(wrapped)
