"""The parameters that a program would get if every row were labeled, whether or not any model is right.

With g = ∇ log p(row, class | α) and ĝ its mean under the predictions, they solve

    ∇ log p(α) + λ Σ over all rows of ĝ + Σ over the labeled rows of w (g − λ ĝ) = 0

So they maximise a sum of log densities, in which each class of each row has a weight. To first order the error is
H⁻¹ times that of a total, whose range `draws.py` gives. λ is chosen to make it small (Angelopoulos et al., 2023).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp
from scipy.optimize import minimize
from scipy.special import log_softmax, ndtri, softmax

from ssl_prob.errors import ProgramError
from ssl_prob.estimation.draws import Range, margin_above
from ssl_prob.estimation.totals import Known
from ssl_prob.inference.estimate import Settings, estimate
from ssl_prob.inference.hierarchy import misleading_modes
from ssl_prob.information.dense import scaled_eigen, whitener
from ssl_prob.information.quantities import quantities_of
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import likely_cause
from ssl_prob.program.densities.paths import General, PathCoefficients, by_class
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool, coefficients
from ssl_prob.program.prior import Prior, constrain, prior_of, unconstrain
from ssl_prob.program.rows import chunk_size, each_chunk
from ssl_prob.program.site_density import IMPOSSIBLE
from ssl_prob.program.trace import LABEL
from ssl_prob.runtime.blocks import chunked, total
from ssl_prob.runtime.compiling import jit

OTHER_ROWS = 2**13  # unlabeled ones, which stand for the rest in H and in the size of a surprise
MOST_NUMBERS = 2**26  # in the scores of the rows that are looked at
SCORE_NUMBERS = 2**22  # in those of one chunk
MAX_STEPS = 500
AIM, NEAR = 1e-4, 0.03  # distances from the maximum, in the standard errors that every label would give
DOUBT = 0.001  # of a row's probabilities, which is spread over all classes
MISSED = 2.0  # times what the draws show of the variance that is expected of all rows, before a range is widened
UNCHECKED = 1e-3  # of an entry's variance, which may come from directions that no label bears on
MET = 3  # draws, which can be expected among the rows whose predictions are tapered
SETTLED = 0.1  # a change of λ that is not worth solving again for


class Responses(NamedTuple):
    """The number that each class stands for, where the program is a regression."""

    shared: np.ndarray  # rising, if there is an `own`
    own: np.ndarray | None = None  # (rows,): that of a last class, which is the row's label

    def of(self, rows: np.ndarray) -> np.ndarray:
        """(rows, classes)."""
        shared = np.broadcast_to(self.shared, (len(rows), len(self.shared)))
        return shared if self.own is None else np.c_[shared, np.nan_to_num(self.own[rows], nan=self.shared[0])]

    def log_widths(self) -> np.ndarray:
        """(classes,): what turns a density at each into a probability."""
        if self.own is None:
            return np.zeros(len(self.shared))
        return np.r_[np.log(np.gradient(self.shared)), -np.inf]

    def within(self, rows: np.ndarray) -> "Responses":
        return self if self.own is None else self._replace(own=self.own[rows])


class Equation(NamedTuple):
    prior: Prior
    pool: Pool
    responses: Responses | None

    @property
    def log_widths(self) -> np.ndarray | float:
        return 0.0 if self.responses is None else self.responses.log_widths()


class Solution(NamedTuple):
    names: list[str]
    values: Range
    spread: np.ndarray  # over the rows, of N times a row's influence. With n plain labels the error is spread / √n


class Expansion(NamedTuple):
    """Around u, on the rows that are looked at."""

    hessian: np.ndarray
    scores: np.ndarray  # (rows, classes, parameters)
    p: np.ndarray  # (rows, classes): the program's own p(y | x)


def solution_of(pool: Pool, known: Known, responses: Responses | None, tail: float, seed: int) -> Solution:
    """With no label that stands for any row, the estimate is the predictions' and every range is all of the line."""
    equation = Equation(prior_of(pool.path.program, pool.x), pool.weighted, responses)
    equation.prior.require_parameters()
    weights = known.weights
    expected = known.expected
    u = _start(equation, known, weights, seed)
    known = known._replace(p=_tapered(equation, known, u))
    rows, stands_for = _looked_at(equation, known, weights, seed)
    part = Known(known.sample and known.sample.on(rows), known.likelihood[rows], known.p[rows])

    def weighed(scale: float) -> np.ndarray:
        return scale * (1 - weights)[:, None] * known.p + weights[:, None] * expected

    def expansion(u: np.ndarray, scale: float) -> Expansion:
        return _expansion(equation, rows, weighed(scale)[rows] * stands_for[:, None], u)

    scale = 0.0
    around = expansion(u, scale)
    for attempt in range(2):
        wanted = _best_scale(around, part, weights[rows])
        if attempt and abs(wanted - scale) < SETTLED:
            break
        # Large weights below zero can leave no maximum. Those of the labels alone are all above.
        for tried in (wanted, wanted / 2, 0.0):
            if (found := _maximum(equation, weighed(tried), u, around.hessian)) is not None:
                break
        else:
            raise ValueError(
                "The program's fit to these labels does not converge. Give each parameter a proper, smooth prior."
            )
        u = found
        scale = tried
        around = expansion(u, scale)
    return _ranges(equation, u, around, part, weights[rows], stands_for, scale, tail)


def _looked_at(equation: Equation, known: Known, weights: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Every row with a weight or a part in the draws, and a sample of the others; and how many rows each stands for."""
    needed = weights > 0
    if known.sample is not None:
        needed |= known.sample.touched
    others = np.flatnonzero(~needed)
    sampled = others if len(others) <= OTHER_ROWS else np.random.default_rng(seed).choice(others, OTHER_ROWS, False)
    rows = np.union1d(np.flatnonzero(needed), sampled)
    if len(rows) * known.p.shape[1] * equation.prior.size > MOST_NUMBERS:
        raise ValueError(
            f"The ranges of {equation.prior.size:,} parameters need a score for each of {known.p.shape[1]} classes in "
            f"{len(rows):,} rows, which takes too much memory. Give `of` a program that names fewer columns."
        )
    return rows, np.where(needed[rows], 1.0, len(others) / max(len(sampled), 1))


def _start(equation: Equation, known: Known, weights: np.ndarray, seed: int) -> np.ndarray:
    """The usual fit to the rows with a weight, which knows where to start. A row with no class gets a drawn one."""
    prior, pool, responses = equation
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.permutation(np.flatnonzero(weights > 0))[:OTHER_ROWS])
    with np.errstate(divide="ignore"):
        logits = np.log(Known(None, known.likelihood[rows], known.p[rows]).expected)
    codes = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    labels = Likelihoods(codes if responses is None else responses.of(rows)[np.arange(len(rows)), codes])
    own = pool.take(rows).with_frequency(weights[rows])
    settings = Settings("em" if pool.path.name == "exponential" else "map", tol=1e-7, seed=seed)
    found = estimate(prior, own, labels, settings)
    if not np.isfinite(found.history[-1]):
        raise ValueError(f"The program gives the labeled rows no finite probability. {likely_cause(own)}")
    for mode in misleading_modes(prior, own, labels, settings, found.params, found.converged):
        raise ProgramError(f"{mode.finding} sp.estimate does not integrate effects out, so give their scale a value.")
    return np.asarray(unconstrain(prior, found.params))


def _tapered(equation: Equation, known: Known, u: np.ndarray) -> np.ndarray:
    """The predictions, drawn towards the program's own in the rows where they contradict it most.

    A far row can decide a parameter. If it is mispredicted, the draws are too few to meet it and correct that.
    """
    prior, pool, responses = equation
    if known.sample is None:
        return known.p
    # A row's own label has no probability, so any row's will do.
    shared = None if responses is None else responses.of(np.arange(1))
    logits = pool.map(_log_densities, coefficients(pool.path, constrain(prior, u)), shared)
    log_own = np.maximum(log_softmax(logits + equation.log_widths, axis=1), -1e6)
    divergence = np.maximum(np.vecdot(known.p, np.log(known.p + 1e-300) - log_own), 1e-300)
    most = np.quantile(divergence, max(1 - MET / len(known.sample.rows), 0.5))
    kept = np.minimum(most / divergence, 1)[:, None]
    return kept * known.p + (1 - kept) * np.exp(log_own)


def _maximum(equation: Equation, weights: np.ndarray, u: np.ndarray, hessian: np.ndarray) -> np.ndarray | None:
    """In the units of a Hessian from nearby, BFGS takes few passes over the rows."""
    prior, pool, responses = equation
    pool = pool.plain
    curvatures, vectors, unit = scaled_eigen(hessian)
    root = vectors / np.sqrt(np.maximum(curvatures, 1e-8)) / unit[:, None]
    length = pool.blocks[0].part.stop  # that of every block, with its padding
    values = None if responses is None else responses.of(np.arange(len(pool)))

    def in_chunks(by_row: np.ndarray | None, part: slice, padding: float) -> Array | None:
        return None if by_row is None else chunked(by_row[part], pool.size, padding, float, length)

    padding = 0.0 if responses is None else responses.shared[0]
    blocks = [
        (block.data, in_chunks(values, block.part, padding), in_chunks(weights, block.part, 0.0))
        for block in pool.blocks
    ]

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        point = u + root @ z
        parts = [_slope(prior, pool.path, y, point, x(), own, float(not i)) for i, (x, y, own) in enumerate(blocks)]
        value, slope = (-np.sum(each, axis=0) for each in zip(*parts, strict=True))
        return float(np.nan_to_num(value, nan=np.inf)), np.nan_to_num(slope) @ root

    with np.errstate(all="ignore"):
        found = minimize(loss, np.zeros(len(u)), jac=True, method="BFGS", options={"gtol": AIM, "maxiter": MAX_STEPS})
    return u + root @ found.x if np.abs(found.jac).max() < NEAR and found.fun < 1e300 else None


def _expansion(equation: Equation, rows: np.ndarray, weights: np.ndarray, u: np.ndarray) -> Expansion:
    prior, pool, responses = equation
    x = pool.x[rows]
    size = min(chunk_size(pool.path, x), 1 << max(SCORE_NUMBERS // (len(u) * weights.shape[1]), 8).bit_length() - 1)
    hessian = np.zeros((len(u), len(u)))
    scores = []
    logits = []
    for i, (chunk, n_rows) in enumerate(each_chunk(pool.path, x, size)):
        own = np.pad(weights[i * size : (i + 1) * size], ((0, size - n_rows), (0, 0)))
        y = None if responses is None else responses.of(np.resize(rows[i * size : (i + 1) * size], size))
        terms, curvature, slopes = jax.device_get(_derivatives(prior, pool.path, y, u, chunk, own, float(not i)))
        hessian -= curvature
        scores.append(np.moveaxis(np.where(terms < IMPOSSIBLE / 2, 0.0, slopes), 0, -1)[:n_rows])
        logits.append(terms[:n_rows])
    p = softmax(np.concatenate(logits) + equation.log_widths, axis=1)
    found = Expansion((hessian + hessian.T) / 2, np.concatenate(scores), p)
    if not (np.isfinite(found.hessian).all() and np.isfinite(found.scores).all()):
        raise ValueError(f"The program's score is not finite on some row. {likely_cause(pool)}")
    return found


def _best_scale(around: Expansion, known: Known, weights: np.ndarray) -> float:
    """The λ with the least sum of the parameters' variances, each in units of its own at λ = 0."""
    drawn = (weights > 1) & known.sure.any(1)
    if not drawn.any():
        return float(not known.sure.any())
    basis = whitener(around.hessian)
    influence = around.scores[drawn] @ basis @ basis.T
    noise = weights[drawn] * (weights[drawn] - 1)
    actual, predicted = (np.einsum("nk,nkp->np", p[drawn], influence) for p in (known.sure, known.p))
    actual -= np.average(actual, 0, weights[drawn])
    predicted -= np.average(predicted, 0, weights[drawn])
    unit = np.maximum(noise @ actual**2, 1e-300)
    together = np.sum(noise @ (actual * predicted) / unit)
    return float(np.clip(together / max(np.sum(noise @ predicted**2 / unit), 1e-300), 0, 1))


def _ranges(
    equation: Equation,
    u: np.ndarray,
    around: Expansion,
    known: Known,
    weights: np.ndarray,
    stands_for: np.ndarray,
    scale: float,
    tail: float,
) -> Solution:
    quantities = quantities_of(equation.prior, equation.pool.x)
    jacobian = quantities.jacobian(u)
    values, vectors, unit = scaled_eigen(around.hessian)
    along = np.square(jacobian / unit @ vectors)
    undetermined = ~(along[:, values == 0].sum(1) <= 1e-8 * along.sum(1)) | quantities.steps(u, jacobian)
    basis = whitener(around.hessian)
    inverse = basis @ basis.T
    responses = np.nan_to_num(jacobian @ inverse)
    influence = around.scores @ responses.T
    actual = np.einsum("nk,nkm->nm", known.expected, influence)
    predicted = scale * np.einsum("nk,nkm->nm", known.p, influence)
    believed = (1 - DOUBT) * (scale * known.p + (1 - scale) * around.p) + DOUBT / known.p.shape[1]
    residuals = influence - predicted[:, None]
    margins = np.array([_margin(known, weights, stands_for, sign * residuals, believed, tail) for sign in (-1, 1)])
    if not known.sure.any(1).all():
        undetermined |= _unchecked(around.scores, known, responses)
    low, high = quantities.intervals(u, inverse, np.where(undetermined, np.inf, margins))
    spread = len(equation.pool) * np.sqrt(np.average(np.square(actual - np.average(actual, 0, weights)), 0, weights))
    return Solution(quantities.names, Range(quantities.at(u[None])[0], low, high), spread)


def _unchecked(scores: np.ndarray, known: Known, responses: np.ndarray) -> np.ndarray:
    """A mask of the entries that rest on the predictions alone, as that of a category with no label does."""
    if known.sample is None:
        return np.ones(len(responses), bool)
    every, labeled = (np.tensordot(own, own, ((0, 1), (0, 1))) for own in (scores, scores[known.sure.any(1)]))
    basis = whitener(every)
    values, vectors = np.linalg.eigh(basis.T @ labeled @ basis)
    parts = np.square(responses @ every @ basis @ vectors)
    return parts[:, values < 1e-9].sum(1) > UNCHECKED * parts.sum(1)


def _margin(
    known: Known, weights: np.ndarray, stands_for: np.ndarray, residuals: np.ndarray, believed: np.ndarray, tail: float
) -> np.ndarray:
    """How far above its estimate each entry may lie. A row with no sure class has the worst that its label allows.

    Args:
        residuals: (rows, classes, entries), each class's influence less what was predicted.
        believed: (rows, classes), the probabilities by which a surprise is judged.
    """
    worst = np.where(known.likelihood[..., None] > 0, residuals, -np.inf).max(1)
    undecided = weights @ (worst - np.einsum("nk,nkm->nm", known.expected, residuals))
    if known.sample is None:
        return undecided
    # A surprise stands for many rows, so it is no larger than what so many rows can have.
    largest = np.quantile(np.abs(residuals).max(1), 1 - 1 / len(known.sample.rows), axis=0)
    possible = np.clip(residuals, -largest, largest)
    first, second = (np.einsum("nk,nkm->m", believed, np.maximum(possible, 0) ** power) for power in (1, 2))
    typical = np.broadcast_to(second / np.maximum(first, 1e-300), worst.shape)
    # The draws' spread is too small if they have missed the rows that matter most.
    squares = np.einsum("nk,nkm->nm", believed, possible**2)
    widening = np.sqrt(np.maximum(stands_for @ squares / np.maximum(MISSED * weights @ squares, 1e-300), 1))
    # The few rows that can have more are seldom drawn, so only the predictions speak for them.
    beyond = (stands_for * (weights == 0)) @ np.einsum("nk,nkm->nm", believed, np.square(residuals - possible))
    drawn = widening * margin_above(known.sample, worst, typical, tail, fitted=True)
    return undecided + np.hypot(drawn, ndtri(tail) * np.sqrt(beyond))


def _log_densities(path: General, fixed: PathCoefficients, responses: Array | None, x: Values) -> Array:
    """(rows, classes). `responses` has that shape too, or one row for all."""
    if responses is None:
        return by_class(path.log_joint(fixed, x, {}), path.program.n_classes)

    def at(y: Array) -> Array:
        return logsumexp(path.log_joint(fixed, x, {LABEL: jnp.broadcast_to(y, x.shape[:1])[:, None]}), axis=1)

    return jax.vmap(at, 1, 1)(responses)


def _weighed(weights: Array, terms: Array) -> Array:
    """A class that the program rules out adds nothing."""
    return jnp.vdot(weights, jnp.where(terms < IMPOSSIBLE / 2, 0.0, terms))


@jit
def _slope(
    prior: Prior, path: General, responses: Array | None, u: Array, x: Values, weights: Array, of_prior: float
) -> tuple[Array, Array]:
    """The objective and its gradient, for a block of chunks and so much of the prior."""

    def of_chunk(fixed: PathCoefficients, chunk: tuple[Values, Array | None, Array]) -> Array:
        x, responses, weights = chunk
        return _weighed(weights, _log_densities(path, fixed, responses, x))

    def prepared(u: Array) -> tuple[Array, Array]:
        params = prior.constrain(u)
        return of_prior * prior.log_prob(params), path.coefficients(params)

    (log_prior, fixed), back = jax.vjp(prepared, u)
    value, gradient = total(lambda chunk: jax.value_and_grad(of_chunk)(fixed, chunk), (x, responses, weights))
    return value + log_prior, back((1.0, gradient))[0]


@jit
def _derivatives(
    prior: Prior, path: General, responses: Array | None, u: Array, x: Values, weights: Array, of_prior: float
) -> tuple[Array, Array, Array]:
    """For one chunk and so much of the prior: log densities, Hessian, and scores as (parameters, rows, classes)."""

    def objective(u: Array) -> tuple[Array, Array]:
        params = prior.constrain(u)
        terms = _log_densities(path, path.coefficients(params), responses, x)
        return _weighed(weights, terms) + of_prior * prior.log_prob(params), terms

    (_, terms), along = jax.linearize(jax.grad(objective, has_aux=True), u)
    return terms, *jax.lax.map(along, jnp.eye(len(u)))
