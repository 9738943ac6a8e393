"""One contract for every exponential family, and the newest of them through every verb."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import sparse, stats

import ssl_prob as sp
from ssl_prob.program.families import FAMILIES, Family
from ssl_prob.program.families.kernels import Slopes
from ssl_prob.runtime.precision import in_float64
from ssl_prob.selection import spaces
from ssl_prob.selection.dual import ALL

P, SCALE = np.array([0.2, 0.3, 0.5]), np.array([[1.0, 0, 0], [0.5, 2, 0], [-1, 0.2, 0.3]])
# A distribution over three columns, and its number of free parameters.
CASES = {
    dist.Normal: (lambda: dist.Normal(P - 1, 4 * P), 6),
    dist.MultivariateNormal: (lambda: dist.MultivariateNormal(P, scale_tril=SCALE), 9),
    dist.BernoulliProbs: (lambda: dist.Bernoulli(P), 3),
    dist.BernoulliLogits: (lambda: dist.Bernoulli(logits=3 * P - 1), 3),
    dist.Poisson: (lambda: dist.Poisson(5 * P), 3),
    dist.MultinomialProbs: (lambda: dist.Multinomial(1, P), 2),
    dist.MultinomialLogits: (lambda: dist.Multinomial(1, logits=P), 2),
    dist.CategoricalProbs: (lambda: dist.Categorical(np.stack([P, P[::-1], P])), 6),
    dist.CategoricalLogits: (lambda: dist.Categorical(logits=np.outer(P, [1, 2, 3])), 6),
    dist.Gamma: (lambda: dist.Gamma(np.array([0.9, 2.0, 30.0]), 10 * P), 6),
}
ORIGIN, ALL_COLUMNS = np.array([0.5, 2.0, 1.5]), np.ones(3)


@pytest.fixture(params=FAMILIES, ids=lambda kind: kind.__name__)
def case(request):
    """The family, its distribution, its parameters in one state, draws from it, and its dimension."""
    family, (make, dimension) = FAMILIES[request.param], CASES[request.param]
    with jax.enable_x64(True):
        parameters = jax.device_get(jax.jit(lambda: family.parameters(make(), (3,)))())
    values = 1.0 * family.draw(np.random.default_rng(0), parameters, np.full((200_000, 3), 1 / 3))
    return family, make, parameters, values, dimension


@in_float64
def test_the_density_is_numpyros_and_the_draws_have_the_expected_statistics(case):
    family, make, parameters, values, _ = case

    @jax.jit
    def computed(values):
        stacked = tuple(p[None] for p in parameters)
        (natural, constant), centred = family.coefficients(stacked, ORIGIN), family.centred(values, ORIGIN)
        terms, back = jax.vjp(lambda natural: family.log_prob(natural, centred), natural)
        density = terms[:, 0] + constant.sum() + family.has_base * family.log_base(values, ALL_COLUMNS)
        numpyros = make().log_prob(values.astype(int) if make().support.is_discrete else values)
        gap = jnp.full((1, 3), family.neutral)
        left = jnp.abs(family.log_prob(natural, gap)).sum() + jnp.abs(family.log_base(gap, ALL_COLUMNS)).sum()
        means = back(jnp.full_like(terms, 1 / len(terms)))[0], family.means(stacked, ORIGIN)
        return density, numpyros.reshape(len(values), -1).sum(1), means, left

    density, numpyros, means, left_by_a_gap = jax.device_get(computed(values))
    np.testing.assert_allclose(density, numpyros, rtol=1e-9, atol=1e-9)
    for drawn, expected in zip(*means, strict=True):
        np.testing.assert_allclose(drawn, expected, rtol=0.02, atol=0.02)
    assert left_by_a_gap < 1e-12 and (family.neutral == 0 or not family.sparse)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_standardised_statistics_are_white_and_give_the_kernel(case, container):
    """Their second moment is then a projection onto as many dimensions as the family has parameters."""
    family, _, parameters, values, dimension = case
    values = container(values) if family.sparse else values
    z = np.hstack([s.values + np.outer(s.amount, s.offset) for s in family.standardised(parameters, values)])
    expected = np.arange(z.shape[1]) >= z.shape[1] - dimension
    np.testing.assert_allclose(np.linalg.eigvalsh(z.T @ z / len(z)), expected, atol=0.05)
    # Only the first of two components has a slope.
    rows, both = Slopes(values[:5], np.tile([1.0, 0.0], (5, 1, 1))), [np.stack([p, 0.9 * p]) for p in parameters]
    kernel = sum(family.fisher_kernel(ALL, both, rows, rows, np.array([4.0, 1.0])))
    np.testing.assert_allclose(kernel.reshape(5, 5), z[:5] @ z[:5].T / 4, atol=1e-9)


def test_the_kernel_of_a_tied_covariance_equals_its_scores_written_out():
    rng = np.random.default_rng(0)
    z, loc, a, rows = rng.normal(size=(5, 3)), rng.normal(size=(4, 3)), rng.normal(size=(5, 2, 4)), rng.uniform(1, 9, 4)
    a -= a.mean(2, keepdims=True)
    residual = z[:, None] - loc
    means = a[..., None] * residual[:, None] / np.sqrt(rows)[:, None]
    covariance = np.einsum("irk,ika,ikb->irab", a, residual, residual) / np.sqrt(2 * rows.sum())
    g = np.hstack([means.reshape(10, -1), covariance.reshape(10, -1)])
    both = Slopes(z, a), Slopes(z, a)
    (kernel,) = FAMILIES[dist.MultivariateNormal].fisher_kernel(ALL, (loc, np.eye(3)[None]), *both, rows)
    np.testing.assert_allclose(kernel.reshape(10, 10), g @ g.T)


def test_a_family_that_leaves_out_a_method_is_refused():
    with pytest.raises(TypeError, match="standardised"):

        class Unfinished(Family):
            distributions = (dist.Beta,)

    assert dist.Beta not in FAMILIES


class PlainGamma(dist.Gamma):
    """A subclass has no family, so it takes the general path."""


def gamma_classes(distribution):
    def model(x, y=None):
        shape = numpyro.sample("shape", dist.Gamma(2.0, 0.05).expand([2, x.shape[1]]).to_event(2))
        rate = numpyro.sample("rate", dist.Gamma(2.0, 0.05 * UNITS[: x.shape[1]]).expand([2, x.shape[1]]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", distribution(shape[y], rate[y]).to_event(1), obs=x)

    return model


UNITS, TRUTH = np.array([1e-6, 1e3]), np.arange(600) % 2
X = np.random.default_rng(0).gamma(np.array([[2.0, 40.0], [7.0, 55.0]])[TRUTH]) * UNITS
X[5::9, 0] = np.nan
Y = np.where(np.arange(600) < 30, TRUTH, np.nan)


@pytest.fixture(scope="module")
def fits():
    return [sp.fit(gamma_classes(kind), X, Y, tol=1e-12) for kind in (dist.Gamma, PlainGamma)]


@pytest.mark.slow
def test_gamma_has_the_general_fit_and_scipys_density(fits):
    fast, general = fits
    assert (fast.path, general.path) == ("exponential", "general")
    for name, value in general.params.items():
        np.testing.assert_allclose(fast.params[name], value, rtol=1e-3)
    terms = stats.gamma.logpdf(X, fast.params["shape"][TRUTH], scale=1 / fast.params["rate"][TRUTH])
    assert fast.log_likelihood(X, TRUTH) == pytest.approx(np.nansum(terms) + 600 * np.log(0.5), rel=1e-10)


@pytest.mark.slow
def test_gamma_has_the_general_information(fits):
    params, x = fits[0].params, X[:1]
    general = sp.fisher(fits[1].model, params, x)
    np.testing.assert_allclose(sp.fisher(fits[0].model, params, x).marginal, general.marginal, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(sp.fisher(fits[0].model, params, x, draws=64).joint, general.joint, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_gamma_has_the_general_selection_and_a_wide_one_close_to_it(fits, monkeypatch):
    exact, general = (sp.select(fit, X, Y, 10, strategy="fisher") for fit in fits)
    np.testing.assert_allclose(exact.gains, general.gains, rtol=0.05)
    monkeypatch.setattr(spaces, "MAX_PRIMAL", 0)
    wide = sp.select(fits[0], X, Y, 10, strategy="fisher")
    monkeypatch.undo()
    judged = sp.select(fits[0], X, Y, 10, strategy="fisher", candidates=wide.indices)
    assert judged.gains.sum() > 0.85 * exact.gains.sum()


@pytest.mark.slow
def test_a_zero_has_no_gamma_density(fits):
    x = np.where(np.arange(600)[:, None] == 77, 0.0, X)
    for call in (lambda: fits[0].predict(x), lambda: sp.fit(fits[0].model, x, Y)):
        with pytest.raises(ValueError, match="above 0, but X holds 0 in row 77"):
            call()
