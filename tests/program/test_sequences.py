"""Discrete chains are summed out exactly, however they are written, or refused by site name."""

import contextlib
import functools
import itertools
import pickle
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from scipy.special import expit, logsumexp
from scipy.stats import norm

import ssl_prob as sp
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.checks.verify import verify
from ssl_prob.program.draw import draw, require_drawable
from ssl_prob.program.prior import constrain, prior_of
from ssl_prob.program.reading import elimination
from ssl_prob.program.reading import read as reading
from ssl_prob.program.reading.read import read
from ssl_prob.runtime import compiling
from ssl_prob.runtime.precision import in_float64
from tests import sequences
from tests.sequences import forward, gaussian, label, sample, table, weights

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
TRUTH = {"move": np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.6, 0.4], [0.5, 0.5]]]), "level": np.array([-1.0, 1.5])}


def rows(columns, n=6):
    return np.random.default_rng(0).normal(0.5, 1.5, (n, columns))


@in_float64
def log_joint(model, x, params=TRUTH):
    return bind(read(model, x.shape[1], 2), x).class_logits(params)


@pytest.mark.parametrize(
    ("name", "columns", "states", "width"),
    [
        slow("initial_state", 4, 2, 2),
        slow("autoregressive", 5, 2, 2),
        slow("with_lengths", 9, 2, 2),
        slow("coupled", 3, 2, 6),
        ("second_order", 8, 2, 4),
        slow("states_first", 5, 4, 2),
        slow("correlated", 8, 2, 2),
        ("each_column", 4, 2, 3),
        slow("chain_a_channel", 6, 2, 2),
    ],
)
@in_float64
def test_a_small_chain_equals_brute_force_and_is_as_narrow_as_it_can_be(name, columns, states, width):
    model, x = getattr(sequences, name), rows(columns)
    x[:, -1] = np.arange(len(x)) if name == "with_lengths" else x[:, -1]
    pool = bind(program := read(model, columns, 2), x)
    prior = prior_of(program, x)
    params = constrain(prior, np.random.default_rng(1).normal(size=prior.size))
    np.testing.assert_allclose(pool.class_logits(params), sequences.brute_force(model, params, x), rtol=1e-10)
    assert (program.n_states, program.integral.sizes.max()) == (states, width)


@pytest.mark.parametrize("spelling", ["scan", slow("loop")])
def test_a_chain_of_200_steps_with_gaps_equals_the_forward_algorithm(spelling):
    x = rows(200)
    x[0, 120:], x[1, 7:30], x[2] = np.nan, np.nan, np.nan
    ours = log_joint(functools.partial(gaussian, spelling=spelling), x)
    np.testing.assert_allclose(ours, forward(TRUTH, x), rtol=1e-11)


def chain(start, carried=lambda state, last: state, inside=None):
    """`gaussian`, with the plate around the scan."""

    def model(x, y=None):
        move, level = table("move", 2, 2, 2), weights("level", 2)

        def step(last, column):
            with inside or contextlib.nullcontext():
                state = sample("state", dist.Categorical(move[y, 0 if last is None else last]))
            sample("x", dist.Normal(level[state], 1.0), obs=column)
            return carried(state, last), state

        with numpyro.plate("rows", len(x)):
            y = sample("y", dist.Bernoulli(0.5), obs=y)
            assert scan(step, start(len(x)), x.T)[1].shape == x.T.shape

    return model


@pytest.mark.parametrize("start", [lambda n: None, slow(lambda n: 0), slow(lambda n: jnp.zeros(n, jnp.int32))])
@in_float64
def test_a_scan_may_lie_in_the_plate_and_start_as_numpyros_enumeration_allows(start):
    x = rows(6)  # as many steps as rows
    verify(pool := bind(read(chain(start), 6, 2), x))
    np.testing.assert_allclose(pool.class_logits(TRUTH), forward(TRUTH, x), rtol=1e-11)


@pytest.mark.slow
@in_float64
def test_markov_and_masks_mean_what_they_do_in_numpyros_enumeration():
    funsor = pytest.importorskip("numpyro.contrib.funsor")
    x = rows(12)
    marked = functools.partial(gaussian, spelling=lambda n: funsor.markov(range(n)))
    np.testing.assert_allclose(log_joint(marked, x), forward(TRUTH, x), rtol=1e-11)
    x, y, params = np.c_[rows(8), np.arange(6)], np.arange(6) % 2, {"move": TRUTH["move"], "rate": np.eye(2)}
    model = funsor.enum(funsor.config_enumerate(sequences.with_lengths), first_available_dim=-3)
    ours = log_joint(sequences.with_lengths, x, params)[np.arange(6), y].sum()
    prior = dist.Dirichlet(jnp.full(2, 2.0)).log_prob(params["move"]).sum() + norm.logpdf(params["rate"], 0, 2).sum()
    assert ours + prior == pytest.approx(jax.jit(lambda p: funsor.log_density(model, (x, y), {}, p)[0])(params))


@pytest.mark.slow
def test_a_state_that_falls_thousands_of_nats_behind_is_not_lost():
    """From left to right: the second state never returns, and only the end of the row shows that it was too early."""
    params = {"move": np.array([[[0.9, 0.1], [0.0, 1.0]]] * 2), "level": np.array([0.0, 10.0])}
    x = np.r_[np.full(50, 10.0), np.zeros(150)][None]
    stayed = np.log(0.5) + 200 * np.log(0.9) + norm.logpdf(x).sum()
    np.testing.assert_allclose(log_joint(gaussian, x, params), stayed, rtol=1e-12)


def looking_back(x, y=None):
    """A loop whose step t also reads the state t - 2, and whose every step reads a component."""
    move, level = table("move", 2, 2, 2, 2), weights("level", 2, 2)
    rows, y = label(x, y)
    with rows:
        states, component = [0, 0], sample("component", dist.Bernoulli(0.3))
        for t in range(x.shape[1]):
            states.append(sample(f"state_{t}", dist.Categorical(move[y, states[-1], states[-2]])))
            sample(f"x_{t}", dist.Normal(level[component, states[-1]], 1.0), obs=x[:, t])


@pytest.mark.slow
@in_float64
def test_a_loop_that_reads_further_back_equals_brute_force():
    x, rng = rows(11, 3), np.random.default_rng(0)
    params = {"move": rng.dirichlet([1, 1], (2, 2, 2)), "level": rng.normal(size=(2, 2))}
    pool = bind(program := read(looking_back, 11, 2), x)
    assert list(program.latents) == ["y", "component"] and program.integral.sizes.max() == 4
    np.testing.assert_allclose(pool.class_logits(params), sequences.brute_force(looking_back, params, x), rtol=1e-10)


@pytest.mark.slow
def test_a_short_loop_is_enumerated_as_before_and_a_longer_one_that_was_saved_so_still_loads(tmp_path, monkeypatch):
    model = functools.partial(gaussian, spelling="loop")
    assert in_float64(read)(model, 4, 2).n_states == 2 * 2**4
    x, y = sequences.simulated(TRUTH, 20, 9, np.random.default_rng(0))
    with monkeypatch.context() as patch:  # what is compiled meanwhile must not pass for the program's own
        patch.setattr(elimination, "FEW_STATES", 10_000)
        patch.setattr(reading, "_read", reading._read.__wrapped__)
        patch.setattr(compiling, "recent", compiling.Recent())
        before = sp.fit(model, x, y)
        before.save(tmp_path / "fit")
        expected = before.predict_proba(x)
    jax.clear_caches()
    after = sp.load(tmp_path / "fit", model=model)
    assert (before.program.n_states, after.program.n_states) == (1024, 2)
    np.testing.assert_allclose(after.predict_proba(x), expected, rtol=1e-9)


def only_positives(x, y=None, labeled=None):
    move, level = table("move", 2, 2, 2), weights("level", 2)
    rows, y = label(x, y)
    with rows:
        sample("labeled", dist.Bernoulli(0.3 * y), obs=labeled)
        state = 0
        for t in range(x.shape[1]):
            state = sample(f"state_{t}", dist.Categorical(move[y, state]))
            sample(f"x_{t}", dist.Normal(level[state], 1.0), obs=x[:, t])


@pytest.mark.slow
def test_whether_a_row_has_its_label_is_not_summed_out_with_its_chain():
    x, classes = sequences.simulated(TRUTH, 40, 14, np.random.default_rng(0))
    y = np.where((classes == 1) & (np.arange(40) < 12), 1, np.nan)
    fit = sp.fit(only_positives, x, y)
    negative, positive = forward(fit.params, x).T
    expected = np.where(y == 1, np.log(0.3) + positive, np.logaddexp(negative, np.log(0.7) + positive))
    assert fit.log_likelihood(x, y) == pytest.approx(expected.sum())


def with_a_factor(x, y=None):
    gaussian(x, y)
    with numpyro.plate("rows", len(x)):
        sample("factor", dist.Normal())


def nested(x, y=None):
    rows, y = label(x, y)

    def inner(carry, _):
        with rows:
            return carry, sample("state", dist.Bernoulli(0.5))

    scan(lambda carry, _: scan(inner, carry, None, length=2), 0, None, length=2)


def zeros(n):
    return jnp.zeros(n, int)


@pytest.mark.parametrize(
    ("model", "steps", "message"),
    [
        (chain(zeros, lambda state, last: (state + last) % 2), 30, "site 'state' reads 30 of them, from .'state'."),
        (chain(zeros, jnp.maximum), 100, "site 'state' reads over 64 of them.*A carry"),
        (chain(zeros, inside=handlers.scale(scale=0.5)), 5, "'state' is scaled, but it is summed out"),
        (with_a_factor, 5, "'factor' is a continuous latent and 'state'"),
        (nested, 5, "'state' is in a scan within a scan"),
    ],
)
def test_what_cannot_be_summed_is_refused_by_name(model, steps, message):
    with pytest.raises(sp.ProgramError, match=message):
        sp.fit(model, rows(steps), np.arange(6) % 2)


@pytest.mark.slow
def test_a_chain_that_reads_other_rows_is_refused():
    with pytest.raises(sp.ProgramError, match="'state' has the log density.*its own row"):
        sp.fit(chain(zeros, lambda state, last: state[::-1]), rows(20), np.arange(6) % 2)


def binary(x, y=None):
    stay, odds = weights("stay", 2, 2), weights("odds", 2)
    rows, y = label(x, y)

    def step(last, column):
        with rows:
            state = sample("state", dist.Bernoulli(logits=stay[y, last]))
            sample("x", dist.Bernoulli(logits=odds[state]), obs=column)
        return state, None

    scan(step, zeros(len(x)), x.T)


@pytest.mark.slow
def test_the_information_equals_brute_force_whether_it_is_summed_or_drawn():
    def log_p(u):
        """(x, y) for every x of four steps."""
        paths, stay, odds = every[:, None], u[:4].reshape(2, 2), u[4:]
        moves = stay[:, np.pad(every, ((0, 0), (1, 0)))[:, :-1]].swapaxes(0, 1)
        hidden = -np.logaddexp(0, moves * (1 - 2 * paths)).sum(-1)  # (paths, classes)
        seen = -np.logaddexp(0, odds[paths] * (1 - 2 * every)).sum(-1)  # (paths, x)
        return np.log(0.5) + logsumexp(seen[:, :, None] + hidden[:, None], 0)

    def information(log_p):
        scores = np.array([(log_p(u + h) - log_p(u - h)).ravel() / 2e-5 for h in 1e-5 * np.eye(6)])
        return scores * np.exp(log_p(u)).ravel() @ scores.T

    every, u = np.array(list(itertools.product([0, 1], repeat=4))), np.array([-1.5, 2.0, 0.5, -0.5, -2.0, 1.5])
    joint, marginal = information(log_p), information(lambda u: logsumexp(log_p(u), 1))
    for draws, tolerance in ((None, 1e-8), (2**15, 0.01)):
        info = sp.fisher(binary, {"stay": u[:4].reshape(2, 2), "odds": u[4:]}, every, draws=draws)
        np.testing.assert_allclose(info.joint, joint, atol=tolerance)
        np.testing.assert_allclose(info.marginal, marginal, atol=tolerance)


@in_float64
def drawn(model, params, like):
    pool = bind(read(model, like.shape[1], 2), like)
    require_drawable(pool.path.program)
    return draw(pool.path, params, like, np.random.default_rng(0)).x


@pytest.mark.slow
def test_drawn_rows_follow_an_autoregression_and_keep_their_covariates_lengths_and_gaps():
    def lagged(x, y=None):
        rows, _ = label(x, y)

        def step(carry, columns):
            with rows:
                state = sample("state", dist.Bernoulli(0.5))
                sample("x", dist.Normal(slope * jnp.nan_to_num(columns[0]) + state, 1.0), obs=columns[1])
            return carry, None

        slope = weights("slope")
        scan(step, None, (x[:, :-1].T, x[:, 1:].T))

    like = rows(12, 4000)
    like[::2, 5] = np.nan
    x = drawn(lagged, {"slope": 0.9}, like)
    assert np.array_equal(x[:, 0], like[:, 0]) and np.array_equal(np.isnan(x), np.isnan(like))
    noise = x[:, 1:] - 0.9 * np.nan_to_num(x[:, :-1])
    np.testing.assert_allclose([np.nanmean(noise, 0), np.nanvar(noise, 0) / 2.5], 0.5, atol=0.06)

    like = np.c_[np.full((50, 8), -9.0), np.arange(50) % 5]
    x = drawn(sequences.with_lengths, {"move": TRUTH["move"], "rate": np.eye(2)}, like)
    assert np.array_equal(x != like, np.arange(9) < 2 * like[:, -1:])


@pytest.mark.slow
def test_rows_are_not_drawn_under_a_mask_that_the_draw_would_change():
    def censored(x, y=None):
        level = weights("level", 2)
        rows, y = label(x, y, dim=-2)
        with rows, numpyro.plate("columns", x.shape[1]):
            sample("x", dist.Normal(level[sample("kind", dist.Bernoulli(0.5))], 1.0).mask(x < 1), obs=x)

    with pytest.raises(sp.ProgramError, match="mask of site 'x' depends on what is drawn"):
        drawn(censored, {"level": TRUTH["level"]}, rows(3))


@pytest.mark.slow
def test_a_fit_finds_the_states_and_serves_the_verbs(tmp_path):
    model = runpy.run_path(Path(__file__).parents[2] / "models" / "hidden_markov.py")["hidden_markov"]
    sticky, cycle = 0.7 * np.eye(3) + 0.1, 0.5 * np.eye(3) + 0.35 * np.roll(np.eye(3), 1, 1) + 0.05
    truth = {"move": np.stack([sticky, cycle]), "level": np.array([-3.0, 0.0, 3.0])}
    x, classes = sequences.simulated(truth, 60, 60, np.random.default_rng(0))
    x[::3, 45:], y = np.nan, np.where(np.arange(60) < 10, classes, np.nan)
    fit = sp.fit(model, x := 100 * x + 1000, y)
    order = np.argsort(fit.params["level"])
    np.testing.assert_allclose(fit.params["level"][order], [700, 1000, 1300], atol=15)
    np.testing.assert_allclose(fit.params["transition"][:, order][:, :, order], truth["move"], atol=0.09)
    assert np.mean(fit.predict(x) == classes) > 0.9 and "variable elimination" in repr(fit)
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(sp.load(tmp_path / "fit", model=model).predict_proba(x), fit.predict_proba(x))
    assert sp.select(fit, x, y, 3).indices.min() >= 10
    level = fit.to_arviz(x, y).posterior["level"].mean(("chain", "draw"))
    np.testing.assert_allclose(level, fit.params["level"], atol=3)


def padded(x, lengths, y=None):
    move, rate = table("move", 2, 2, 2), weights("rate", 2, 2)
    rows, y = label(x, y)

    def step(last, given):
        with rows, handlers.mask(mask=given[0] < lengths):
            state = sample("state", dist.Categorical(move[y, last]))
            sample("x", dist.Bernoulli(logits=rate[state]).to_event(1), obs=given[1])
        return state, None

    scan(step, zeros(len(x)), (jnp.arange(x.shape[1]), x.swapaxes(0, 1)))


@pytest.mark.slow
def test_rows_of_steps_and_channels_with_named_lengths_ignore_their_padding():
    rng, lengths = np.random.default_rng(0), 10 + np.arange(40) % 11
    levels, classes = sequences.simulated(TRUTH | {"level": np.array([-9.0, 9.0])}, 40, 20, rng)
    notes, past = (
        rng.binomial(1, np.where(levels[..., None] > 0, [0.9, 0.1], [0.1, 0.9])),
        np.arange(20) >= lengths[:, None],
    )
    X, other = ({"x": np.where(past[..., None], fill, notes), "lengths": lengths} for fill in (-1, 99))
    fit = sp.fit(padded, X, classes)
    np.testing.assert_allclose(expit(np.sort(fit.params["rate"], 0)), [[0.1, 0.1], [0.9, 0.9]], atol=0.06)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict_proba(other), fit.predict_proba(X))
    assert sp.fisher(padded, fit.params, X, draws=512).equivalent_labels(10, 100) > 10
