"""`sp.select` and `sp.resampling`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ssl_prob.api.select_input import Asker, aimed_at, as_tasks, costs_of, labels_of, request_of, weighed
from ssl_prob.api.select_numbers import number_request
from ssl_prob.arguments import fraction, one_of, whole
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.features.embedded import vectors_of
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Positions, Rows, count_rows, row_index, row_mask
from ssl_prob.features.pretrained.model import EncoderName, pretrained
from ssl_prob.inference.margin import Hyperplane
from ssl_prob.labels.reading import Targets
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import reusable
from ssl_prob.runtime.tracing import with_numpy
from ssl_prob.selection.each_class import one_of_each
from ssl_prob.selection.request import Choice, Request, at_random, best
from ssl_prob.selection.resampling import GAP, optimum
from ssl_prob.selection.strategies import STRATEGIES, Strategy

SHOWN = 10  # rows of a printed batch


@dataclass(frozen=True, eq=False)
class Query:
    """What a strategy is asked. It returns `n` different positions from `candidates`, best first."""

    fit: Any  # as `sp.select` was given it
    X: Rows
    y: Targets
    n: int
    candidates: np.ndarray  # positions in X: unlabeled, allowed, and not drawn at random already
    cost: np.ndarray  # (rows of X,)
    seed: int


OwnStrategy: TypeAlias = Callable[[Query], ArrayLike]  # a user's


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The rows to label next: the chosen ones, best first, and then any that were drawn at random."""

    indices: np.ndarray  # positions in X
    gains: np.ndarray  # of each row, given the random rows and those before it
    random: np.ndarray  # a mask over `indices`
    index: Any  # the rows' names if X is a data frame, and otherwise their positions
    strategy: str
    notes: tuple[str, ...] = ()  # what was approximated; empty if the strategy ran exactly
    _measure: str = "none"  # what the gains are

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        if not len(self):
            return "Batch of no rows"
        lines = [f"Batch of {len(self):,} rows by {self.strategy!r} (gain: {self._measure})"]
        for name, gain, drawn in zip(self.index[:SHOWN], self.gains, self.random, strict=False):
            lines.append(f"  {name!s:>10}  {gain:<10.4g}{'  at random' if drawn else ''}".rstrip())
        if len(self) > SHOWN:
            lines.append(f"  and {len(self) - SHOWN:,} more")
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])


@with_numpy
def select(
    fit: Asker,
    X: Rows,
    y: Targets,
    n: int,
    *,
    strategy: str | OwnStrategy = "auto",
    seed: int = 0,
    random_share: float = 0.0,
    candidates: Positions | None = None,
    cost: ArrayLike | None = None,
    target: Rows = None,
    quantity: str | None = None,
    sample_weight: ArrayLike | None = None,
    encoder: EncoderName | None = None,
) -> Batch:
    """The `n` unlabeled rows whose labels promise most, or all of them if fewer remain.

    Args:
        fit: what `sp.fit` returned; None before there are labels of two classes; an SVM's hyperplane; or a list
            of fits that share the batch, in which case `y` has a column for each. So do the tags of a fit
            of tags.
        strategy: "fisher" greedily lowers ½ tr(A⁻¹ I_p), and "auto" also allows for an unsure fit and visits
            clusters that have no label. The others are "resample", "margin", "entropy", "trace", "committee",
            "bald", "varied" and "random". Your own is a function of one `query`, which has `fit`, `X`, `y`, `n`,
            `candidates`, `cost` and `seed`. It returns `n` of the candidates, best first.
        random_share: draw this share of the batch uniformly, for an honest estimate of accuracy.
        candidates: choose only among these rows, given as positions or as a mask.
        cost: the price of each row's label. Rows are chosen by gain over cost.
        target: rows like those to be predicted, to take I_p from in place of X.
        quantity: choose the rows that most narrow this parameter or deterministic site, as `fit.summary` names it,
            and not the predictions. For a whole site, its entries' variances are added up.
        sample_weight: as in `sp.fit`; a weighted fit needs it. A label that is asked for counts as one case.
        encoder: as in `sp.fit`, while `fit` is None. A fit has its own.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> sp.select(fit, X, y, 1, strategy="margin").indices.tolist()
        [3]
    """
    name = getattr(strategy, "__name__", type(strategy).__name__) if callable(strategy) else strategy
    if not callable(strategy):
        one_of("strategy", strategy, STRATEGIES)
    n, seed, random_share = whole("n", n), whole("seed", seed), fraction("random_share", random_share)
    if target is not None and strategy not in ("auto", "fisher", "resample"):
        raise ValueError(f'Strategy {name!r} does not look at a target. Use "auto", "fisher" or "resample".')
    if quantity is not None and (target is not None or strategy not in ("auto", "fisher", "resample")):
        raise ValueError('A quantity takes the strategy "auto", "fisher" or "resample", and no target.')
    if encoder is not None and fit is not None:
        raise ValueError("A fit remembers its encoder, so leave encoder out. It is for a first batch, with fit=None.")
    shared = reusable(X)
    X = shared.value
    check_indexes(X, y=y, sample_weight=sample_weight, cost=cost, candidates=candidates)
    fits, labels = as_tasks(fit, X, y)
    if not callable(strategy):
        if isinstance(fit, NumberFit) and quantity is None:
            request, positions, chosen = number_request(
                fit, shared, y, name, n, seed, candidates, cost, target, sample_weight
            )
        else:
            rows = shared if encoder is None else vectors_of(X, pretrained(encoder))
            request, positions = request_of(fits, rows, labels, seed, candidates, cost, target, n, sample_weight)
            request = aimed_at(request, fits, quantity)
            name, chosen = _resolved(name, fits, request)
        batch = _built_in(name, chosen, request, positions, n, random_share)
        return replace(batch, index=_names(X, batch.indices))
    given = weighed(fits, X, labels, sample_weight)
    free = np.flatnonzero((~labels_of(fits, given.X, given.y)[2]).any(axis=0).ravel())
    free = free[row_mask("candidates", candidates, count_rows(X))[given.in_x(free)]]
    drawn, free, n = _draw(free, n, random_share, np.random.default_rng(seed), given.frequency)
    drawn = given.in_x(drawn)
    query = Query(fit, X, y, n, given.in_x(free), costs_of(cost, count_rows(X)), seed)
    indices = np.r_[_chosen_by(strategy, query) if n else free[:0], drawn]
    return Batch(indices, np.zeros(len(indices)), np.arange(len(indices)) >= n, _names(X, indices), name)


@in_float64
def _built_in(
    name: str, strategy: Strategy, request: Request, positions: np.ndarray, n: int, random_share: float
) -> Batch:
    drawn, free, n = _draw(request.free, n, random_share, request.rng, request.frequency)
    request = replace(request, first=drawn, free=free, n=n)
    indices, gains = strategy.choose(request) if n + len(drawn) else Choice(drawn, np.zeros(0))
    indices = positions[np.roll(indices, -len(drawn))]
    gains = np.roll(gains, -len(drawn))
    random = (np.arange(len(indices)) >= n) | (name == "random")
    return Batch(indices, gains, random, indices, name, tuple(request.notes), strategy.gain)


def _draw(
    free: np.ndarray, n: int, share: float, rng: np.random.Generator, frequency: Frequency
) -> tuple[np.ndarray, np.ndarray, int]:
    """The random rows of a batch, the other candidates, and how many of those to choose.

    They are drawn before anything is chosen, so that they are a fair sample. A fraction of a row is a chance of one.
    """
    n = min(n, len(free))
    drawn = at_random(free, min(n, int(n * share + rng.random())), rng, frequency)
    return drawn, free[~np.isin(free, drawn)], n - len(drawn)


def _names(X: Rows, positions: np.ndarray) -> Any:
    index = row_index(X)
    return positions if index is None else index[positions]


def _resolved(name: str, fit: Asker, request: Request) -> tuple[str, Strategy]:
    """The strategy that will run, if it suits the fit."""
    if isinstance(fit, Hyperplane) and name in ("auto", "margin"):

        def nearest(request: Request) -> Choice:
            rows = np.r_[request.first, request.free]
            return best(request, rows, 1 / (1 + np.abs(fit.decision_function(request.x)[rows])))

        return "margin", STRATEGIES["margin"]._replace(choose=nearest)
    if request.tasks and request.tasks[0].quantity is not None and name != "resample":
        return "fisher", STRATEGIES["fisher"]._replace(gain="fall in the quantity's variance")
    if name == "auto" and (fit is None or request.one_class):
        return "varied", STRATEGIES["varied"]._replace(choose=one_of_each)
    if name == "auto" and not any(task.rows.fit.params for task in request.tasks):  # no label can change such a fit
        name = "entropy"
    needs = STRATEGIES[name].needs
    if needs != "nothing" and not request.tasks:
        raise ValueError(f'Strategy {name!r} needs what sp.fit returns. Without that, leave strategy at "auto".')
    if needs == "classes" and any(task.rows.fit.classes is None for task in request.tasks):
        raise ValueError(f'Strategy {name!r} needs classes, and this program is a regression. Use "fisher".')
    return name, STRATEGIES[name]


@dataclass(frozen=True, eq=False, repr=False)
class Resampling:
    """The optimal q of equation (4)."""

    weights: np.ndarray  # one for each row of X; they sum to 1
    objective: float  # the change in risk from n labels; with no n, ½ tr(I_q⁻¹ I_p)
    gap: float  # no q has an objective that is lower by more than this
    notes: tuple[str, ...] = ()  # what was approximated; the gap holds given that

    def sample(self, n: int, *, replace: bool = False, seed: int = 0) -> np.ndarray:
        """Positions in X, drawn from q. Without replacement, at most as many as have any weight."""
        n, seed = whole("n", n), whole("seed", seed)
        n = n if replace else min(n, int(np.count_nonzero(self.weights)))
        return np.random.default_rng(seed).choice(len(self.weights), n, replace, self.weights)

    def __repr__(self) -> str:
        carrying = np.searchsorted(np.cumsum(np.sort(self.weights)[::-1]), 0.99) + 1
        head = f"Optimal resampling of {len(self.weights):,} rows, {carrying:,} of which carry 99% of the weight"
        return "\n  ".join([head, f"objective {self.objective:.6g}, within {self.gap:.2g} of the best", *self.notes])


@in_float64
def resampling(
    fit: Asker,
    X: Rows,
    y: Targets,
    n: int | None = None,
    *,
    seed: int = 0,
    candidates: Positions | None = None,
    cost: ArrayLike | None = None,
    target: Rows = None,
    sample_weight: ArrayLike | None = None,
) -> Resampling:
    """The distribution q over the unlabeled rows that minimises ½ tr((A + n I_q)⁻¹ I_p).

    With no `n` this is equation (4) as the paper states it, ½ tr(I_q⁻¹ I_p). The other arguments are those of
    `sp.select`; with `cost`, the budget is that of `n` candidates of average cost.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> q = sp.resampling(sp.fit(sp.models.logistic(), X, y), X, y, n=2)
        >>> round(float(q.weights.sum()), 6), len(q.sample(1))
        (1.0, 1)
    """
    n = None if n is None else whole("n", n, 1)
    seed = whole("seed", seed)
    fit, y = as_tasks(fit, X, y)
    request, positions = request_of(fit, X, y, seed, candidates, cost, target, sample_weight=sample_weight)
    if not request.tasks:
        raise ValueError("Equation (4) needs what sp.fit returns.")
    if not len(request.free):
        raise ValueError("No unlabeled row is a candidate, so there is nothing to resample.")
    found = optimum(request, n)
    if found.gap > 30 * GAP * abs(found.gain):
        raise ValueError("The search for q stopped well short of the optimum. Pass n, or fewer candidates.")
    weights = np.zeros(count_rows(X))
    weights[positions[found.rows]] = found.q
    return Resampling(weights, -found.gain, found.gap, tuple(request.notes))


def _chosen_by(strategy: OwnStrategy, query: Query) -> np.ndarray:
    rows = np.asarray(strategy(replace(query, candidates=query.candidates.copy())))
    if rows.shape != (query.n,) or rows.dtype.kind not in "iu" or len(np.intersect1d(rows, query.candidates)) < query.n:
        raise ValueError(
            f"A strategy must return {query.n} different unlabeled positions, not "
            f"{np.array2string(rows, threshold=20)}. Write it as strategy(query), and choose query.n of "
            "query.candidates."
        )
    return rows.astype(np.intp)
