"""Exponential families, which give a program its fast path.

To add one, put a file in this folder with a subclass of `Family`. Every file here is imported, and a subclass
registers itself, so no other code needs to mention it.
"""

import importlib
import pkgutil

from ssl_prob.program.families.base import FAMILIES, Arrays, Coefficients, Family, Values, family_of

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["FAMILIES", "Arrays", "Coefficients", "Family", "Values", "family_of"]
