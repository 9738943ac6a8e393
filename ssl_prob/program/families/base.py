"""What a family must say about itself.

    log p(v | state) = ⟨statistics(v), natural⟩ + constant + log_base(v)

A family works on one site's values, flattened to (rows, m), and on parameters stacked over the states. The density is
linear in the coefficients, so its transpose gives the sufficient statistics of the E-step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from scipy.sparse import csr_array

from ssl_prob.program.families.kernels import Pairing, Slopes, Statistic, products
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.sparse import Sparse

Values = Array | Sparse  # (rows, m)
Arrays = tuple[Array, ...]
HostArrays = Sequence[np.ndarray]

FAMILIES: dict[type, "Family"] = {}  # by exact type, since a subclass of a distribution may have changed its density


class Coefficients(NamedTuple):
    natural: Arrays  # (states, m, ...) for each sufficient statistic
    constant: Array  # (states, m): minus the log normaliser, by column so that a gap drops its own


class Family(ABC):
    """One exponential family. A subclass names its `distributions` and writes the abstract methods.

    The defaults suit independent columns with the one statistic v and no base measure. `origin`, of shape (m,), is
    a typical value, from which a family may measure the others to save digits.
    """

    distributions: ClassVar[tuple[type[Distribution], ...]] = ()
    neutral: ClassVar[float] = 0.0  # stands for a gap: as a `centred` value it has no statistics, and no base measure
    sparse: ClassVar[bool] = False  # at an origin of 0, a zero has no statistics and no base measure
    gaps: ClassVar[bool] = True  # a missing value drops out of the density by itself
    correlated: ClassVar[bool] = False  # its statistics include the products of all pairs of columns
    has_location: ClassVar[bool] = False  # values enter only through v - origin
    has_total: ClassVar[bool] = False  # counts, conditional on their sum in each row
    has_codes: ClassVar[bool] = False  # values name categories
    positive: ClassVar[bool] = False  # a value of 0 has no density

    def __init_subclass__(cls) -> None:
        if own := vars(cls).get("distributions"):
            missing = sorted(name for name in Family.__abstractmethods__ if getattr(cls, name) is vars(Family)[name])
            if missing:
                raise TypeError(f"The family {cls.__name__} must define {', '.join(missing)}.")
            FAMILIES.update(dict.fromkeys(own, cls()))

    @abstractmethod
    def parameters(self, distribution: Distribution, shape: tuple[int, ...]) -> Arrays:
        """The parameters in one state, each (m, ...), for a value of this shape."""

    @abstractmethod
    def coefficients(self, parameters: Arrays, origin: Array) -> Coefficients:
        """The natural parameters and the constant, in every state."""

    @abstractmethod
    def means(self, parameters: Arrays, origin: Array) -> Arrays:
        """The expected statistics in every state; with `has_total`, for a total of 1."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, parameters: HostArrays, like: np.ndarray) -> np.ndarray:
        """Values in one state, shaped as the observed values `like` and with their totals."""

    @abstractmethod
    def standardised(self, parameters: HostArrays, values: Matrix) -> Iterator[Statistic]:
        """The statistics, mapped to mean 0 and covariance I in one state. Selection uses them in wide programs."""

    def centred(self, values: Array, origin: Array) -> Array:
        return values

    def statistics(self, values: Values, natural: Arrays) -> tuple[Values, ...]:
        """Of the `centred` values, in the order of `natural`."""
        return (values,)

    def log_base(self, values: Values, member: Array) -> Array:
        """(rows,): the part of the log density that has no parameters, over the columns where `member` is 1."""
        return jnp.zeros(values.shape[0])

    @property
    def has_base(self) -> bool:
        return type(self).log_base is not Family.log_base

    def log_prob(self, natural: Arrays, values: Values) -> Array:
        """(rows, states), without the constant and the base measure."""
        statistics = self.statistics(values, natural)
        terms = [t @ eta.reshape(len(eta), -1).T for t, eta in zip(statistics, natural, strict=True)]
        return sum(terms[1:], terms[0])

    def scale(self, distribution: Distribution) -> Arrays:
        """What is worth holding once, if it turns out to be the same in every state."""
        return ()

    def with_shared_scale(self, parameters: Arrays) -> Arrays:
        """The parameters of all states, with one entry for that `scale`."""
        return parameters

    def n_differing(self, parameters: HostArrays) -> int | None:
        """How many of the `standardised` statistics bear on the odds between these states; None for all."""
        return None

    def fisher_kernel(
        self, pair: Pairing, parameters: HostArrays, first: Slopes, second: Slopes, rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The terms of G A⁻¹ Gᵀ, if component k has parameters of its own, known as well as from `rows[k]` rows."""
        for k, n in enumerate(rows):
            own = [p[k] for p in parameters]
            both = zip(self.standardised(own, first.values), self.standardised(own, second.values), strict=True)
            term = pair.directions(first.a[..., k, None] / n, second.a[..., k, None])
            term *= sum(products(pair, s, t) for s, t in islice(both, self.n_differing(parameters)))
            yield term

    def response_nodes(self, distribution: Distribution) -> tuple[Array, Array]:
        """For a regression's y: values in the support and their weights, each (rows, nodes), that give E[score²]."""
        raise NotImplementedError

    @property
    def has_response_nodes(self) -> bool:
        return type(self).response_nodes is not Family.response_nodes

    def draw_sparse(
        self, rng: np.random.Generator, parameters: HostArrays, shares: np.ndarray, like: csr_array
    ) -> csr_array | None:
        """Rows from the mixture of all states without a dense copy, or None if the family has no way to."""
        return None

    def sample(self, distribution: Distribution, like: Array, key: Array) -> Array:
        """On the general path, one draw shaped as `like` and with its totals."""
        return sample_like(distribution, like, key)


def family_of(distribution: type) -> Family | None:
    """The family of the nearest base class: good for the kind of its values, which a subclass keeps, and no more."""
    return next((FAMILIES[base] for base in distribution.__mro__ if base in FAMILIES), None)


def sample_like(distribution: Distribution, like: Array, key: Array) -> Array:
    """`to_event` over a broadcast parameter declares fewer values than it observes."""
    return distribution.expand(like.shape[: like.ndim - len(distribution.event_shape)]).sample(key)


def flattened(shape: tuple[int, ...], *parameters: ArrayLike) -> Arrays:
    return tuple(jnp.broadcast_to(jnp.asarray(p, float), shape).reshape(-1) for p in parameters)


def mapped(function: Callable[[Array], Array], values: Values) -> Values:
    """An elementwise function. For sparse values it must map 0 to 0."""
    return values.map(function) if isinstance(values, Sparse) else function(values)


def row_sums(values: Values, member: Array) -> Array:
    return (values @ member[:, None])[:, 0]
