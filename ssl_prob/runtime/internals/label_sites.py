"""Undo the ways in which a NumPyro program says which rows have a label, since the package knows that from y.

`obs_mask` splits a site into `_observed` and `_unobserved` halves. Enumerating the second would count each labeled row
once for every class, so the halves are made one site again. A mask is taken off the label and kept beside it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import _PYRO_STACK, Messenger

from ssl_prob.runtime.internals.distributions import mask_of

STATED = "stated"  # the key under which a site keeps what the program said of its row having a label
MASKED = "masked"  # whether that was by a mask, and not by an obs_mask


class LabelSites(Messenger):
    """Make `label` one plain site, and the rows' site `indicator` a latent, whatever it was given to observe."""

    def __init__(self, model: Callable[..., object], label: str, indicator: str, keeps_mask: bool = False) -> None:
        super().__init__(model)
        self.label, self.indicator = label, indicator
        self.keeps_mask = keeps_mask
        self.joined: dict[str, Any] | None = None
        self.seen = False

    def process_message(self, site: dict[str, Any]) -> None:
        name, innermost = site.get("name"), _PYRO_STACK[-1]
        if site["type"] not in ("sample", "deterministic"):
            return
        if self.joined is not None and name in (self.label, f"{self.label}_unobserved"):
            site.update(value=self.joined["value"], stop=True)
        elif name == self.label:
            self.seen = True
            if site["type"] == "sample" and not self.keeps_mask:
                _take_masks_off(site)
                site[MASKED] = STATED in site
        elif name == f"{self.label}_observed" and isinstance(innermost, handlers.mask) and not self.seen:
            site.update({"name": self.label, STATED: innermost.mask})
            _take_masks_off(site)
            self.joined = site
        elif name == self.indicator and "fn" in site and site["cond_indep_stack"] and site["fn"].has_enumerate_support:
            site.update({"value": None, "is_observed": False, STATED: site["value"]})


def _take_masks_off(site: dict[str, Any]) -> None:
    distribution, masks = site["fn"], []
    while isinstance(distribution, dist.ExpandedDistribution | dist.MaskedDistribution):
        if isinstance(distribution, dist.MaskedDistribution):
            masks.append(mask_of(distribution))
        distribution = distribution.base_dist
    if masks:
        site["fn"] = distribution.expand(site["fn"].batch_shape)
        site[STATED] = functools.reduce(jnp.logical_and, masks)
