"""Products of two or three columns, and a score test for those that matter."""

from dataclasses import dataclass

import numpy as np

MOST_PRODUCTS = 8
MOST_COLUMNS = 256  # among which pairs are sought
MOST_TRIPLES = 2**17  # columns³ times classes, up to which triples are sought too
CLEARLY = 0.6  # standard errors beyond the largest score that chance is expected to give
NO_COLUMN = -1  # the third factor of a pair


@dataclass(frozen=True, eq=False)
class Damped:
    """Columns in their own units, with far values drawn in so that they do not rule a product. The order is kept."""

    saved_as = "Damped"

    factors: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh(x * self.factors)


def with_products(z: np.ndarray, products: np.ndarray) -> np.ndarray:
    """`products` has the three factors' columns in each of its rows."""
    return np.c_[z, np.where(products == NO_COLUMN, 1.0, z[:, products]).prod(2)]


def interactions(z: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(products, 3): those that predict a class's residuals clearly better than chance allows, best first."""
    width = z.shape[1]
    if not 2 <= width <= MOST_COLUMNS:
        return np.zeros((0, 3), int)
    residuals = residuals - residuals.mean(0)
    residuals = residuals[:, :1] if residuals.shape[1] == 2 else residuals
    families = [[_scored(z, residuals, NO_COLUMN)]]
    if width > 2 and width**3 * residuals.shape[1] <= MOST_TRIPLES:
        families.append([_scored(z[:, :j], residuals * z[:, [j]], j) for j in range(2, width)])
    found = []
    leads = []
    for family in families:
        products, scores = map(np.concatenate, zip(*family, strict=True))
        found.append(products)
        leads.append(scores - np.sqrt(2 * np.log(len(scores) * residuals.shape[1] + 10)))
    lead = np.concatenate(leads)
    best = np.argsort(-lead, kind="stable")[:MOST_PRODUCTS]
    return np.concatenate(found)[best[lead[best] > CLEARLY]]


def _scored(z: np.ndarray, residuals: np.ndarray, third: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of columns, and the largest |Σ r a b| / √Σ (r a b)² that it has for a class."""
    first, second = np.triu_indices(z.shape[1], 1)
    squares = np.square(z)
    scores = np.zeros(len(first))
    for r in residuals.T:
        # Without the floor, rows that are all predicted almost rightly would score by the sign of their tiny errors.
        variance = (squares.T * np.maximum(r**2, r.var() / 4)) @ squares + 1e-12
        scores = np.maximum(scores, (np.abs((z.T * r) @ z) / np.sqrt(variance))[first, second])
    return np.c_[first, second, np.full(len(first), third)], scores


def beyond_linear(z: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What a ridge regression on the columns leaves of the targets."""
    centred = targets - targets.mean(0)
    if z.shape[1] > MOST_COLUMNS:
        return centred
    z = z - z.mean(0)
    return centred - z @ np.linalg.solve(z.T @ z + np.eye(z.shape[1]), z.T @ centred)
