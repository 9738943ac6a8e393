"""`sp.pure`: a program's densities, information and risk as JAX functions."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ssl_prob.api.fisher import require_informative
from ssl_prob.api.fit_program import features_for
from ssl_prob.api.pure_input import checked_params, for_unseen_rows, on_device, traced_matrix
from ssl_prob.arguments import non_negative, whole
from ssl_prob.ensemble.tags import TagsFit
from ssl_prob.errors import ProgramError
from ssl_prob.features.matrix import FeatureMap, Rows
from ssl_prob.inference.fitted import Fit, column_names
from ssl_prob.inference.protocol import is_fitted
from ssl_prob.information import traced
from ssl_prob.information.not_at_random import ONE_WEIGHT
from ssl_prob.information.quantities import entries
from ssl_prob.information.risk import Sample
from ssl_prob.information.summary import WIDE
from ssl_prob.information.traced_nodes import Expectation, expectation_for
from ssl_prob.labels.weights import apply_weights
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.checks.verify import verify
from ssl_prob.program.densities.guide import with_guide
from ssl_prob.program.densities.paths import General
from ssl_prob.program.families import Values
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior, prior_of
from ssl_prob.program.reading.read import read, require_unchanged, specialised
from ssl_prob.program.trace import Model, Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.compiling import jit_with
from ssl_prob.runtime.internals.dtypes import separate_conversions
from ssl_prob.runtime.internals.lapack import marked_unsplit
from ssl_prob.runtime.internals.settings import x64_enabled
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.tracing import is_traced, with_numpy

for _matrices in (traced.Matrices, traced.MatricesNotAtRandom):
    jax.export.register_namedtuple_serialization(_matrices, serialized_name=f"ssl_prob.{_matrices.__name__}")


@in_float64
def pure(
    model: Model | Fit,
    X: Rows,
    n_classes: int = 2,
    *,
    guide: Model | None = None,
    observed: bool = False,
    draws: int | None = None,
    seed: int = 0,
    sample_weight: np.typing.ArrayLike | None = None,
) -> "Pure":
    """A program as JAX functions of its parameters, which compose with `jit`, `grad`, `vmap` and `jax.export`.

    They compute on JAX's default device and in its current precision. Under a transform, risks need float64.

    Args:
        model: a program; or the fit of one, which brings its classes and its way of reading X.
        X: what the program conditions on: p(x) for type 2; covariates, totals and gaps for type 1.
        guide, observed, sample_weight: as in `sp.fisher`.
        draws, seed: use Monte Carlo with this many fixed draws, even where a sum or a quadrature would do.

    Example:
        >>> import jax, numpy as np, ssl_prob as sp
        >>> pure = sp.pure(sp.models.bernoulli(), np.zeros((1, 3)))
        >>> params = {"share": np.array([0.5, 0.5]), "probs": np.array([[0.1, 0.2, 0.1], [0.9, 0.8, 0.9]])}
        >>> with jax.enable_x64(True):
        ...     slope = jax.grad(pure.risk)(params, 100, 1000)
        >>> slope["probs"].shape
        (2, 3)
    """
    draws = None if draws is None else whole("draws", draws, 64)
    seed = whole("seed", seed)
    n_classes = whole("n_classes", n_classes, 2)
    X, _, frequency, _ = apply_weights(X, None, sample_weight)
    if isinstance(model, Fit):
        if guide is not None or n_classes not in (2, model.program.n_classes):
            raise ValueError("A fit brings its own classes and guide. Leave n_classes and guide out.")
        features, pool = model.features, model.pool(X)
    elif isinstance(model, TagsFit):
        raise TypeError("sp.pure takes one program or its fit. Pass the fit of one tag, fit.by_tag[tag].")
    elif getattr(model, "guesses", ()):
        raise TypeError("sp.pure takes one program or its fit, and this fit also reads guesses. Pass the program.")
    elif is_fitted(model) or isinstance(model, str):
        raise TypeError(
            'sp.pure takes one program or its fit. "auto" is a blend, with no parameters of its own: pass a program '
            "such as sp.models.gaussian(), or one of fit.members."
        )
    else:
        model = with_guide(model, guide)
        features = features_for(model, X, frequency)
        x, model = features(X), specialised(model, features.levels)
        program = read(model, x.shape[1], n_classes, features.integer, layout=features.layout)
        pool = bind(program, x, names=column_names(features))
        verify(pool)
    if not len(pool):
        raise ValueError("X has no rows. Give at least one: it shows the columns, and what the program conditions on.")
    prior = prior_of(pool.path.program, pool.x, frequency)
    return Pure(features, pool.with_frequency(frequency), prior, observed, draws, seed)


@dataclass(frozen=True, eq=False, repr=False)
class Pure:
    """What `sp.pure` returns. `params` maps each site to its value on the site's own scale, as `fit.params` does.

    Called plainly, a function raises where it has no answer. Under a transform it cannot, and gives NaN.

    Example:
        >>> import jax, numpy as np, ssl_prob as sp
        >>> pure = sp.pure(sp.models.bernoulli(), np.zeros((1, 1)))
        >>> params = {"share": np.array([0.5, 0.5]), "probs": np.array([[0.25], [0.75]])}
        >>> [round(p, 2) for p in jax.jit(pure.predict_proba)(params, np.ones((1, 1)))[0].tolist()]
        [0.25, 0.75]
    """

    _features: FeatureMap
    _pool: Pool
    _double: Prior  # only its supports are used
    _observed: bool
    _draws: int | None
    _seed: int

    @property
    def names(self) -> list[str]:
        """The unconstrained coordinates, in the order of the matrices' axes."""
        return list(entries(dict(zip(self._double.program.parameters, self._double.shapes, strict=True))))

    @property
    def method(self) -> str:
        """How expectations are taken: "exact sum", "quadrature", "Monte Carlo" or "observed"."""
        return self._expectation.method

    def log_joint(self, params: Mapping[str, Tree], X: Rows) -> Array:
        """(rows, classes): log p(x, y) for type 1, log p(y | x) for type 2, and with a guide the lower bound."""
        return self._of_rows(traced.log_joint_by_class, params, X)

    def predict_proba(self, params: Mapping[str, Tree], X: Rows) -> Array:
        """(rows, classes): p(y | x)."""
        return self._of_rows(traced.probabilities, params, X)

    def information(self, params: Mapping[str, Tree]) -> traced.Matrices | traced.MatricesNotAtRandom:
        """`joint`, `marginal` and `conditional`, as in `sp.fisher`; with a site `labeled`, also `observed_data`."""
        expectation = replace(self._expectation, prior=self._prior)
        with separate_conversions():
            matrices = _information(expectation, checked_params(self._double.program, params))
        missed = " Or the grid misses part of p(x), as it may in a heavy tail: pass draws=16384 to sp.pure."
        _require_answer(matrices.joint, missed * bool(expectation.points))
        return matrices

    def risk(
        self,
        params: Mapping[str, Tree],
        n_labeled: ArrayLike,
        n_unlabeled: ArrayLike = 0,
        *,
        unlabeled_weight: ArrayLike = 1,
    ) -> Array:
        """The expected excess log loss, without the prior; infinite if these rows leave a prediction undetermined."""
        return self._of_sample(traced.risk, params, n_labeled, n_unlabeled, unlabeled_weight)

    def equivalent_labels(
        self,
        params: Mapping[str, Tree],
        n_labeled: ArrayLike,
        n_unlabeled: ArrayLike,
        *,
        unlabeled_weight: ArrayLike = 1,
    ) -> Array:
        """How many labeled rows alone give the same risk."""
        return self._of_sample(traced.equivalent_labels, params, n_labeled, n_unlabeled, unlabeled_weight)

    def __repr__(self) -> str:
        shapes = self._double.program.parameters
        return f"JAX functions of the sites {', '.join(f'{name}{list(shape)}' for name, shape in shapes.items())}"

    def _of_rows(self, function: Callable[..., Array], params: Mapping[str, Tree], X: Rows) -> Array:
        if self._double.program.regression:
            raise ValueError("This program is a regression, so it has no classes. Use information and risk.")
        x: Values
        if unseen := is_traced(X):
            path, x = for_unseen_rows(self._pool.path), traced_matrix(self._features, X)
        else:
            pool = self._bound(X)
            path, x = pool.path, on_device(pool)
        if x.shape[0] == 0:
            return jnp.zeros((0, path.program.n_classes))
        with separate_conversions():
            found = _on_rows(function, unseen, self._prior, path, checked_params(path.program, params), x)
        _require_answer(found, " Or a row has no density there, or has a gap in a column that no site observes.")
        return found

    def _of_sample(self, function: Callable[..., Array], params: Mapping[str, Tree], *given: ArrayLike) -> Array:
        if not x64_enabled():
            if is_traced(given) or any(map(is_traced, jax.tree.leaves(params))):
                raise ValueError(
                    "A risk needs float64, since in float32 it can be wrong in every digit. Put the whole transform "
                    'under `with jax.enable_x64(True):`, or call jax.config.update("jax_enable_x64", True) first.'
                )
            return jnp.asarray(self._in_float64(function, params, *given))
        named = zip(("n_labeled", "n_unlabeled", "unlabeled_weight"), given, strict=True)
        counts = [jnp.asarray(n if is_traced(n) else non_negative(name, n), float) for name, n in named]
        if any(count.ndim for count in counts):
            raise ValueError("n_labeled, n_unlabeled and unlabeled_weight are single numbers. For many, use jax.vmap.")
        if self._double.program.indicator and (is_traced(given[2]) or given[2] != 1):
            raise ProgramError(ONE_WEIGHT)
        return _for_counts(function, self.information(params), *counts)

    @in_float64
    def _in_float64(self, function: Callable[..., Array], params: Mapping[str, Tree], *given: ArrayLike) -> float:
        return float(self._of_sample(function, params, *given))

    @property
    def _prior(self) -> Prior:
        return self._double if x64_enabled() else self._single

    @functools.cached_property
    @with_numpy
    def _single(self) -> Prior:
        in_float64(require_unchanged)(self._double.program)
        return prior_of(self._double.program, self._pool.x, self._pool.frequency)

    @in_float64
    def _bound(self, X: Rows) -> Pool:
        x, path = self._features.for_prediction(X), self._pool.path
        return bind(path.program, x, np.asarray(path.origin), names=self._pool.names)

    @functools.cached_property
    @in_float64
    def _expectation(self) -> Expectation:
        prior = self._double
        if prior.program.call.guide is not None:
            raise ProgramError(
                "With a guide the density is only a lower bound, so the information and its gradient are not the "
                "model's. sp.fisher approximates the information, with the guide held as it is."
            )
        prior.require_parameters()
        if prior.size > WIDE:
            raise ValueError(
                f"The program has {prior.size:,} parameters, and sp.pure forms the information of at most {WIDE:,}. "
                "sp.fisher gives the risk of a wider one, without a matrix."
            )
        require_unchanged(prior.program)
        require_informative(self._pool, self._observed)
        return expectation_for(prior, self._pool, self._observed, self._draws, self._seed)


@with_numpy
def _has_nan(result: Array) -> bool:
    return bool(np.isnan(np.asarray(result)).any())


def _require_answer(result: Array, other_cause: str) -> None:
    if not is_traced(result) and _has_nan(result):
        raise ValueError(
            "The program has no finite answer at these parameters. Check that they lie inside their supports, on each "
            f"site's own scale: positive scales, probabilities that sum to 1.{other_cause}"
        )


@contextlib.contextmanager
def _for_any_device() -> Iterator[None]:
    """The products are exact because an accelerator would otherwise keep three digits of float32."""
    with jax.default_matmul_precision("highest"), marked_unsplit():
        yield


# Each of these is traced once for a shape, which is when the program's function is called again.


@jit_with(small=0, static=2)
def _on_rows(
    function: Callable[..., Array], unseen: bool, prior: Prior, path: General, params: Params, x: Tree
) -> Array:
    in_float64(require_unchanged)(path.program)
    with _for_any_device():
        sound = traced.in_support(prior, params) & (traced.sound_rows(path, x)[:, None] if unseen else True)
        return function(path, params, x) * jnp.where(sound, 1.0, jnp.nan)


@jit_with(small=0)
def _information(expectation: Expectation, params: Params) -> traced.Matrices | traced.MatricesNotAtRandom:
    in_float64(require_unchanged)(expectation.path.program)
    with _for_any_device():
        return traced.information(expectation, params)


@jit_with(small=0, static=1)
def _for_counts(function: Callable[..., Array], matrices: traced.Matrices, *counts: Array) -> Array:
    with _for_any_device():
        return function(matrices, Sample(*cast(tuple[float, float, float], counts)))
