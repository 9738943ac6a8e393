"""Gaussian classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from ssl_prob.arguments import keep, one_of, whole, wholes
from ssl_prob.models.mixture import Components, between_classes, per_class
from ssl_prob.models.scales import Columns, correlation, describe

COVARIANCES = ("tied", "spherical", "diag", "full", "pooled", "low_rank")

MEAN_SCALE = 3.0  # prior sd of a component's mean, in sds of the column
WITHIN = 0.25  # prior mode of a component's variance, as a fraction of the column's
PRIOR_ROWS = 4.0  # how many rows the prior on one variance is worth
PINNED = 100.0  # a prior worth this many times the data holds a variance in place

Noise = Callable[[Array, Array], dist.Distribution]  # each row's mean and component -> p(x | component)


@dataclass(frozen=True)
class gaussian:
    """Each class is a Gaussian, or a mixture of them. Missing values are integrated out.

    Args:
        covariance: "tied" (one matrix for all components), "spherical" (one variance a component,
            in units of each column's own), "diag", "full", "pooled" (a matrix a component, drawn
            towards half the covariance of all rows) or "low_rank" (one matrix: `rank` factors plus a diagonal).
        components: how many a class, as one number or one for each class. With `shared`, how many in all.
        shared: the classes share the components, and each component has its own class probabilities.
        rank: the number of factors of "low_rank".

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0, 1.0], [0.3, 0.8], [4.7, 3.1], [5.0, 3.0]], ["a", None, None, "b"]
        >>> sp.fit(sp.models.gaussian("tied"), X, y).predict([[4.0, 2.5]]).tolist()
        ['b']
    """

    saved_as = "gaussian"

    covariance: str = "tied"
    components: Components = 1
    shared: bool = False
    rank: int = 8

    one_hot: ClassVar[bool] = True

    def __post_init__(self) -> None:
        one_of("covariance", self.covariance, COVARIANCES)
        components = (
            whole("With shared=True, components", self.components, 2)
            if self.shared
            else wholes("components", self.components, 1)
        )
        keep(self, components=components, shared=bool(self.shared), rank=whole("rank", self.rank, 1))

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        columns = describe(x)
        if self.shared and isinstance(self.components, int):
            mixture = between_classes(self.components, n_classes)
        else:
            mixture = per_class(self.components, n_classes)
        mean = means(columns, mixture.size)
        noise = self._noise(x, columns, mixture.size)
        with numpyro.plate("rows", x.shape[0]):
            c = mixture.component(y)
            numpyro.sample("x", noise(mean[c], c), obs=x)

    def _noise(self, x: Array, columns: Columns, size: int) -> Noise:
        n, d = x.shape
        if self.covariance == "diag":
            variance = diagonal_variances(columns, size, n)
            return lambda loc, c: dist.Normal(loc, jnp.sqrt(variance)[c]).to_event(1)
        if self.covariance == "spherical":
            # The likelihood may not read the columns' variances from x, so a pinned site carries them.
            unit = variances("unit", columns.variance, PINNED * n)
            spread = variances("spread", jnp.full(size, WITHIN), PRIOR_ROWS)
            return lambda loc, c: dist.Normal(loc, jnp.sqrt(spread[:, None] * unit)[c]).to_event(1)
        if self.covariance == "low_rank":
            matrix = factor_covariance(x, columns, min(self.rank, d))
        elif self.covariance == "pooled":
            sd = jnp.sqrt(columns.variance)
            total = (0.7 * correlation(x, columns) + 0.3 * jnp.eye(d)) * jnp.outer(sd, sd)
            # At the whole covariance the means would merge. A row lifts its own density by about d² / (2 · rows)
            # nats, so on wide data a weaker prior would hold every row in the class that it started in.
            matrix = covariances(jnp.broadcast_to(total / 2, (size, d, d)), 2 * d + 2 + d**2 // 4)
        else:
            shape = (d, d) if self.covariance == "tied" else (size, d, d)
            matrix = covariances(jnp.broadcast_to(jnp.diag(WITHIN * columns.variance), shape), d + 2)
        tril = jnp.linalg.cholesky(matrix)  # once a component, not once a row
        return lambda loc, c: dist.MultivariateNormal(loc, scale_tril=tril if tril.ndim == 2 else tril[c])


@dataclass(frozen=True)
class isotropic:
    """One variance for all classes and columns, for "auto". With its own, a wide class takes in all stray vectors."""

    saved_as = "isotropic"

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        columns, mixture = describe(x), per_class(1, n_classes)
        mean, variance = means(columns, n_classes), variances("variance", WITHIN * columns.variance.mean(), PRIOR_ROWS)
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("x", dist.Normal(mean[mixture.component(y)], jnp.sqrt(variance)).to_event(1), obs=x)


def means(columns: Columns, size: int) -> Array:
    prior = dist.Normal(columns.mean, MEAN_SCALE * jnp.sqrt(columns.variance))
    return numpyro.sample("mean", prior.expand([size, len(columns.mean)]).to_event(2))


def variances(name: str, mode: Array, rows: Array | float) -> Array:
    """Estimated as (sum of squares + rows · mode) / (n + rows)."""
    return numpyro.sample(name, dist.InverseGamma(rows / 2 - 1, rows / 2 * mode).to_event(mode.ndim))


def diagonal_variances(columns: Columns, size: int, n_rows: int) -> Array:
    # Left free, a constant column's variance falls with the size of the class, and so favours large classes.
    rows = jnp.where(columns.varies, PRIOR_ROWS, PINNED * n_rows)
    return variances("variance", jnp.tile(WITHIN * columns.variance, (size, 1)), rows)


def covariances(mode: Array, degrees: int) -> Array:
    """Estimated as (scatter + rows · mode) / (n + rows)."""
    rows = degrees + mode.shape[-1] + 1
    return numpyro.sample("covariance", dist.InverseWishart(float(degrees), rows * mode).to_event(mode.ndim - 2))


def factor_covariance(x: Array, columns: Columns, rank: int) -> Array:
    """F Fᵀ + diagonal. Centring F on the principal components fixes its rotation and avoids the saddle at 0."""
    sd = jnp.sqrt(columns.variance)[:, None]
    strength, direction = jnp.linalg.eigh(correlation(x, columns))
    principal = direction[:, -rank:] * jnp.sqrt(jnp.maximum(strength[-rank:], 0.0))
    factors = numpyro.sample("factors", dist.Normal(0.5 * sd * principal, 0.25 * sd).to_event(2))
    return factors @ factors.T + jnp.diag(variances("variance", WITHIN * columns.variance, PRIOR_ROWS))
