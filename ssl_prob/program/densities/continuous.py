"""Integrate a row's continuous latents out: exactly if they are Gaussian, by quadrature if few, or else by Laplace.

Latents that are independent given the row, such as one for each column, are integrated in separate blocks.
"""

import functools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import Transform
from scipy.special import ndtri
from scipy.stats import qmc

from ssl_prob.program.densities import quadrature
from ssl_prob.program.densities.quadrature import Gaussian, LogDensity, Rule
from ssl_prob.program.program import Integrand
from ssl_prob.program.site_density import bijection_of
from ssl_prob.program.trace import LABEL, Message, Supplier, core

MEAN_NODES = 2**12  # for an expectation in more dimensions than quadrature takes


def bijection(site: Message) -> Transform:
    """Of one event at a time, so that its Jacobian has a term for each."""
    return bijection_of(core(site["fn"]))


def unconstrained_shape(site: Message) -> tuple[int, ...]:
    return tuple(bijection(site).inverse_shape(site["fn"].shape()))


def terms_at(integrand: Integrand, shapes: dict[str, tuple[int, ...]], u: Array) -> tuple[dict[str, Array], dict]:
    """Each site's terms as a density of the latents' unconstrained values, which `u` lists, and the sites."""
    pieces = jnp.split(u, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
    free = {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
    sites = integrand.sites(dict.fromkeys(free, lambda site: bijection(site)(free[site["name"]])))
    terms = {name: jnp.ravel(value) for name, value in integrand.terms(sites).items()}
    for name, value in free.items():
        jacobian = bijection(sites[name]).log_abs_det_jacobian(value, sites[name]["value"])
        terms[name] = jnp.concatenate([terms[name], jnp.ravel(jacobian)])
    return terms, sites


def from_prior(names: Collection[str], key: Array) -> dict[str, Supplier]:
    def draw(index: int, site: Message) -> Array:
        return site["fn"].sample(jax.random.fold_in(key, index))

    return {name: functools.partial(draw, index) for index, name in enumerate(names)}


@dataclass(frozen=True, eq=False)
class Continuous:
    shapes: dict[str, tuple[int, ...]]  # of each latent in one row, unconstrained
    coordinates: np.ndarray  # (blocks, dim): where each lies among all of them; -1 pads a smaller block
    owners: dict[str, np.ndarray]  # for each term of a site, its block; `len(coordinates)` if it reads no latent
    gaussian: bool  # given the row and the state

    @property
    def method(self) -> str:
        blocks, dim = self.coordinates.shape
        how = f"by adaptive quadrature with {self.cost} nodes" if self._by_nodes else "by a Laplace approximation"
        size = f"{dim} dimensions" if dim > 1 else f"{dim} dimension"
        if blocks > 1:
            size += f", in each of {blocks} independent blocks"
        return f"{', '.join(self.shapes)} integrated out {'exactly (Gaussian)' if self.gaussian else how} in {size}"

    @property
    def cost(self) -> int:
        dim = self.coordinates.shape[1]
        return len(quadrature.rule(dim).points) if self._by_nodes else 3 if self.gaussian else 4 * dim

    @property
    def _by_nodes(self) -> bool:
        return not self.gaussian and self.coordinates.shape[1] <= quadrature.MAX_DIM

    def __call__(self, integrand: Integrand) -> Array:
        whole = self._by_block(integrand)
        fixed = self._by_block(integrand.held())
        shape = self.coordinates.shape
        f, constant = _latent_part(whole), _latent_part(fixed)
        if self.gaussian:
            around = quadrature.of_quadratic(f, shape)
        elif shape[1] == 1:  # this rule is so fine that moving its nodes would change no derivative
            around = quadrature.at_mode(constant, shape)
        else:
            around = quadrature.at_moving_mode(f, constant, shape)
        if self._by_nodes:
            blocks = jax.nn.logsumexp(quadrature.weighted_nodes(f, constant, around, quadrature.rule(shape[1]))[1], 0)
        else:
            blocks = quadrature.laplace(f, around)
        if shape[0] == 1:
            return blocks[0]
        return blocks.sum() + whole(around.mean)[-1] + jnp.where(_tied(fixed, around.mean), jnp.nan, 0.0)

    def around_label(self, integrand: Integrand, function: Callable[[dict], Array]) -> tuple[Array, Array]:
        """Weights, and a function of the sites, at nodes over the latents that the site y reads."""
        shape = self.coordinates.shape
        f = _latent_part(self._by_block(integrand))
        nodes = quadrature.rule(shape[1]) if shape[1] <= quadrature.MAX_DIM else _sobol(shape[1])
        u, log_w = quadrature.weighted_nodes(f, f, quadrature.at_mode(f, shape), nodes)
        values = jax.vmap(lambda u: function(terms_at(integrand, self.shapes, self._listed(u))[1]))(u)
        return jax.nn.softmax(log_w[:, min(self.owners[LABEL][0], shape[0] - 1)]), values

    def importance(self, integrand: Integrand, key: Array, draws: int) -> tuple[Array, Array]:
        """log p(row, state) by importance sampling, and the share of the prior's draws that have no density.

        Half the draws come from a Student's t at the mode. The others come from the prior, to find any other mode.
        """
        blocks, dim = self.coordinates.shape
        keys = jax.random.split(key, 3)
        whole, prior = self._by_block(integrand), self._by_block(integrand, self.shapes)
        around, df = quadrature.at_mode(_latent_part(whole), (blocks, dim)), max(4.0, dim)
        t = jax.random.normal(keys[0], (draws // 2, blocks, dim))
        t /= jnp.sqrt(jax.random.chisquare(keys[1], df, (draws // 2, blocks, 1)) / df)
        far = jax.vmap(functools.partial(self._drawn, integrand))(jax.random.split(keys[2], draws // 2))
        u = jnp.concatenate([around.mean + jnp.einsum("bij,nbj->nbi", around.root, t), far])
        log_p = jax.vmap(whole)(u)
        log_q = jnp.logaddexp(_log_student(u, around, df), jax.vmap(prior)(u)[:, :-1]) - np.log(2)
        log_w = jnp.nan_to_num(log_p[:, :-1] - log_q, nan=-jnp.inf, posinf=-jnp.inf)
        estimate = (jax.nn.logsumexp(log_w, 0) - np.log(draws)).sum() + whole(around.mean)[-1]
        return estimate, jnp.isnan(log_p[draws // 2 :, :-1]).mean()

    def _drawn(self, integrand: Integrand, key: Array) -> Array:
        sites = integrand.sites(from_prior(self.shapes, key))
        listed = jnp.concatenate([bijection(sites[name]).inv(sites[name]["value"]).ravel() for name in self.shapes])
        padding = jax.random.normal(jax.random.fold_in(key, len(self.shapes)), self.coordinates.shape)
        return jnp.where(self.coordinates < 0, padding, listed[self.coordinates])

    def _listed(self, u: Array) -> Array:
        flat = self.coordinates.ravel()
        return u.ravel()[np.argsort(flat)[np.sum(flat < 0) :]]

    def _by_block(self, integrand: Integrand, names: Collection[str] | None = None) -> Callable[[Array], Array]:
        """u -> the sum of these sites' terms in each block, and last the sum of those in none."""
        blocks = len(self.coordinates)

        @jax.jit  # so that NumPyro runs the program once
        def sums(u: Array) -> Array:
            terms = terms_at(integrand, self.shapes, self._listed(u))[0]
            terms = {name: terms[name] for name in names or terms}
            if blocks == 1:
                return jnp.stack([sum(map(jnp.sum, terms.values()), jnp.zeros(())), jnp.zeros(())])
            padding = jnp.where(self.coordinates < 0, jax.scipy.stats.norm.logpdf(u), 0.0).sum(1)
            return sum((_summed(t, self.owners[name], blocks) for name, t in terms.items()), jnp.append(padding, 0.0))

        return sums


def _summed(terms: Array, owners: np.ndarray, blocks: int) -> Array:
    """(blocks + 1,). A scatter is slow on a CPU, and the usual layouts need none."""
    if (owners == owners[0]).all():
        return jnp.where(np.arange(blocks + 1) == owners[0], terms.sum(), 0.0)
    if len(owners) % blocks == 0 and (owners == np.arange(len(owners)) % blocks).all():
        return jnp.append(terms.reshape(-1, blocks).sum(0), 0.0)
    return jax.ops.segment_sum(terms, owners, blocks + 1)


def _latent_part(sums: Callable[[Array], Array]) -> LogDensity:
    return lambda u: sums(u)[:-1]


def _tied(sums: Callable[[Array], Array], u: Array) -> Array:
    """Whether a term reads a latent beyond its block in this row. The blocks were found on made-up rows."""
    value, back = jax.vjp(sums, jax.lax.stop_gradient(u))
    marks = jnp.linspace(1.0, 2.0, len(value))
    (marked,) = back(marks)
    (plain,) = back(jnp.ones(len(value)))
    size = 1 + jnp.abs(quadrature.slopes(sums, jax.lax.stop_gradient(u))[1]).sum(2)  # of what cancels at the mode
    return (jnp.abs(marked - marks[:-1, None] * plain) > jnp.finfo(u.dtype).eps ** 0.5 * size).any()


def _log_student(u: Array, around: Gaussian, df: float) -> Array:
    dim = u.shape[2]
    squares = jnp.square(jnp.einsum("bij,nbj->nbi", jnp.linalg.inv(around.root), u - around.mean)).sum(2)
    constant = math.lgamma((df + dim) / 2) - math.lgamma(df / 2) - dim * math.log(df * math.pi) / 2
    return constant - around.log_volume - (df + dim) / 2 * jnp.log1p(squares / df)


def _sobol(dim: int) -> Rule:
    points = ndtri(qmc.Sobol(dim, seed=0).random(MEAN_NODES))
    return Rule(points, np.square(points).sum(1) / 2)
