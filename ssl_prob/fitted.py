"""A fitted program."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from ssl_prob.data.features import Features
from ssl_prob.data.labels import read_labels, read_responses
from ssl_prob.errors import warn
from ssl_prob.inference.em import Estimate
from ssl_prob.inference.estimate import Settings, estimate, is_labeled, weighted
from ssl_prob.precision import in_float64
from ssl_prob.program.bind import bind, gap_columns
from ssl_prob.program.density import IMPOSSIBLE
from ssl_prob.program.families import Values
from ssl_prob.program.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, prior_of, unconstrain
from ssl_prob.program.program import Program
from ssl_prob.program.sparse import dense
from ssl_prob.program.trace import LABEL, Model, Params, run


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `sp.fit` returns for one program."""

    model: Model
    params: dict[str, np.ndarray]  # on each site's own scale
    classes: Any  # an array, in the order of `predict_proba`'s columns; None for a regression
    converged: bool
    history: np.ndarray  # the objective after each step
    path: str  # "exponential", "linear" or "general"
    n_labeled: int
    n_unlabeled: int
    _features: Features
    _program: Program
    _prior: Prior | None  # None if a saved prior could not be restored
    _origin: np.ndarray
    _settings: Settings
    _missing_label: Any = None

    @property
    def kind(self) -> str:
        return "generative" if self._program.generative else "discriminative"

    @property
    def method(self) -> str:
        return self._settings.method

    @property
    def unlabeled_weight(self) -> float:
        """λ, as given or as chosen."""
        return self._settings.unlabeled_weight

    @in_float64
    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row; for a regression, the mean of y."""
        if not self._program.regression:
            return self.classes[self._logits(self._pool(X)).argmax(1)]
        pool = self._pool(X)
        if not len(pool):
            return np.zeros(0)
        general = Pool(General(self._program, pool.path.gaps, pool.path.origin), pool.x)
        return require_finite(general.map(_mean_response, self.params), pool)

    @in_float64
    def predict_proba(self, X: Any) -> np.ndarray:
        """p(y | x), with one column for each of `classes`."""
        if self._program.regression:
            raise ValueError("This program is a regression, so it has no class probabilities. Use predict.")
        return softmax(self._logits(self._pool(X)), axis=1)

    @in_float64
    def log_likelihood(self, X: Any, y: Any = None) -> float:
        """Without the prior. Type 1: Σ labeled log p(x, y) + Σ rest log p(x). Type 2: Σ labeled log p(y | x)."""
        pool = self._pool(X)
        codes = self._codes(y, len(pool))
        labeled = is_labeled(self._program, codes)
        if not self._program.generative:
            pool, codes, labeled = pool.take(np.flatnonzero(labeled)), codes[labeled], labeled[labeled]
        if self._program.regression and len(pool):
            prior = self._prior_on(pool)
            value = weighted(prior, pool, codes, Settings()).expect(self.params)[0] - prior.log_prob(self.params)
            return float(require_finite(np.array([value]), pool)[0])
        if not len(pool):
            return 0.0
        logits = self._logits(pool)
        terms = np.where(labeled, logits[np.arange(len(pool)), codes], logsumexp(logits, axis=1))
        return float(np.sum(np.where(terms < IMPOSSIBLE / 2, -np.inf, terms) + pool.log_base))

    def to_arviz(self, X: Any, y: Any, method: str = "laplace", **options: Any) -> Any:
        """The posterior given these rows, with pointwise log-likelihoods, for ArviZ."""
        return importlib.import_module("ssl_prob.export").to_arviz(self, X, y, method, **options)

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        importlib.import_module("ssl_prob.saving").save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module("ssl_prob.saving").reduced(self)

    def __repr__(self) -> str:
        name = getattr(self.model, "__name__", None) or repr(self.model)
        target = "regression" if self.classes is None else f"{len(self.classes)} classes"
        outcome = "converged" if self.converged else "NOT converged"
        objective = f"; objective {self.history[-1]:,.6g}" if len(self.history) else ""
        chosen = " (chosen on held-out labels)" * bool(self._settings.weights_tried)
        weight = f" at weight {self.unlabeled_weight:.3g}{chosen}" if chosen or self.unlabeled_weight != 1 else ""
        return (
            f"Fit of {name} ({self.kind}, {target})\n"
            f"  rows     {self.n_labeled:,} labeled, {self.n_unlabeled:,} unlabeled{weight}\n"
            f"  method   {self.method.upper()} on the {self.path} path, {outcome} after {len(self.history)} steps"
            f"{objective}\n"
            f"  params   {', '.join(f'{site}{list(v.shape) if v.ndim else str()}' for site, v in self.params.items())}"
        )

    def _pool(self, X: Any) -> Pool:
        x = self._features(X)
        return Pool(bind(self._program, x, self._origin), x)

    def _codes(self, y: Any, n_rows: int) -> np.ndarray:
        """Class indices with -1 for unlabeled; for a regression, responses with NaN."""
        if self._program.regression:
            return read_responses(y, n_rows, missing_label=self._missing_label)
        return read_labels(y, n_rows, classes=self.classes, missing_label=self._missing_label).codes

    def _prior_on(self, pool: Pool) -> Prior:
        if self._prior is not None:
            return self._prior
        warn("The saved prior does not suit this version of the program or of JAX, so it was evaluated again on X.")
        return prior_of(self._program, pool.x)

    def _logits(self, pool: Pool) -> np.ndarray:
        if not len(pool):
            return np.zeros((0, len(self.classes)))
        logits = pool.class_logits(self.params)
        require_finite(logits.max(1), pool)
        return logits


def fit_pool(
    pool: Pool,
    codes: np.ndarray,
    settings: Settings,
    features: Any,
    classes: Any,
    missing_label: Any = None,
    warm: Params | None = None,
) -> Fit:
    program = pool.path.program
    prior = prior_of(program, pool.x)
    result = estimate(prior, pool, codes, settings, warm)
    _require_sound(result, np.asarray(unconstrain(prior, result.params)), pool)
    if not result.converged and settings.tol > 0:
        steps = len(result.history) - 1
        remedy = "Raise max_steps or tol" if steps >= settings.max_steps else "Its last step did not improve the fit"
        remedy += ". Try another learning rate" * (settings.optimizer is not None)
        warn(
            f"{settings.method.upper()} stopped after {steps} steps without converging. {remedy}; if a scale is "
            "heading for zero or a weight for infinity, give that site a firmer prior."
        )
    n_labeled = int(is_labeled(program, codes).sum())
    return Fit(
        program.call.model,
        {name: np.array(result.params[name]) for name in program.parameters},
        classes,
        bool(result.converged),
        np.array(result.history[1:] or result.history),
        pool.path.name,
        n_labeled,
        len(codes) - n_labeled,
        features,
        program,
        prior,
        np.asarray(pool.path.origin),
        settings,
        missing_label,
    )


def _require_sound(result: Estimate, u: np.ndarray, pool: Pool) -> None:
    if not np.isfinite(result.history[0]):
        raise ValueError(f"The objective is {result.history[0]} where the fit starts. {likely_cause(pool)}")
    if np.isnan(u).any():
        raise ValueError('The fit left the support of its prior. Try method="map", or a prior that is less flat.')


def require_finite(by_row: np.ndarray, pool: Pool) -> np.ndarray:
    if (wrong := ~(np.isfinite(by_row) & (by_row > IMPOSSIBLE / 2))).any():
        raise ValueError(f"The program gives row {wrong.argmax()} no finite probability. {likely_cause(pool)}")
    return by_row


def likely_cause(pool: Pool) -> str:
    """Why a density may not be finite on these rows."""
    if pool.path.gaps:
        return (
            f"X has gaps, first in column {gap_columns(pool.x).argmax()}, and a gap can be integrated out only where "
            "a site observes it. Fill the gaps in, or use a generative model such as gaussian() or mixed()."
        )
    return "Check that the data lies where its distributions allow, and that each scale is positive."


def _mean_response(path: General, params: Params, x: Values) -> Array:
    def of_row(row: Array) -> Array:
        return run(path.program.call, params, row[None], {})[LABEL]["fn"].mean.reshape(())

    return jax.vmap(of_row)(dense(x))
