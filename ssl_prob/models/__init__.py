"""Built-in models. Each is an ordinary NumPyro program, written as a frozen callable dataclass."""

from ssl_prob.models.linear import logistic
from ssl_prob.models.naive_bayes import bernoulli, categorical, mixed, multinomial, poisson
from ssl_prob.models.normal import gaussian

__all__ = ["bernoulli", "categorical", "gaussian", "logistic", "mixed", "multinomial", "poisson"]
