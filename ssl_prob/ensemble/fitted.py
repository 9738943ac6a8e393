"""Fitted programs that predict together."""

import hashlib
import weakref
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.arguments import whole
from ssl_prob.display import Displayed, Table
from ssl_prob.ensemble.new_texts import Abstention, Novelty
from ssl_prob.ensemble.solvers.base import MemberLearner
from ssl_prob.ensemble.solvers.members import logits_of, solver_for, without_labels
from ssl_prob.estimation.blend import Blend, leaning_to_first
from ssl_prob.features.matrix import Features, Matrix, Rows
from ssl_prob.features.transforms import View, through
from ssl_prob.inference.calibration import Calibration, corrected, decided
from ssl_prob.inference.disclosure import require_no_lone_class
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.learner import Refitter
from ssl_prob.inference.protocol import Encoded, Part, Recipe
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.weights import Weighted
from ssl_prob.program.pool import Pool
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.frequency import Frequency, or_ones
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, applied, reusable
from ssl_prob.runtime.threads import together
from ssl_prob.runtime.tracing import with_numpy
from ssl_prob.storage import archive

KEPT_ROWS, BLOCK_ROWS = 2**15, 2**11  # the members' features of more rows are not kept, and are made in blocks


class Seen(NamedTuple):
    """The same rows for each member. The built-in members come first."""

    before: list[Matrix]  # any step that was learned from labels; of the built-in members only
    after: list[Matrix]


@dataclass(frozen=True, eq=False, repr=False)
class AutoFit(Displayed):
    """What `sp.fit("auto", ...)` returns. Each member is a plain fit that takes the same X."""

    saved_as = "AutoFit"

    names: tuple[str, ...]
    members: tuple[Fit, ...]
    weights: np.ndarray
    n_unlabeled: float
    _temperatures: np.ndarray  # a member's log probabilities are divided by its own before they are blended
    _temperature: float  # of the blend itself
    _supervised: tuple[bool, ...]  # the member takes no more from unlabeled rows than the columns' scales
    _held_out: np.ndarray | None  # what the weights were chosen on, which `sp.value` need not compute again...
    _digest: str  # ...if it is given the same rows and labels
    calibration: Calibration | None = None  # not public: of its predictions, by a `Loop` with hand-picked labels
    _abstention: Abstention | None = None
    _prior: np.ndarray | None = None  # made-up labels for each member; a file may have none, and then favours the first
    _power: float = 1.0  # of the mean that blends the members
    _novelty: Novelty | None = None

    @property
    def classes(self) -> np.ndarray:
        return self.members[0].classes

    @property
    def n_labeled(self) -> float:
        return self.members[0].n_labeled

    @property
    def n_partial(self) -> float:
        return self.members[0].n_partial

    @property
    def converged(self) -> bool:
        """Of the members that are run to a tolerance. Those fitted by EM take a fixed number of steps."""
        return all(member.converged for member in self.members if member.settings.tol)

    @property
    def stop_reason(self) -> str:
        """That of the first member that did not converge, or else of the first member."""
        part = next((p for p in self.parts if p.fit.settings.tol and not p.fit.converged), self.parts[0])
        return part.fit.stop_reason and f"{part.name}: {part.fit.stop_reason}"

    @with_numpy
    def predict(self, X: Rows) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes[decided(self.calibration, self.predict_proba(X))]

    @with_numpy
    def predict_proba(self, X: Rows) -> np.ndarray:
        """The calibrated blend of the members' p(y | x), with one column for each of `classes`."""
        shared = reusable(X)
        for features in self._bases:
            features.for_prediction(shared)  # for its warnings
        return self.probabilities(self.encode(shared))

    @with_numpy
    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float:
        """Σ labeled log p(y | x), as for a discriminative program: the blend has no density of x."""
        shared = reusable(X)
        X, y, frequency, _ = self.apply_weights(shared.value, y, sample_weight, new_rows=True)
        p = self.probabilities(self.encode(shared.replaced_by(X)))
        labels = self.labels(y, len(p))
        known = labels.known
        return float(or_ones(frequency, len(p))[known] @ np.log(labels[known].probability(p[known])))

    def standard_errors(self, X: Rows, y: Targets, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            '"auto" is a blend of several programs, chosen on the same labels, so it has no parameters to give errors '
            "for. Fit one program, such as sp.models.gaussian() or sp.models.logistic(). Or let the blend narrow the "
            "ranges of a program's parameters, with sp.estimate(X, y, of=program)."
        )

    summary = covariance = standard_errors

    @with_numpy
    def sample(self, X: Rows, seed: int = 0) -> dict[str, Any]:
        """A new y for each row of X. The blend has no density of x."""
        logits = np.log(self.predict_proba(X) + 1e-300)
        noise = np.random.default_rng(whole("seed", seed)).gumbel(size=logits.shape)
        return {LABEL: self.classes[np.argmax(logits + noise, axis=1)]}

    def to_arviz(self, X: Rows, y: Targets, method: str = "auto", **options: Any) -> Any:
        """The posterior of the member with most weight that has one, since the blend has none of its own."""
        having = [bool(member.params) and member.settings.class_shares is None for member in self.members]
        return self.members[np.argmax(np.where(having, self.weights, -1))].to_arviz(X, y, method, **options)

    def save(self, path: str | Path) -> None:
        """Write a file that `sp.load` opens."""
        require_no_lone_class(self.parts)
        archive.write(self, Path(path))

    def to_record(self) -> dict[str, Any]:
        """Without what is known of single rows: their held-out predictions are close to linear in their cells."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"_held_out": None, "_digest": ""}

    def __getattr__(self, name: str) -> NoReturn:
        hint = f" It belongs to one program: read fit.members[i].{name}." if name in _OF_A_MEMBER else ""
        raise AttributeError(f'A fit of "auto" has no {name!r}.{hint}')

    def _shown(self) -> tuple[str, Table]:
        partial = f"{self.n_partial:,} partly, " if self.n_partial else ""
        rows = f"{self.n_labeled:,} rows labeled, {partial}{self.n_unlabeled:,} not"
        lines = []
        for i, member in enumerate(self.members):
            em = f"{len(member.history)} {member.method.upper()} steps at weight {member.unlabeled_weight:.2g}"
            use = "not used" if self._supervised[i] else em if member.kind == "generative" else "shape its features"
            warning = "; NOT converged" if not member.converged and member.settings.tol > 0 else ""
            lines.append([self.names[i], f"{self.weights[i]:.0%}", f"{self._temperatures[i]:.2f}", use + warning])
        table = Table(["member", "weight", "temperature", "unlabeled rows"], lines)
        return f'Fit of "auto" ({len(self.classes)} classes; {rows})', table

    @property
    def specification(self) -> str:
        return "auto"

    @property
    def features(self) -> Features:
        return self._bases[0]

    @cached_property
    def _bases(self) -> list[Features]:
        """The built-in members share the first. A user's program may want its categories as labels, or its gaps."""
        bases = [member.features.base for member in self.members]
        return [base for i, base in enumerate(bases) if base not in bases[:i]]

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(map(Part, self.names, self.members, self.weights.tolist(), self._supervised))

    @property
    def seed(self) -> int:
        return self.members[0].seed

    @property
    def models_missing_labels(self) -> bool:
        return False

    def apply_weights(self, X: Rows, y: Targets, sample_weight: ArrayLike | None, new_rows: bool = False) -> Weighted:
        return self.members[0].apply_weights(X, y, sample_weight, new_rows)

    def unmasked(self, X: Rows, y: Targets) -> Targets:
        return self.members[0].unmasked(X, y)

    def labels(self, y: Targets, n_rows: int) -> Likelihoods:
        return self.members[0].labels(y, n_rows)

    def encode(self, X: Rows) -> Encoded:
        return [applied(features, X) for features in self._bases]

    def pools(self, encoded: Encoded) -> list[Pool]:
        return [member.bound(z) for member, z in zip(self.members, self._seen(encoded).after, strict=True)]

    def _seen(self, encoded: Encoded) -> Seen:
        known, seen = _last_seen.get(self.members[0], ("", Seen([], [])))
        name = "".join(x.result(digest) for x in encoded)
        if known != name:
            seen = self._transformed(encoded)
            if encoded[0].value.shape[0] <= KEPT_ROWS:
                _last_seen[self.members[0]] = name, seen
        return seen

    def _transformed(self, encoded: Encoded) -> Seen:
        views = [member.features for member in self.members if isinstance(member.features, View)]
        own = [encoded[self._bases.index(member.features.base)].value for member in self.members[len(views) :]]
        if not encoded[0].value.shape[0]:
            return Seen([], [view.of_matrix(encoded[0].value) for view in views] + own)
        series = tuple(without_labels(view.steps) for view in views)
        before = encoded[0].result(through, series, keep=3)
        after = [
            view.steps[-1](z) if steps != view.steps else z
            for view, steps, z in zip(views, series, before, strict=True)
        ]
        return Seen(before, after + own)

    @in_float64
    def probabilities(self, encoded: Encoded) -> np.ndarray:
        blended = encoded[0].remembered(AutoFit._blended, self.members, partial(self._blended, encoded))
        p = blended ** (1 / self._temperature)
        return corrected(self.calibration, p / p.sum(1, keepdims=True))

    def _blended(self, encoded: Encoded) -> np.ndarray:
        blend, n_rows = Blend(self.weights, self._temperatures, self._power), encoded[0].value.shape[0]

        def of_rows(x: Matrix, seen: Seen) -> np.ndarray:
            log_p = np.array(list(map(_logits, self.members, seen.after)))
            if novelty := self._novelty:
                log_p[novelty.member] *= novelty.factors(cast(Any, seen.after[novelty.member]))
            p = blend(log_p)
            if self._abstention and (foreign := self._abstention.rows(x)).any():
                p[foreign] = blend.without(self._abstention.members)(log_p[:, foreign])
            return p

        def of_block(start: int) -> np.ndarray:
            rows = [Reusable(x.value[start : start + BLOCK_ROWS]) for x in encoded]
            return of_rows(rows[0].value, self._transformed(rows))

        if n_rows > KEPT_ROWS:
            blocks = (partial(of_block, start) for start in range(0, n_rows, BLOCK_ROWS))
            return np.concatenate(together(blocks, "Predicting"))
        return of_rows(encoded[0].value, self._seen(encoded)) if n_rows else np.zeros((0, len(self.classes)))

    def recipe(
        self, encoded: Encoded, labels: Likelihoods, chosen: np.ndarray, thinned: float, frequency: Frequency = None
    ) -> Recipe:
        """The members were fitted on a sample like this one, so `thinned` does not apply."""
        pools = [pool.with_frequency(frequency) for pool in self.pools(encoded)]
        before = self._seen(encoded).before
        learners: list[Refitter] = list(map(Fit.learner, self.members, pools))
        for i, (member, z) in enumerate(zip(self.members, before, strict=False)):
            steps = cast(View, member.features).steps
            solver = solver_for(member.model, steps, member.settings, z, frequency, len(self.classes))
            learners[i] = MemberLearner(learners[i].prior, pools[i], solver)
        same_data = self._digest == encoded[0].result(digest, labels.codes, labels.table, frequency)
        return Recipe(
            tuple(learners),
            used=range(len(pools)),
            alone=np.flatnonzero(self._supervised).tolist(),
            prior=leaning_to_first(len(pools)) if self._prior is None else self._prior,
            held_out=self._held_out if same_data else None,
            views=[pool.x for pool in pools[1:3]],
            temperature=self._temperature,
            power=self._power,
        )


def _logits(member: Fit, z: Matrix) -> np.ndarray:
    if isinstance(member.features, View):
        with np.errstate(all="ignore"):
            logits = logits_of(member.model, member.leaves, z)
        if np.isfinite(logits).all():
            return logits
    return member.logits(member.bound(z))  # which says why a row has no finite probability


def digest(x: Matrix, *more: np.ndarray | None) -> str:
    hashed = hashlib.sha256(repr((x.shape, x.dtype.str)).encode())
    own = (x,) if isinstance(x, np.ndarray) else (x.data, x.indices, x.indptr)
    for array in (*more, *own):
        if array is not None:
            hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


# The verbs ask for the members' features of the same rows in turn. They go when the fit does.
_last_seen: weakref.WeakKeyDictionary[Fit, tuple[str, Seen]] = weakref.WeakKeyDictionary()
_OF_A_MEMBER = ("params", "kind", "history", "model", "path", "method", "unlabeled_weight")
