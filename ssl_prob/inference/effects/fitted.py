"""The fit of a program whose random effects were integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from ssl_prob.errors import note, warn
from ssl_prob.features.matrix import Matrix, Rows
from ssl_prob.features.named import with_new_categories
from ssl_prob.inference import fitted
from ssl_prob.inference.calibration import corrected
from ssl_prob.inference.effects.average import predictions
from ssl_prob.inference.effects.groups import (
    Effects,
    effects_of,
    new_groups,
    unlabeled_reads,
    with_spare_codes,
    with_stand_ins,
)
from ssl_prob.inference.effects.marginal import marginal_log_likelihood, marginal_of
from ssl_prob.inference.effects.maximise import edges
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.inference.fitted import Fit, column_names
from ssl_prob.inference.protocol import Encoded, Predicted
from ssl_prob.inference.regression import averaged_quantiles, predicted_from
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets
from ssl_prob.program.checks.bind import require_finite
from ssl_prob.program.densities.paths import General
from ssl_prob.program.pool import Pool
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import reusable


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(Fit):
    """Its `params` hold the effects' conditional modes. A group that it has not seen is averaged over their prior."""

    saved_as = "MixedFit"

    effects: Effects = field(kw_only=True)

    @in_float64
    def log_likelihood(self, X: Rows, y: Targets = None, *, sample_weight: ArrayLike | None = None) -> float:
        """Of these rows together, with the effects integrated over their prior and the other parameters as fitted."""
        X, y, frequency, _ = self.apply_weights(reusable(X).value, y, sample_weight, new_rows=True)
        x = with_new_categories(self.features.base, X, [grouping.column for grouping in self.effects.groupings])
        if (new := self._new_groups(x)).any():
            self._predicted(x[new.any(1)])  # which refuses a program that needs to know more of a group
        pool = super().bound(with_spare_codes(self.effects, x, new)).with_frequency(frequency)
        labels = self.labels(y, len(pool))
        if not len(pool) or not (self.program.uses_unlabeled or labels.known.any()):
            return 0.0
        objective = weighted(self.prior_on(pool), pool, labels, Settings())
        value = marginal_log_likelihood(self.effects.sites, objective, self.leaves)
        return float(require_finite(np.array([value]), pool)[0])

    def probabilities(self, encoded: Encoded) -> np.ndarray:
        return corrected(self.calibration, softmax(self._predicted(encoded[0].value), axis=1))

    @in_float64
    def predicted(self, encoded: Encoded) -> Predicted:
        return predicted_from(self._predicted(encoded[0].value))

    def log_joint(self, pool: Pool) -> np.ndarray:
        return predictions(self.effects, self.prior_on(pool), pool, self.leaves)

    def bound(self, x: Matrix) -> Pool:
        if (new := self._new_groups(x)).any():
            row, j = np.argwhere(new)[0][0], self.effects.groupings[np.argwhere(new)[0][1]].column
            raise ValueError(
                f"Row {row} of X is of a new group, in column {(column_names(self.features) or range(j + 1))[j]!r}. "
                f"It can be predicted, but this needs an entry for it in the sites {list(self.effects.sites)}. "
                "Give those room for it, and fit again with the row in X, labeled or not."
            )
        return super().bound(x)

    def _quantiles(self, x: Matrix, shares: np.ndarray) -> np.ndarray:
        """A row of a new group has a grid around its mean over the effects."""
        new = self._new_groups(x)
        x = with_stand_ins(self.effects, x, new)
        found = super()._quantiles(x, shares)
        pool = super().bound(x)
        prior = self.prior_on(pool)
        unseen = unlabeled_reads(self.effects.sites, prior, pool, self.leaves) @ ~self.effects.seen
        rows = np.flatnonzero(new.any(1) | unseen)
        if len(rows):
            found[rows] = averaged_quantiles(self.effects, prior, pool.take(rows), self.leaves, new[rows], shares)
        return found

    def _record(self) -> dict[str, Any]:
        return super()._record() | {"effects": self.effects}

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, super().__reduce__()[1]

    def _new_groups(self, x: Matrix) -> np.ndarray:
        # Not bound, since that refuses the very rows that are looked for.
        pool = Pool(General(self.program, bool(np.isnan(x.sum())), jnp.asarray(self.origin)), x)
        return new_groups(self.effects, self.prior_on(pool), pool, self.leaves)

    def _predicted(self, x: Matrix) -> np.ndarray:
        """(rows, classes): logits. For a regression, (rows, 2): the mean and the variance of y."""
        if not x.shape[0]:
            return np.zeros((0, 2 if self.program.regression else self.program.n_classes))
        new = self._new_groups(x)
        pool = super().bound(with_stand_ins(self.effects, x, new))
        found = predictions(self.effects, self.prior_on(pool), pool, self.leaves, new)
        if self.program.regression:
            return found
        require_finite(found.max(1), pool)
        return logsumexp(found.reshape(len(pool), self.program.n_classes, -1), axis=2)


def with_effects(fit: Fit, pool: Pool, labels: Likelihoods) -> Fit:
    """A fit on these rows, once it knows its groups. Warns of a parameter that ended on the edge of its range."""
    if not (sites := fit.settings.integrate):
        return fit
    objective = weighted(fit.prior_on(pool), pool, labels, fit.settings)
    marginal = marginal_of(sites, objective, fit.leaves)
    said = [f"{', '.join(map(repr, sites))} integrated out {marginal.rule}"]
    found = edges(marginal, marginal.best[marginal.fixed]) if fit.converged else ()
    for site, zero in {edge.site: edge.zero for edge in found if edge.better is None}.items():
        where = "at zero" if zero else "at the edge of its range"
        entry = "An entry of site" if fit.leaves[site].size > 1 else "Site"
        said.append(f"{site!r} is estimated {where}")
        remedy = (
            f"If it sets the spread of the effects {list(sites)}, the groups differ no more than chance explains, and "
            "the fit is that of a simpler model. Use that model, or give the site a prior that stays off the edge, "
            "such as Gamma(2, ...) for a scale."
        )
        warn(note("singular", f"{entry} '{site}' is estimated {where}.", remedy))
    effects = effects_of(sites, objective, fit.leaves, pool.x)
    return _mixed(fit, effects, integration="; ".join(filter(None, [fit.integration, *said])))


def restored(stored: dict[str, Any], given: Sequence[Model] = ()) -> MixedFit:
    """The inverse of `MixedFit.to_record`."""
    return _mixed(fitted.restored(stored, given), stored["effects"])


def _mixed(fit: Fit, effects: Effects, **changes: Any) -> MixedFit:
    return MixedFit(**{part.name: getattr(fit, part.name) for part in fields(fit)} | changes, effects=effects)
