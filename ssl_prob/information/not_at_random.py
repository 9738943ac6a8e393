"""The information of a program that says which rows get a label.

One row shows x and an outcome: its class, or a blank. The information is that of this observed-data likelihood.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd
from scipy.special import softmax

from ssl_prob.errors import ProgramError
from ssl_prob.information import plans
from ssl_prob.information.dense import Dense
from ssl_prob.information.nodes import drawn
from ssl_prob.information.risk import Sample
from ssl_prob.information.scores import equally_weighted, log_joint
from ssl_prob.information.summary import Information, checked_sample
from ssl_prob.runtime.frequency import representative
from ssl_prob.runtime.precision import in_float64

ROWS = 4096  # that the share of labeled rows is estimated from
ONE_WEIGHT = "Where labels are not picked at random, unlabeled_weight must be 1: any other biases the fit."


@dataclass(frozen=True, eq=False)
class Mechanism(Dense):
    """Risks after so many rows in all, of which the program's own mechanism has labeled some.

    Where no row is unlabeled, no mechanism was at work: those are rows labeled at random.
    """

    @functools.cached_property
    def as_labeled(self) -> Dense:
        """With the observed-data information in the place of the marginal, so that its rows are "unlabeled" ones."""
        return Dense(self.point, self.method, [group[[2, 1]] for group in self.groups])

    def risk(self, sample: Sample) -> float:
        return self.as_labeled.risk(_in_all(sample)) if sample.n_unlabeled else super().risk(sample)

    def replicates(self, sample: Sample) -> np.ndarray:
        return self.as_labeled.replicates(_in_all(sample)) if sample.n_unlabeled else super().replicates(sample)


@dataclass(frozen=True, eq=False, repr=False)
class InformationNotAtRandom(Information):
    """`n_labeled + n_unlabeled` rows are drawn, and the site `labeled` decides which of them get a label.

    So only the sum of the two counts matters. With `n_unlabeled=0` they are rows that were all labeled, whatever their
    class, which is what `labeled_only`, `gain_ratio` and `equivalent_labels` compare with.
    """

    chooser: ClassVar[str] = "Site 'labeled'"
    assumed: ClassVar[str] = "risks and errors assume that the model is right, that site included"

    @property
    def observed_data(self) -> np.ndarray:
        """The information in one row as it is seen: x, and its label or the lack of one."""
        return self._engine.as_labeled.parts.marginal.copy()

    @property
    def labeled_share(self) -> float:
        """The share of rows that the program expects to have a label."""
        return float(self._chances.mean())

    def risk(
        self, n_labeled: float, n_unlabeled: float = 0, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        self._check(checked_sample(n_labeled, n_unlabeled, unlabeled_weight, prior))
        return super().risk(n_labeled, n_unlabeled, prior=prior)

    @in_float64
    def equivalent_labels(
        self, n_labeled: float, n_unlabeled: float, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        """How many rows labeled at random give the same risk. That may be fewer than `n_labeled`."""
        risk = self.risk(n_labeled, n_unlabeled, unlabeled_weight=unlabeled_weight, prior=prior)
        if not n_unlabeled or not risk:
            return float(n_labeled + n_unlabeled)
        most = 1000.0 * (n_labeled + n_unlabeled)  # a blank may say more of the boundary than a label would
        return plans.rows_for(lambda n: self.risk(n, prior=prior), risk, 0.0, most, 1e-8)

    def equivalent_labels_error(
        self, n_labeled: float, n_unlabeled: float, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        self._check(checked_sample(n_labeled, n_unlabeled, unlabeled_weight, prior))
        return super().equivalent_labels_error(0, n_labeled + n_unlabeled, prior=prior) if n_unlabeled else 0.0

    def undetermined(self, *, with_labels: bool = False) -> pd.DataFrame:
        """`with_labels`, the directions that no number of rows determines if they are labeled as the program says."""
        return self._null(self.observed_data) if with_labels else super().undetermined()

    def at_share(self, labeled: float) -> NoReturn:
        self._refuse_to_plan()

    def labels_needed(self, risk: float, n_unlabeled: float = 0, *, prior: bool = False) -> NoReturn:
        self._refuse_to_plan()

    def cheapest_mix(
        self, risk: float, labeled_price: float, unlabeled_price: float, *, prior: bool = False
    ) -> NoReturn:
        self._refuse_to_plan()

    @property
    def _example_rows(self) -> tuple[int, int]:
        n_labeled = max(round(1000 * self.labeled_share), 1)
        return n_labeled, 1000 - n_labeled

    def _head(self) -> str:
        prior = self._point.prior
        lines = [
            f"Fisher information of {prior.size:,} parameters in the sites {', '.join(prior.program.parameters)} "
            f"({self.method})",
            f"{self.chooser.lower()} gives {self.labeled_share:.1%} of rows a label",
        ]
        if len(null := self.undetermined(with_labels=True)):
            involved = ", ".join(null.columns[null.abs().max() > 1e-6][:6])
            lines.append(f"singular: such rows leave {len(null)} direction(s) in {involved} undetermined")
        return "\n  ".join([*lines, self.assumed])

    def _information_in(self, n_labeled: float, n_unlabeled: float) -> np.ndarray:
        self._check(Sample(n_labeled, n_unlabeled))
        return (n_labeled + n_unlabeled) * (self.observed_data if n_unlabeled else self.joint)

    def _uses(self, sample: Sample) -> bool:
        return sample.n_unlabeled > 0

    def _check(self, sample: Sample) -> None:
        if sample.weight != 1:
            raise ProgramError(ONE_WEIGHT)
        if not sample.n_unlabeled:
            return
        n, p = sample.n_labeled + sample.n_unlabeled, self.labeled_share
        noise = np.sqrt(p * (1 - p) / n + self._chances.var() / len(self._chances))
        if abs(sample.n_labeled / n - p) > 4 * noise + 0.1 * min(p, 1 - p):
            raise ValueError(
                f"{self.chooser} gives a label to about {p * n:,.0f} of {n:,.0f} rows, not {sample.n_labeled:,.0f}. "
                "Pass counts in that ratio. For another ratio, change how rows get their labels."
            )

    def _require_matrices(self) -> None:
        if self._matrix_free:
            raise ProgramError("Where labels are not picked at random, the information has no matrix-free form.")

    def _refuse_to_plan(self) -> NoReturn:
        raise ProgramError(
            f"{self.chooser} decides which rows have a label, so their number cannot be chosen apart from the rest. "
            "Compare risk at other numbers of rows, or read observed_data. Plans are for labels picked at random."
        )

    @functools.cached_property
    @in_float64
    def _chances(self) -> np.ndarray:
        """p(labeled | x), on rows that stand for p(x)."""
        point, x = self._point, representative(self._x, self._frequency, ROWS)
        own = point.path.program.generative and not self._observed
        nodes = drawn(point, x, ROWS, np.random.default_rng(self._seed)) if own else equally_weighted(x)
        return softmax(log_joint(point, nodes), axis=1)[:, 1::2].sum(1)

    @functools.cached_property
    def _engine(self) -> Mechanism:
        self._require_matrices()
        return Mechanism(self._point, self._dense.method, self._dense.groups)


def _in_all(sample: Sample) -> Sample:
    return Sample(0, sample.n_labeled + sample.n_unlabeled, 1.0, sample.prior)
