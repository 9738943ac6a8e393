"""Logistic regression."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from ssl_prob.arguments import keep, positive
from ssl_prob.models.scales import column_mean, describe

LOGIT_VARIANCE = 50.0  # of x @ w over the rows, a priori, however many columns there are
MAX_SCALE = 2.5  # of one weight, per unit of its column
INTERCEPT_SCALE = 5.0  # of the logit at the mean row


@dataclass(frozen=True)
class logistic:
    """p(y | x) alone: a weight vector and an intercept for two classes, one of each a class for more.

    With no model of x there is nothing to integrate over, so a gap becomes its column's training mean.

    Args:
        prior_scale: the sd of a normal prior on the weights of the columns as given, and on the
            intercept. By default the prior follows each column's centre and spread.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0, 1.0], [0.3, 0.8], [4.7, 3.1], [5.0, 3.0]], ["a", None, None, "b"]
        >>> sp.fit(sp.models.logistic(), X, y).predict([[4.0, 2.5]]).tolist()
        ['b']
    """

    saved_as = "logistic"

    prior_scale: float | None = None

    one_hot: ClassVar[bool] = True
    fill_gaps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.prior_scale is not None:
            keep(self, prior_scale=positive("prior_scale", self.prior_scale))

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        d = x.shape[1]
        outputs = () if n_classes == 2 else (n_classes,)
        if self.prior_scale is None:
            centre, scale = column_mean(x), weight_scale(x)
        else:
            centre, scale = jnp.zeros(d), jnp.full(d, self.prior_scale)
        w = numpyro.sample("w", dist.Normal(0.0, scale[:, None] if outputs else scale).expand((d, *outputs)).to_event())
        # Centring x in the intercept's prior leaves x @ w in the likelihood, so sparse x stays sparse.
        intercept = numpyro.sample(
            "intercept", dist.Normal(-centre @ w, self.prior_scale or INTERCEPT_SCALE).to_event()
        )
        with numpyro.plate("rows", x.shape[0]):
            logits = x @ w + intercept
            numpyro.sample("y", dist.Categorical(logits=logits) if outputs else dist.Bernoulli(logits=logits), obs=y)


def weight_scale(x: Array) -> Array:
    """The prior sd of each weight.

    A column's unit is its variance over its mean absolute deviation. That is about its sd if it is
    dense, but about half its typical non-zero value if it is sparse, so rare words are not blown up.
    """
    mean, variance, varies = describe(x)
    unit = jnp.where(varies, variance / jnp.where(varies, column_mean(jnp.abs(x - mean)), 1.0), jnp.sqrt(variance))
    effective_columns = jnp.where(varies, variance / unit**2, 0.0).sum()
    return jnp.sqrt(LOGIT_VARIANCE / jnp.maximum(effective_columns, LOGIT_VARIANCE / MAX_SCALE**2)) / unit


@dataclass(frozen=True)
class log_odds:
    """x holds the logits. For a member of "auto" whose features have done the fitting, as a forest's do."""

    saved_as = "log_odds"

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Categorical(logits=x[:, :n_classes]), obs=y)
