"""The log density of one site, with missing values integrated out."""

import contextlib
import copy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ssl_prob.program.trace import Message, core, core_support, in_numpyro, observation
from ssl_prob.runtime.internals.distributions import mask_of
from ssl_prob.runtime.internals.hazards import TRUSTED

MULTINOMIAL = (dist.MultinomialProbs, dist.MultinomialLogits)
CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
KINKED = (dist.BernoulliLogits, dist.BinomialLogits, dist.GeometricLogits)
CENSORED = (dist.LeftCensoredDistribution, dist.RightCensoredDistribution, dist.IntervalCensoredDistribution)
MIXTURES = (dist.MixtureGeneral, dist.MixtureSameFamily)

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


def off_the_kink(distribution: dist.Distribution) -> dist.Distribution:
    """NumPyro writes these smooth densities with |logits|, so their derivatives are wrong at exactly 0.

    At a probability of exactly 0, as in `chance * y`, its floor makes second derivatives NaN. A `where` stops them.
    """
    if not isinstance(distribution, (*KINKED, dist.BernoulliProbs)):
        return distribution
    moved = copy.copy(distribution)
    if isinstance(moved, dist.BernoulliProbs):
        moved.probs = jnp.where(moved.probs == 0, 0.0, moved.probs)
        return moved
    moved.logits = distribution.logits + jnp.where(distribution.logits == 0, 1e-30, 0.0)
    return moved


class Unwrapped(NamedTuple):
    """A site's distribution beneath `expand`, `to_event` and `mask`. The rest is shaped like its `log_prob`."""

    distribution: dist.Distribution
    mask: Array | None
    scale: Array | None


def unwrapped(site: Message) -> Unwrapped:
    distribution = site["fn"]
    mask = None
    scale = site["scale"]
    scale = None if isinstance(scale, int | float) and scale == 1 else scale
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        if isinstance(distribution, dist.MaskedDistribution):
            mask = mask_of(distribution) if mask is None else mask & mask_of(distribution)
        elif isinstance(distribution, dist.Independent):
            axes = tuple(range(-distribution.reinterpreted_batch_ndims, 0))
            mask, scale = (None if part is None else jnp.expand_dims(part, axes) for part in (mask, scale))
        distribution = distribution.base_dist
    return Unwrapped(distribution, mask, scale)


def has_density_of(distribution: dist.Distribution, kinds: tuple[type, ...]) -> bool:
    """A subclass may have changed the density."""
    return any(type(distribution).log_prob is kind.log_prob for kind in kinds)  # type: ignore[attr-defined]


def prior_log_density(site: Message) -> Array:
    """Of a site outside the rows' plate."""
    distribution, _, scale = unwrapped(site)
    if site.get("is_observed") and isinstance(distribution, (*CATEGORICAL, *MULTINOMIAL, *KINKED)):
        return site_log_density(site)
    with in_numpyro(validate=isinstance(distribution, MIXTURES)):  # its components' supports may differ
        terms = site["fn"].log_prob(site["value"])
    return jnp.sum(terms if scale is None else terms * site["scale"])


def site_log_density(site: Message, **options: bool) -> Array:
    return jnp.sum(site_terms(site, **options))


@jax.named_scope(TRUSTED)
def site_terms(
    site: Message, *, latent: bool = False, gaps: bool = False, weighted: bool = True, bounded: bool = True
) -> Array:
    """The terms of the site's log density.

    Args:
        gaps: NaN means not observed.
        weighted: apply the site's mask and scale.
        bounded: a value outside the support has no density, whatever the formula gives there.
    """
    distribution, mask, scale = unwrapped(site)
    value = observation(site)
    distribution = off_the_kink(distribution)
    mask = mask if weighted else None
    scale = scale if weighted else None
    # Some densities index with their value.
    dtype = int if jnp.issubdtype(site.get("dtype", jnp.result_type(site["value"])), jnp.integer) else float
    with in_numpyro():
        if mask is not None:  # what is masked may be anything, and a `where` afterwards would leave NaN gradients
            kept = jnp.expand_dims(mask, tuple(range(-distribution.event_dim, 0)))
            value = jnp.where(kept, value, _interior(distribution, value))
        if has_density_of(distribution, CATEGORICAL):
            table = log_probs(distribution, IMPOSSIBLE if latent else None)
            # A gap, or a category beyond the table, matches nothing and so says nothing.
            matches = value[..., None] == jnp.arange(table.shape[-1])
            if latent and table.shape[-1] == matches.size and mask is None and scale is None:
                terms = table.reshape(-1) @ matches.reshape(-1).astype(table.dtype)  # over all states, a matrix product
            else:
                terms = jnp.where(matches, table, 0.0).sum(-1)
        elif has_density_of(distribution, MULTINOMIAL):
            # The total is the row's own, whatever the program declared.
            terms = (value * log_probs(distribution)).sum(-1)
            terms += gammaln(value.sum(-1) + 1) - gammaln(value + 1).sum(-1)
        elif gaps and has_density_of(distribution, (dist.MultivariateNormal,)):
            terms = _observed_normal(distribution, value)
        elif gaps and not distribution.event_shape:
            missing = jnp.isnan(value)
            filled = jnp.where(missing, _interior(distribution, value), value)
            terms = jnp.where(missing, 0.0, _log_prob(distribution, filled.astype(dtype), bounded))
        else:
            terms = _log_prob(distribution, value.astype(dtype), bounded)
    terms = terms if mask is None else jnp.where(mask, terms, 0.0)
    return terms if scale is None else terms * scale


def _log_prob(distribution: dist.Distribution, value: Array, bounded: bool) -> Array:
    """NumPyro's validation would also reject a fractional count, and the 0 of an exponential distribution."""
    support, composite = core_support(distribution), isinstance(distribution, (dist.TransformedDistribution, *MIXTURES))
    if not bounded or distribution.event_shape or (support is dist.constraints.real and not composite):
        return distribution.log_prob(value)
    low, high = getattr(support, "lower_bound", -jnp.inf), getattr(support, "upper_bound", jnp.inf)
    terms = distribution.log_prob(value)
    if isinstance(distribution, dist.BernoulliLogits):  # NumPyro takes a logit of NaN for a certain 0
        terms = jnp.where(jnp.isnan(distribution.logits), jnp.nan, terms)
    if composite and not support.is_discrete:  # its own support may be wider than those of its parts
        with in_numpyro(validate=True):
            terms = jnp.where((value == low) | (value == high) | jnp.isnan(value), terms, distribution.log_prob(value))
    return jnp.where((value < low) | (value > high), -jnp.inf, terms)


def _interior(distribution: dist.Distribution, like: Array) -> Array:
    support = distribution.support
    if support.is_discrete or distribution.event_shape:
        return jnp.asarray(support.feasible_like(like), float)
    return jax.lax.stop_gradient(bijection_of(distribution)(jnp.zeros_like(like)))


def limits_of(distribution: dist.Distribution) -> tuple[Array, Array]:
    """The ends of the support of a site that has one value."""
    support = core_support(distribution)
    low = jnp.asarray(getattr(support, "lower_bound", -jnp.inf), float)
    high = jnp.asarray(getattr(support, "upper_bound", jnp.inf), float)
    return low.reshape(()), high.reshape(())


def typical_value(site: Message) -> Array:
    """Where a site with one value has a density, and no derivatives. A count is above its least, if it can be."""
    distribution = site["fn"]
    value = _interior(distribution, jnp.zeros(distribution.shape()))
    with in_numpyro(), contextlib.suppress(NotImplementedError):
        value = jnp.where(jnp.isfinite(distribution.mean), distribution.mean, value)
    if distribution.support.is_discrete:
        low, high = limits_of(distribution)
        value = jnp.clip(jnp.round(value), low + 1, high)
    return jax.lax.stop_gradient(value)


def before_censoring(site: Message) -> Message:
    """The site without its mask or its censoring."""
    distribution = unwrapped(site).distribution
    with in_numpyro():
        whole = distribution.base_dist if isinstance(distribution, CENSORED) else distribution
        return site | {"fn": whole.expand(site["fn"].batch_shape)}


def has_loose_support(distribution: dist.Distribution) -> bool:
    """NumPyro says that a shifted `HalfNormal`, say, may be any real number."""
    if getattr(type(distribution), "support", None) is not dist.TransformedDistribution.support:
        return False
    domain = distribution.transforms[0].domain
    real = getattr(domain, "base_constraint", domain) is dist.constraints.real
    return real and core_support(distribution.base_dist) is not dist.constraints.real


def bijection_of(distribution: dist.Distribution) -> dist.transforms.Transform:
    """From unconstrained values onto where the distribution has a density."""
    if has_loose_support(base := core(distribution)):
        return dist.transforms.ComposeTransform([dist.biject_to(base.base_dist.support), *base.transforms])
    return dist.biject_to(distribution.support)


def _observed_normal(normal: dist.MultivariateNormal, value: Array) -> Array:
    """The marginal of the observed coordinates: each gap becomes an independent N(0, 1) at 0."""
    seen = ~jnp.isnan(value)
    both = seen[..., :, None] & seen[..., None, :]
    covariance = jnp.where(both, normal.covariance_matrix, jnp.eye(value.shape[-1]))
    residual = jnp.where(seen, jnp.nan_to_num(value) - normal.loc, 0.0)
    padded = dist.MultivariateNormal(jnp.zeros(value.shape[-1]), covariance)
    return padded.log_prob(residual) + 0.5 * jnp.log(2 * jnp.pi) * (~seen).sum(-1)
