"""Parameters that are trees: plain ones, stax's and Flax's."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from jax.example_libraries import stax
from numpyro.contrib import module
from numpyro.infer.util import log_density
from sklearn.datasets import make_moons

import ssl_prob as sp
from ssl_prob.errors import ProgramError

X, TRUTH = make_moons(120, noise=0.15, random_state=0)
Y = np.where(np.arange(120) < 80, TRUTH, np.nan)
NET = stax.serial(stax.Dense(6), stax.Tanh, stax.Dense(2))


def classifier(build):
    """`build(x)` declares the parameters and gives the logits."""

    def model(x, y=None):
        logits = build(x)
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Categorical(logits=logits), obs=y)

    return model


def by_stax(x):
    net = numpyro.module("net", NET, x.shape)
    numpyro.factor("decay", -0.01 * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(net.args[0])))
    return net(x)


def by_numpyro(model, params):
    with jax.enable_x64(True):
        return float(log_density(numpyro.handlers.seed(model, 0), (X[:80], TRUTH[:80]), {}, params)[0])


def test_a_tree_gives_the_fit_and_the_information_of_separate_sites(tmp_path):
    def with_tree(x, y=None):
        p = numpyro.param("p", {"w": np.zeros(2), "rest": (0.0, [])})
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ p["w"] + p["rest"][0]), obs=y)

    def plain(x, y=None):
        b, w = numpyro.param("b", 0.0), numpyro.param("w", [0.0, 0.0])
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ jnp.asarray(w) + b), obs=y)

    fit, expected = sp.fit(with_tree, X, Y), sp.fit(plain, X, Y)
    assert list(fit.params) == ["p"] and fit.params["p"]["rest"][1] == []
    np.testing.assert_allclose(fit.params["p"]["w"], expected.params["w"], rtol=1e-4)
    info = sp.fisher(with_tree, fit.params, X)
    assert info.names == ["p.rest.0", "p.w[0]", "p.w[1]"]
    np.testing.assert_allclose(info.joint, sp.fisher(plain, expected.params, X).joint, rtol=1e-3)
    assert sp.fit(with_tree, X, Y, start=fit.params, max_steps=1, tol=0).history[0] == pytest.approx(fit.history[-1])
    fit.save(tmp_path / "fit")
    loaded = sp.load(tmp_path / "fit", with_tree)
    jax.tree.map(np.testing.assert_array_equal, loaded.params, fit.params)


def test_a_callable_initial_value_is_seeded_and_keeps_its_constraint():
    def build(x):
        numpyro.param("idle", lambda key: 5 + jax.random.uniform(key, (2,)), constraint=dist.constraints.positive)
        return x @ numpyro.param("w", lambda key: jax.random.normal(key, (2, 2)))

    first, again, other = (sp.fit(classifier(build), X, Y, seed=seed).params["idle"] for seed in (0, 0, 1))
    assert np.all((first > 5) & (first < 6)) and np.array_equal(first, again) and not np.allclose(first, other)


STAX = classifier(by_stax)


def on_the_module(x, y=None):
    STAX(x, y)


@pytest.mark.slow
def test_a_stax_module_goes_through_every_verb():
    fit = sp.fit(on_the_module, X, Y, tol=1e-7)
    assert np.mean(fit.predict(X) == TRUTH) > 0.95
    assert fit.history[-1] == pytest.approx(by_numpyro(STAX, fit.params), rel=1e-6)
    logits = NET[1](fit.params["net$params"], X)
    np.testing.assert_allclose(fit.predict_proba(X), jax.nn.softmax(logits), atol=1e-4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict_proba(X), fit.predict_proba(X))
    assert 0 < sp.fisher(STAX, fit.params, X).risk(80, prior=True) < 1
    assert len(sp.select(fit, X, Y, 3)) == 3 and sp.value(fit, X, Y).accuracy.estimate > 0.9
    stochastic = sp.fit(STAX, X, Y, optimizer=optax.adam(0.03), batch_size=16, max_steps=600, tol=0)
    assert np.mean(stochastic.predict(X) == TRUTH) > 0.95


def flax_builds():
    from flax import linen, nnx

    layers = linen.Sequential([linen.Dense(6), jnp.tanh, linen.Dense(2)])
    eager = nnx.Sequential(nnx.Linear(2, 6, rngs=nnx.Rngs(0)), jnp.tanh, nnx.Linear(6, 2, rngs=nnx.Rngs(1)))
    prior, some = dist.Normal(0.0, 5.0), {"layers_0.kernel": dist.Normal(0.0, 5.0)}
    return {
        "flax": lambda x: module.flax_module("net", layers, input_shape=(1, 2))(x),
        "random flax": lambda x: module.random_flax_module("net", layers, prior, input_shape=(1, 2))(x),
        "partly random flax": lambda x: module.random_flax_module("net", layers, some, x)(x),
        "nnx": lambda x: module.nnx_module("net", eager)(x),
        "random nnx": lambda x: module.random_nnx_module("net", eager, prior)(x),
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["flax", "random flax", "partly random flax", "nnx", "random nnx"])
def test_a_flax_module_has_numpyros_density(kind, tmp_path):
    model = classifier(flax_builds()[kind])
    # With no prior, rounding decides which optimum one start leads to.
    fit = sp.fit(model, X, Y, max_steps=300, tol=0, restarts=3)
    assert np.mean(fit.predict(X) == Y) > 0.95 * 80 / 120  # on the labels; no line does as well
    assert fit.history[-1] == pytest.approx(by_numpyro(model, fit.params), rel=1e-5, abs=1e-5)
    fit.save(tmp_path / "fit")
    np.testing.assert_array_equal(sp.load(tmp_path / "fit", model).predict_proba(X), fit.predict_proba(X))


@pytest.mark.slow
def test_a_module_with_a_prior_starts_at_its_own_weights_and_reaches_arviz():
    from flax import nnx

    layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    model = classifier(lambda x: module.random_nnx_module("net", layer, dist.Normal())(x))
    still = sp.fit(model, X, Y, optimizer=optax.sgd(0.0), max_steps=1, tol=0)
    np.testing.assert_allclose(still.params["net/kernel"], layer.kernel[...], rtol=1e-6)
    assert sp.fit(model, X, Y).to_arviz(X, Y, draws=8).posterior["net.kernel"].shape == (4, 8, 2, 2)


@pytest.mark.slow
def test_state_and_dropout_are_refused_by_site():
    from flax import linen, nnx

    def dropping(x):
        layers = linen.Sequential([linen.Dense(2), linen.Dropout(0.5, deterministic=False)])
        net = module.flax_module("net", layers, input_shape=(1, 2), apply_rng=["dropout"])
        return net(x, rngs={"dropout": numpyro.prng_key()})

    def normalising(x):
        layers = linen.Sequential([linen.Dense(2), linen.BatchNorm(use_running_average=False)])
        return module.flax_module("net", layers, input_shape=(1, 2), mutable=["batch_stats"])(x)

    eager = nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    for build, message in [
        (dropping, r"Site 'y' depends on numpyro.prng_key"),
        (normalising, r"Site 'net\$state' is state"),
        (lambda x: module.nnx_module("net", eager)(x), r"Site 'net\$state' is state"),
    ]:
        with pytest.raises(ProgramError, match=message):
            sp.fit(classifier(build), X, Y)


def test_a_tree_with_a_leaf_for_each_row_is_refused():
    with pytest.raises(ProgramError, match="Site 'p' has a parameter for each row"):
        sp.fit(classifier(lambda x: numpyro.param("p", {"own": jnp.zeros(x.shape)})["own"]), X, Y)
