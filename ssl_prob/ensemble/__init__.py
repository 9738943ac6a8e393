"""The model "auto": several programs on learned features, weighed on held-out labels."""

from ssl_prob.ensemble.fitted import AutoFit

__all__ = ["AutoFit"]
