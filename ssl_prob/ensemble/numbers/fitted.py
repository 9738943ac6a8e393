"""What "auto" returns for labels that are numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.arguments import confidence, whole
from ssl_prob.display import Displayed, Table
from ssl_prob.ensemble.fitted import BLOCK_ROWS, KEPT_ROWS, digest
from ssl_prob.ensemble.numbers.blend import NumberBlend
from ssl_prob.ensemble.numbers.members import Member
from ssl_prob.ensemble.numbers.search import Problem, representatives
from ssl_prob.errors import warn
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Features, Matrix, Rows, count_rows
from ssl_prob.features.transforms import through
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.protocol import Encoded, Part, Predicted, Regression
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, read_responses
from ssl_prob.labels.weights import Weighted, apply_weights
from ssl_prob.program.pool import Pool
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.frequency import Frequency, or_ones
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, applied, reusable
from ssl_prob.runtime.tracing import with_numpy
from ssl_prob.storage import archive


class HeldOut(NamedTuple):
    """What the intervals were calibrated on, which need not be computed again."""

    digest: str  # of the rows, the labels and the folds
    predicted: Predicted


@dataclass(frozen=True, eq=False, repr=False)
class NumberFit(Displayed):
    """What `sp.fit("auto", X, y, numeric=True)` returns: a weighted mean of several regressions."""

    saved_as = "NumberFit"

    names: tuple[str, ...]
    n_labeled: float
    n_unlabeled: float
    # The rest is not public.
    features: Features
    built_in: tuple[Member, ...]
    own: tuple[Regression, ...]
    blend: NumberBlend
    seed: int
    missing_label: Any
    weighted_rows: int
    held_out: HeldOut | None = None

    @property
    def weights(self) -> np.ndarray:
        """Of the members, in the order of `names`."""
        return np.r_[self.blend.shares.sum(1), self.blend.own_shares]

    @property
    def classes(self) -> None:
        return None

    @property
    def n_partial(self) -> float:
        return 0

    @property
    def converged(self) -> bool:
        return all(member.converged for member in self.own)

    @property
    def stop_reason(self) -> str:
        """That of the first of the user's members that did not converge."""
        failed = (f"{part.name}: {part.fit.stop_reason}" for part in self.parts if not part.fit.converged)
        return next(failed, "every member was solved")

    @with_numpy
    def predict(self, X: Rows) -> np.ndarray:
        """The mean of y for each row."""
        shared = reusable(X)
        self.features.for_prediction(shared)  # for its warnings
        mean = self.predicted(self.encode(shared)).mean
        for member in self.own if np.isnan(mean).any() else ():
            member.predict(shared)  # which says why a row has no mean
        return mean

    @with_numpy
    def predict_interval(self, X: Rows, level: float = 0.9) -> np.ndarray:
        """(rows, 2): a range that holds y for this share of rows like the labeled ones, even if the members are wrong.

        Example:
            >>> import numpy as np, ssl_prob as sp
            >>> X = np.linspace(0, 10, 200)[:, None]
            >>> y = np.where(np.arange(200) % 5 == 0, 3 * X[:, 0] + np.cos(np.arange(200)), np.nan)
            >>> [[low, high]] = sp.fit("auto", X, y, numeric=True).predict_interval([[5.0]])
            >>> bool(13 < low < 15 < high < 17)
            True
        """
        return self.blend.spread.interval(self.predict(X), confidence("level", level))

    def predict_proba(self, X: Rows) -> NoReturn:
        raise ValueError("This fit is of numbers, so it has no class probabilities. Use predict or predict_interval.")

    @with_numpy
    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float:
        """Σ labeled log p(y | x), as for a discriminative program: the blend has no density of x."""
        shared = reusable(X)
        X, y, frequency, _ = self.apply_weights(shared.value, y, sample_weight, new_rows=True)
        mean = self.predicted(self.encode(shared.replaced_by(X))).mean
        labels = self.labels(y, len(mean))
        known = labels.known
        return float(or_ones(frequency, len(mean))[known] @ self.blend.spread.log_density(mean, labels.codes)[known])

    @with_numpy
    def sample(self, X: Rows, seed: int = 0) -> dict[str, Any]:
        """A new y for each row of X."""
        return {LABEL: self.blend.spread.draw(self.predict(X), np.random.default_rng(whole("seed", seed)))}

    def standard_errors(self, X: Rows, y: Targets, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            '"auto" is a blend of several regressions, so it has no parameters to give errors or a posterior for. Fit '
            "one program, or let the blend narrow the ranges of its parameters, with sp.estimate(X, y, of=program)."
        )

    summary = covariance = to_arviz = standard_errors

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        archive.write(self, Path(path))

    def to_record(self) -> dict[str, Any]:
        """Without what is known of single rows."""
        mark = self.missing_label if isinstance(self.missing_label, str | int | float | np.generic) else None
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        return stored | {"held_out": None, "missing_label": mark}

    def _shown(self) -> tuple[str, Table]:
        lines = [
            [name, f"{weight:.0%}", "not used" if supervised else "used"]
            for name, weight, supervised in zip(self.names, self.weights, self.supervised, strict=True)
        ]
        head = f'Fit of "auto" (numbers; {self.n_labeled:,} rows labeled, {self.n_unlabeled:,} not)'
        return head, Table(["member", "weight", "unlabeled rows"], lines)

    @property
    def specification(self) -> str:
        return "auto"

    @property
    def supervised(self) -> list[bool]:
        """For each member, whether it takes no more from unlabeled rows than the columns' scales."""
        return [member.supervised for member in self.built_in] + [part.supervised for part in self.parts]

    @property
    def parts(self) -> tuple[Part, ...]:
        """The user's own members. The built-in ones are no programs."""
        first = len(self.built_in)
        own = zip(self.own, self.names[first:], self.weights[first:].tolist(), strict=True)
        return tuple(fit.parts[0]._replace(name=name, weight=weight) for fit, name, weight in own)

    @property
    def models_missing_labels(self) -> bool:
        return False

    def apply_weights(self, X: Rows, y: Targets, sample_weight: ArrayLike | None, new_rows: bool = False) -> Weighted:
        return weights_for_fit(self.weighted_rows, X, y, sample_weight, new_rows)

    def unmasked(self, X: Rows, y: Targets) -> Targets:
        return y

    def labels(self, y: Targets, n_rows: int) -> Likelihoods:
        return Likelihoods(read_responses(y, n_rows, missing_label=self.missing_label))

    def encode(self, X: Rows) -> Encoded:
        shared = reusable(X)
        return [applied(self.features, shared), *(fit.encode(shared)[0] for fit in self.own)]

    def pools(self, encoded: Encoded) -> list[Pool]:
        return [fit.pools(x)[0] for fit, x in self._own_rows(encoded)]

    def probabilities(self, encoded: Encoded) -> NoReturn:
        self.predict_proba(None)

    def recipe(self, encoded: Encoded, *args: Any, **options: Any) -> NoReturn:
        self.predict_proba(None)

    @in_float64
    def predicted(self, encoded: Encoded) -> Predicted:
        mean = encoded[0].remembered(NumberFit.predicted, (self.blend,), lambda: self._mean(encoded)).copy()
        return Predicted(mean, self.blend.spread.variance(mean))

    @in_float64
    def cross_validated(
        self, encoded: Encoded, labels: Likelihoods, folds: Folds, frequency: Frequency = None, alone: bool = False
    ) -> Predicted:
        if self.held_out and not alone and self.held_out.digest == digest_of(encoded[0], labels, folds, frequency):
            return self.held_out.predicted
        return self._problem(encoded, folds.representative, frequency, alone).cross_validated(labels, folds)

    @in_float64
    def refitted(
        self, encoded: Encoded, labelings: Sequence[Likelihoods], frequency: Frequency = None, alone: bool = False
    ) -> Predicted:
        labeled = np.any([labels.known for labels in labelings], axis=0)
        return self._problem(encoded, representatives(encoded[0].value, labeled), frequency, alone).refitted(labelings)

    def coordinates(self, encoded: Encoded, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For selection: these rows' features in a linear model like the blend, and what an error at each costs."""
        if encoded[0].value.shape[0] > max(KEPT_ROWS, len(rows)):
            return self.coordinates([Reusable(x.value[rows]) for x in encoded], np.arange(len(rows)))
        seen = [z[rows] for z in seen_by(self.built_in, encoded[0])]
        mean = self.predicted(encoded).mean[rows]
        return self.blend.coordinates(self.built_in, seen), self.blend.spread.scale.stretch(mean)

    def smooth_view(self, x: Reusable[Matrix]) -> np.ndarray:
        """Dense features of the rows, which no label has shaped."""
        seen = zip(self.built_in, seen_by(self.built_in, x), strict=True)
        return next(z for member, z in seen if member.effects is None and isinstance(z, np.ndarray))

    def _problem(self, encoded: Encoded, representative: np.ndarray, frequency: Frequency, alone: bool) -> Problem:
        pairs = zip(self.built_in, seen_by(self.built_in, encoded[0]), strict=True)
        members, seen = zip(*((member, z) for member, z in pairs if member.supervised or not alone), strict=True)
        return Problem(members, seen, self._own_rows(encoded), representative, frequency, self.seed, alone)

    def _own_rows(self, encoded: Encoded) -> list[tuple[Regression, Encoded]]:
        return [(fit, [x]) for fit, x in zip(self.own, encoded[1:], strict=True)]

    def _mean(self, encoded: Encoded) -> np.ndarray:
        n_rows = encoded[0].value.shape[0]
        if n_rows > KEPT_ROWS:
            starts = range(0, n_rows, BLOCK_ROWS)
            return np.concatenate(
                [self._mean([Reusable(x.value[i : i + BLOCK_ROWS]) for x in encoded]) for i in starts]
            )
        if not n_rows:
            return np.zeros(0)
        own = [fit.predicted(x).mean for fit, x in self._own_rows(encoded)]
        return self.blend.mean(seen_by(self.built_in, encoded[0]), own)


def seen_by(members: Sequence[Member], x: Reusable[Matrix]) -> list[Matrix]:
    """Return each member's features of the rows. The rounds of a loop share them."""
    return x.result(through, tuple(member.view for member in members), keep=3)


def digest_of(x: Reusable[Matrix], labels: Likelihoods, folds: Folds, frequency: Frequency) -> str:
    sizes = np.array([len(rows) for rows in folds.scored])
    return x.result(digest) + digest(labels.codes, frequency, folds.representative, sizes, *folds.scored)


def weights_for_fit(weighted_rows: int, X: Rows, y: Targets, weight: ArrayLike | None, new_rows: bool) -> Weighted:
    """A fit keeps no weights, so they must be given again, unless to `new_rows`."""
    check_indexes(X, y=y, sample_weight=weight)
    if weight is None and weighted_rows:
        remedy = "Pass sample_weight here too; if each of these rows is one case, pass ones."
        if not new_rows:
            raise ValueError(f"This fit was made with sample_weight, and these rows have none. {remedy}")
        if count_rows(X) == weighted_rows:
            warn(f"This fit was made on as many rows with sample_weight, but each of these counts once. {remedy}")
    return apply_weights(X, y, weight)
