"""Each lowered path against the general one, and the general one against NumPyro itself."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

import ssl_prob as sp
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program import pool as pools
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.densities.paths import General
from ssl_prob.program.families.multivariate_normal import MultivariateNormal
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import constrain, prior_of
from ssl_prob.program.reading.read import read
from ssl_prob.runtime.precision import in_float64
from tests import programs


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.2, np.nan, x)


def einsum_logistic(x, y=None, n_classes=2):
    w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([n_classes, x.shape[1]]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Categorical(logits=jnp.einsum("kd,nd->nk", w, x)), obs=y)


def thresholded(x, y=None):
    """The mean reads x only through a comparison, whose derivative is zero."""
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2, 2]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(mean[y, (x[:, 1] > 0).astype(int)], 1.0), obs=x[:, 0])


BLOBS, TWO, COUNTS = programs.blobs(), programs.blobs(k=2), programs.counts()
CASES = {
    "tied": (sp.models.gaussian("tied"), BLOBS, np.asarray, "exponential"),
    "full": (sp.models.gaussian("full"), BLOBS, np.asarray, "exponential"),
    "spherical, far from 0": (sp.models.gaussian("spherical"), BLOBS, lambda x: x + 1e6, "exponential"),
    "diag, gaps": (sp.models.gaussian("diag"), BLOBS, with_gaps, "exponential"),
    "multinomial, sparse": (sp.models.multinomial(), COUNTS, csr_array, "exponential"),
    "several sites": (programs.several_sites, programs.mixed_rows(), np.asarray, "exponential"),
    "logistic, sparse": (sp.models.logistic(), COUNTS, csr_array, "linear"),
    "einsum": (einsum_logistic, BLOBS, np.asarray, "linear"),
}


def objective_at(model, x, y, general=False):
    """The objective as a function of u, and a point near the prior's centre."""
    program = read(model, x.shape[1], int(np.nanmax(y)) + 1)
    path, prior = bind(program, x).path, prior_of(program, x)
    path = General(program, path.gaps, path.origin) if general else path
    u = jax.jit(lambda: prior.unconstrain(prior.centre()))() + 0.3 * np.random.default_rng(0).normal(size=prior.size)
    codes = np.nan_to_num(y, nan=-1).astype(int)
    return weighted(prior, Pool(path, x), Likelihoods(codes), Settings(unlabeled_weight=0.4)), np.asarray(u)


@pytest.mark.parametrize("case", CASES)
@in_float64
def test_a_lowered_path_has_the_general_objective_and_gradient(case):
    model, (x, _, y), prepare, name = CASES[case]
    (lowered, u), (general, _) = (objective_at(model, prepare(x), y, general) for general in (False, True))
    assert lowered.path.name == name
    for ours, oracle in zip(lowered(u), general(u), strict=True):
        np.testing.assert_allclose(ours, oracle, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("model", [programs.student, programs.chain, thresholded])
@in_float64
def test_the_general_path_has_numpyros_density(model):
    x, truth, _ = TWO
    objective, u = objective_at(model, x, truth)
    assert objective.path.name == "general"
    expected = jax.jit(lambda params: log_density(model, (x, truth), {}, params)[0])(constrain(objective.prior, u))
    assert objective(u)[0] == pytest.approx(float(expected), rel=1e-10)


@pytest.mark.slow
@in_float64
def test_streamed_rows_give_the_resident_answer(monkeypatch):
    x, _, y = programs.blobs(n=70_000, n_labeled=500)
    resident, u = objective_at(sp.models.gaussian("diag"), x, y)
    assert resident.pool.whole
    expected = resident(u)
    monkeypatch.setattr(pools, "RESIDENT_NUMBERS", 0)
    monkeypatch.setattr(pools, "BLOCK_NUMBERS", 2**16)
    streamed, _ = objective_at(sp.models.gaussian("diag"), x, y)
    assert len(list(streamed.rows())) > 1
    for ours, oracle in zip(streamed(u), expected, strict=True):
        np.testing.assert_allclose(ours, oracle, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "m"), [(64, 18), (512, 17), (512, 24)])
@in_float64
def test_full_covariances_give_scipys_density_and_the_second_moments(n, m):
    rng, family = np.random.default_rng(m), MultivariateNormal()
    x, loc, weight = rng.normal(size=(n, m)), rng.normal(size=(6, m)), rng.random((n, 6))
    tril = np.eye(m) + 0.2 * np.tril(rng.normal(size=(6, m, m)))
    natural, constant = family.coefficients((loc, tril), jnp.zeros(m))
    log_p, pull_back = jax.vjp(lambda natural: family.log_prob(natural, jnp.asarray(x)), natural)
    expected = [multivariate_normal(mean, root @ root.T).logpdf(x) for mean, root in zip(loc, tril, strict=True)]
    np.testing.assert_allclose((log_p + constant.sum(1)).T, expected, rtol=1e-9)
    np.testing.assert_allclose(pull_back(weight)[0][1], np.einsum("nk,ni,nj->kij", weight, x, x), atol=1e-10)
