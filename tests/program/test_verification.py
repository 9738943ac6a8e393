"""A program is fitted as the model that NumPyro would run, or it is refused by site name."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import ssl_prob as sp
from ssl_prob.program.checks import verify
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.families.poisson import Poisson
from ssl_prob.program.reading.read import read
from ssl_prob.runtime.precision import in_float64
from tests import programs

X, TRUTH, Y = programs.blobs(k=2, spread=1.0, n_labeled=60)


def logistic(prior=lambda y: dist.Normal(0.0, 1.0), features=lambda x: x, observed=lambda y: y):
    def program(x, y=None):
        w = numpyro.sample("w", prior(y).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=features(x) @ w), obs=observed(y))

    return program


def hidden_markov(x, y=None, scanned=True):
    stay = numpyro.sample("stay", dist.Beta(2.0, 2.0).expand([2]).to_event(1))
    rows = numpyro.plate("rows", x.shape[0])
    with rows:
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)

    def step(last, column, suffix=""):
        with rows:
            state = numpyro.sample(f"state{suffix}", dist.Bernoulli(jnp.where(last, stay[y], 1 - stay[y])))
            numpyro.sample(f"x{suffix}", dist.Normal(2.0 * state, 1.0), obs=column)
        return state, None

    last = jnp.zeros(x.shape[0], int)
    if scanned:
        scan(step, last, x.T)
    for t in range(x.shape[1] * (not scanned)):
        last, _ = step(last, x[:, t], f"_{t}")


@pytest.mark.slow
@pytest.mark.parametrize("scanned", [True, False])
def test_a_chain_has_the_forward_algorithms_likelihood(scanned):
    x = np.random.default_rng(0).normal(1.0, 1.5, (len(Y), 6))
    fit = sp.fit(functools.partial(hidden_markov, scanned=scanned), x, Y)
    by_class = []
    for stay in fit.params["stay"]:
        forward = np.tile([0.5, 0.0], (len(x), 1))
        for column in x.T:
            forward = forward @ np.where(np.eye(2), stay, 1 - stay) * norm.pdf(column[:, None], [0, 2])
        by_class.append(np.log(forward.sum(1)))
    expected = np.choose(TRUTH, by_class)[:60].sum() + logsumexp(by_class, 0)[60:].sum()
    assert fit.log_likelihood(x, Y) == pytest.approx(expected, rel=1e-10)


def regression(prior=lambda y: 1.0, observed=lambda y: y, shift=lambda y: 0.0):
    def program(x, y=None):
        w = numpyro.sample("w", dist.Normal(prior(y), 1.0).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Normal(x @ w + shift(y), 1.0), obs=observed(y))

    return program


def first_rows_class(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2, 3]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
        numpyro.sample("x", dist.Normal(mean[y[0]], 1.0).to_event(1), obs=x)


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (regression(observed=jnp.log), "'y' does not observe the labels"),
        (regression(prior=jnp.mean), "'w' has the log density.*not y"),
        (regression(shift=lambda y: jnp.roll(y, 1)), "'y' has the log density.*its own row"),
        (logistic(observed=lambda y: 1 - y), "'y' does not observe the labels"),
        (first_rows_class, "'x' has the log density.*its own row"),
        (logistic(features=lambda x: x * NOISE.random(3)), "'y'"),
        (handlers.scale(programs.two_gaussians, 0.5), "'y' is scaled, but it is summed out"),
    ],
)
def test_a_program_that_would_be_fitted_as_another_is_refused(model, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fit(model, X, Y)


@pytest.mark.parametrize(("observed", "y"), [(lambda y: y - 1, Y + 1), (lambda y: (y + 1) // 2, 2 * Y - 1)])
def test_a_program_may_expect_its_classes_from_one_or_as_signs(observed, y):
    expected = sp.fit(logistic(), X, Y).params["w"]
    np.testing.assert_allclose(sp.fit(logistic(observed=observed), X, y).params["w"], expected)


def test_a_fault_in_a_fast_path_is_caught(monkeypatch):
    monkeypatch.setattr(Poisson, "log_base", lambda self, values, member: jnp.zeros(values.shape[0]))

    def counts(x, y=None):
        rate = numpyro.sample("only here", dist.Gamma(2.0, 1.0).expand([2, 6]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Poisson(rate[y]).to_event(1), obs=x)

    with pytest.raises(sp.ProgramError, match="on the fast path"):
        sp.fit(counts, programs.counts(k=2)[0], Y)


@pytest.mark.parametrize(
    "model",
    [
        *map(sp.models.gaussian, ("tied", "spherical", "diag", "full", "pooled", "low_rank")),
        sp.models.gaussian(components=3, shared=True),
        sp.models.multinomial(components=(1, 2)),
        sp.models.poisson(),
        sp.models.bernoulli(),
        sp.models.mixed(levels=(0, 2, 3)),
        sp.models.logistic(),
    ],
    ids=repr,
)
@in_float64
def test_a_built_in_model_agrees_with_numpyro(model):
    """So `sp.fit` need not compare them again."""
    x = np.array([[0.0, 1, 1], [1, 0, 1], [1, 1, 0]])
    trials = verify.compare(bind(read(model, 3, 2), x))
    assert all(np.isfinite([trial.numpyros[name] for name in trial.ours if name != "z"]).all() for trial in trials)


def test_a_subclass_keeps_its_own_density():
    class Smoothed(dist.CategoricalLogits):
        def log_prob(self, value):
            return jnp.log(0.1 + 0.8 * jnp.exp(super().log_prob(value)))

    def program(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", Smoothed(jnp.outer(x @ w, jnp.arange(2))), obs=y)

    fit = sp.fit(program, X, Y)
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], 0.1 + 0.8 * expit(X @ fit.params["w"]))


def test_bounds_that_differ_by_class_hold_and_a_program_needs_no_parameter(tmp_path):
    def ranges(x, y=None):
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.25), obs=y)
            numpyro.sample("x", dist.Uniform(1.0 * y, 2.0 + 2 * y), obs=x[:, 0])

    x, y = np.array([[0.5], [1.5], [3.0], [1.2]]), [0, None, 1, None]
    fit = sp.fit(ranges, x, y)
    first, second = 0.75 / 2, 0.25 / 3
    assert fit.converged and fit.params == {}
    assert fit.log_likelihood(x, y) == pytest.approx(np.log(first * second * (first + second) ** 2))
    fit.save(tmp_path / "fit")
    shared = second / (first + second)
    np.testing.assert_allclose(sp.load(tmp_path / "fit", ranges).predict_proba(x)[:, 1], [0, shared, 1, shared])
    assert sp.value(fit, x, y).accuracy.estimate == 1
    assert sorted(sp.select(fit, x, y, 2).indices) == [1, 3]
    for verb in (lambda: sp.fisher(ranges, {}, x), lambda: fit.to_arviz(x, y)):
        with pytest.raises(sp.ProgramError, match="no parameters"):
            verb()


def test_a_shifted_prior_keeps_its_weights_where_it_has_a_density():
    shift = dist.transforms.AffineTransform(0.5, 1.0)
    w = sp.fit(logistic(lambda y: dist.TransformedDistribution(dist.HalfNormal(1.0), shift)), X, Y).params["w"]
    assert w.min() == pytest.approx(0.5, abs=1e-4)


@pytest.mark.slow
def test_programs_that_differ_only_in_a_bound_have_their_own_fits():
    above, below = (sp.fit(logistic(lambda y, a=a: dist.Uniform(a, a + 5.0)), X, Y).params["w"] for a in (0.0, -5.0))
    assert above.min() >= 0 and above[1] > 0.5 and below.max() <= 0 and below[0] < -0.5


@pytest.mark.slow
def test_an_array_that_an_inner_jit_captures_is_part_of_the_program():
    units = np.ones(3)
    program = logistic(features=lambda x: jax.jit(lambda v: v * units)(x))
    sp.fit(program, X, Y)
    units[:] = 1, -2, 3
    np.testing.assert_allclose(sp.fit(program, X, Y).params["w"], sp.fit(logistic(), X * units, Y).params["w"])


@pytest.mark.slow
def test_a_derivative_of_the_users_own_is_part_of_the_program():
    def with_slope(slope):
        @jax.custom_jvp
        def identity(w):
            return w

        identity.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))

        def program(x, y=None):
            w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
            with numpyro.plate("rows", x.shape[0]):
                numpyro.sample("y", dist.Bernoulli(logits=x @ identity(w)), obs=y)

        return sp.fisher(program, {"w": np.ones(3)}, X).conditional

    np.testing.assert_allclose(with_slope(2.0), 4 * with_slope(1.0))


def test_a_fit_never_follows_a_variable_that_changed_after_it():
    outer = {"unit": 1.5, "sd": 1.0}
    program = logistic(lambda y: dist.Normal(0.0, outer["sd"]), lambda x: outer["unit"] * x)
    fit, twin = sp.fit(program, X, Y), logistic(features=lambda x: 1.5 * x)
    info = sp.fisher(program, fit.params, X)
    outer["sd"] = 2.0  # the prior was kept
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], expit(1.5 * X @ fit.params["w"]))
    outer["unit"] = 3.0
    for verb in (lambda: fit.predict(X), lambda: sp.value(fit, X, Y), lambda: info.risk(10)):
        with pytest.raises(sp.ProgramError, match="no longer compute"):
            verb()
    again, more = sp.fit(twin, X, Y), np.tile(X, (5, 1))  # it shares the compiled code, and needs some of its own
    assert again.model is twin
    np.testing.assert_allclose(again.predict_proba(more)[:, 1], expit(1.5 * more @ fit.params["w"]))


WEIGHTS = np.resize([1.0, 1.0, 5.0], len(X))


def weighted(handler):
    def program(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
        with numpyro.plate("rows", x.shape[0]), handler(x[:, 3], y):
            numpyro.sample("y", dist.Bernoulli(logits=x[:, :3] @ w), obs=y)

    return program


@pytest.mark.parametrize(
    ("handler", "weights"),
    [
        (lambda column, y: handlers.scale(scale=column), WEIGHTS),
        (lambda column, y: handlers.scale(scale=1.0 + 2 * y), 1.0 + 2 * TRUTH),
        (lambda column, y: handlers.mask(mask=column < 2), 1.0 * (WEIGHTS < 2)),
    ],
)
def test_weights_enter_the_fit_and_no_prediction(handler, weights):
    x = np.c_[X, WEIGHTS]
    fit = sp.fit(weighted(handler), x, TRUTH, tol=1e-14)
    peer = LogisticRegression(fit_intercept=False, tol=1e-12).fit(X, TRUTH, weights)
    np.testing.assert_allclose(fit.predict_proba(x), peer.predict_proba(X), atol=1e-6)
    expected = weights @ peer.predict_log_proba(X)[np.arange(len(X)), TRUTH]
    assert fit.log_likelihood(x, TRUTH) == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_a_weighted_fit_gets_no_errors_from_the_information():
    program, x = weighted(lambda column, y: handlers.scale(scale=column)), np.c_[X, WEIGHTS]
    fit = sp.fit(program, x, TRUTH, tol=1e-14)
    for verb in (lambda: sp.fisher(program, fit.params, x), lambda: sp.compare({"weighted": fit}, x)):
        with pytest.raises(sp.ProgramError, match="'y' is scaled"):
            verb()

    def tempered(x, y=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2, 3]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            handlers.scale(numpyro.sample, 0.5)("x", dist.Normal(mean[y], 1.0).to_event(1), obs=x)

    with pytest.raises(sp.ProgramError, match="'x' is scaled"):
        sp.fisher(tempered, {"mean": np.eye(2, 3)}, X, observed=True)
    few = np.where(np.arange(len(X)) < 20, TRUTH, np.nan)
    fit = sp.fit(tempered, X, few)
    with pytest.warns(sp.FitWarning, match="'x' is scaled.*left blank"):
        assert sp.compare({"tempered": fit}, X)["risk"].isna().all()
    assert sp.value(fit, X, few).equivalent_labels == 20


@pytest.mark.slow
def test_sparse_rows_go_through_what_the_program_does_to_them():
    def capped(x, y=None):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0).expand([2, 2]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Poisson(rate[y]).to_event(1), obs=jnp.minimum(jnp.abs(x + 50) - 50, 9))

    x = np.array(list(itertools.product([0.0, 3, 40], repeat=2)))
    labels = np.arange(len(x)) % 2
    expected = [(np.minimum(x, 9)[labels == k].sum(0) + 1) / (np.sum(labels == k) + 1) for k in (0, 1)]
    np.testing.assert_allclose(sp.fit(capped, csr_array(x), labels).params["rate"], expected, rtol=1e-6)
