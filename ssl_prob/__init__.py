"""Fit a NumPyro classifier on few labels, value the unlabeled rows, and select what to label next."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssl_prob import models, plots
    from ssl_prob.classifier import Classifier, LabeledKFold
    from ssl_prob.errors import FitWarning, ProgramError
    from ssl_prob.inference import margin
    from ssl_prob.loading import load
    from ssl_prob.precision import computing
    from ssl_prob.verbs.fisher import compare, fisher
    from ssl_prob.verbs.fit import fit
    from ssl_prob.verbs.select import resampling, select
    from ssl_prob.verbs.simulate import simulate
    from ssl_prob.verbs.value import value

# Imported on first use, so that the command line starts without JAX.
_HOMES = {
    "Classifier": "classifier",
    "FitWarning": "errors",
    "LabeledKFold": "classifier",
    "ProgramError": "errors",
    "computing": "precision",
    "compare": "verbs.fisher",
    "fisher": "verbs.fisher",
    "fit": "verbs.fit",
    "load": "loading",
    "resampling": "verbs.select",
    "select": "verbs.select",
    "simulate": "verbs.simulate",
    "value": "verbs.value",
}
__all__ = [
    "Classifier",
    "FitWarning",
    "LabeledKFold",
    "ProgramError",
    "compare",
    "computing",
    "fisher",
    "fit",
    "load",
    "margin",
    "models",
    "plots",
    "resampling",
    "select",
    "simulate",
    "value",
]


def __getattr__(name: str) -> Any:
    if name in ("models", "plots"):
        return importlib.import_module(f"ssl_prob.{name}")
    if name == "margin":
        return importlib.import_module("ssl_prob.inference.margin")
    if name in _HOMES:
        return getattr(importlib.import_module(f"ssl_prob.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'ssl_prob' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
