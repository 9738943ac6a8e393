"""The model "auto": several programs on prepared features, weighed on held-out labels."""

from ssl_prob.auto.fitted import AutoFit
from ssl_prob.auto.search import fit_auto

__all__ = ["AutoFit", "fit_auto"]
