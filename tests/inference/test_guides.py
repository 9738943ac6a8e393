"""Fits by the evidence lower bound, against a linear-Gaussian model whose marginal likelihood is known."""

import pickle
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer.autoguide import AutoNormal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits

import ssl_prob as sp
from ssl_prob.errors import ProgramError

N, D, NOISE = 400, 4, 0.7
rng = np.random.default_rng(0)
TRUTH = np.arange(N) % 2
X = np.outer(TRUTH, [2.0, -1, 1, 0]) + rng.normal(size=(N, 1)) * [1.0, 1, 0.5, -1] + NOISE * rng.normal(size=(N, D))
Y = np.where(np.arange(N) < 40, TRUTH, np.nan)


def parameters():
    return numpyro.param("mean", jnp.zeros((2, D))), numpyro.param("loading", jnp.full(D, 0.3).at[0].set(1.0))


def factors(x, y=None):
    mean, loading = parameters()
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        z = numpyro.sample("z", dist.Normal(0.0, 1.0))
        numpyro.sample("x", dist.Normal(mean[y] + z[:, None] * loading, NOISE).to_event(1), obs=x)


def closed_form(x, y=None):
    mean, loading = parameters()
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample(
            "x", dist.MultivariateNormal(mean[y], jnp.outer(loading, loading) + NOISE**2 * jnp.eye(D)), obs=x
        )


def posterior(x, y):
    mean, loading = numpyro.param("mean"), numpyro.param("loading")
    total = NOISE**2 + loading @ loading
    return (x - mean[y]) @ loading / total, NOISE / jnp.sqrt(total)


def exact(x, y=None):
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("z", dist.Normal(*posterior(x, y)))


def learned(x, y=None):
    """Linear in x for both sites, as the exact posterior is."""
    p = numpyro.param("encoder", {"z": jnp.zeros(D), "shift": jnp.zeros(2), "y": jnp.zeros(D), "bias": 0.0})
    scale = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
    with numpyro.plate("rows", x.shape[0]):
        if y is None:
            y = numpyro.sample("y", dist.Bernoulli(logits=x @ p["y"] + p["bias"]))
        numpyro.sample("z", dist.Normal(x @ p["z"] + p["shift"][y], scale))


def log_joint(params):
    covariance = np.outer(params["loading"], params["loading"]) + NOISE**2 * np.eye(D)
    return np.log(0.5) + np.stack([multivariate_normal(mean, covariance).logpdf(X) for mean in params["mean"]], 1)


def log_likelihood(params):
    terms = log_joint(params)
    return np.where(np.isnan(Y), logsumexp(terms, 1), terms[np.arange(N), TRUTH]).sum()


@pytest.fixture(scope="module")
def reference():
    return sp.fit(closed_form, X, Y)


@pytest.mark.slow
def test_the_exact_guide_gives_the_likelihood_its_estimates_and_its_information(reference):
    fit = sp.fit(factors, X, Y, guide=exact)
    assert fit.converged and "evidence lower bound" in repr(fit)
    assert fit.history.max() == pytest.approx(log_likelihood(fit.params), rel=1e-10)
    assert fit.log_likelihood(X, Y) == pytest.approx(log_likelihood(fit.params), rel=1e-10)
    np.testing.assert_allclose(fit.predict_proba(X), softmax(log_joint(fit.params), 1), atol=1e-9)
    for name, value in reference.params.items():
        np.testing.assert_allclose(fit.params[name], value, atol=0.02)  # a quarter of a standard error
    ours = sp.fisher(factors, fit.params, X, guide=exact, observed=True)
    np.testing.assert_allclose(ours.joint, sp.fisher(closed_form, fit.params, X, observed=True).joint, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("family", [dist.Normal, dist.Laplace])
def test_a_wrong_guide_falls_short_by_its_divergence(reference, family):
    def wrong(x, y=None):
        loc, scale = posterior(x, y)
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("z", family(loc + scale, scale))

    fit = sp.fit(factors, X, Y, guide=wrong, start=reference, optimizer=optax.sgd(0.0), max_steps=1, tol=0)
    divergence = 0.5 if family is dist.Normal else 1.5 + np.log(2 * np.pi) / 2 - 1 - np.log(2)
    gap = (log_likelihood(reference.params) - fit.log_likelihood(X, Y)) / N
    assert gap == pytest.approx(divergence, abs=1e-9 if family is dist.Normal else 0.1)
    np.testing.assert_allclose(fit.predict_proba(X[::-1])[::-1], fit.predict_proba(X), atol=1e-12)


@pytest.mark.slow
def test_a_learned_guide_goes_through_every_verb(reference, tmp_path):
    fit = sp.fit(factors, X, Y, guide=learned)
    assert fit.converged and 0 < log_likelihood(fit.params) - fit.log_likelihood(X, Y) < 0.005 * N
    for name, value in reference.params.items():
        np.testing.assert_allclose(fit.params[name], value, atol=0.05)
    p = fit.params["encoder"]
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], jax.nn.sigmoid(X @ p["y"] + p["bias"]), atol=1e-6)

    value = sp.value(fit, X, Y)
    worth = sp.fisher(closed_form, reference.params, X).equivalent_labels(40, 360)
    assert value.equivalent_labels == pytest.approx(worth, rel=0.1) and "lower bound" in " ".join(value.notes)
    batch = sp.select(fit, X, Y, 5)
    assert np.all(fit.predict_proba(X[batch.indices]).max(1) < 0.95) and "lower bound" in " ".join(batch.notes)
    with pytest.raises(ProgramError, match=r"\['z'\] are drawn from a guide"):
        fit.to_arviz(X, Y)

    fit.save(tmp_path / "fit")
    for again in sp.load(tmp_path / "fit", factors, guide=learned), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_array_equal(again.predict_proba(X), fit.predict_proba(X))
    with pytest.raises(ProgramError, match="guide=learned"):
        sp.load(tmp_path / "fit", factors)
    with pytest.raises(ProgramError, match="this is another"):
        sp.load(tmp_path / "fit", factors, guide=exact)


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_the_objective_is_that_of_kingma_et_al(reference, own):
    def classifier(x):
        return dist.Bernoulli(logits=x[:, 0] * numpyro.param("slope", 1.0))

    def model(x, y=None):
        factors(x, y)
        if own and y is not None:
            with numpyro.plate("again", x.shape[0]):
                numpyro.factor("classify", 7.0 * classifier(x).log_prob(y))

    def guide(x, y=None):
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("z", dist.Normal(*posterior(x, numpyro.sample("y", classifier(x), obs=y))))

    y, start = np.where(np.arange(N) < 10, TRUTH, np.nan), reference.params | {"slope": 1.0}
    fit = sp.fit(model, X, y, guide=guide, start=start, optimizer=optax.sgd(0.0), max_steps=1, tol=0)
    bound, q = log_joint(start), softmax(np.outer(X[:, 0], [0, 1]), 1)
    labeled = (bound + (7.0 if own else 0.1 * N / 10) * np.log(q))[np.arange(10), TRUTH[:10]]
    assert fit.history[-1] == pytest.approx(labeled.sum() + np.sum(q * (bound - np.log(q)), 1)[10:].sum(), rel=1e-10)


def in_plate(body):
    def guide(x, y=None):
        with numpyro.plate("rows", x.shape[0]):
            body(x)

    return guide


def z(x):
    return numpyro.sample("z", dist.Normal(x[:, 0], 1.0))


MISTAKES = {
    r"does not sample the program's latent sites \['z'\]": in_plate(lambda x: None),
    "samples site 'w', which is no latent": in_plate(lambda x: (z(x), numpyro.sample("w", dist.Normal()))),
    r"'z' has the shape \(n_rows,\) in the program, but \(n_rows, 4\)": in_plate(
        lambda x: numpyro.sample("z", dist.Normal(x).to_event(1))
    ),
    "'z' is Poisson in the guide": in_plate(lambda x: numpyro.sample("z", dist.Poisson(1.0))),
    "'z' of the guide is a point": in_plate(lambda x: numpyro.sample("z", dist.Delta(x[:, 0]))),
    "'loc' has a parameter for each row": in_plate(lambda x: z(numpyro.param("loc", jnp.zeros(x.shape)))),
    r"AutoNormal keeps parameters for each row's value of the sites \['z'\]": AutoNormal(factors),
    "'extra' of the guide is observed or a factor": in_plate(lambda x: numpyro.factor("extra", z(x))),
    "'y' of the guide must give each row one of 2": in_plate(
        lambda x: (numpyro.sample("y", dist.Categorical(logits=x)), z(x))
    ),
    "samples site 'z' before 'y'": in_plate(lambda x: numpyro.sample("y", dist.Bernoulli(logits=z(x)))),
    "'z' depends on numpyro.prng_key": in_plate(lambda x: z(x * jax.random.bernoulli(numpyro.prng_key(), 0.5, (D,)))),
    "'z' of the guide depends on other rows": in_plate(lambda x: z(x - x.mean(0))),
    "The guide failed": in_plate(lambda x: z(x @ jnp.ones((3, 3)))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_guide_that_does_not_match_is_refused_by_site(message):
    with pytest.raises(ProgramError, match=message):
        sp.fit(factors, X, Y, guide=MISTAKES[message])


def test_a_guide_must_stay_in_the_support_and_in_the_plate():
    def model(x, y=None):
        mean = numpyro.sample("mean", dist.Normal().expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], numpyro.sample("z", dist.Gamma(2.0))), obs=x[:, 0])

    with pytest.raises(ProgramError, match="'z' is Normal in the guide, whose values do not all lie"):
        sp.fit(model, X, Y, guide=in_plate(z))
    with pytest.raises(ProgramError, match="samples site 'mean', which is outside the plate"):
        sp.fit(model, X, Y, guide=lambda x, y=None: numpyro.sample("mean", dist.Normal(jnp.zeros(2)).to_event(1)))
    with pytest.raises(ProgramError, match="needs no guide"):
        sp.fit(closed_form, X, Y, guide=in_plate(lambda x: None))
    with pytest.raises(ValueError, match="A guide is fitted by gradients"):
        sp.fit(factors, X, Y, guide=exact, hard=True)


@pytest.mark.slow
def test_m2_learns_from_unlabeled_digits_and_is_valued_without_a_matrix():
    model = runpy.run_path(Path(__file__).parents[2] / "models" / "semi_supervised_vae.py")["semi_supervised_vae"]
    pixels, digit = load_digits(n_class=5, return_X_y=True)
    pixels, y = pixels / 16, np.where(np.arange(len(digit)) < 10, digit, np.nan)
    with sp.computing(dtype="float32"):
        fit, alone = (sp.fit(model, pixels, y, unlabeled_weight=w, max_steps=50, tol=0) for w in (0.3, 0))
    assert np.mean(fit.predict(pixels) == digit) > np.mean(alone.predict(pixels) == digit) + 0.04
    info = sp.fisher(model, fit.params, pixels, draws=128)
    assert info.method == "matrix-free" and "diagonal" in repr(info)
    assert 10 < info.equivalent_labels(10, 100, prior=True) < info.equivalent_labels(10, 900, prior=True) <= 910
    batch = sp.select(fit, pixels[:200], y[:200], 4)
    assert len(set(batch.indices) - set(range(10))) == 4 and "diagonal" in " ".join(batch.notes)
