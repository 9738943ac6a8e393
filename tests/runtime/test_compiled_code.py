"""Programs that differ only in their constants share compiled code, and the package releases what it no longer uses."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import minimize

import ssl_prob as sp
from ssl_prob.runtime import compiling
from ssl_prob.runtime.internals.constants import traced
from ssl_prob.runtime.internals.jaxprs import downstream, variables

TRUTH = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + 2 * TRUTH[:, None] - 1
Y = np.where(np.arange(60) < 20, TRUTH, np.nan)


@pytest.fixture
def compiled(monkeypatch):
    """The names of the functions that are compiled, from a start with no code."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    monkeypatch.setattr(compiling, "recent", compiling.Recent())
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def logistic(scale, centre=0.0, offset=0.0, units=(1.0, 1.0)):
    units = np.asarray(units)

    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(centre, scale).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ (w * units) + offset), obs=y)

    return model


def logistic_by_scipy(scale, centre=0.0, offset=0.0, units=(1.0, 1.0)):
    def loss(w):
        logits = X[:20] @ (w * units) + offset
        return np.sum(np.logaddexp(0, logits) - TRUTH[:20] * logits) + np.sum((w - centre) ** 2) / (2 * scale**2)

    return minimize(loss, np.zeros(2), tol=1e-10).x


def mixture(scale):
    def model(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, scale).expand([2, 2]).to_event(2))
        noise = numpyro.sample("noise", dist.Gamma(1 + scale, scale))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(1 / (1 + scale)), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], noise).to_event(1), obs=x)

    return model


def heavy_tailed(df):
    def model(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(x.mean(0), df * x.std(0)).expand([2, 2]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.StudentT(df, mean[y], 1.0).to_event(1), obs=x)

    return model


def test_a_sweep_over_scales_literals_and_arrays_compiles_once(compiled):
    sp.fit(logistic(0.3), X, Y).predict(X)
    assert compiled
    compiled.clear()
    for constants in [(1.0,), (2.0, 0.5), (0.1, -1.0, 0.7), (0.5, 0.0, -1.0, (3.0, -0.2))]:
        fit = sp.fit(logistic(*constants), X, Y)
        fit.predict(X)
        np.testing.assert_allclose(fit.params["w"], logistic_by_scipy(*constants), atol=1e-4)
    assert compiled == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "values", "path"),
    [
        (mixture, (0.3, 1.0, 2.0), "exponential"),
        (mixture, (3, 1, 10), "exponential"),
        (heavy_tailed, (3.0, 1.0, 30.0), "general"),
        (sp.models.logistic, (0.3, 1.0, 2.0), "linear"),
    ],
)
def test_shared_code_gives_what_a_programs_own_code_gives(compiled, program, values, path):
    def results(value):
        fit = sp.fit(program(value), X, Y)
        assert fit.path == path
        return fit.predict_proba(X), sp.fisher(fit.model, fit.params, X, observed=True).risk(20, 40)

    first = results(values[0])
    compiled.clear()
    shared = [results(value) for value in values[1:]]
    assert compiled == []
    compiling.recent.clear()
    own = results(values[-1])
    assert compiled
    np.testing.assert_equal(shared[-1], own)
    assert not np.allclose(first[0], own[0], atol=1e-3)


@pytest.mark.slow
def test_a_sweep_of_posteriors_compiles_once(compiled):
    def spread(scale):
        posterior = sp.fit(logistic(scale), X, Y).to_arviz(X, Y, method="nuts", draws=300).posterior
        return float(posterior["w"].std(("chain", "draw")).mean())

    wide = spread(1.1)  # a program that no other test has read
    compiled.clear()
    assert wide > 0.3 and spread(0.01) == pytest.approx(0.01, rel=0.15)
    assert compiled == []


def test_a_constant_that_decides_the_steps_gets_its_own_code():
    def with_power(power):
        return compiling.jit(lambda x: jnp.abs(x) ** power if power > 0 else -x)

    found = [float(with_power(power)(-4.0)) for power in (0.5, 1.5, 2, 3, -1.0)]
    assert found == pytest.approx([2, 8, 16, 64, 4])


def test_functions_with_callbacks_share_no_code():
    def adding(shift):
        return compiling.jit(lambda x: jax.pure_callback(lambda a: a + shift, x, x))

    assert [float(adding(shift)(np.float32(1))) for shift in (1, 2)] == [2, 3]


def test_code_keeps_an_array_as_it_was_when_traced():
    units = np.ones(64, np.float32)
    scaled = compiling.jit(lambda x: x * units)
    assert scaled(2.0).tolist() == [2] * 64
    units[:] = 5
    assert scaled(2.0).tolist() == [2] * 64


def test_old_code_is_released_and_the_users_is_not(compiled, monkeypatch):
    def n_executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(compiling, "MIN_CALLS", 3)
    monkeypatch.setattr(compiling, "MAX_STEPS", 1)
    users = jax.jit(lambda x: x + 1)
    users(1.0)
    power = compiling.jit(lambda n, x: x**n, static=1)
    power(2, 2.0)
    before = n_executables()
    assert [float(power(n, 2.0)) for n in range(3, 20)] == [2**n for n in range(3, 20)]
    assert n_executables() == before + 2
    compiled.clear()
    assert float(users(1.0)) == 2 and float(power(19, 2.0)) == 2**19 and compiled == []
    assert float(power(2, 2.0)) == 4 and len(compiled) == 1


@pytest.mark.slow
def test_a_fit_predicts_after_its_code_was_released():
    fit = sp.fit(logistic(0.3, offset=0.5), X, Y)
    before = fit.predict_proba(X)
    compiling.recent.clear()
    sp.fit(logistic(0.3, offset=-2.0), X, Y).predict(X)
    np.testing.assert_array_equal(fit.predict_proba(X), before)


def test_the_exponent_of_a_derivative_stays_known_to_the_compiler():
    """A power that is known only when the code runs makes Student's density half as dear again."""
    gradient = jax.grad(lambda x: jnp.sum(1.5 * jax.lax.pow(x, 2.0)))
    steps, constants, _ = traced(gradient, (np.ones(3),))
    exponents = [eqn.invars[1] for eqn in steps.jaxpr.eqns if eqn.primitive.name == "pow"]
    assert steps.places and exponents
    assert not downstream(steps.jaxpr, steps.places).intersection(variables(exponents))
    np.testing.assert_allclose(steps(constants, np.arange(3.0))[0], [0, 3, 6])
