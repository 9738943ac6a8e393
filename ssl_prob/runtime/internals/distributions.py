"""What is read from NumPyro's distributions and handlers beyond their documented interface."""

from collections.abc import Iterable, Iterator, Mapping
from types import FrameType

import jax
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions.constraints import Constraint


def mask_of(distribution: dist.MaskedDistribution) -> jax.Array:
    return distribution._mask


def given_arguments(distribution: dist.Distribution) -> Iterator[tuple[str, Constraint, ArrayLike]]:
    """The name, constraint and value of each argument that it holds, and not of those that it would derive."""
    for name, constraint in distribution.arg_constraints.items():
        if name in vars(distribution):
            yield name, constraint, vars(distribution)[name]


def ordered_leaves(tree: object) -> list[ArrayLike]:
    """Its numbers, in the same order in every process, which that of a distribution's own leaves is not."""
    found = []
    for leaf in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, dist.Distribution)):
        if isinstance(leaf, dist.Distribution):
            found += ordered_leaves([vars(leaf).get(name) for name in sorted(leaf.gather_pytree_data_fields())])
        elif isinstance(leaf, int | float) or hasattr(leaf, "dtype"):
            found.append(leaf)
    return found


def in_scan(site: Mapping) -> bool:
    """Whether the site was sampled inside NumPyro's `scan`."""
    return "_scan_current_index" in site["infer"]


def sites_being_sampled(frames: Iterable[FrameType]) -> list[str]:
    """The sites whose `numpyro.sample` is among these frames of a traceback."""
    return [frame.f_locals["name"] for frame in frames if frame.f_code is numpyro.sample.__code__]
