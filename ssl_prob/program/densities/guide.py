"""A guide q(z | x, y) stands in for the integral over a row's continuous latents z, by the evidence lower bound:

    L(x, y) = E_q[log p(x, y, z) - log q(z | x, y)] ≤ log p(x, y)

The guide may also have a site y, which is then the classifier q(y | x).
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.special import ndtri

from ssl_prob.program.program import Integrand, Program
from ssl_prob.program.site_density import site_log_density
from ssl_prob.program.trace import LABEL, Call, Message, Model, Params, Supplier, core, in_numpyro, run

DRAWS = 16  # fixed ones, wherever the bound has to be a function of the row
BY_THE_BOUND = "The information is approximated by that of the evidence lower bound, with the guide held as it is."


def with_guide(model: Model, guide: Model | None) -> Model:
    """A program carries its guide as the attribute `guide`."""
    if guide is None:
        return model
    if not callable(guide) or not callable(model):
        raise TypeError(
            f"guide must be a NumPyro function guide(x, y=None) beside one program, not {guide!r} beside {model!r}."
        )
    guided = functools.update_wrapper(functools.partial(model), model)
    vars(guided).update(guide=guide)
    return guided


def run_guide(call: Call, params: Params, x: Array, label: Array, classifies: bool, draw: Supplier) -> dict:
    """Its sample sites, given each row's class. A guide with a site y is called as for unlabeled rows."""

    def fill(site: Message) -> Array | None:
        if site["type"] == "param":
            return jnp.asarray(params[site["name"]]) if site["name"] in params else None
        if site["name"] == LABEL:
            return site["fn"].enumerate_support(expand=False).reshape(-1)[label]
        return None if site["is_observed"] else draw(site)

    sites = replace(call, model=cast(Model, call.guide), label_terms=())(x, None if classifies else label, fill)
    return {name: site for name, site in sites.items() if site["type"] == "sample"}


@dataclass(frozen=True, eq=False)
class Bound:
    """The `Integral` of a guided program."""

    shapes: dict[str, tuple[int, ...]]  # of each latent in one row
    own: tuple[str, ...]  # the parameters that only the guide reads
    classifies: bool  # it has a site y
    cost: int = DRAWS

    @property
    def method(self) -> str:
        classifier = "; its q(y | x) predicts, and has a term of its own for the labels"
        drawn = f"{', '.join(self.shapes)} drawn from the guide: the objective is the evidence lower bound"
        return drawn + classifier if self.classifies else drawn

    def __call__(self, integrand: Integrand) -> Array:
        """L(row, state). The guide's own parameters are held, so that a score is that of the model alone."""
        params = integrand.params | {name: jax.lax.stop_gradient(integrand.params[name]) for name in self.own}
        held = integrand._replace(params=params)

        def at(noise: Params, key: Array) -> Array:
            return self.log_weight(held, functools.partial(_matched, noise, self.drawing(key)))

        return jax.vmap(at)(self._noise, jax.random.split(_key_of(integrand.row), DRAWS)).mean()

    def log_weight(self, integrand: Integrand, draw: Supplier) -> Array:
        """log p(row, state, z) - log q(z | row, y) at one draw of z."""
        program, params, row, state = integrand[:4]
        guide = run_guide(program.call, params, row[None], state[LABEL][None], self.classifies, draw)
        terms = integrand.terms(integrand.sites({name: guide[name]["value"] for name in self.shapes}))
        log_q = sum(site_log_density(guide[name]) for name in self.shapes)
        return sum(map(jnp.sum, terms.values()), jnp.zeros(())) - log_q

    def drawing(self, key: Array) -> Supplier:
        """Reparameterised draws."""
        return lambda site: site["fn"].rsample(jax.random.fold_in(key, list(self.shapes).index(site["name"])))

    def log_classifier(self, program: Program, params: Params, row: Array) -> Array:
        """log q(y | row), for each class."""

        def of_class(label: Array) -> Array:
            sites = run_guide(program.call, params, row[None], label[None], True, self.drawing(jax.random.key(0)))
            return site_log_density(sites[LABEL])

        return jax.vmap(of_class)(jnp.arange(program.n_classes))

    @functools.cached_property
    def _noise(self) -> dict[str, np.ndarray]:
        """Standard normal values in opposite pairs, with a mean of exactly 0 and a variance of exactly 1.

        In up to DRAWS / 2 dimensions they are exactly uncorrelated too, so a quadratic has no error.
        """
        sizes, half = list(map(math.prod, self.shapes.values())), DRAWS // 2
        rng = np.random.default_rng(0)
        lengths = rng.permuted(np.tile(ndtri((np.arange(half, DRAWS) + 0.5) / DRAWS), (sum(sizes), 1)), axis=1).T
        signed = lengths * rng.choice([-1.0, 1.0], lengths.shape)
        blocks = (np.linalg.svd(signed[:, i : i + half], full_matrices=False) for i in range(0, sum(sizes), half))
        noise = np.hstack([u @ vt for u, _, vt in blocks]) * np.sqrt(half)
        return dict(zip(self.shapes, np.split(np.vstack([noise, -noise]), np.cumsum(sizes)[:-1], 1), strict=True))


def bound_of(program: Program) -> Bound | None:
    return None if program.call.guide is None else cast(Bound, program.integral)


def label_terms(program: Program, params: Params, row: Array, state: dict[str, Array]) -> Array:
    """The sites that the program has only `if y is not None`, on a labeled row."""
    sites = run(replace(program.call, label_terms=()), params, row[None], state)
    return sum((site_log_density(sites[name]) for name in program.call.label_terms), jnp.zeros(()))


def _matched(noise: Params, otherwise: Supplier, site: Message) -> Array:
    normal, standard = core(site["fn"]), noise[site["name"]].reshape(site["fn"].shape())
    with in_numpyro():
        if type(normal) is dist.Normal:
            return normal.loc + normal.scale * standard
        if type(normal) is dist.MultivariateNormal:
            return normal.loc + (normal.scale_tril @ standard[..., None])[..., 0]
    return otherwise(site)


def _key_of(row: Array) -> Array:
    """From the row's values, so that its draws are the same wherever it stands and differ from other rows'."""
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(row).astype(jnp.float32), jnp.uint32)
    odd = np.random.default_rng(0).integers(2**32, size=len(row), dtype=np.uint32) | 1
    return jax.random.fold_in(jax.random.key(0), ((bits ^ (bits >> 16)) * odd).sum(dtype=jnp.uint32))
