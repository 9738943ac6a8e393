"""The risk of a deep generative model, from the diagonals of its informations.

A network has far more weights than rows can be drawn for it. The sampled information is then singular, and its inverse
shows the number of draws rather than the model. Diagonals need one pass over a few rows, and no matrix.
"""

from dataclasses import dataclass

import numpy as np
from jax import Array
from scipy.special import softmax

from ssl_prob.information.curvature import Curvature, prior_curvature
from ssl_prob.information.nodes import MAX_CONDITIONS, drawn
from ssl_prob.information.risk import Sample
from ssl_prob.information.scores import Point, equally_weighted, log_joint, scores
from ssl_prob.information.wide import label_noise
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.frequency import Frequency, representative

GROUPS, DRAWS = 4, 1024


@dataclass(frozen=True, eq=False)
class Diagonal:
    point: Point
    groups: np.ndarray  # (groups, 2, parameters): independent estimates of the marginal and the conditional diagonal
    precision: np.ndarray  # the prior's
    method: str = "matrix-free"

    def risk(self, sample: Sample) -> float:
        return self._risk(self.groups.mean(0), sample)

    def replicates(self, sample: Sample) -> np.ndarray:
        return np.array([self._risk(np.delete(self.groups, i, 0).mean(0), sample) for i in range(len(self.groups))])

    def bias(self, sample: Sample) -> float:
        """Unknown: the error covers the draws, and not what the diagonal leaves out."""
        return 0.0

    def _risk(self, parts: np.ndarray, sample: Sample) -> float:
        """R = ½ Σ I_conditional V / H², which is ½ Σ I_conditional / A when λ = 1."""
        matters = parts[1] > 1e-100
        n_labeled, n_unlabeled, weight, prior = sample
        marginal, conditional = parts[:, matters]
        hessian = prior * self.precision[matters] + n_labeled * (marginal + conditional)
        hessian += weight * n_unlabeled * marginal
        if not hessian.all():
            return np.inf
        return float(np.sum(conditional / hessian * (1 - weight * (1 - weight) * n_unlabeled * marginal / hessian)) / 2)


def diagonal_information(
    point: Point, x: Matrix, observed: bool, draws: int | None, seed: int, frequency: Frequency = None
) -> Diagonal:
    program = point.path.program
    rng = np.random.default_rng(seed)
    n = -(-(draws or DRAWS) // GROUPS)
    x, groups = representative(x, frequency, MAX_CONDITIONS), np.zeros((GROUPS, 2, point.prior.size))
    for group in groups:
        if observed or not program.generative:
            nodes = equally_weighted(x[np.resize(rng.permutation(x.shape[0]), n)])
        else:
            nodes = drawn(point, x, n, rng)
        posterior = softmax(log_joint(point, nodes), axis=1)
        directions = posterior * program.generative, label_noise(posterior, program.n_classes, 1, rng)[0]
        group[:] = [sum(np.square(block).sum(0) for block in scores(point, nodes, d)) / n for d in directions]
    if not np.isfinite(groups).all():
        raise ValueError("The bound's score is not finite at these parameters. Fit again with a smaller learning rate.")
    signs = rng.choice([-1.0, 1.0], point.prior.size)
    return Diagonal(point, groups, np.abs(_prior_times(prior_curvature(point), point.u, signs)))


@jit_with(small=ONCE)
def _prior_times(curvature: Curvature, u: Array, signs: Array) -> Array:
    """For random signs, this has the size of Λ's diagonal if Λ is diagonal, and errs high if not."""
    return curvature.times(curvature.frame.prior.constrain, u)(signs)
