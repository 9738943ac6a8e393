"""`sp.plots`, which programs also import as `ssl_prob.plots`."""

from ssl_prob.api.plots import *  # noqa: F403
from ssl_prob.api.plots import __all__ as __all__
