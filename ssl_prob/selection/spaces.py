"""How a fitted program is held: exactly if it is small enough, and otherwise by the structure of its path."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import softmax

from ssl_prob.errors import ProgramError
from ssl_prob.information.curvature import prior_curvature, prior_precision
from ssl_prob.information.scores import Point, equally_weighted, log_joint, scores
from ssl_prob.program.densities.paths import Exponential
from ssl_prob.program.families.kernels import Pairing
from ssl_prob.program.responses import has_polynomial_score
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.selection import linear, mixture
from ssl_prob.selection.dual import Dual, Kernel
from ssl_prob.selection.factors import Factors, Posterior, explicit
from ssl_prob.selection.primal import Primal
from ssl_prob.selection.probes import WIDEST, from_probes, prior_times, signs

MAX_PRIMAL = 1024  # parameters; twice that for several linear predictors, which are dear in the dual
MAX_HEAD = 1024  # parameters beside a wide linear predictor
PRIMAL_DIRECTIONS, PRIMAL_NUMBERS = 2**13, 2**22  # in a shortlist's factors; a pool of twice the size is taken whole
DUAL_DIRECTIONS, DUAL_WHOLE = 768, 2560  # in a shortlist, and in a pool that is taken whole
DUAL_RANK = 3  # directions a row
RESPONSE_RANK = 12  # the same, for what the many values of a regression's y span
RARE = 1e-12  # the weight of a value of y that is passed over
MEMBER_ROWS, FEW_CLASSES = 400, 10  # in a shortlist for a blend; with more classes, a row has two directions
MAX_OFFSET = 2.5e5  # of a column, in units of its range: the gains then keep about four digits
SKETCH = 2048  # coordinates that stand for those of a wide program with no structure

FactorsOf = Callable[[Point, Matrix, np.ndarray, np.ndarray], Factors]  # rows, directions over the states, responses


class Space(NamedTuple):
    factors: FactorsOf
    posterior: Callable[[Factors], Posterior]  # given the labeled rows
    capacity: int  # rows that can be candidates at once
    rank: int  # directions of a label that are kept apart
    notes: tuple[str, ...] = ()  # what is approximate


def space_at(point: Point, x: Matrix, n: float, n_rows: int, marginal: Callable[[], np.ndarray]) -> Space:
    """`n` rows like `x` have given their `marginal` information, and a design may hold `n_rows`."""
    prior, program = point.prior, point.prior.program
    rank = _rank(point)
    if program.indicator and prior.size > MAX_PRIMAL:
        raise ProgramError(
            f"With a site 'labeled', this strategy needs a matrix over all {prior.size:,} parameters, and the limit is "
            f'{MAX_PRIMAL:,}. Use strategy="margin".'
        )
    if point.path.name == "linear" and not program.indicator:
        _require_moderate_offsets(x)
        predictors, sites, _ = linear.layout(program)
        head = len(prior.positions(sites))
        limit = MAX_PRIMAL * min(predictors, 2)
        width = program.n_columns * predictors + head
        if prior.size <= limit and width <= 2 * limit:
            posterior = functools.partial(Primal, prior_precision(point), np.asarray(linear.jacobian(prior, point.u)))
            return Space(linear.factors, posterior, _capacity(n_rows, rank, program.n_columns + rank * head), rank)
        if prior.size > MAX_PRIMAL and head <= MAX_HEAD:
            kernel, exact = linear.kernel(point)
            notes = () if exact else ("The prior's precision was replaced by a diagonal one.",)
            return _dual(linear.factors, kernel.between, rank, n_rows, DUAL_RANK, notes)
    if prior.size <= MAX_PRIMAL:
        return written_out_space(point, n, n_rows, marginal)
    return _approximate(point, x, n, n_rows, rank)


def written_out_space(point: Point, n: float, n_rows: int, marginal: Callable[[], np.ndarray]) -> Space:
    """Its factors are scores in u."""
    rank = _rank(point)
    base = prior_precision(point) + (n * marginal() if point.prior.program.uses_unlabeled else 0.0)
    return Space(
        _written_out, functools.partial(Primal, base, None), _capacity(n_rows, rank, rank * point.prior.size), rank
    )


def _rank(point: Point) -> int:
    program = point.prior.program
    if not program.regression:
        return program.n_classes - 1
    return 3 if has_polynomial_score(program) or point.path.name == "linear" else min(RESPONSE_RANK, point.prior.size)


def member_space(scale: float, n_columns: int, n_classes: int, n_rows: int) -> Space:
    """For `logistic(scale)` in a blend. It only stands for the blend's information, so more detail buys nothing."""

    def factors(point: Point, x: Matrix, directions: np.ndarray, responses: np.ndarray) -> Factors:
        slopes = directions[..., 1:] if n_classes == 2 else directions
        return Factors(x, slopes, slopes)

    variance = np.full((n_columns, 1), scale**2)
    kernel = linear.LinearKernel(variance, None, scale**2 * np.eye(1 if n_classes == 2 else n_classes))
    rank = 1 if n_classes <= FEW_CLASSES else 2
    return Space(factors, functools.partial(Dual, kernel.between), min(n_rows, MEMBER_ROWS), rank)


def _require_moderate_offsets(x: Matrix) -> None:
    """Such a column's weight and the intercept are one direction but for rounding."""
    if not issparse(x):
        sample = np.asarray(x[:: max(1, len(x) // 256)], float)
        size, spread = np.abs(sample).max(0), np.ptp(sample, 0)
        if (far := (size > MAX_OFFSET * spread) & (spread > 1e-14 * size)).any():
            raise ValueError(
                f"Column {far.argmax()} lies so far from 0, for its spread, that rounding would decide the gains. "
                'Subtract its mean and fit again, or use strategy="margin".'
            )


def _capacity(n_rows: int, rank: int, numbers_a_row: int) -> int:
    most = max(min(PRIMAL_DIRECTIONS // rank, PRIMAL_NUMBERS // numbers_a_row), 64)
    return n_rows if n_rows <= 2 * most else most


def _dual(factors: FactorsOf, kernel: Kernel, rank: int, n_rows: int, most: int, notes: tuple[str, ...]) -> Space:
    posterior = functools.partial(Dual, kernel)
    if n_rows * rank <= DUAL_WHOLE:
        return Space(factors, posterior, n_rows, rank, notes)
    if rank > most:
        notes += (f"A row's classes beyond its {most} likeliest were taken as one.",)
    rank = min(rank, most)
    return Space(factors, posterior, int(DUAL_DIRECTIONS / np.sqrt(rank)), rank, notes)


def _approximate(point: Point, x: Matrix, n: float, n_rows: int, rank: int) -> Space:
    prior, program = point.prior, point.prior.program
    sample = x[np.linspace(0, x.shape[0] - 1, min(x.shape[0], 1024)).astype(int)]
    nodes = equally_weighted(sample)
    states = softmax(log_joint(point, nodes), axis=1) if program.generative else np.zeros(0)
    if isinstance(point.path, Exponential):
        kernel = mixture.kernel(point, point.path, sample, states, n)
        note = "Each component was taken to be known as well as if its rows were labeled."
        return _dual(kernel.factors, kernel.between, rank, n_rows, DUAL_RANK - 1, (note,))
    probes = signs(4, prior.size)
    precision = from_probes(probes * np.asarray(prior_times(prior_curvature(point), point.u, probes)))[0]
    if program.generative:
        some = slice(None, None, -(-len(states) // 256))
        squares = sum(np.square(block).sum(0) for block in scores(point, nodes.take(some), states[some]))
        precision += n * squares / len(states[some])
    # Coordinates that share a column of the sketch have random signs, so inner products are right on average.
    column = np.random.default_rng(0).permutation(prior.size) % SKETCH
    sketch = csr_array((probes[0] / np.sqrt(np.maximum(precision, 1 / WIDEST)), (np.arange(prior.size), column)))

    def products(pair: Pairing, first: Factors, second: Factors) -> np.ndarray:
        return pair.directions(first.e, second.e)

    notes = ["The precision from the prior and the unlabeled rows was replaced by its diagonal."]
    if prior.size > SKETCH:
        notes.append(f"The parameters were sketched to {SKETCH:,} coordinates.")
    most = rank if program.regression else 1
    return _dual(functools.partial(_written_out, sketch=sketch), products, rank, n_rows, most, tuple(notes))


def _written_out(
    point: Point, x: Matrix, directions: np.ndarray, responses: np.ndarray, sketch: Matrix | None = None
) -> Factors:
    if point.prior.program.regression and directions.shape[1] > RESPONSE_RANK:
        starts = range(0, max(len(directions), 1), 64)
        parts = [slice(start, start + 64) for start in starts]
        spans = [
            _leading(_scores(point, x[part], directions[part], responses[part], sketch), _rank(point)) for part in parts
        ]
        return explicit(np.concatenate(spans))
    return explicit(_scores(point, x, directions, responses, sketch))


def _leading(g: np.ndarray, rank: int) -> np.ndarray:
    """For each row, the `rank` directions that keep most of GᵀG."""
    _, values, vectors = np.linalg.svd(g, full_matrices=False)
    return values[:, :rank, None] * vectors[:, :rank]


def _scores(
    point: Point, x: Matrix, directions: np.ndarray, responses: np.ndarray, sketch: Matrix | None
) -> np.ndarray:
    """(rows, directions, coordinates)."""
    n, r, states = directions.shape
    directions = directions.reshape(-1, states)
    g = np.zeros((n * r, point.prior.size if sketch is None else sketch.shape[1]))
    if n:
        nodes = equally_weighted(x).take(np.repeat(np.arange(n), r))
        kept = np.arange(n * r)
        if point.prior.program.regression:
            nodes = nodes._replace(values={LABEL: responses.reshape(-1, 1)})
            kept = np.flatnonzero(directions.sum(1) > RARE**0.5)
        done = 0
        for block in scores(point, nodes.take(kept), directions[kept]):
            g[kept[done : done + len(block)]] = block if sketch is None else block @ sketch
            done += len(block)
    return g.reshape(n, r, g.shape[1])
