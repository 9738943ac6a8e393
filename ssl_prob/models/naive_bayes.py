"""Naive Bayes: given its component, a row's columns (or a document's words) are independent.

Every model takes `components`: how many a class, as one number or one for each class.
`smoothing` is the count added to every outcome; 1 is add-one smoothing.
"""

from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ssl_prob.arguments import keep, positive, wholes
from ssl_prob.errors import ProgramError
from ssl_prob.models.mixture import Components, per_class
from ssl_prob.models.normal import diagonal_variances, means
from ssl_prob.models.scales import column_mean, describe


@dataclass(frozen=True)
class NaiveBayes:
    components: Components = 1
    smoothing: float = 1.0

    def __post_init__(self) -> None:
        keep(self, components=wholes("components", self.components, 1), smoothing=positive("smoothing", self.smoothing))


@dataclass(frozen=True)
class multinomial(NaiveBayes):
    """Word counts, which may be fractional and sparse. A document's length says nothing about its class.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = ["cheap pills", "cheap watches", "the meeting notes", "the meeting moved"], ["a", None, None, "b"]
        >>> sp.fit(sp.models.multinomial(), X, y).predict(["notes of the meeting"]).tolist()
        ['b']
    """

    saved_as = "multinomial"

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        mixture = per_class(self.components, n_classes)
        prior = dist.Dirichlet(jnp.full(x.shape[1], 1 + self.smoothing))
        probs = numpyro.sample("probs", prior.expand([mixture.size]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            c = mixture.component(y)
            # NumPyro's own check would reject fractional counts.
            numpyro.sample("x", dist.MultinomialProbs(probs[c], x.sum(-1), validate_args=False), obs=x)


@dataclass(frozen=True)
class bernoulli(NaiveBayes):
    """Columns of 0 and 1, dense or sparse.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[1, 0, 0], [1, 0, 1], [0, 1, 1], [0, 1, 0]], ["a", None, None, "b"]
        >>> sp.fit(sp.models.bernoulli(), X, y).predict([[0, 1, 1]]).tolist()
        ['b']
    """

    saved_as = "bernoulli"

    one_hot = True

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        mixture = per_class(self.components, n_classes)
        prior = dist.Beta(1 + self.smoothing, 1 + self.smoothing)
        probs = numpyro.sample("probs", prior.expand([mixture.size, x.shape[1]]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("x", dist.Bernoulli(probs[mixture.component(y)]).to_event(1), obs=x)


@dataclass(frozen=True)
class poisson(NaiveBayes):
    """Counts, dense or sparse, whose totals also tell the classes apart. Rates shrink towards the column's mean.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[5, 0, 1], [4, 1, 0], [0, 6, 2], [1, 5, 3]], ["a", None, None, "b"]
        >>> sp.fit(sp.models.poisson(), X, y).predict([[0, 4, 2]]).tolist()
        ['b']
    """

    saved_as = "poisson"

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        mixture = per_class(self.components, n_classes)
        prior = dist.Gamma(1 + self.smoothing, self.smoothing / (column_mean(x) + 1 / x.shape[0]))
        rate = numpyro.sample("rate", prior.expand([mixture.size, x.shape[1]]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("x", dist.Poisson(rate[mixture.component(y)]).to_event(1), obs=x)


@dataclass(frozen=True)
class mixed(NaiveBayes):
    """Gaussian numeric columns beside categorical ones.

    `levels` is each column's number of categories, coded from 0, or 0 for a numeric column.
    One number stands for every column. A data frame's own categories fill it in.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0, 0], [0.3, 1], [4.7, 1], [5.0, 2]], ["a", None, None, "b"]
        >>> sp.fit(sp.models.mixed(levels=(0, 3)), X, y).predict([[4.0, 2]]).tolist()
        ['b']
    """

    saved_as = "mixed"

    levels: int | tuple[int, ...] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        keep(self, levels=wholes("levels", self.levels))

    def for_columns(self, levels: tuple[int, ...]) -> Self:
        """The model for a table whose columns have these numbers of categories (0 if numeric)."""
        given = self._levels(len(levels))
        return replace(self, levels=tuple(found or stated for found, stated in zip(levels, given, strict=True)))

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        mixture, levels = per_class(self.components, n_classes), self._levels(x.shape[1])
        numeric = np.flatnonzero(levels == 0)
        if len(numeric):
            columns = describe(x[:, numeric])
            mean, variance = means(columns, mixture.size), diagonal_variances(columns, mixture.size, x.shape[0])
        tables = {}  # columns with equally many categories share a site
        for size in np.unique(levels[levels > 1]).tolist():
            prior = dist.Dirichlet(jnp.full((mixture.size, np.sum(levels == size), size), 1 + self.smoothing))
            tables[size] = numpyro.sample(f"probs_{size}", prior.to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            c = mixture.component(y)
            if len(numeric):
                numpyro.sample("x", dist.Normal(mean[c], jnp.sqrt(variance)[c]).to_event(1), obs=x[:, numeric])
            for size, probs in tables.items():
                codes = jnp.nan_to_num(x[:, levels == size], nan=-1).astype(int)  # a gap is no category
                numpyro.sample(f"x_{size}", dist.Categorical(probs[c]).to_event(1), obs=codes)

    def _levels(self, n_columns: int) -> np.ndarray:
        if isinstance(self.levels, tuple) and len(self.levels) != n_columns:
            raise ProgramError(f"levels has {len(self.levels)} entries, but X has {n_columns} columns. Give one each.")
        return np.broadcast_to(self.levels, n_columns)


@dataclass(frozen=True)
class categorical(mixed):
    """Categorical columns only. For an array of codes 0, 1, ..., `levels` says how many there are.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0, 0], [0, 1], [2, 1], [2, 2]], ["a", None, None, "b"]
        >>> sp.fit(sp.models.categorical(levels=3), X, y).predict([[2, 2]]).tolist()
        ['b']
    """

    saved_as = "categorical"

    def __call__(self, x: Array, y: Array | None = None, n_classes: int = 2) -> None:
        numeric = np.flatnonzero(self._levels(x.shape[1]) == 0)
        if len(numeric):
            raise ProgramError(
                f"Column {numeric[0]} is numeric, so its categories are not known. Say how many there are with "
                "categorical(levels=...), pass a data frame of categories, or use mixed()."
            )
        super().__call__(x, y, n_classes)
