"""From information to risk, for NumPy and JAX arrays alike."""

from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array

Square = TypeVar("Square", np.ndarray, Array)  # (parameters, parameters)


class Sample(NamedTuple):
    """What a risk is computed for. `weight` is λ."""

    n_labeled: float
    n_unlabeled: float
    weight: float = 1.0
    prior: bool = False


def expected_hessian(marginal: Square, conditional: Square, sample: Sample) -> Square:
    """H = n_l I_joint + λ n_u I_marginal, without the prior."""
    return sample.n_labeled * (marginal + conditional) + sample.weight * sample.n_unlabeled * marginal


def covariance(inverse: Square, marginal: Square, sample: Sample) -> Square:
    """H⁻¹ V H⁻¹, where the score's variance V = H - λ(1 - λ) n_u I_marginal."""
    return inverse - sample.weight * (1 - sample.weight) * sample.n_unlabeled * inverse @ marginal @ inverse


def excess_risk(covariance: Square, conditional: Square) -> Square:
    """R = ½ tr(covariance · I_conditional)."""
    return 0.5 * (covariance * conditional).sum()
