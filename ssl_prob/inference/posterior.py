"""Draws from p(α | rows), with the missing labels and every other discrete latent summed out.

The target is the objective of a fit, plus the log Jacobian that carries it to the unconstrained
coordinates u. Laplace's method fits a normal at that target's mode; NUTS uses the same normal as its units.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer import MCMC, NUTS

from ssl_prob.errors import warn
from ssl_prob.inference.objective import Objective, Tilt, log_likelihood, row_log_likelihood
from ssl_prob.inference.solvers.lbfgs import maximise
from ssl_prob.inference.solvers.map import coordinates
from ssl_prob.information.dense import inverse_root, scaled_eigen
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.program.densities.paths import General
from ssl_prob.program.prior import Prior
from ssl_prob.program.rows import Rows
from ssl_prob.program.trace import Params
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.blocks import total
from ssl_prob.runtime.compiling import jit_with

MAX_DENSE = 4_000  # parameters for which a Hessian is formed
MAX_RHAT = 1.05
MAX_DIVERGED = 0.01  # of the transitions
CHECKED_DRAWS = 256
FLAT = 1e-4  # a curvature, in units where each coordinate's own is 1
LEAST_ERROR = 5.0  # nats, in root mean square; the limit grows as the spread of a normal's own log density does
NO_MODE = 'The search for the posterior mode did not converge, so the normal would be off centre. Use method="nuts".'


class NotNormal(ValueError):
    """Laplace's method fails on this posterior, and NUTS may not."""


class Target(NamedTuple):
    prior: Prior
    path: General
    blocks: list[Rows]
    tilt: Tilt
    base: float

    @classmethod
    def of(cls, objective: Objective) -> "Target":
        return cls(objective.prior, objective.path, list(objective.rows()), objective.tilt, objective.base)


class Draws(NamedTuple):
    u: np.ndarray  # (chains, draws, parameters)
    statistics: dict[str, np.ndarray]  # each (chains, draws), under ArviZ's names


class Units(NamedTuple):
    """NUTS moves z, with u = centre + root z, or u = centre + scale · z if there is no root."""

    centre: np.ndarray
    scale: np.ndarray
    root: np.ndarray | None


def log_posterior(target: Target, u: Array) -> Array:
    """log p(u | rows), up to the evidence."""
    prior, path = target.prior, target.path
    params = prior.constrain(u)
    bijection, coefficients = prior.terms(params).bijection, path.coefficients(params)
    jacobian = sum(bijection[name].log_abs_det_jacobian(v, params[name]).sum() for name, v in prior.split(u).items())
    of_chunk = jax.checkpoint(lambda chunk: log_likelihood(path, coefficients, chunk, target.tilt), prevent_cse=False)
    return prior.log_prob(params) + jacobian + target.base + sum(total(of_chunk, rows) for rows in target.blocks)


def laplace(target: Target, params: Params, chains: int, draws: int, seed: int) -> Draws:
    """Independent draws from the normal that matches the mode nearest to `params`, and its curvature."""
    size = target.prior.size
    if size > MAX_DENSE:
        raise ValueError(
            f"Laplace's method forms a matrix over all parameters, and this model has {size:,} (the limit is "
            f'{MAX_DENSE:,}). Use method="nuts", fewer columns, or a simpler model.'
        )
    mode, _, converged = _mode(target, params)
    precision = _precision(target, mode)
    root = _across_symmetries(target, mode, precision)
    if root is None:
        root = _inverse_root(precision)
    if root is None:
        raise ValueError(
            f"The posterior has no peak along site '{_flattest_site(target.prior, precision)}', so no normal fits "
            'it. Give that site a proper, smooth prior, add labels, or use method="nuts".'
        )
    if not converged:
        raise NotNormal(NO_MODE)
    require_normal(lambda u: float(_value_and_gradient(target, u)[0]), mode, root)
    return Draws(mode + np.random.default_rng(seed).normal(size=(chains, draws, root.shape[1])) @ root.T, {})


def units(target: Target, params: Params) -> Units:
    """At the mode nearest to `params`, since a mixture's other modes swap classes."""
    mode, scale, _ = _mode(target, params)
    return Units(mode, scale, _inverse_root(_precision(target, mode)) if len(mode) <= MAX_DENSE else None)


def nuts(target: Target, around: Units, chains: int, draws: int, warmup: int, seed: int) -> Draws:
    """NumPyro's NUTS. Every chain starts near the centre."""
    starts = np.random.default_rng(seed).normal(size=(chains, target.prior.size))
    starts *= 0.01 if around.root is None else 0.5
    z, statistics = jax.device_get(_chains(warmup, draws, target, around, starts, seed))
    return Draws(_position(around, z), statistics)


def _position(around: Units, z: Tree) -> Tree:
    mode, scale, root = around
    return mode + (z * scale if root is None else z @ root.T)


@jit_with(small=0, static=2)
def _chains(
    warmup: int, draws: int, target: Target, around: Units, starts: Array, seed: Array
) -> tuple[Array, dict[str, Array]]:
    kernel = NUTS(potential_fn=lambda z: -log_posterior(target, _position(around, z)), target_accept_prob=0.9)
    sampler = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    fields = {"diverging": "diverging", "energy": "energy", "accept_prob": "acceptance_rate", "num_steps": "n_steps"}

    def chain(key: Array, start: Array) -> tuple[Array, dict[str, Array]]:
        sampler.run(key, init_params=start, extra_fields=(*fields, "potential_energy"))
        extra = sampler.get_extra_fields()
        return sampler.get_samples(), {fields[f]: extra[f] for f in fields} | {"lp": -extra["potential_energy"]}

    keys = jax.random.split(jax.random.key(seed), len(starts))
    return jax.lax.map(lambda both: chain(*both), (keys, starts))


@jit_with(small=0)
def constrained(prior: Prior, u: Array) -> Params:
    """Each site on its own scale, for u of shape (draws, parameters)."""
    return jax.lax.map(prior.constrain, u)


def pointwise(objective: Objective, u: np.ndarray, conditional: bool) -> np.ndarray:
    """(draws, rows): each row's term of the likelihood, or with `conditional` its log p(y | x)."""
    prior, pool = objective.prior, objective.pool
    blocks = [_pointwise(prior, pool.path, rows, objective.tilt, u, conditional) for rows in objective.rows()]
    terms = np.concatenate(blocks, axis=1)[:, : len(pool)]  # only the last block is padded
    return terms if conditional else terms + pool.log_base


@jit_with(small=0)
def _pointwise(prior: Prior, path: General, rows: Rows, tilt: Tilt, u: Array, conditional: Array) -> Array:
    def of_draw(u: Array) -> Array:
        coefficients = path.coefficients(prior.constrain(u))

        def of_chunk(chunk: Rows) -> Array:
            log_joint = path.log_joint(coefficients, chunk.x, chunk.values)
            term = row_log_likelihood(log_joint, chunk.label, tilt)
            if not prior.program.generative:
                return term
            if prior.program.regression:
                return term - conditional * jax.nn.logsumexp(path.log_joint(coefficients, chunk.x, {}), 1)
            blank = jnp.full_like(chunk.label, UNLABELED)
            return term - conditional * row_log_likelihood(log_joint, blank, tilt._replace(labeled=None))

        return jax.lax.map(of_chunk, rows).ravel()

    return jax.lax.map(of_draw, u)


@jit_with(small=0)
def _value_and_gradient(target: Target, u: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(log_posterior, 1)(target, u)


def _mode(target: Target, params: Params) -> tuple[np.ndarray, np.ndarray, bool]:
    """The mode, a rough scale for each coordinate, and whether the search converged."""

    def function(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _value_and_gradient(target, u)
        return float(value), np.asarray(gradient)

    u, scale = jax.device_get(coordinates(target.prior, params))
    found = maximise(function, u, scale, 5000, 1e-12)
    return found.params, scale, found.converged


def _precision(target: Target, mode: np.ndarray) -> np.ndarray:
    hessian = np.asarray(_hessian(target, mode))
    return -(hessian + hessian.T) / 2


@jit_with(small=0)
def _hessian(target: Target, u: Array) -> Array:
    gradient = jax.grad(lambda u: log_posterior(target, u))
    return jax.lax.map(lambda axis: jax.jvp(gradient, (u,), (axis,))[1], jnp.eye(len(u)))


def _inverse_root(precision: np.ndarray) -> np.ndarray | None:
    """None unless the precision is positive definite by more than rounding."""
    with np.errstate(over="ignore"):
        root, pivot = inverse_root(precision)
    return root if pivot >= 1e-7 else None


def _across_symmetries(target: Target, mode: np.ndarray, precision: np.ndarray) -> np.ndarray | None:
    """A root over the curved directions, if the flat ones lie along a ridge, as rotations of a factor's loadings do.

    The prior curves along a ridge's tangent. That tells it from a parameter about which nothing is known.
    """
    if not np.isfinite(precision).all() or precision.diagonal().min() <= 0:
        return None
    scale = np.sqrt(precision.diagonal())
    values, vectors = np.linalg.eigh(precision / scale / scale[:, None])
    axes, flat = vectors / scale[:, None], values < FLAT
    if not flat.any():
        return None
    of_prior = axes[:, flat].T @ _precision(target._replace(blocks=[]), mode) @ axes[:, flat]
    if np.linalg.eigvalsh(of_prior)[0] <= 10 * np.abs(values[flat]).max() + 1e-10:
        return None
    warn(
        f"Site '{_flattest_site(target.prior, precision)}' can move without changing the posterior, as a factor's "
        "loadings can rotate. The draws hold that movement at the estimate, so read only what it does not change."
    )
    return axes[:, ~flat] / np.sqrt(values[~flat])


def _flattest_site(prior: Prior, precision: np.ndarray) -> str:
    direction = prior.split(scaled_eigen(np.nan_to_num(precision, posinf=0, neginf=0))[1][:, 0])
    return max(direction, key=lambda name: np.sum(direction[name] ** 2))


def require_normal(log_density: Callable[[np.ndarray], float], mode: np.ndarray, root: np.ndarray) -> None:
    """Compare the two log densities, each from its peak, at the normal's own draws.

    Importance weights would say it too, but with a hundred parameters they condemn even a good normal.
    """
    z = np.random.default_rng(0).normal(size=(CHECKED_DRAWS, root.shape[1]))
    peak, *values = map(log_density, (mode, *(mode + z @ root.T)))
    errors = np.nan_to_num(peak - np.array(values) - np.square(z).sum(1) / 2, nan=np.inf).clip(max=1e100)
    if (error := np.sqrt(np.mean(np.square(errors)))) > max(LEAST_ERROR, 2 * np.sqrt(len(mode))):
        raise NotNormal(
            "The posterior is far from normal, so Laplace's method fails here: the log density of its draws is off by "
            f'about {error:.2g} nats. Use method="nuts".'
        )


def check_mixing(prior: Prior, found: Draws, refuse: bool) -> None:
    """Warn of divergences and of chains that disagree. With `refuse`, raise if they spoil the draws."""
    diverging = found.statistics["diverging"]
    with np.errstate(all="ignore"):
        rhat = prior.split(np.nan_to_num(split_gelman_rubin(found.u), nan=np.inf))
    worst = max(rhat, key=lambda name: rhat[name].max())
    disagree = rhat[worst].max() > MAX_RHAT
    faults = []
    if diverging.any():
        faults.append(
            f"{diverging.sum()} NUTS transitions diverged, so the draws may be biased. Raise `warmup`, or tighten the "
            "priors."
        )
    if disagree:
        faults.append(
            f"The chains disagree about site '{worst}' (R-hat {rhat[worst].max():.2f}). Raise `draws` and `warmup`. "
            "Components or hidden units that can trade places also cause this, and then do no harm to predictions."
        )
    if refuse and (disagree or diverging.mean() > MAX_DIVERGED):
        raise ValueError(
            f"The posterior is far from normal, and NUTS failed too. {' '.join(faults)} To inspect the draws as they "
            'are, pass method="nuts".'
        )
    for fault in faults:
        warn(fault)
