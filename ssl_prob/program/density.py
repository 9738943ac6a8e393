"""The log density of one site, with missing values integrated out."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ssl_prob.program.trace import Message, core, in_numpyro, observation

MULTINOMIAL = (dist.MultinomialProbs, dist.MultinomialLogits)
CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
KINKED = (dist.BernoulliLogits, dist.BinomialLogits, dist.GeometricLogits)

# The log probability of a state that the program rules out. Finite, so that 0 * it is 0.
IMPOSSIBLE = -1e30


def log_probs(distribution: dist.Distribution, zero: float | None = None) -> Array:
    """Log probabilities of a categorical or multinomial, with finite gradients at probability 0.

    By default log 0 is the log of the smallest float: a word that no class can produce then
    cancels between the classes.
    """
    if isinstance(distribution, dist.MultinomialLogits | dist.CategoricalLogits):
        logits = jax.nn.log_softmax(distribution.logits)
        return jnp.maximum(logits, IMPOSSIBLE)
    probs = jnp.asarray(distribution.probs, float)
    tiny = jnp.finfo(probs.dtype).tiny
    floored = jnp.log(jnp.maximum(probs, tiny))
    return floored if zero is None else jnp.where(probs > 0, floored, zero)


def off_the_kink(distribution: Any) -> Any:
    """NumPyro writes these smooth densities with |logits|, so their derivatives are wrong at exactly 0."""
    if not isinstance(distribution, KINKED):
        return distribution
    moved = copy.copy(distribution)
    moved.logits = distribution.logits + jnp.where(distribution.logits == 0, 1e-30, 0.0)
    return moved


def multinomial_coefficient(counts: Array) -> Array:
    return gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1)


def site_log_density(site: Message, *, latent: bool = False, gaps: bool = False) -> Array:
    """The site's log density, summed over all its axes. With `gaps`, NaN means not observed."""
    distribution, value = off_the_kink(core(site["fn"])), observation(site)
    with in_numpyro():
        if isinstance(distribution, CATEGORICAL):
            table = log_probs(distribution, IMPOSSIBLE if latent else None)
            # A gap, or a category beyond the table, matches nothing and so says nothing.
            matches = value[..., None] == jnp.arange(table.shape[-1])
            if latent and table.size == matches.size:  # over all the states of a row, a matrix product
                terms = table.reshape(-1) @ matches.reshape(-1).astype(table.dtype)
            else:
                terms = jnp.where(matches, table, 0.0)
        elif isinstance(distribution, MULTINOMIAL):
            # The total is the row's own, whatever the program declared.
            terms = (value * log_probs(distribution)).sum(-1) + multinomial_coefficient(value)
        elif gaps and isinstance(distribution, dist.MultivariateNormal):
            terms = _observed_normal(distribution, value)
        elif gaps and not distribution.event_shape:
            # Fill first: a `where` after `log_prob` alone would leave NaN gradients.
            missing = jnp.isnan(value)
            filled = jnp.where(missing, _interior(distribution, value), value)
            terms = jnp.where(missing, 0.0, distribution.log_prob(filled))
        elif isinstance(distribution, KINKED):
            terms = distribution.log_prob(value)
        else:
            terms = site["fn"].log_prob(site["value"])
    return jnp.sum(terms if site["scale"] is None else terms * site["scale"])


def _interior(distribution: dist.Distribution, like: Array) -> Array:
    support = distribution.support
    if support.is_discrete:
        return jnp.asarray(support.feasible_like(like), float)
    return jax.lax.stop_gradient(dist.biject_to(support)(jnp.zeros_like(like)))


def _observed_normal(normal: dist.MultivariateNormal, value: Array) -> Array:
    """The marginal of the observed coordinates: each gap becomes an independent N(0, 1) at 0."""
    seen = ~jnp.isnan(value)
    both = seen[..., :, None] & seen[..., None, :]
    covariance = jnp.where(both, normal.covariance_matrix, jnp.eye(value.shape[-1]))
    residual = jnp.where(seen, jnp.nan_to_num(value) - normal.loc, 0.0)
    padded = dist.MultivariateNormal(jnp.zeros(value.shape[-1]), covariance)
    return padded.log_prob(residual) + 0.5 * jnp.log(2 * jnp.pi) * (~seen).sum(-1)
