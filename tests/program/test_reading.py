"""What cannot be read is refused, by the name of its site."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ssl_prob as sp
from tests import programs

X, _, Y = programs.blobs(k=2)


def mean():
    return numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2, 3]).to_event(2))


def label(y, name="y"):
    return numpyro.sample(name, dist.Bernoulli(0.5), obs=y)


def misnamed(x, y=None):
    mu = mean()
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("x", dist.Normal(mu[label(y, "label")], 1.0).to_event(1), obs=x)


def no_plate(x, y=None):
    numpyro.sample("x", dist.Normal(mean()[label(y)], 1.0).to_event(1), obs=x)


def no_event(x, y=None):
    mu = mean()
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("x", dist.Normal(mu[label(y)], 1.0), obs=x)


def unbounded_latent(x, y=None):
    mu = mean()
    with numpyro.plate("rows", x.shape[0]):
        shift = numpyro.sample("shift", dist.Poisson(1.0))
        numpyro.sample("x", dist.Normal(mu[label(y)] + shift[:, None], 1.0).to_event(1), obs=x)


def centred_rows(x, y=None):
    w = mean()[0]
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=(x - x.mean(0)) @ w), obs=y)


def previous_row(x, y=None):
    mu = mean()
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("x", dist.Normal(mu[label(y)] + jnp.roll(x, 1, 0), 1.0).to_event(1), obs=x)


def discrete_parameter(x, y=None):
    mu, sign = mean(), numpyro.sample("sign", dist.Bernoulli(0.5))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("x", dist.Normal(sign * mu[label(y)], 1.0).to_event(1), obs=x)


def observes_a_residual(x, y=None):
    mu = mean()
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("noise", dist.Normal(jnp.zeros(3), 1.0).to_event(1), obs=x - mu[label(y)])


def uses_numpy(x, y=None):
    w = mean()[0]
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=np.tanh(x) @ w), obs=y)


def fixed_plate(x, y=None):
    with numpyro.plate("rows", 100):
        label(y)


def python_loop(x, y=None):
    for i in range(x.shape[0]):
        numpyro.sample(f"y{i}", dist.Bernoulli(0.5), obs=1)


def size_second(x, k, labels=None):
    numpyro.sample("share", dist.Dirichlet(jnp.ones(k)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (misnamed, "no site 'y'.*'label'"),
        (no_plate, "'y' is not sampled in a plate"),
        (no_event, "site 'x'.*to_event"),
        (unbounded_latent, "'shift' is a latent variable for each row"),
        (centred_rows, "'y' depends on other rows"),
        (previous_row, "'x' depends on other rows"),
        (discrete_parameter, "'sign' is discrete"),
        (observes_a_residual, "'noise' observes a value that depends on parameters"),
        (fixed_plate, "'y' is in the plate 'rows' of the fixed size 100"),
        (python_loop, "'y1030' is one of over.*plate"),
        (size_second, "'x' gets the rows, and 'k' the labels"),
        (lambda x: None, "needs the rows and the labels"),
        (lambda x, y, k: None, "needs the argument 'k'"),
        (uses_numpy, "after site 'mean'.*jax.numpy"),
    ],
)
def test_an_unsupported_program_is_refused_by_site(model, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fit(model, X, Y)


@pytest.mark.parametrize(
    "model",
    [
        lambda y, x=None: programs.logistic(x, y),
        lambda rows, k=3, labels=None: programs.logistic(rows, labels),
        lambda *given: programs.logistic(*given),
        lambda x, *rest: programs.logistic(x, *rest),
        lambda rows, /, *, y: programs.logistic(rows, y),
        numpyro.handlers.scale(programs.logistic, 1.0),
    ],
)
def test_the_rows_and_labels_find_their_arguments(model):
    np.testing.assert_allclose(sp.fit(model, X, Y).params["w"], sp.fit(programs.logistic, X, Y).params["w"])


@pytest.mark.slow
def test_a_program_for_one_column_may_take_it_as_a_vector():
    def vector(x, y=None):
        programs.two_gaussians(x[:, None], y)

    ours, expected = sp.fit(vector, X[:, 0], Y), sp.fit(programs.two_gaussians, X[:, :1], Y)
    np.testing.assert_allclose(ours.predict_proba(X[:, 0]), expected.predict_proba(X[:, :1]))


@pytest.mark.slow
def test_a_changed_global_is_a_changed_program():
    settings = {"scale": 1.0}

    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, settings["scale"]).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    loose = sp.fit(model, X, Y).params["w"]
    settings["scale"] = 0.01
    assert np.linalg.norm(sp.fit(model, X, Y).params["w"]) < 0.01 * np.linalg.norm(loose)


def test_a_fit_computes_in_float64_and_leaves_jax_as_it_was():
    fit = sp.fit(programs.logistic, X, Y)
    assert type(fit.params["w"]) is np.ndarray
    assert fit.params["w"].dtype == fit.predict_proba(X).dtype == np.float64
    assert not jax.config.jax_enable_x64
