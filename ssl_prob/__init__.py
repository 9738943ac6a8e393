"""Fit a NumPyro classifier or regression on few labels, value the unlabeled rows, and select what to label next."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssl_prob import models, plots
    from ssl_prob.api.design import design
    from ssl_prob.api.estimate import estimate
    from ssl_prob.api.estimator import Classifier, LabeledKFold, Regressor
    from ssl_prob.api.fisher import compare, fisher
    from ssl_prob.api.fit import fit
    from ssl_prob.api.load import load
    from ssl_prob.api.pure import pure
    from ssl_prob.api.select import resampling, select
    from ssl_prob.api.simulate import simulate
    from ssl_prob.api.value import value
    from ssl_prob.errors import FitWarning, ProgramError
    from ssl_prob.inference import margin
    from ssl_prob.labels.evidence import OneOf
    from ssl_prob.loop.loop import Loop
    from ssl_prob.runtime.precision import computing

# Imported on first use, so that the command line starts without JAX.
_HOMES = {
    "Classifier": "api.estimator",
    "FitWarning": "errors",
    "LabeledKFold": "api.estimator",
    "Loop": "loop.loop",
    "OneOf": "labels.evidence",
    "ProgramError": "errors",
    "Regressor": "api.estimator",
    "computing": "runtime.precision",
    "compare": "api.fisher",
    "design": "api.design",
    "estimate": "api.estimate",
    "fisher": "api.fisher",
    "fit": "api.fit",
    "load": "api.load",
    "pure": "api.pure",
    "resampling": "api.select",
    "select": "api.select",
    "simulate": "api.simulate",
    "value": "api.value",
}
__all__ = [
    "Classifier",
    "FitWarning",
    "LabeledKFold",
    "Loop",
    "OneOf",
    "ProgramError",
    "Regressor",
    "compare",
    "computing",
    "design",
    "estimate",
    "fisher",
    "fit",
    "load",
    "margin",
    "models",
    "plots",
    "pure",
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
