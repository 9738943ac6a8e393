"""The risk that a fit finds the right clusters and gives them the wrong classes.

Fisher information is local, so it does not see this. Only labels name a cluster, and they fail when they favour a swap
of two clusters, or when a cluster has none. Both are too rare to simulate, and so dear that they can be most of a risk.
"""

import itertools
from dataclasses import dataclass

import numpy as np

TINY = 1e-300
RATIOS = np.sinh(np.linspace(-5, 5, 401))  # the grid that log likelihood ratios are rounded to
ANGLES = (np.arange(64) + 0.5) / 64 * np.pi / 2


@dataclass(frozen=True, eq=False)
class Naming:
    """A cluster is a state of the latents: a class, or one of its components."""

    transforms: np.ndarray  # (swaps, angles): Re M(½ + it) at t = ½ tan(angle), for each swap
    swap_losses: np.ndarray  # (swaps,)
    shares: np.ndarray  # (clusters,)
    unlabeled_losses: np.ndarray  # (clusters,)

    def risk(self, n_labeled: float, above: float = 0.0) -> float:
        """The expected loss from those mistakes that cost more than `above`.

        With M(z) = E (p_swapped / p)^z for one label, n labels favour a swap with probability ∫ Mⁿ d(angle) / π.
        That inverts the transform of their log likelihood ratio. For two normal classes it is Craig's formula for
        Φ(-Δ√n / 2).
        """
        swapped = np.mean(self.transforms**n_labeled, axis=1) / 2
        unlabeled = (1 - self.shares) ** n_labeled
        chances, losses = np.r_[swapped, unlabeled], np.r_[self.swap_losses, self.unlabeled_losses]
        return float(chances @ np.where(losses > above, losses, 0.0))


NOTHING_TO_NAME = Naming(np.zeros((0, 1)), np.zeros(0), np.zeros(0), np.zeros(0))


def naming_of(posterior: np.ndarray, weight: np.ndarray, n_classes: int) -> Naming:
    """From p(state | x), of shape (rows, states), on weighted rows that stand for p(x)."""
    owner = np.repeat(np.arange(n_classes), posterior.shape[1] // n_classes)
    p = np.maximum(posterior.reshape(len(posterior), n_classes, -1).sum(2), TINY)
    shares = weight @ posterior
    clusters = np.flatnonzero(shares > 1e-9)
    waves = np.cos(np.outer(RATIOS, np.tan(ANGLES) / 2))

    transforms, swap_losses = [], []
    for first, second in itertools.combinations(clusters, 2):
        if owner[first] == owner[second]:
            continue
        true, exchanged = p[:, owner[[first, second]]], posterior[:, [first, second]]
        swapped = np.maximum((true - exchanged) + exchanged[:, ::-1], TINY)
        ratio = np.log(swapped) - np.log(true)
        bins = np.searchsorted((RATIOS[1:] + RATIOS[:-1]) / 2, ratio.ravel())
        tilted = np.bincount(bins, (weight[:, None] * np.sqrt(true * swapped)).ravel(), len(RATIOS))
        of_other_classes = 1 - weight @ true.sum(1)
        transforms.append(np.clip(of_other_classes + tilted @ waves, 0, 1))
        swap_losses.append(-weight @ (true * ratio).sum(1))

    # The rows of a cluster with no label are taken for another class. They lose at least the surprise of their share.
    log_p = np.log(p)
    lead = log_p - (log_p.sum(1, keepdims=True) - log_p) / (n_classes - 1)
    mistaken = weight @ (posterior * lead[:, owner])
    shares = np.minimum(shares[clusters], 1)
    unlabeled_losses = np.maximum(mistaken[clusters], -shares * np.log(shares))
    return Naming(np.reshape(transforms, (-1, len(ANGLES))), np.array(swap_losses), shares, unlabeled_losses)
