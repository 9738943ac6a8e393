"""`sp.design`."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ssl_prob.api.fisher import point_on, require_informative
from ssl_prob.api.fit_program import features_for
from ssl_prob.arguments import positive, whole
from ssl_prob.display import Displayed, Table
from ssl_prob.errors import ProgramError
from ssl_prob.features.cells import listed
from ssl_prob.features.matrix import Rows
from ssl_prob.inference.fitted import column_names
from ssl_prob.inference.simulated_fits import Quantity, SimulatedFits
from ssl_prob.information.curvature import prior_precision
from ssl_prob.information.dense import inverse_for, whitener
from ssl_prob.information.expectation import dense_information
from ssl_prob.information.nodes import MAX_CONDITIONS
from ssl_prob.information.planner import CLOSE, LABELED, Kind, Plan, Planner, Quadratic, require_plannable
from ssl_prob.information.quantities import quantities_of, slopes_of
from ssl_prob.information.scores import Point
from ssl_prob.program.checks.bind import bind, require_finite
from ssl_prob.program.densities.paths import lower
from ssl_prob.program.draw import observed_values
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import read_to_match, specialised
from ssl_prob.program.trace import LABEL, Model
from ssl_prob.runtime.blocks import Matrix, as_dense, thinned
from ssl_prob.runtime.layout import ROWS_ARGUMENT
from ssl_prob.runtime.precision import in_float64

MOST_KINDS = 8
Sites: TypeAlias = str | tuple[str, ...] | frozenset[str]  # a kind of row, as the user names it


@dataclass(frozen=True, eq=False, repr=False)
class Design(Displayed):
    """How many rows of each kind to buy, if the model is right."""

    rows: dict[Sites, int]  # in the order of `prices`
    error: float  # the quantity's standard error, or else the risk
    cost: float
    quantity: str | None
    prices: dict[Sites, float]
    _kinds: list[Sites]  # in the planner's order
    _planner: Planner

    @in_float64
    def curve(self, budgets: Sequence[float]) -> pd.DataFrame:
        """For each budget, the large-sample error of the best mix, and that of each kind of row by itself."""
        prices = np.array([self.prices[kind] for kind in self._kinds])
        lines = []
        for budget in (positive("Each budget", budget) for budget in budgets):
            plans = [self._planner.most_exact(budget, prices), *np.diag(budget // prices)]
            lines.append([_as_error(self._planner.loss(plan), self.quantity) for plan in plans])
        return pd.DataFrame(lines, pd.Index(budgets, name="budget"), ["best mix", *map(_spelled, self._kinds)])

    def _shown(self) -> tuple[str, Table]:
        aim = "a risk" if self.quantity is None else f"{self.quantity} a standard error"
        head = f"Design that costs {self.cost:,.6g} and gives {aim} of {self.error:.3g}, if the model is right"
        lines = [
            [_spelled(kind), f"{self.prices[kind]:,.6g}", f"{n:,}", f"{n * self.prices[kind]:,.6g}"]
            for kind, n in self.rows.items()
        ]
        return head, Table(["a row shows", "price", "rows", "cost"], lines)


@in_float64
def design(
    model: Model,
    params: Mapping[str, Any],
    X: Rows,
    prices: Mapping[Sites, float],
    budget: float | None = None,
    quantity: str | None = None,
    *,
    error: float | None = None,
    prior: bool = False,
    seed: int = 0,
) -> Design:
    """The most exact mix of kinds of rows for a `budget`, or the cheapest that reaches an `error`.

    Each row is drawn at random. The plan is checked by fits to simulated rows, which takes seconds, and it buys enough
    labels to keep the classes from swapping names.

    Args:
        params, X: as in `sp.fisher`. Gaps in X where a site observes are ignored, as the kinds say what a row shows.
        prices: the sites that a kind of row observes -> its whole price, as in {("x",): 0.2, ("x", "y"): 10}. If no
            site is called "x", that stands for all but y.
        quantity: a parameter or deterministic site, as `fit.summary` names it. By default the risk of the predictions
            is made small. For a whole site, the error is the root mean square over its entries.
        prior: add the prior's precision.

    Example:
        >>> import ssl_prob as sp
        >>> from sklearn.datasets import load_iris
        >>> X, species = load_iris(return_X_y=True)
        >>> fit = sp.fit(sp.models.gaussian("tied"), X[50:, 2:3], species[50:])
        >>> plan = sp.design(fit.model, fit.params, X[50:, 2:3], {"x": 0.05, ("x", "y"): 10}, 2000, "mean[0,0]")
        >>> plan.rows["x"] > plan.rows["x", "y"], plan.cost <= 2000
        (True, True)
    """
    if (budget is None) == (error is None):
        raise ValueError("Give a budget, for the most exact mix, or an error, for the cheapest; but not both.")
    if not isinstance(prices, Mapping) or not 0 < len(prices) <= MOST_KINDS:
        raise ValueError(f'prices must name 1 to {MOST_KINDS} kinds of rows, as in {{("x",): 0.2, ("x", "y"): 10}}.')
    prices = {kind: positive(f"The price of {kind!r}", price) for kind, price in prices.items()}
    pool = _complete_rows(model, params, X)
    point = point_on(pool, params)
    kinds = {name: _kind(pool, name) for name in prices}
    names = sorted(kinds, key=lambda name: (not kinds[name].labeled, len(kinds[name].sites), prices[name]))
    planner = _planner(point, pool, {name: kinds[name] for name in names}, quantity, prior, whole("seed", seed))
    ordered = np.array([prices[name] for name in names])
    if budget is not None:
        plan = _within(planner, positive("budget", budget), ordered)
    else:
        plan = _reaching(planner, positive("error", error) ** (1 if quantity is None else 2), ordered)
    rows = dict(zip(names, plan, strict=True))
    found = _as_error(planner.checked_loss(plan), quantity)
    return Design({name: rows[name] for name in prices}, found, float(ordered @ plan), quantity, prices, names, planner)


def _within(planner: Planner, budget: float, prices: np.ndarray) -> Plan:
    plan = planner.most_exact(budget, prices)
    if plan[0] < planner.fewest or math.isinf(planner.loss(plan)):
        raise ValueError(f"A budget of {budget:g} buys too few rows to estimate this at all. Raise it.")
    return plan


def _reaching(planner: Planner, loss: float, prices: np.ndarray) -> Plan:
    plan = planner.cheapest(loss, prices)
    if plan is None:
        raise ValueError("No feasible number of rows reaches that error. Aim for a higher one.")
    return plan


def _complete_rows(model: Model, params: Mapping[str, Any], X: Rows) -> Pool:
    """X with a value wherever a site observes. Which value does not matter, as it is drawn anew."""
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map each site to its value, as fit.params does, not {type(params).__name__}.")
    features = features_for(model, X)
    x = thinned(features(X), MAX_CONDITIONS)
    model = specialised(model, features.levels)
    program = read_to_match(model, x.shape[1], dict(params), features.integer, features.layout)
    if program.indicator:
        raise ProgramError("Site 'labeled' decides which rows have a label, so they cannot be planned. Leave it out.")
    require_plannable(program)
    gaps = np.flatnonzero(np.isnan(x.sum(0)))
    if len(gaps):
        x = np.array(x)
        drawn = {column for site in program.observed for column in _columns(program, x, site)}
        for j in drawn.intersection(gaps):
            x[np.isnan(x[:, j]), j] = next(iter(x[~np.isnan(x[:, j]), j]), 1.0)
    pool = bind(program, x, names=column_names(features))
    require_informative(pool, observed=False)
    return pool


def _kind(pool: Pool, name: Sites) -> Kind:
    program = pool.path.program
    seen = {name} if isinstance(name, str) else set(name)
    if ROWS_ARGUMENT in seen and ROWS_ARGUMENT not in program.observed:
        seen = seen - {ROWS_ARGUMENT} | set(program.observed)
    if unknown := sorted(seen - {LABEL, *program.observed}, key=str):
        raise ValueError(
            f"prices names {unknown[0]!r}, which is not a site that a row can observe. Those are "
            f"{listed([*program.observed, LABEL])}. What the program only conditions on is known for every row."
        )
    sites = tuple(site for site in program.observed if site not in seen)
    return Kind(LABEL in seen, sites, tuple(column for site in sites for column in _columns(program, pool.x, site)))


def _columns(program: Program, x: Matrix, site: str) -> list[int]:
    """Those that the site observes. If it observes a function of them, a gap in one shows in its value."""
    if (columns := program.observed[site].columns) is not None:
        return columns.tolist()
    row = np.nan_to_num(as_dense(x[:1])[0], nan=1.0)
    probes = np.where(np.eye(len(row)), np.nan, row)
    return np.flatnonzero(np.isnan(observed_values(lower(program, row), probes, site)).any(1)).tolist()


def _seen_as(pool: Pool, point: Point, kind: Kind, name: Sites) -> Pool:
    """The rows with the gaps that this kind has."""
    if not kind.sites:
        return pool
    x = np.array(as_dense(pool.x), float)
    x[:, list(kind.columns)] = np.nan
    try:
        gappy = bind(pool.path.program, x, np.asarray(pool.path.origin), names=pool.names)
        require_finite(gappy.log_joint(point.params).max(1), gappy)
        if not all(np.isnan(observed_values(gappy.path, x[:1], site)).all() for site in kind.sites):
            raise ValueError("The program fills the gap in.")
    except ValueError as cause:
        raise ProgramError(
            f"A row of the kind {name!r} lacks the sites {list(kind.sites)}, and no fit could use it: a site can be "
            "left out only if its columns may be NaN, and nothing else in the program reads them. Add the site to "
            "that kind, or write the program so that the site depends on the others."
        ) from cause
    return gappy


def _planner(
    point: Point, pool: Pool, kinds: dict[Sites, Kind], quantity: str | None, prior: bool, seed: int
) -> Planner:
    program = pool.path.program
    pools = {kind.sites: _seen_as(pool, point, kind, name) for name, kind in kinds.items()}

    @functools.cache
    def parts(lacking: tuple[str, ...]) -> Any:
        own = pools.get(lacking, pool)
        return dense_information(point._replace(path=own.path), own.x, False, None, seed).parts

    def information(kind: Kind) -> np.ndarray:
        return parts(kind.sites).marginal + (parts(kind.sites).conditional if kind.labeled else 0.0)

    informations = np.array([information(kind) for kind in kinds.values()])
    aim = None
    if quantity is None:
        weight = parts(LABELED.sites).conditional / 2
    else:
        quantities = quantities_of(point.prior, pool.x)
        entries, slopes = slopes_of(quantities, point.u, quantity)
        aim = Quantity(quantities, entries)
        weight = slopes.T @ slopes / len(slopes)
    quadratic = Quadratic(informations, weight)
    formula = _formula(quadratic, prior_precision(point) if prior else np.zeros_like(weight))
    gaps = np.isin(np.arange(program.n_columns), [column for kind in kinds.values() for column in kind.columns])
    path = lower(program, pool.path.origin, gaps) if gaps.any() else pool.path
    fits = SimulatedFits(
        point._replace(path=path), pool.x, program.generative, quadratic, seed, (*kinds.values(),), aim
    )
    scale = np.sqrt(np.maximum(informations.sum(0).diagonal(), 1e-300))
    informative = (informations.diagonal(axis1=1, axis2=2) / scale**2 > 1e-12).any(1)
    what = "the predictions" if quantity is None else repr(quantity)
    if not informative.any() or math.isinf(formula(np.ones(len(kinds)))):
        raise ValueError(f"No number of rows of these kinds determines {what}. Add a kind that observes more sites.")
    planner = Planner(formula, fits, informative, 0, close=CLOSE if quantity is None else CLOSE**2)
    if fits.kinds[0].labeled:
        return replace(planner, fewest=program.n_classes) if quantity is None or fits.naming.risk(0) else planner
    if fits.naming.risk(0):
        raise ValueError(f'Without labels the classes may swap names, and that changes {what}. Add a kind with "y".')
    return planner


def _formula(quadratic: Quadratic, precision: np.ndarray) -> Callable[[np.ndarray], float]:
    """tr(weight · (precision + Σ rows · information)⁻¹), in a basis in which all three are of the size of 1."""
    informations, weight = quadratic
    known = precision + informations.sum(0)
    basis = whitener(known)
    unit = np.trace(basis.T @ weight @ basis) or 1.0
    basis = whitener(known + weight / unit)
    precision = basis.T @ precision @ basis
    informations = basis.T @ informations @ basis
    weight = basis.T @ weight @ basis / unit

    def formula(counts: np.ndarray) -> float:
        inverse = inverse_for(precision + np.tensordot(counts, informations, 1), weight)
        return math.inf if inverse is None else unit * float(np.vdot(inverse, weight))

    return formula


def _as_error(loss: float, quantity: str | None) -> float:
    return loss if quantity is None else math.sqrt(loss)


def _spelled(kind: Sites) -> str:
    return kind if isinstance(kind, str) else " + ".join(kind if isinstance(kind, tuple) else sorted(kind)) or "nothing"
