"""Undo the ways in which a NumPyro program says which rows have a label, since the package knows that from y.

`obs_mask` splits a site into `_observed` and `_unobserved` halves. Enumerating the second would count each labeled row
once for every class, so the halves are made one site again.
"""

from collections.abc import Callable
from typing import Any

import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import _PYRO_STACK, Messenger

from ssl_prob.errors import ProgramError

STATED = "stated"  # the key under which a site keeps what the program said of its row having a label


class LabelSites(Messenger):
    """Make `label` one plain site, and the rows' site `indicator` a latent, whatever it was given to observe."""

    def __init__(self, model: Callable[..., object], label: str, indicator: str) -> None:
        super().__init__(model)
        self.label, self.indicator = label, indicator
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
        elif name == f"{self.label}_observed" and isinstance(innermost, handlers.mask) and not self.seen:
            plain = site["fn"] if innermost.mask is True else self._unmasked(site["fn"])
            site.update({"name": self.label, "fn": plain, STATED: innermost.mask})
            self.joined = site
        elif name == self.indicator and "fn" in site and site["cond_indep_stack"] and site["fn"].has_enumerate_support:
            site.update({"value": None, "is_observed": False, STATED: site["value"]})

    def _unmasked(self, distribution: dist.Distribution) -> dist.Distribution:
        shape, masks = distribution.batch_shape, 0
        while isinstance(distribution, dist.ExpandedDistribution | dist.MaskedDistribution):
            masks += isinstance(distribution, dist.MaskedDistribution)
            distribution = distribution.base_dist
        if masks > 1:
            raise ProgramError(
                f"Site '{self.label}' has both an obs_mask and another mask. Leave obs_mask out: the blanks in y "
                "already say which rows have no label."
            )
        return distribution.expand(shape)
