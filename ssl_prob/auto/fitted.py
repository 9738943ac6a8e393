"""Fitted programs that predict together."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from ssl_prob.evidence.blend import Blend
from ssl_prob.fitted import Fit
from ssl_prob.precision import in_float64


@dataclass(frozen=True, eq=False, repr=False)
class AutoFit:
    """What `sp.fit("auto", ...)` returns."""

    names: tuple[str, ...]
    members: tuple[Fit, ...]
    weights: np.ndarray
    temperatures: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        return self.members[0].classes

    @property
    def n_labeled(self) -> int:
        return self.members[0].n_labeled

    @property
    def n_unlabeled(self) -> int:
        return self.members[0].n_unlabeled

    @property
    def converged(self) -> bool:
        return all(member.converged for member in self.members)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self.predict_proba(X).argmax(1)]

    @in_float64
    def predict_proba(self, X: Any) -> np.ndarray:
        log_p = [log_softmax(member._logits(member._pool(X)), axis=1) for member in self.members]
        return Blend(self.weights, self.temperatures)(np.array(log_p))

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        importlib.import_module("ssl_prob.saving").save(self, path)

    def _codes(self, y: Any, n_rows: int) -> np.ndarray:
        return self.members[0]._codes(y, n_rows)
