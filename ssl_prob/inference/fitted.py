"""A fitted program."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from ssl_prob.arguments import confidence, whole
from ssl_prob.display import MOST_ROWS, Displayed, Table
from ssl_prob.errors import ProgramError, warn
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import FeatureMap, Matrix, Rows, count_rows
from ssl_prob.inference.calibration import Calibration, corrected, decided
from ssl_prob.inference.disclosure import prior_holds_rows, require_no_lone_class
from ssl_prob.inference.estimate import Settings, require_unscaled, weighted
from ssl_prob.inference.export import Sampling, to_arviz
from ssl_prob.inference.grades import has_grades
from ssl_prob.inference.learner import Folds, Learner
from ssl_prob.inference.predictive import new_rows
from ssl_prob.inference.protocol import Encoded, Part, Predicted, Recipe
from ssl_prob.inference.regression import cross_validated, predicted_at, refitted, require_mean
from ssl_prob.inference.sandwich import Sandwich, sandwich_errors, sandwich_of
from ssl_prob.inference.solvers.variational import class_bounds
from ssl_prob.inference.summary import covariance_of, summary_of
from ssl_prob.information.quantities import Quantities, entries, quantities_of
from ssl_prob.information.scores import Point, point_at
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, read_likelihoods, read_responses
from ssl_prob.labels.weights import Weighted, apply_weights
from ssl_prob.program.checks.bind import bind, require_finite
from ssl_prob.program.checks.masks import hidden_labels, masks_labels
from ssl_prob.program.checks.reread import densities, reread
from ssl_prob.program.deterministic import at_estimate
from ssl_prob.program.draw import require_uncensored_response
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, log_prior, prior_of, restored_prior
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import require_unchanged
from ssl_prob.program.responses import response_quantiles
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL, Model
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, applied, reusable
from ssl_prob.storage import archive


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """What `sp.fit` returns for one program."""

    saved_as = "Fit"

    model: Model
    params: dict[str, Any]  # on each site's own scale: an array, or a tree of them
    classes: Any  # an array, in the order of `predict_proba`'s columns; None for a regression
    converged: bool
    history: np.ndarray  # the objective after each step
    path: str  # "exponential", "linear" or "general"
    n_labeled: float  # the sum of the weights of the rows with a sure label: an int, unless they are fractions
    n_unlabeled: float
    # The rest is not public.
    features: FeatureMap
    program: Program
    prior: Prior | None  # None if a saved prior could not be restored
    origin: np.ndarray
    settings: Settings
    missing_label: Any = None
    stop_reason: str = ""  # public; empty in a file that was saved without one
    integration: str = ""  # public: how latents were integrated out, and how well
    deterministic: dict[str, np.ndarray] = field(default_factory=dict)  # public: those that only `params` decide
    prior_rows: int = 0  # what the prior took for the number of rows; 0 in a file that was saved without it
    weighted_rows: int = 0  # of the X that it was fitted on, if that had a sample_weight
    calibration: Calibration | None = None  # of its predictions, by a `Loop` with hand-picked labels
    n_partial: float = 0  # public: the rows with a `OneOf`, which are in neither `n_labeled` nor `n_unlabeled`

    @property
    def leaves(self) -> dict[str, np.ndarray]:
        """`params` as the package computes with them: an array for each leaf of a tree."""
        return self.program.trees.flat(self.params)

    @property
    def kind(self) -> str:
        return "generative" if self.program.generative else "discriminative"

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def unlabeled_weight(self) -> float:
        """λ, as given or as chosen."""
        return self.settings.unlabeled_weight

    @in_float64
    def predict(self, X: Rows) -> np.ndarray:
        """The most probable class of each row; for a regression, the mean of y."""
        if not self.program.regression:
            return self.classes[decided(self.calibration, self.predict_proba(X))]
        x = self.features.for_prediction(X)
        return require_mean(self.predicted((Reusable(x),)).mean, self.program, x, column_names(self.features))

    @in_float64
    def predict_interval(self, X: Rows, level: float = 0.9) -> np.ndarray:
        """(rows, 2): where y lies with this probability, if the program and its `params` are right.

        Each tail leaves out the same probability, or for counts and grades at most that. A censored y is predicted as
        it is before it is cut off.

        Example:
            >>> import numpy as np, numpyro, numpyro.distributions as dist, ssl_prob as sp
            >>> def model(x, y=None):
            ...     w = numpyro.sample("w", dist.Normal(0.0, 100.0))
            ...     with numpyro.plate("rows", x.shape[0]):
            ...         numpyro.sample("y", dist.Normal(w * x[:, 0], 1.0), obs=y)
            >>> sp.fit(model, [[1.0], [2.0]], [2.0, 4.0]).predict_interval([[3.0]]).round(2).tolist()
            [[4.36, 7.64]]
        """
        tail = (1 - confidence("level", level)) / 2
        shares = np.array([tail, 1 - tail])
        x = self.features.for_prediction(X)
        if self.program.regression:
            return self._quantiles(x, shares) if x.shape[0] else np.zeros((0, 2))
        if not has_grades(self.program, self.prior_on, self.bound(x)):
            raise ValueError("This program's y is a class with no order, so it has no interval. Use predict_proba.")
        below = self.probabilities((Reusable(x),)).cumsum(1)[:, :-1]
        return self.classes[(below[:, None] < shares[:, None]).sum(2)]

    def _quantiles(self, x: Matrix, shares: np.ndarray) -> np.ndarray:
        pool = self.bound(x)
        found = response_quantiles(pool, self.leaves, shares)
        require_finite(found.max(1), pool)
        return found

    @in_float64
    def predict_proba(self, X: Rows) -> np.ndarray:
        """p(y | x), with one column for each of `classes`."""
        if self.program.regression:
            raise ValueError("This program is a regression, so it has no class probabilities. Use predict.")
        return self.probabilities((Reusable(self.features.for_prediction(X)),))

    @in_float64
    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float:
        """Without the prior. Type 1: Σ labeled log p(x, y) + Σ rest log p(x). Type 2: Σ labeled log p(y | x)."""
        shared = reusable(X)
        X, y, frequency, _ = self.apply_weights(shared.value, y, sample_weight, new_rows=True)
        pool = self.pool(shared.replaced_by(X)).with_frequency(frequency)
        labels = self.labels(y, len(pool))
        if not self.program.uses_unlabeled:
            pool, labels = pool.take(np.flatnonzero(labels.known)), labels[labels.known]
        if (self.program.regression or self.program.indicator) and len(pool):
            prior = self.prior_on(pool)
            value = weighted(prior, pool, labels, Settings()).expect(self.leaves)[0] - prior.log_prob(self.leaves)
            return float(require_finite(np.array([value]), pool)[0])
        if not len(pool):
            return 0.0
        logits = self.logits(pool.weighted) if self.program.call.guide is None else class_bounds(pool, self.leaves)
        require_unscaled(self.program, labels)
        terms = logsumexp(logits + labels.log(len(self.classes)), axis=1)
        return float(pool.counts @ (np.where(terms < IMPOSSIBLE / 2, -np.inf, terms) + pool.log_base))

    @in_float64
    def standard_errors(self, X: Rows, y: Targets, *, sample_weight: ArrayLike | None = None) -> dict[str, Any]:
        """How far each entry of `params` would move from one sample of rows to the next, even if the model is wrong.

        These are sandwich errors, shaped as `params`, and widened so that ±1.96 of them is a 95% interval in a small
        sample too. Labels may depend on x. An entry for which no interval holds is infinite. If the model is wrong
        they are about the value that the fit tends to with ever more rows, which is not the truth.

        Args:
            X, y, sample_weight: those that it was fitted on.

        Example:
            >>> import numpy as np, ssl_prob as sp
            >>> truth = np.arange(400) % 2
            >>> X = np.random.default_rng(0).normal(size=(400, 1)) + 3.0 * truth[:, None]
            >>> y = np.where(np.arange(400) < 100, truth, np.nan)
            >>> sp.fit(sp.models.gaussian("tied"), X, y).standard_errors(X, y)["mean"].round(1).tolist()
            [[0.1], [0.1]]
        """
        X, y, frequency, _ = self.apply_weights(X, y, sample_weight)
        pool = self.pool(X).with_frequency(frequency)
        errors = sandwich_errors(self.prior_on(pool), pool, self.labels(y, len(pool)), self.leaves, self.settings)
        return self.program.trees.nested(errors)

    @in_float64
    def summary(self, X: Rows, y: Targets, level: float = 0.95, *, sample_weight: ArrayLike | None = None) -> Any:
        """A frame of the estimate, error, low and high of each entry of `params`, and of the deterministic sites.

        The errors are those of `standard_errors`. An interval stays within the range of its site.

        Args:
            X, y, sample_weight: those that it was fitted on.

        Example:
            >>> import numpy as np, ssl_prob as sp
            >>> truth = np.arange(400) % 2
            >>> X = np.random.default_rng(0).normal(size=(400, 1)) + 3.0 * truth[:, None]
            >>> y = np.where(np.arange(400) < 100, truth, np.nan)
            >>> _, _, low, high = sp.fit(sp.models.gaussian("tied"), X, y).summary(X, y).loc["mean[1,0]"]
            >>> bool(low < 3 < high)
            True
        """
        level = confidence("level", level)
        return summary_of(*self._sandwich(X, y, sample_weight), level)

    @in_float64
    def covariance(self, X: Rows, y: Targets, *, sample_weight: ArrayLike | None = None) -> Any:
        """A frame of the covariances between the rows of `summary`. They are NaN beside an infinite error."""
        return covariance_of(*self._sandwich(X, y, sample_weight))

    def _sandwich(self, X: Rows, y: Targets, sample_weight: ArrayLike | None) -> tuple[Point, Quantities, Sandwich]:
        X, y, frequency, _ = self.apply_weights(X, y, sample_weight)
        pool = self.pool(X).with_frequency(frequency)
        point = point_at(self.prior_on(pool), pool.path, self.leaves)
        quantities = quantities_of(point.prior, pool.x, frequency)
        return point, quantities, sandwich_of(quantities, pool, self.labels(y, len(pool)), self.leaves, self.settings)

    @in_float64
    def sample(self, X: Rows, seed: int = 0) -> dict[str, Any]:
        """New data from the program at `params`: for each observed site and for y, one draw for each row of X.

        What the program conditions on stays as it is in X: covariates, totals and gaps.

        Example:
            >>> import ssl_prob as sp
            >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
            >>> new = sp.fit(sp.models.gaussian("tied"), X, y).sample(X)
            >>> new["x"].shape, set(new["y"]) <= {"a", "b"}
            ((6, 1), True)
        """
        rng = np.random.default_rng(whole("seed", seed))
        pool = self.pool(X)
        if not len(pool):
            raise ValueError("X has no rows, so there is nothing to draw for.")
        require_uncensored_response(self.program)
        drawn = new_rows(pool.path, self.leaves, pool.x, rng)
        return drawn if self.classes is None else drawn | {LABEL: self.classes[drawn[LABEL]]}

    @in_float64
    def to_arviz(
        self,
        X: Rows,
        y: Targets,
        method: str = "auto",
        *,
        draws: int = 1000,
        chains: int = 4,
        warmup: int = 500,
        pointwise: str = "labels",
        seed: int = 0,
        predictive: bool = True,
        sample_weight: ArrayLike | None = None,
    ) -> Any:
        """The posterior given these rows: InferenceData on ArviZ 0.x, a DataTree on 1.x.

        Args:
            method: "laplace", a normal at the mode in unconstrained coordinates; "nuts"; or "auto", which is the
                first where the posterior is near normal, and else the second.
            draws, chains, warmup: `draws` are kept from each chain; NUTS first adapts for `warmup` steps.
            pointwise: what `loo` and `compare` leave out. "labels": log p(y | x) of each labeled row, which
                compares any two models. "rows": every term of `log_likelihood`, for a fit at `unlabeled_weight=1`.
            predictive: add the prior, and new data for each draw of the prior and the posterior.
            sample_weight: as in `sp.fit`. A weighted fit needs it.
        """
        X, y, frequency, _ = self.apply_weights(X, y, sample_weight)
        sampling = Sampling(method, draws, chains, warmup, pointwise, seed, bool(predictive))
        pool = self.pool(X).with_frequency(frequency)
        return to_arviz(self.prior_on(pool), pool, self.labels(y, len(pool)), self.leaves, self.settings, sampling)

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        require_no_lone_class(self.parts)
        archive.write(self, Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        """For scikit-learn and joblib. A traced program cannot be pickled, so it is read again."""
        return restored, (self._record() | {"model": self.model, "settings": self.settings},)

    def _shown(self) -> tuple[str, Table]:
        target = "regression" if self.classes is None else f"{len(self.classes)} classes"
        outcome = "converged" if self.converged else "NOT converged"
        steps = "1 step" if len(self.history) == 1 else f"{len(self.history)} steps"
        objective = f"; objective {self.history[-1]:,.6g}" if len(self.history) else ""
        chosen = " (chosen on held-out labels)" if self.settings.weights_tried else ""
        weight = f" at weight {self.unlabeled_weight:.3g}{chosen}" if chosen or self.unlabeled_weight != 1 else ""
        partial = f"{self.n_partial:,} partly labeled, " if self.n_partial else ""
        latents = f"  latents  {self.integration}\n" if self.integration else ""
        derived = f"\n  derived  {_shapes(self.deterministic)}" if self.deterministic else ""
        head = (
            f"Fit of {name_of(self.model)} ({self.kind}, {target})\n"
            f"  rows     {self.n_labeled:,} labeled, {partial}{self.n_unlabeled:,} unlabeled{weight}\n"
            f"  method   {self.method.upper()} on the {self.path} path, {outcome} after {steps}"
            f"{objective}\n{latents}"
            f"  params   {_shapes(self.leaves)}{derived}"
        )
        return head, _first_values(self.leaves | self.deterministic)

    @in_float64
    def to_record(self) -> dict[str, Any]:
        """What a saved file holds. A prior that holds rows is left out, and is evaluated again where it is needed."""
        record = self._record()
        statistics, n_rows = record["prior_statistics"], self.prior_rows or round(self.n_labeled + self.n_unlabeled)
        if statistics and not archive.is_record(self.model) and prior_holds_rows(self.program, statistics, n_rows):
            return record | {"prior_statistics": None, "log_prior": None}
        return record

    @in_float64
    def _record(self) -> dict[str, Any]:
        """Of the user's own program, its name and a few of its densities."""
        program, own, mark = self.program, not archive.is_record(self.model), self.missing_label
        require_unchanged(program)
        return {
            "model": getattr(self.model, "__name__", type(self.model).__name__) if own else self.model,
            **({"guide": name_of(program.call.guide)} if program.call.guide else {}),
            "probe": densities(program, self.leaves, self.origin) if own else None,
            "params": self.leaves,
            **{name: getattr(self, name) for name in _PLAIN},
            "stop_reason": self.stop_reason,
            "integration": self.integration,
            "prior_rows": self.prior_rows,
            "weighted_rows": self.weighted_rows,
            **({"calibration": self.calibration} if self.calibration else {}),
            **({"n_partial": self.n_partial} if self.n_partial else {}),
            "features": self.features,
            "origin": self.origin,
            "settings": replace(self.settings, optimizer=None, batch_size=None),  # an optimiser is code
            "missing_label": mark if isinstance(mark, str | int | float | np.generic) else None,
            "log_prior": float(log_prior(self.prior, self.leaves)) if own and self.prior else None,
            "prior_statistics": self.prior and jax.device_get(self.prior.statistics),
        }

    @property
    def specification(self) -> Model:
        return self.model

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part(name_of(self.model), self, 1.0, not (self.program.uses_unlabeled and self.unlabeled_weight)),)

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def models_missing_labels(self) -> bool:
        return self.program.indicator

    def encode(self, X: Rows) -> Encoded:
        return (applied(self.features, X),)

    def pools(self, encoded: Encoded) -> list[Pool]:
        return [self.bound(encoded[0].value)]

    def probabilities(self, encoded: Encoded) -> np.ndarray:
        return corrected(self.calibration, softmax(self.logits(self.bound(encoded[0].value)), axis=1))

    @in_float64
    def predicted(self, encoded: Encoded) -> Predicted:
        return predicted_at(self.bound(encoded[0].value), self.leaves)

    @in_float64
    def cross_validated(
        self, encoded: Encoded, labels: Likelihoods, folds: Folds, frequency: Frequency = None, alone: bool = False
    ) -> Predicted:
        return cross_validated(self._refitter(encoded, frequency, alone), labels, folds)

    @in_float64
    def refitted(
        self, encoded: Encoded, labelings: Sequence[Likelihoods], frequency: Frequency = None, alone: bool = False
    ) -> Predicted:
        return refitted(self._refitter(encoded, frequency, alone), labelings)

    def _refitter(self, encoded: Encoded, frequency: Frequency, alone: bool) -> Learner:
        learner = self.learner(self.bound(encoded[0].value).with_frequency(frequency))
        return learner.weighted(0.0) if alone else learner

    def learner(self, pool: Pool) -> Learner:
        if self.program.call.guide is not None:  # a network can go on improving, so a refit gets this fit's passes
            return Learner(self.prior_on(pool), pool, replace(self.settings, max_steps=len(self.history)))
        return Learner(self.prior_on(pool), pool, self.settings, fitted=self.leaves)

    def recipe(
        self, encoded: Encoded, labels: Likelihoods, chosen: np.ndarray, thinned: float, frequency: Frequency = None
    ) -> Recipe:
        learner = self.learner(self.bound(encoded[0].value).with_frequency(frequency))
        tried = self.settings.weights_tried
        if self.parts[0].supervised:
            return Recipe((learner,), used=[0])
        learners = tuple(learner.weighted(thinned * weight) for weight in tried or (0.0, self.unlabeled_weight))
        # Chosen rows bias a labeled-only generative fit, which would flatter the pool. So it may leave them out.
        spare = (learners[0]._replace(ignored=chosen),) if len(chosen) else ()
        return Recipe(learners + spare, range(len(tried)) or [1], [0, len(learners)] if spare else [0])

    def apply_weights(self, X: Rows, y: Targets, sample_weight: ArrayLike | None, new_rows: bool = False) -> Weighted:
        """A verb's rows and weights. The fit keeps no weights, so they must be given again, unless to `new_rows`."""
        check_indexes(X, y=y, sample_weight=sample_weight)
        if sample_weight is None and self.weighted_rows:
            remedy = "Pass sample_weight here too; if each of these rows is one case, pass ones."
            if not new_rows:
                raise ValueError(f"This fit was made with sample_weight, and these rows have none. {remedy}")
            if count_rows(X) == self.weighted_rows:
                warn(f"This fit was made on as many rows with sample_weight, but each of these counts once. {remedy}")
        given = apply_weights(X, y, sample_weight)
        return given._replace(y=self.unmasked(given.X, given.y))

    @in_float64
    def unmasked(self, X: Rows, y: Targets) -> Targets:
        """y with a blank for each label that the program's mask hides, or y itself if there is none."""
        if y is None or not masks_labels(self.program):
            return y
        labels = self.labels(y, count_rows(X))
        hidden = hidden_labels(self.program, self.features(X), labels)
        if not hidden.any():
            return y
        kept = np.array(y, object).ravel()
        kept[hidden | ~labels.known] = None
        return kept

    def pool(self, X: Rows) -> Pool:
        return self.bound(applied(self.features, X).value)

    def bound(self, x: Matrix) -> Pool:
        return bind(self.program, x, self.origin, names=column_names(self.features))

    def labels(self, y: Targets, n_rows: int) -> Likelihoods:
        if self.program.regression:
            return Likelihoods(read_responses(y, n_rows, missing_label=self.missing_label))
        return read_likelihoods(y, n_rows, classes=self.classes, missing_label=self.missing_label)[1]

    def prior_on(self, pool: Pool) -> Prior:
        if self.prior is not None:
            return self.prior
        warn(
            "The saved prior does not suit the program as it is now, or was left out because it held rows. "
            "So the program's prior was evaluated again on X."
        )
        return prior_of(self.program, pool.x, pool.frequency)

    def log_joint(self, pool: Pool) -> np.ndarray:
        """(rows, states), up to a term for each row."""
        return pool.log_joint(self.leaves)

    def logits(self, pool: Pool) -> np.ndarray:
        if not len(pool):
            return np.zeros((0, len(self.classes)))
        logits = pool.class_logits(self.leaves)
        require_finite(logits.max(1), pool)
        return logits


def _shapes(sites: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{site}{list(value.shape) if value.ndim else ''}" for site, value in sites.items())


def _first_values(sites: dict[str, np.ndarray]) -> Table:
    """The small sites come first, so that a scale is not lost behind many weights."""
    n_entries = sum(value.size for value in sites.values())
    if n_entries > MOST_ROWS:
        sites = dict(sorted(sites.items(), key=lambda site: site[1].size))
    names = entries({name: value.shape for name, value in sites.items()})
    values = (f"{float(entry):.4g}" for value in sites.values() for entry in value.flat)
    return Table(["", "estimate"], list(itertools.islice(zip(names, values, strict=True), MOST_ROWS)), n_entries)


def name_of(model: Model) -> str:
    return getattr(model, "__name__", None) or repr(model)


def column_names(features: FeatureMap) -> tuple[str, ...]:
    """An array's columns are known by their position."""
    return features.names if features.kind in ("frame", "text") else ()


_PLAIN = ("classes", "converged", "history", "path", "n_labeled", "n_unlabeled")


@in_float64
def restored(stored: dict[str, Any], given: Sequence[Model] = ()) -> Fit:
    """The inverse of `Fit.to_record`. A fit of a user's program finds that program among `given`."""
    fits, refusals = [], []
    for model in sorted(given, key=lambda model: name_of(model) != stored["model"]) or (None,):
        try:
            fits.append(_restored(stored, model))
        except ProgramError as refusal:
            refusals.append(refusal)
        if fits and fits[-1].prior is not None:  # two programs may differ in nothing else
            return fits[-1]
    if not fits:
        raise refusals[0]
    return fits[0]


def _restored(stored: dict[str, Any], given: Model | None) -> Fit:
    features = stored["features"]
    n_classes = 2 if stored["classes"] is None else len(stored["classes"])
    program = reread(stored, given, features.levels, n_classes, features.integer, features.layout)
    prior = None
    statistics = stored["prior_statistics"]
    expected = stored.get("log_prior")
    n_rows = stored.get("prior_rows") or stored["n_labeled"] + stored["n_unlabeled"]
    if statistics is not None:
        prior = restored_prior(program, n_rows, statistics)
    if prior and expected is not None and not np.isclose(log_prior(prior, stored["params"]), expected, equal_nan=True):
        prior = None
    return Fit(
        model=program.call.model,
        params=program.trees.nested(stored["params"]),
        **{name: stored[name] for name in _PLAIN},
        **{name: stored[name] for name in ("origin", "settings", "missing_label")},
        **{name: stored.get(name, "") for name in ("stop_reason", "integration")},
        prior_rows=stored.get("prior_rows", 0),
        weighted_rows=stored.get("weighted_rows", 0),
        calibration=stored.get("calibration"),
        n_partial=stored.get("n_partial", 0),
        features=features,
        program=program,
        prior=prior,
        deterministic=at_estimate(program, stored["params"], n_rows),
    )
