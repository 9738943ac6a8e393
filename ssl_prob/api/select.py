"""`sp.select` and `sp.resampling`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssl_prob.api.select_input import count_rows, request_of
from ssl_prob.arguments import fraction, one_of, whole
from ssl_prob.errors import warn
from ssl_prob.features.encoder import row_index
from ssl_prob.inference.margin import Hyperplane
from ssl_prob.runtime.precision import in_float64
from ssl_prob.selection.request import Choice, Request, best
from ssl_prob.selection.resampling import GAP, optimum
from ssl_prob.selection.strategies import STRATEGIES, Strategy

SHOWN = 10  # rows of a printed batch


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The rows to label next: the chosen ones, best first, and then any that were drawn at random."""

    indices: np.ndarray  # positions in X
    gains: np.ndarray  # of each row, given the random rows and those before it
    random: np.ndarray  # a mask over `indices`
    index: Any  # the rows' names if X is a data frame, and otherwise their positions
    strategy: str
    notes: tuple[str, ...] = ()  # what was approximated; empty if the strategy ran exactly

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        if not len(self):
            return "Batch of no rows"
        rows = zip(self.index[:SHOWN], self.gains, self.random, strict=False)
        return "\n".join(
            [
                f"Batch of {len(self):,} rows by {self.strategy!r} (gain: {STRATEGIES[self.strategy].gain})",
                *(f"  {name!s:>10}  {gain:<10.4g}{'  at random' * int(drawn)}".rstrip() for name, gain, drawn in rows),
                *[f"  and {len(self) - SHOWN:,} more"] * (len(self) > SHOWN),
                *(f"  {note}" for note in self.notes),
            ]
        )


@in_float64
def select(
    fit: Any,
    X: Any,
    y: Any,
    n: int,
    *,
    strategy: str = "auto",
    seed: int = 0,
    random_share: float = 0.0,
    candidates: Any = None,
    cost: Any = None,
    target: Any = None,
) -> Batch:
    """The `n` unlabeled rows whose labels promise most, or all of them if fewer remain.

    Args:
        fit: what `sp.fit` returned; None before there are labels of two classes; an SVM's hyperplane; or a list
            of fits that share the batch, in which case `y` has a column for each.
        strategy: "fisher" greedily lowers ½ tr(A⁻¹ I_p), and "auto" also allows for an unsure fit and visits
            clusters that have no label. The others are "resample", "margin", "entropy", "trace", "committee",
            "bald", "varied" and "random".
        random_share: draw this share of the batch uniformly, for an honest estimate of accuracy.
        candidates: choose only among these rows, given as positions or as a mask.
        cost: the price of each row's label. Rows are chosen by gain over cost.
        target: rows like those to be predicted, to take I_p from in place of X.
    """
    strategy, n, seed = one_of("strategy", strategy, STRATEGIES), whole("n", n), whole("seed", seed)
    random_share = fraction("random_share", random_share)
    if target is not None and strategy not in ("auto", "fisher", "resample"):
        raise ValueError(f'Strategy {strategy!r} does not look at a target. Use "auto", "fisher" or "resample".')
    request, positions = request_of(fit, X, y, seed, candidates, cost, target, n)
    strategy, chooser = _resolved(strategy, fit, request)
    # Drawn before anything is chosen, so that they are a fair sample. A fraction of a row is a chance of one.
    n = min(n, len(request.free))
    count = min(n, int(n * random_share + request.rng.random()))
    first = request.rng.choice(request.free, count, replace=False)
    request = replace(request, first=first, free=request.free[~np.isin(request.free, first)], n=n - count)
    indices, gains = chooser.choose(request) if n else Choice(first, np.zeros(0))
    indices, gains = positions[np.roll(indices, -count)], np.roll(gains, -count)
    random, names = (np.arange(n) >= n - count) | (strategy == "random"), row_index(X)
    return Batch(indices, gains, random, indices if names is None else names[indices], strategy, tuple(request.notes))


def _resolved(name: str, fit: Any, request: Request) -> tuple[str, Strategy]:
    """The strategy that will run, if it suits the fit."""
    if isinstance(fit, Hyperplane) and name in ("auto", "margin"):

        def nearest(request: Request) -> Choice:
            rows = np.r_[request.first, request.free]
            return best(request, rows, 1 / (1 + np.abs(fit.decision_function(request.x)[rows])))

        return "margin", STRATEGIES["margin"]._replace(choose=nearest)
    if name == "auto" and (fit is None or request.one_class):
        name = "varied"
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
    fit: Any,
    X: Any,
    y: Any,
    n: int | None = None,
    *,
    seed: int = 0,
    candidates: Any = None,
    cost: Any = None,
    target: Any = None,
) -> Resampling:
    """The distribution q over the unlabeled rows that minimises ½ tr((A + n I_q)⁻¹ I_p).

    With no `n` this is equation (4) as the paper states it, ½ tr(I_q⁻¹ I_p). The other arguments are those of
    `sp.select`; with `cost`, the budget is that of `n` candidates of average cost.
    """
    n, seed = None if n is None else whole("n", n, 1), whole("seed", seed)
    request, positions = request_of(fit, X, y, seed, candidates, cost, target)
    if not request.tasks:
        raise ValueError("Equation (4) needs what sp.fit returns.")
    if not len(request.free):
        raise ValueError("No unlabeled row is a candidate, so there is nothing to resample.")
    found = optimum(request, n)
    if found.gap > 30 * GAP * abs(found.gain):
        warn("The search for q stopped well short of the optimum; `gap` says how far. Pass n, or fewer candidates.")
    weights = np.zeros(count_rows(X))
    weights[positions[found.rows]] = found.q
    return Resampling(weights, -found.gain, found.gap, tuple(request.notes))
