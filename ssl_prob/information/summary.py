"""What `sp.fisher` returns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.linalg import qr

from ssl_prob.arguments import fraction, non_negative, positive
from ssl_prob.display import MOST_ROWS, Displayed, Table
from ssl_prob.information import plans
from ssl_prob.information.dense import Dense, scaled_eigen, whitener
from ssl_prob.information.diagonal import diagonal_information
from ssl_prob.information.expectation import dense_information
from ssl_prob.information.nodes import MAX_CONDITIONS
from ssl_prob.information.planner import Planner, Quadratic, Simulator, require_plannable
from ssl_prob.information.quantities import entries, parameters_of
from ssl_prob.information.risk import Sample
from ssl_prob.information.scores import Point
from ssl_prob.information.wide import wide_information
from ssl_prob.program.densities.guide import BY_THE_BOUND
from ssl_prob.program.prior import Prior
from ssl_prob.program.reading.read import require_unchanged
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.frequency import Frequency, representative
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.tracing import with_numpy

WIDE = 1024  # parameters, above which risks are computed without a matrix
ASSUMED = "risks and errors assume that the model is right, and that labels are missing completely at random"


@dataclass(frozen=True, eq=False, repr=False)
class Information(Displayed):
    """Fisher information for one row. Nothing is computed until it is asked for.

    Every formula assumes that the model is right, and that labels are missing completely at random, unless
    `sp.fisher` was given y or the program has a site `labeled`. Methods that take `prior` add the prior's precision if
    it is true; `unlabeled_weight` is λ.

    Examples:
        Two equally likely classes, three standard deviations apart. 1,000 unlabeled rows make 100 labels worth 520.

        >>> import numpy as np, numpyro, numpyro.distributions as dist, ssl_prob as sp
        >>> def model(x, y=None):
        ...     share = numpyro.sample("share", dist.Beta(1.0, 1.0))
        ...     mean = numpyro.sample("mean", dist.Normal(0.0, 100.0).expand([2]).to_event(1))
        ...     scale = numpyro.sample("scale", dist.HalfNormal(100.0))
        ...     with numpyro.plate("rows", x.shape[0]):
        ...         y = numpyro.sample("y", dist.Bernoulli(share), obs=y)
        ...         numpyro.sample("x", dist.Normal(mean[y], scale), obs=x[:, 0])
        >>> info = sp.fisher(model, {"share": 0.5, "mean": np.array([0.0, 3.0]), "scale": 1.0}, np.zeros((1, 1)))
        >>> info.names
        ['share', 'mean[0]', 'mean[1]', 'scale']
        >>> round(info.equivalent_labels(100, 1000))
        520
    """

    _point: Point
    _x: Matrix
    _observed: bool = False
    _draws: int | None = None
    _seed: int = 0
    _matrix_free: bool | None = None
    _frequency: Frequency = None
    _rough: bool = False
    _simulate: Callable[..., Simulator] | None = field(default=None, kw_only=True)  # it fits, so it comes from above

    @property
    def names(self) -> list[str]:
        """The unconstrained coordinates, in the order of the matrices' axes."""
        return list(entries(self._point.prior.shape_of))

    @property
    def method(self) -> str:
        """How risks are computed: "exact sum", "quadrature", "Monte Carlo", "observed" or "matrix-free"."""
        return self._engine.method

    @property
    def joint(self) -> np.ndarray:
        """The information in (x, y)."""
        return self.marginal + self.conditional

    @property
    def marginal(self) -> np.ndarray:
        """The information in x, which is zero for a discriminative program."""
        return self._dense.parts.marginal.copy()

    @property
    def conditional(self) -> np.ndarray:
        """The information in y given x."""
        return self._dense.parts.conditional.copy()

    @with_numpy
    def at_share(self, labeled: float) -> np.ndarray:
        """The information in a row that has its label with this probability, γ."""
        return self.marginal + fraction("The labeled share", labeled) * self.conditional

    @in_float64
    def risk(
        self, n_labeled: float, n_unlabeled: float = 0, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        """The expected excess log loss in large samples; infinite if these rows leave some prediction undetermined."""
        return self._engine.risk(checked_sample(n_labeled, n_unlabeled, unlabeled_weight, prior))

    @in_float64
    def risk_error(
        self, n_labeled: float, n_unlabeled: float = 0, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        """The numerical standard error of `risk`."""
        return plans.risk_error(self._engine, checked_sample(n_labeled, n_unlabeled, unlabeled_weight, prior))

    @in_float64
    def equivalent_labels(
        self, n_labeled: float, n_unlabeled: float, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        """How many labeled rows alone give the same risk."""
        sample = checked_sample(n_labeled, n_unlabeled, unlabeled_weight, prior)
        return plans.equivalent_labels(self._engine, sample) if self._uses(sample) else sample.n_labeled

    @in_float64
    def equivalent_labels_error(
        self, n_labeled: float, n_unlabeled: float, *, unlabeled_weight: float = 1, prior: bool = False
    ) -> float:
        """The numerical standard error of `equivalent_labels`."""
        sample = checked_sample(n_labeled, n_unlabeled, unlabeled_weight, prior)
        return plans.equivalent_labels_error(self._engine, sample) if self._uses(sample) else 0.0

    def gain_ratio(self, n_labeled: float, n_unlabeled: float, *, prior: bool = False) -> float:
        """The factor by which the unlabeled rows divide the risk."""
        alone, both = self.risk(n_labeled, 0, prior=prior), self.risk(n_labeled, n_unlabeled, prior=prior)
        return 1.0 if alone == both else alone / both

    @property
    def spectrum(self) -> np.ndarray:
        """What an unlabeled row is worth beside a labeled one, from 0 to 1, along each principal direction."""
        return self._spectrum[0].copy()

    def undetermined(self, *, with_labels: bool = False) -> pd.DataFrame:
        """The directions, one a row, that no number of unlabeled rows determines; or, `with_labels`, of any rows."""
        if with_labels:
            return self._null(self.joint)
        return self._null(self.joint, self._spectrum[1][:, self.spectrum < 1e-9])

    @in_float64
    def standard_errors(self, n_labeled: float, n_unlabeled: float, *, prior: bool = False) -> pd.DataFrame:
        """Of each entry of each site, on its own scale; infinite where the rows do not determine it.

        They assume that labels are missing completely at random, unless y or a site `labeled` says otherwise. If only
        some classes get labels and the program does not say so, they are too small.
        """
        checked_sample(n_labeled, n_unlabeled, 1, prior)
        point = self._point
        known = self._dense.precision if prior else 0
        jacobian = parameters_of(point.prior).jacobian(point.u)
        errors = {}
        for name, precision in {
            "labeled_only": known + self._information_in(n_labeled, 0),
            "with_unlabeled": known + self._information_in(n_labeled, n_unlabeled),
        }.items():
            values, vectors, scale = scaled_eigen(precision)
            along = np.square(jacobian / scale @ vectors)
            free = along[:, values == 0].sum(1) > 1e-10 * along.sum(1)
            errors[name] = np.where(free, np.inf, np.sqrt(along[:, values > 0] @ (1 / values[values > 0])))
        shapes = point.prior.program.parameters
        sites = [site for site, shape in shapes.items() for _ in np.ndindex(shape)]
        index = pd.MultiIndex.from_arrays([sites, list(entries(shapes))], names=["site", "entry"])
        return pd.DataFrame({"value": np.concatenate([np.ravel(point.params[s]) for s in shapes]), **errors}, index)

    def risk_grid(
        self, n_labeled: Sequence[float], n_unlabeled: Sequence[float], *, prior: bool = False
    ) -> pd.DataFrame:
        """The risk, with a row for each labeled count and a column for each unlabeled one."""
        risks = [[self.risk(labeled, unlabeled, prior=prior) for unlabeled in n_unlabeled] for labeled in n_labeled]
        return pd.DataFrame(risks, pd.Index(n_labeled, name="n_labeled"), pd.Index(n_unlabeled, name="n_unlabeled"))

    @in_float64
    def labels_needed(self, risk: float, n_unlabeled: float = 0, *, prior: bool = False) -> float:
        """The whole number of random labels that bring a fit's risk down to `risk` beside these unlabeled rows.

        It allows for classes that swap names or get no label, and is checked by fits to simulated rows, which takes
        seconds. So it is never below what the method `risk` suggests, and is infinite if no number will do.
        """
        others = round(non_negative("n_unlabeled", n_unlabeled))
        plan = self._planner(prior).completed(positive("risk", risk), (others,))
        return np.inf if plan is None else plan[0]

    @in_float64
    def cheapest_mix(
        self, risk: float, labeled_price: float, unlabeled_price: float, *, prior: bool = False
    ) -> dict[str, float]:
        """`n_labeled`, `n_unlabeled` and `cost` of the cheapest whole rows that reach `risk`, as in `labels_needed`.

        It is `sp.design` for these two kinds of rows.
        """
        prices = np.array([positive("labeled_price", labeled_price), positive("unlabeled_price", unlabeled_price)])
        plan = self._planner(prior).cheapest(positive("risk", risk), prices)
        if plan is None:
            raise ValueError(f"No feasible number of rows reaches a risk of {risk:g}. Aim for a higher one.")
        return {"n_labeled": plan[0], "n_unlabeled": plan[1], "cost": float(prices @ plan)}

    def _shown(self) -> tuple[str, Table]:
        if self._wide:
            return self._head(), Table([], [])
        n_labeled, n_unlabeled = self._example_rows
        errors = self.standard_errors(n_labeled, n_unlabeled)
        header = ["", "value", f"error with {n_labeled:,} labels", f"and {n_unlabeled:,} unlabeled rows"]
        lines = [[entry, *(f"{v:.3g}" for v in values)] for (_, entry), *values in errors[:MOST_ROWS].itertuples()]
        n_columns = 4 if self._uses(Sample(n_labeled, n_unlabeled)) else 3
        return self._head(), Table(header[:n_columns], [line[:n_columns] for line in lines], len(errors))

    @property
    def _example_rows(self) -> tuple[int, int]:
        return 100, 1000

    def _head(self) -> str:
        program, size = self._point.prior.program, self._point.prior.size
        lines = [f"Fisher information of {size:,} parameters in the sites {', '.join(program.parameters)}"]
        lines += [f"  {caveat}" for caveat in of_the_bound(self._point.prior)]
        if self._wide:
            lines.append("  matrix-free: ask for risk, equivalent_labels and their errors")
            return "\n".join([*lines, f"  {ASSUMED}"])
        lines[0] += f" ({self.method})"
        if not program.generative:
            lines.append("  discriminative: unlabeled rows carry no information")
        elif len(self.spectrum):
            low, middle, high = np.quantile(self.spectrum, [0, 0.5, 1])
            lines.append(f"  an unlabeled row is worth {low:.3f} to {high:.3f} labeled ones (median {middle:.3f})")
        if len(null := self.undetermined(with_labels=True)):
            involved = null.columns[null.abs().max() > 1e-6]
            more = ", ..." if len(involved) > 6 else ""
            lines.append(
                f"  singular: {len(null)} direction(s) in {', '.join(involved[:6])}{more} "
                "change no probability. Risks leave them out; see undetermined(with_labels=True)"
            )
        return "\n".join([*lines, f"  {ASSUMED}"])

    def _planner(self, prior: bool) -> Planner:
        program = self._point.path.program
        require_unchanged(program)
        require_plannable(program)

        def risk(counts: np.ndarray) -> float:
            return self._engine.risk(Sample(counts[0], counts[1], 1.0, bool(prior)))

        informative = np.array([True, program.generative])
        return Planner(risk, self._simulator, informative, program.n_classes, plans.tolerance(self._engine))

    def _information_in(self, n_labeled: float, n_unlabeled: float) -> np.ndarray:
        return n_labeled * self.joint + n_unlabeled * self.marginal

    def _null(self, information: np.ndarray, *more: np.ndarray) -> pd.DataFrame:
        values, vectors, scale = scaled_eigen(information)
        null = np.hstack([vectors[:, values == 0] / scale[:, None], *more])
        return pd.DataFrame(_echelon(null * scale[:, None], scale), columns=self.names)

    def _uses(self, sample: Sample) -> bool:
        """Whether the unlabeled rows count at all."""
        return self._point.prior.program.generative and sample.n_unlabeled * sample.weight > 0

    @property
    def _wide(self) -> bool:
        program = self._point.prior.program
        if self._matrix_free is not None:
            return self._matrix_free
        return self._point.prior.size > WIDE and not (program.regression and program.generative)

    @functools.cached_property
    @in_float64
    def _dense(self) -> Dense:
        if not self._rough:  # that is used at once, by a verb that has just read the program
            require_unchanged(self._point.path.program)
        options = self._observed, self._draws, self._seed, self._frequency, self._rough
        return dense_information(self._point, self._x, *options)

    @functools.cached_property
    @in_float64
    def _engine(self) -> plans.Engine:
        if self._wide:
            require_unchanged(self._point.path.program)
            build = diagonal_information if by_diagonals(self._point.prior) else wide_information
            return build(self._point, self._x, self._observed, self._draws, self._seed, self._frequency)
        return self._dense

    @functools.cached_property
    def _simulator(self) -> Simulator:
        assert self._simulate is not None
        generative = self._point.prior.program.generative
        resampled = generative and self._observed
        quadratic = None
        if not (self._wide or resampled):
            quadratic = Quadratic(np.array([self.joint, self.marginal]), self.conditional / 2)
        x = representative(self._x, self._frequency, MAX_CONDITIONS)
        return self._simulate(self._point, x, generative and not resampled, quadratic, self._seed)

    @functools.cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        basis = whitener(self.joint)
        values, vectors = np.linalg.eigh(basis.T @ self.marginal @ basis)
        return np.clip(values, 0, 1), basis @ vectors


def by_diagonals(prior: Prior) -> bool:
    return prior.program.call.guide is not None and prior.size > WIDE


def of_the_bound(prior: Prior) -> list[str]:
    """What is approximate in the information of a program with a guide."""
    diagonal = "It was computed matrix-free and approximated by its diagonal, which tends to flatter unlabeled rows."
    if prior.program.call.guide is None:
        return []
    return [BY_THE_BOUND, diagonal] if by_diagonals(prior) else [BY_THE_BOUND]


def _echelon(directions: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A basis of the same span in which each direction moves one coordinate of its own, by 1."""
    if not directions.size:
        return directions.T
    pivots = np.sort(qr(directions.T, mode="r", pivoting=True)[1][: directions.shape[1]])
    basis = np.linalg.solve(directions.T[:, pivots], directions.T)
    return np.where(np.abs(basis) < 1e-7, 0.0, basis) / scale * scale[pivots, None]


def checked_sample(n_labeled: float, n_unlabeled: float, weight: float, prior: bool) -> Sample:
    counts = non_negative("n_labeled", n_labeled), non_negative("n_unlabeled", n_unlabeled)
    return Sample(*counts, non_negative("unlabeled_weight", weight), bool(prior))
