"""The loss from so many rows, measured: draw them from the program, fit them, and score the fit against the truth.

It sees what the large-sample formula leaves out: classes that separate, few rows for each parameter, and the prior's
pull. Each fit starts at the truth, so it leaves misnamed clusters to `information/naming.py`.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import log_softmax, logsumexp, softmax

from ssl_prob.inference.objective import Objective, objective_of
from ssl_prob.inference.predictive import new_labels
from ssl_prob.inference.solvers.em import em
from ssl_prob.inference.solvers.lbfgs import SMALL
from ssl_prob.inference.solvers.map import full_batch
from ssl_prob.information.dense import whitener
from ssl_prob.information.naming import NOTHING_TO_NAME, Naming, naming_of
from ssl_prob.information.nodes import priority_sample
from ssl_prob.information.planner import LABELED, UNLABELED, Kind, Plan, Quadratic
from ssl_prob.information.quantities import Quantities
from ssl_prob.information.scores import Nodes, Point, equally_weighted, log_joint, log_joint_of
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.draw import draw
from ssl_prob.program.pool import Pool, WeightedPool
from ssl_prob.program.prior import Prior, prior_of, unconstrain
from ssl_prob.program.rows import Rows
from ssl_prob.program.trace import LABEL, Params
from ssl_prob.runtime.blocks import Matrix, as_dense, chunked
from ssl_prob.runtime.progress import counting
from ssl_prob.runtime.shards import Block

PRECISION = 0.05  # the relative standard error at which the runs end
BATCH, MOST_RUNS, FEWEST_RUNS = 32, 256, 8
WORK = 2**26  # numbers in the rows of all runs, beyond which there are fewer
MOST_ROWS, MOST_NUMBERS = 2**14, 2**24  # in one run, of each kind of row
TEST_ROWS = 2048
MAX_STEPS, TOL = 200, 1e-8
SAME_DENSITY = 10.0  # nats, over `TEST_ROWS` rows
WORST = 100.0  # nats: the loss of a fit that rules out what can happen


class Quantity(NamedTuple):
    """Its mean squared error is the loss, in place of the risk."""

    among: Quantities
    entries: np.ndarray


@dataclass(frozen=True, eq=False)
class SimulatedFits:
    point: Point
    x: Matrix  # equally likely rows: what the program conditions on, or all of x where that is not `drawn`
    drawn: bool
    quadratic: Quadratic | None  # where it is that of the simulated rows, and is at hand as matrices
    seed: int
    kinds: tuple[Kind, ...] = (LABELED, UNLABELED)
    quantity: Quantity | None = None
    _known: dict[Plan, float] = field(default_factory=dict)

    @property
    def most_rows(self) -> int:
        """Of each kind, in a run. Rows that are resampled stand for no more than themselves."""
        x, program = self.x, self.point.path.program
        width = x.nnz / x.shape[0] if issparse(x) and self.point.path.takes_sparse else x.shape[1]
        most = int(min(max(MOST_ROWS, 16 * self.point.prior.size), MOST_NUMBERS / (width + program.n_states)))
        return min(most, x.shape[0]) if program.generative and not self.drawn else most

    @functools.cached_property
    def naming(self) -> Naming:
        program = self.point.path.program
        if program.regression or not program.generative:
            return NOTHING_TO_NAME
        rows = _as_kinds(self._many, self.kinds[:1], (len(self._many.weight),))
        naming = naming_of(softmax(log_joint(self.point, rows), axis=1), rows.weight, program.n_classes)
        if self.quantity is None and self.kinds[0].labeled:
            return naming
        losses = np.full(len(naming.swap_losses), self._loss_of_a_swap())
        return replace(naming, swap_losses=losses, unlabeled_losses=np.zeros(len(naming.shares)))

    def loss(self, plan: Plan) -> float:
        if plan not in self._known:
            self._known[plan] = self._simulated(plan)
        return self._known[plan]

    def _loss_of_a_swap(self) -> float:
        """From a fit to labels that are all wrong. It is none if x tells two classes apart, as a known test does."""
        point = self.point
        n_classes = point.path.program.n_classes
        rng = np.random.default_rng([self.seed, 0, 2])
        rows = self._rows(TEST_ROWS, rng)
        wrong = (new_labels(point.path, point.params, rows, rng) + 1) % n_classes
        swapped = _fitted(self._objective(rows, wrong), point.params)
        densities = [logsumexp(log_joint_of(point.path, each, rows), axis=1).sum() for each in (point.params, swapped)]
        return 0.0 if n_classes == 2 and densities[0] - densities[1] > SAME_DENSITY else self._loss(swapped)

    def _simulated(self, plan: Plan) -> float:
        most = int(np.clip(WORK // (sum(plan) * self.point.path.row_cost), FEWEST_RUNS, MOST_RUNS))
        losses, scores = [], []
        with counting("Trying a plan", "fits") as advance:
            for run in range(1, most + 1):
                objective = self._study(plan, np.random.default_rng([self.seed, run]))
                losses.append(self._loss(_fitted(objective, self.point.params)))
                if self.quadratic is not None:
                    scores.append(objective(self.point.u)[1])
                advance()
                if run % BATCH and run < most:
                    continue
                steady = self._steadied(np.array(losses), np.array(scores), plan)
                if steady.std() / run**0.5 <= PRECISION * steady.mean():
                    break
        return max(float(steady.mean()), 0.0)

    def _steadied(self, losses: np.ndarray, scores: np.ndarray, plan: Plan) -> np.ndarray:
        """The losses less their noise, as far as each run's first-order loss shows it, whose mean is the formula."""
        if self.quadratic is None:
            return losses
        basis = whitener(np.tensordot(plan, self.quadratic.informations, 1))
        weight = basis.T @ self.quadratic.weight @ basis
        errors = (scores - scores.mean(0)) @ basis  # without their mean, which is the prior's gradient
        first_order = np.sum(errors @ weight * errors, axis=1) * len(losses) / (len(losses) - 1)
        if not first_order.var() > 0:
            return losses
        slope = np.clip(np.cov(losses, first_order)[0, 1] / first_order.var(ddof=1), 0, 1)
        return losses - slope * (first_order - np.trace(weight))

    def _study(self, plan: Plan, rng: np.random.Generator) -> Objective:
        rows = self._rows(sum(plan), rng)
        labels = Likelihoods(new_labels(self.point.path, self.point.params, rows, rng))
        blank = np.repeat([not kind.labeled for kind in self.kinds], plan)
        return self._objective(_as_kinds(rows, self.kinds, plan), labels.without(blank).codes)

    def _objective(self, rows: Nodes, y: np.ndarray) -> Objective:
        objective = objective_of(self._prior, Pool(self.point.path, rows.x), Likelihoods(y), np.ones(len(y)))
        return replace(objective, rows=_WithValues(objective.pool, y, objective.weight, rows.unlabeled.values))

    def _rows(self, n: int, rng: np.random.Generator) -> Nodes:
        like = self.x[rng.integers(self.x.shape[0], size=n)]
        if self.drawn:
            return equally_weighted(*draw(self.point.path, self.point.params, like, rng))
        return equally_weighted(like)

    def _loss(self, params: Params) -> float:
        """The mean divergence of the fit's p(y | x) from the true one, or the quantity's squared error."""
        if self.quantity is not None:
            u = np.array([self.point.u, unconstrain(self.point.prior, params)])
            truth, estimate = self.quantity.among.at(u)[:, self.quantity.entries]
            return float(np.nan_to_num(np.mean(np.square(estimate - truth)), nan=1e100, posinf=1e100))
        rows, true = self._test
        ratio = np.nan_to_num(_log_predictions(self.point._replace(params=params), rows) - true, nan=-np.inf)
        if self.point.path.program.regression:  # on drawn responses. The first term has mean 0, and cancels the noise
            divergence = np.expm1(np.minimum(ratio, np.log(len(ratio)))) - ratio
        else:
            divergence = -np.exp(true) * np.maximum(ratio, -1e300)
        return min(float(rows.weight @ divergence.sum(1)), WORST)

    @functools.cached_property
    def _many(self) -> Nodes:
        if self.drawn:
            return self._rows(min(MOST_ROWS, self.most_rows), np.random.default_rng(self.seed))
        return equally_weighted(self.x)

    @functools.cached_property
    def _prior(self) -> Prior:
        """A prior may take statistics of x, and a fit would see the drawn rows."""
        return prior_of(self.point.prior.program, self._many.x) if self.drawn else self.point.prior

    @functools.cached_property
    def _test(self) -> tuple[Nodes, np.ndarray]:
        """Rows to score a fit on, and the true log p(y | x) there. Doubtful rows carry most of a loss."""
        point, rng = self.point, np.random.default_rng([self.seed, 0, 1])
        if point.path.program.regression:
            rows = self._many.take(np.resize(rng.permutation(len(self._many.weight)), 4 * TEST_ROWS))
            y = new_labels(point.path, point.params, rows, rng)
            rows = equally_weighted(rows.x, rows.values | {LABEL: y[:, None]})
        else:
            doubt = np.sqrt(-np.expm1(_log_predictions(point, self._many).max(1))) + 1e-12
            kept, boost = priority_sample(doubt + doubt.mean(), TEST_ROWS, rng)
            rows = self._many.take(kept)._replace(weight=self._many.weight[kept] * boost)
        return rows, _log_predictions(point, rows)


@dataclass(frozen=True, eq=False)
class _WithValues(WeightedPool):
    """With the drawn values of sites that observe a function of x, which cannot be written back into x."""

    values: dict[str, np.ndarray]

    @functools.cached_property
    def blocks(self) -> list[Block]:
        def rows(block: Block) -> Rows:
            plain = block.data()
            own = {name: v[block.part] for name, v in self.values.items()}
            values = {name: chunked(v, self.pool.size, least=plain.weight.size) for name, v in own.items()}
            return plain._replace(values=plain.values | values)

        blocks = WeightedPool(self.pool, self.y, self.weight).blocks
        return [block._replace(data=self.pool.kept(rows, block)) for block in blocks] if self.values else blocks


def _as_kinds(rows: Nodes, kinds: tuple[Kind, ...], plan: Plan) -> Nodes:
    """So many rows of each kind in turn, with a gap for what it does not show."""
    if not any(kind.sites for kind in kinds):
        return rows
    x = np.array(as_dense(rows.x), float)
    values = {name: np.array(value) for name, value in rows.values.items()}
    for kind, end, n_rows in zip(kinds, np.cumsum(plan), plan, strict=True):
        x[end - n_rows : end, list(kind.columns)] = np.nan
        for name in values.keys() & kind.sites:
            values[name][end - n_rows : end] = np.nan
    return Nodes(x, values, rows.weight)


def _fitted(objective: Objective, truth: Params) -> Params:
    """Both solvers reach the same maximum. EM crawls when labels are few, and L-BFGS when parameters are many."""
    solver = em if objective.path.name == "exponential" and objective.prior.size > SMALL else full_batch
    return solver(objective, truth, MAX_STEPS, TOL).params


def _log_predictions(point: Point, rows: Nodes) -> np.ndarray:
    """(rows, classes): log p(y | x); for a regression, (rows, 1), at the responses in `rows.values`."""
    program = point.path.program
    if program.regression:
        return logsumexp(log_joint(point.given_x, rows), axis=1, keepdims=True)
    joint = log_joint(point, rows)
    if program.n_states > program.n_classes:
        joint = logsumexp(joint.reshape(len(joint), program.n_classes, -1), axis=2)
    with np.errstate(invalid="ignore"):
        return log_softmax(joint, axis=1)
