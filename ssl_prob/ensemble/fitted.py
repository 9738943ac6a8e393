"""Fitted programs that predict together."""

import hashlib
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
from scipy.special import log_softmax

from ssl_prob.features.encoder import Features, Matrix
from ssl_prob.features.transforms import View
from ssl_prob.inference.fitted import Fit
from ssl_prob.program.bind import bind
from ssl_prob.program.pool import Pool
from ssl_prob.runtime.precision import in_float64
from ssl_prob.storage import archive
from ssl_prob.validation.blend import Blend

BLOCK_ROWS = 2**15  # the members' features are written out for this many rows at a time


@dataclass(frozen=True, eq=False, repr=False)
class AutoFit:
    """What `sp.fit("auto", ...)` returns. Each member is a plain fit that takes the same X."""

    saved_as = "AutoFit"

    names: tuple[str, ...]
    members: tuple[Fit, ...]
    weights: np.ndarray
    n_unlabeled: int
    _temperatures: np.ndarray  # a member's log probabilities are divided by its own before they are blended
    _temperature: float  # of the blend itself
    _supervised: tuple[bool, ...]  # the member takes no more from unlabeled rows than the columns' scales
    _held_out: np.ndarray  # what the weights were chosen on, which `sp.value` need not compute again...
    _digest: str  # ...if it is given the same rows and labels

    @property
    def classes(self) -> np.ndarray:
        return self.members[0].classes

    @property
    def n_labeled(self) -> int:
        return self.members[0].n_labeled

    @property
    def converged(self) -> bool:
        """Of the members that are run to a tolerance. Those fitted by EM take a fixed number of steps."""
        return all(member.converged for member in self.members if member.settings.tol)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes[self.predict_proba(X).argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The calibrated blend of the members' p(y | x), with one column for each of `classes`."""
        return self._probabilities(self.encoder.for_prediction(X))

    def log_likelihood(self, X: Any, y: Any = None) -> float:
        """Σ labeled log p(y | x), as for a discriminative program: the blend has no density of x."""
        p = self._probabilities(self.encoder(X))
        codes = self.codes(y, len(p))
        return float(np.log(p[codes >= 0, codes[codes >= 0]]).sum())

    def to_arviz(self, X: Any, y: Any, method: str = "laplace", **options: Any) -> Any:
        """The posterior of the member with most weight, since the blend has no parameters of its own."""
        return self.members[self.weights.argmax()].to_arviz(X, y, method, **options)

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        archive.write(self, Path(path))

    def __getattr__(self, name: str) -> NoReturn:
        hint = f" It belongs to one program: read fit.members[i].{name}." * (name in _OF_A_MEMBER)
        raise AttributeError(f'A fit of "auto" has no {name!r}.{hint}')

    def __repr__(self) -> str:
        lines = [
            f'Fit of "auto" ({len(self.classes)} classes; {self.n_labeled:,} rows labeled, {self.n_unlabeled:,} not)',
            f"  weight  {'member':24}  temperature  unlabeled rows",
        ]
        for i, member in enumerate(self.members):
            em = f"{len(member.history)} EM steps at weight {member.unlabeled_weight:.2g}"
            use = "not used" if self._supervised[i] else em if member.kind == "generative" else "shape its features"
            warning = "; NOT converged" * (not member.converged and member.settings.tol > 0)
            lines.append(f"  {self.weights[i]:6.0%}  {self.names[i]:24}  {self._temperatures[i]:11.2f}  {use}{warning}")
        return "\n".join(lines)

    @property
    def _views(self) -> list[View]:
        return [cast(View, member.encoder) for member in self.members]

    @property
    def encoder(self) -> Features:
        return self._views[0].base

    @in_float64
    def _probabilities(self, x: Matrix) -> np.ndarray:
        blend, p = Blend(self.weights, self._temperatures), np.zeros((x.shape[0], len(self.classes)))
        for start in range(0, len(p), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            logits = [member.logits(pool) for member, pool in zip(self.members, self.pools(x[block]), strict=True)]
            p[block] = blend(log_softmax(np.array(logits), axis=-1)) ** (1 / self._temperature)
        return p / p.sum(1, keepdims=True)

    def pools(self, x: Matrix) -> list[Pool]:
        """Each member's rows, from the matrix that they all start with."""
        known, seen = _last_seen.get(self, ("", []))
        if known != (name := digest(x)):
            seen = [view.of_matrix(x) for view in self._views]
            if x.shape[0] <= BLOCK_ROWS:
                _last_seen[self] = name, seen
        return [bind(member.program, z, member.origin) for member, z in zip(self.members, seen, strict=True)]

    def codes(self, y: Any, n_rows: int) -> np.ndarray:
        return self.members[0].codes(y, n_rows)


def digest(x: Matrix, *more: np.ndarray) -> str:
    hashed = hashlib.sha256(repr((x.shape, x.dtype.str)).encode())
    for array in (*more, *((x,) if isinstance(x, np.ndarray) else (x.data, x.indices, x.indptr))):
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


# The verbs ask for the members' features of the same rows in turn. They go when the fit does.
_last_seen: weakref.WeakKeyDictionary[AutoFit, tuple[str, list[Matrix]]] = weakref.WeakKeyDictionary()
_OF_A_MEMBER = ("params", "kind", "history", "model", "path", "method", "unlabeled_weight")
