"""The Fisher criterion against brute force, and each way of holding A⁻¹ against the dense one."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, softmax
from scipy.stats import spearmanr

import ssl_prob as sp
from ssl_prob.errors import FitWarning
from ssl_prob.information.curvature import prior_precision
from ssl_prob.information.nodes import priority_sample
from ssl_prob.information.scores import conditional_directions, equally_weighted, point_at, scores
from ssl_prob.selection import spaces
from tests import programs

LOGISTIC = sp.models.logistic()


def risk(a, target):
    return np.trace(np.linalg.solve(a, target)) / 2


def brute_force(tasks, free, n, cost=None, first=()):
    """Each task is (A, I_conditional of each row, I_p). Every gain inverts A afresh."""
    chosen, gains, free = [], [], [i for i in free if i not in first]
    cost = np.ones(len(tasks[0][1])) if cost is None else cost

    def total(rows):
        return sum(risk(a + each[rows].sum(0), target) for a, each, target in tasks)

    for step in range(n):
        options = first[step : step + 1] if step < len(first) else [i for i in free if i not in chosen]
        gain = total(chosen) - np.array([total([*chosen, i]) for i in options])
        best = np.argmax(gain / cost[options])
        chosen.append(options[best])
        gains.append(gain[best])
    return chosen, gains


def by_autodiff(fit, x, y):
    with jax.enable_x64(True):
        pool = fit.pool(x)
        point = point_at(fit.prior, pool.path, fit.params)
        g = np.concatenate(list(scores(point, *conditional_directions(point, equally_weighted(x)))))
        g, a = g.reshape(x.shape[0], -1, point.prior.size), prior_precision(point)
    each = g.mT @ g
    if fit.kind == "generative":
        a = a + len(x) * sp.fisher(fit.model, fit.params, x).marginal
    return a + each[~np.isnan(y)].sum(0), each, each.mean(0)


def by_hand(fit, x, y):
    """For `programs.logistic`."""
    p = expit(x @ fit.params["w"])
    each = (p * (1 - p))[:, None, None] * x[:, :, None] * x[:, None, :]
    return np.eye(x.shape[1]) + each[~np.isnan(y)].sum(0), each, each.mean(0)


def agree(batch, expected, rtol=1e-6):
    assert batch.indices.tolist() == list(expected[0])
    np.testing.assert_allclose(batch.gains, expected[1], rtol=rtol)


def free(y):
    return np.flatnonzero(np.isnan(y)).tolist()


@pytest.fixture(scope="module")
def binary():
    x, truth, y = programs.blobs(k=2, spread=1.5)
    return sp.fit(programs.logistic, x, y), x, y, truth


@pytest.fixture(params=["primal", "dual"])
def form(request, monkeypatch):
    if request.param == "dual":
        monkeypatch.setattr(spaces, "MAX_PRIMAL", 0)


def test_logistic_gains_equal_the_closed_form(binary, form):
    fit, x, y, _ = binary
    batch = sp.select(fit, x, y, 12, strategy="fisher")
    agree(batch, brute_force([by_hand(fit, x, y)], free(y), 12))
    assert batch.notes == () and not batch.random.any()


def test_candidates_cost_target_and_random_rows(binary, form):
    fit, x, y, _ = binary
    rng = np.random.default_rng(0)
    cost, target, allowed = rng.uniform(1, 4, len(x)), x[:40] * [3, 0.2, 1], np.arange(0, len(x), 3)
    batch = sp.select(fit, x, y, 8, strategy="fisher", candidates=allowed, cost=cost, target=target, random_share=0.25)
    task = (*by_hand(fit, x, y)[:2], by_hand(fit, target, y[:40])[2])
    expected = brute_force([task], allowed[6:].tolist(), 8, cost, batch.indices[-2:].tolist())
    agree(batch, [np.roll(part, -2) for part in expected])
    assert batch.random.tolist() == [False] * 6 + [True] * 2


def test_auto_discounts_far_rows_and_unsure_ones_and_prefers_doubtful_ones(binary, form):
    fit, x, y, _ = binary
    deviations, p = np.abs(x - x.mean(0)), expit(x @ fit.params["w"])
    distance = np.square(deviations * deviations.mean(0) / x.var(0)).sum(1)
    restraint = 1.3 / (0.3 + distance / distance.mean())
    each = restraint[:, None, None] * by_hand(fit, x, y)[1]
    a = np.eye(x.shape[1]) + each[~np.isnan(y)].sum(0)
    trust = 1 / (1 + np.pi / 8 * restraint * np.einsum("ij,jk,ik->i", x, np.linalg.inv(a), x))
    task = a, each, np.tensordot(trust, each, 1) / len(x)
    agree(sp.select(fit, x, y, 6), brute_force([task], free(y), 6, cost=(p * (1 - p)) ** -0.5))


@pytest.mark.parametrize("linear", [True, False])
def test_auto_covers_the_pool_when_the_model_cannot_follow_its_labels(linear):
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.where(np.arange(400) < 60, x[:, 0] > 0 if linear else x[:, 0] * x[:, 1] > 0, np.nan)
    batch = sp.select(sp.fit(LOGISTIC, x, y), x, y, 9)
    assert any("cover the pool" in note for note in batch.notes) != linear
    assert (batch.indices[:6].tolist() == sp.select(None, x, y, 6).indices.tolist()) != linear


def test_a_shared_batch_lowers_the_sum_of_the_risks(binary, form):
    fit, x, y, _ = binary
    other = np.where(np.arange(len(x)) % 4 == 0, x[:, 2] > 0, np.nan)  # labeled on other rows
    second = sp.fit(programs.logistic, x, other)
    tasks = [by_hand(fit, x, y), by_hand(second, x, other)]
    tasks = [(a, each * np.isnan(v)[:, None, None], p) for (a, each, p), v in zip(tasks, (y, other), strict=True)]
    batch = sp.select([fit, second], x, np.c_[y, other], 8, strategy="fisher")
    agree(batch, brute_force(tasks, free(y + other), 8))


def regression_rows():
    x, _, y = programs.blobs()
    return x, None, np.where(np.isnan(y), np.nan, x @ [1, -1, 0.5] + np.cos(np.arange(len(x))))


def with_gaps():
    x, truth, y = programs.blobs(spread=1.5)
    x[::7, 1] = np.nan
    return x, truth, y


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (LOGISTIC, programs.blobs),
        (programs.linear_regression, regression_rows),
        (programs.two_gaussians, lambda: programs.blobs(d=1, k=2)),
        (sp.models.gaussian("diag", components=2), with_gaps),
    ],
)
def test_gains_equal_brute_force(model, rows):
    x, _, y = rows()
    fit = sp.fit(model, x, y)
    agree(sp.select(fit, x, y, 6, strategy="fisher"), brute_force([by_autodiff(fit, x, y)], free(y), 6))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_dual_equals_the_primal_with_an_intercept_tied_to_the_weights(container, monkeypatch):
    x, _, y = programs.blobs()
    x = container(np.maximum(x, 0) * [1, 10, 0.1])
    fit = sp.fit(LOGISTIC, x, y)
    names = ("fisher", "auto", "bald", "trace")
    primal = [sp.select(fit, x, y, 10, strategy=name) for name in names]
    monkeypatch.setattr(spaces, "MAX_PRIMAL", 0)
    for name, expected in zip(names, primal, strict=True):
        batch = sp.select(fit, x, y, 10, strategy=name)
        agree(batch, (expected.indices, expected.gains))
        assert batch.notes == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        sp.models.gaussian("full"),
        sp.models.gaussian("diag", components=4, shared=True),
        sp.models.multinomial(),
    ],
)
def test_wide_mixtures_come_close_to_the_exact_criterion(model, monkeypatch):
    counts = isinstance(model, sp.models.multinomial)
    x, _, y = programs.counts(n=1000, length=30, seed=1) if counts else programs.blobs(n=1000, spread=4.0)
    x = sparse.csr_array(x) if counts else x
    fit = sp.fit(model, x, y)
    exact = sp.select(fit, x, y, 10, strategy="fisher")
    monkeypatch.setattr(spaces, "MAX_PRIMAL", 0)
    wide = sp.select(fit, x, y, 10, strategy="fisher")
    monkeypatch.undo()
    judged = sp.select(fit, x, y, 10, strategy="fisher", candidates=wide.indices)
    assert judged.gains.sum() > 0.85 * exact.gains.sum()
    assert 0.3 < wide.gains.sum() / judged.gains.sum() < 1.5
    assert "Each component" in wide.notes[0] and exact.notes == ()


def curved(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 2.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=jnp.tanh(x * w).sum(1)), obs=y)


def test_a_wide_general_program_is_exact_if_its_prior_is_diagonal(binary, form):
    _, x, y, _ = binary
    fit = sp.fit(curved, x, y)
    assert fit.path == "general"
    agree(sp.select(fit, x, y, 6, strategy="fisher"), brute_force([by_autodiff(fit, x, y)], free(y), 6))


def test_a_shortlist_says_so_and_loses_little(binary, form, monkeypatch):
    fit = binary[0]
    x, _, y = programs.blobs(n=1000, k=2, spread=1.5)
    exact = sp.select(fit, x, y, 90, strategy="fisher")
    monkeypatch.setattr(spaces, "PRIMAL_DIRECTIONS", 256)
    monkeypatch.setattr(spaces, "DUAL_DIRECTIONS", 256)
    monkeypatch.setattr(spaces, "DUAL_WHOLE", 256)
    short = sp.select(fit, x, y, 90, strategy="fisher")  # in two parts
    a, each, target = by_hand(fit, x, y)
    gained = risk(a, target) - risk(a + each[short.indices].sum(0), target)
    assert len(set(short.indices)) == 90 and "shortlist of 256" in short.notes[0] and exact.notes == ()
    assert gained > 0.97 * exact.gains.sum() and short.gains.sum() == pytest.approx(gained, rel=0.1)


def test_priority_sampling_is_unbiased():
    rng = np.random.default_rng(0)
    size, value = rng.lognormal(size=60), rng.uniform(1, 2, 60)
    sums = [weight @ (size * value)[kept] for kept, weight in (priority_sample(size, 15, rng) for _ in range(2000))]
    assert np.mean(sums) == pytest.approx(size @ value, rel=0.015)


def flat_regression(x, y=None):
    w = numpyro.param("w", jnp.zeros(x.shape[1]))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(x @ w, 1.0), obs=y)


def test_undetermined_directions_come_first_and_spoil_no_later_gain():
    x = np.random.default_rng(0).normal(size=(120, 3))
    y = np.where(np.arange(120) < 1, 1.0, np.nan)
    batch = sp.select(sp.fit(flat_regression, x, y), x, y, 8, strategy="fisher")
    each = x[:, :, None] * x[:, None, :]
    spanned = each[[0, *batch.indices[:2]]].sum(0)
    later = brute_force([(spanned, each, each.mean(0))], sorted(set(free(y)) - set(batch.indices[:2])), 6)
    assert batch.gains[1] > 1e4 and batch.indices[2:].tolist() == later[0]
    np.testing.assert_allclose(batch.gains[2:], later[1], rtol=1e-3)


def known_centres(x, y=None):
    """Which centre carries which label is not a local parameter, so its probability stands in for it."""
    right = numpyro.sample("right", dist.Beta(2.0, 2.0))
    with numpyro.plate("rows", x.shape[0]):
        z = numpyro.sample("z", dist.Bernoulli(0.5))
        numpyro.sample("y", dist.Bernoulli(jnp.where(z == 1, right, 1 - right)), obs=y)
        numpyro.sample("x", dist.Normal(2.0 * z - 1, 1.0), obs=x[:, 0])


@pytest.mark.slow
def test_with_known_centres_the_chosen_row_lies_in_the_far_tail():
    rng = np.random.default_rng(0)
    x, y = (rng.choice([-1, 1], 120) + rng.normal(size=120))[:, None], [None] * 120
    with pytest.warns(FitWarning, match="No row is labeled"):
        fit = sp.fit(known_centres, x, y, classes=[0, 1])
    np.testing.assert_allclose(fit.predict_proba(x), 0.5, atol=5e-3)  # so doubt alone has no preference
    information = 4 * np.tanh(x[:, 0]) ** 2  # about `right`, whose prior has the precision 8
    for strategy in ("auto", "fisher"):
        batch = sp.select(fit, x, y, 1, strategy=strategy)
        assert batch.indices[0] == np.abs(x).argmax()
    assert batch.gains[0] == pytest.approx(information.mean() / 2 * (1 / 8 - 1 / (8 + information.max())), rel=5e-3)


@pytest.mark.parametrize("n", [None, 20])
def test_the_optimal_q_and_its_gap(binary, n):
    fit, x, y, _ = binary
    a, each, target = by_hand(fit, x, y)
    rows = np.arange(18, 48)

    def objective(q):
        i_q = np.tensordot(q, each[rows], 1)
        return risk(i_q, target) if n is None else risk(a + n * i_q, target) - risk(a, target)

    found = sp.resampling(fit, x, y, n, candidates=rows)
    simplex = {"bounds": [(0, 1)] * 30, "constraints": {"type": "eq", "fun": lambda q: q.sum() - 1}}
    least = minimize(objective, np.full(30, 1 / 30), method="SLSQP", tol=1e-13, **simplex).fun
    assert found.weights[rows].sum() == pytest.approx(1) and found.weights.min() >= 0
    assert found.objective == pytest.approx(objective(found.weights[rows]))
    assert found.objective - found.gap - 1e-9 <= least <= found.objective + 1e-9 and found.gap < 2e-3 * abs(least)
    drawn = np.bincount(found.sample(20_000, replace=True), minlength=len(x)) / 20_000
    np.testing.assert_allclose(drawn, found.weights, atol=0.015)
    assert len(set(found.sample(5))) == 5 and "99% of the weight" in repr(found)


def test_the_optimal_q_in_the_dual(binary, monkeypatch):
    fit, x, y, _ = binary
    primal = sp.resampling(fit, x, y, 20)
    monkeypatch.setattr(spaces, "MAX_PRIMAL", 0)
    dual = sp.resampling(fit, x, y, 20)
    assert abs(primal.objective - dual.objective) <= max(primal.gap, dual.gap)
    with pytest.raises(ValueError, match="pass n"):
        sp.resampling(fit, x, y)


def test_baselines_follow_their_definitions(binary):
    fit, x, y, _ = binary
    p, rows = expit(x @ fit.params["w"]), free(y)
    draws = np.random.default_rng(0).multivariate_normal(fit.params["w"], np.linalg.inv(by_hand(fit, x, y)[0]), 20_000)
    drawn = expit(x @ draws.T)

    def entropy(p):
        return -p * np.log(p + 1e-300) - (1 - p) * np.log(1 - p + 1e-300)

    def scores(strategy):
        batch = sp.select(fit, x, y, len(x), strategy=strategy)
        assert (np.diff(batch.gains) <= 0).all()
        return batch.gains[np.argsort(batch.indices)]

    np.testing.assert_allclose(scores("margin"), 1 - np.abs(2 * p - 1)[rows])
    np.testing.assert_allclose(scores("entropy"), entropy(p)[rows])
    np.testing.assert_allclose(scores("trace"), (p * (1 - p) * np.square(x).sum(1))[rows])
    np.testing.assert_allclose(scores("bald"), (entropy(drawn.mean(1)) - entropy(drawn).mean(1))[rows], rtol=0.2)
    assert spearmanr(scores("committee"), entropy((drawn > 0.5).mean(1))[rows]).statistic > 0.85


def test_the_margin_of_several_classes():
    x, _, y = programs.blobs()
    fit = sp.fit(LOGISTIC, x, y)
    p = np.sort(softmax(x @ fit.params["w"] + fit.params["intercept"], axis=1), axis=1)
    expected = 18 + np.argsort((p[:, -1] - p[:, -2])[18:])[:5]
    assert sp.select(fit, x, y, 5, strategy="margin").indices.tolist() == expected.tolist()


def test_a_column_far_from_zero_changes_no_gain_or_is_refused():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    y = np.where(np.arange(200) < 40, x @ [1, 1, -1] + rng.logistic(size=200) > 0, np.nan)

    def gains(offset):
        moved = x + [offset, 0, 0]
        return sp.select(sp.fit(sp.models.logistic(), moved, y), moved, y, 5, strategy="fisher").gains

    np.testing.assert_allclose(gains(1e6), gains(0), rtol=1e-3)
    with pytest.raises(ValueError, match="Column 0 lies so far from 0.*Subtract its mean"):
        gains(1e7)


def test_a_search_for_q_that_stops_short_is_refused(monkeypatch):
    monkeypatch.setattr("ssl_prob.selection.resampling.MAX_STEPS", 1)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    y = np.where(np.arange(200) < 40, x @ [1, 1, -1] + rng.logistic(size=200) > 0, np.nan)
    with pytest.raises(ValueError, match="short of the optimum.*fewer candidates"):
        sp.resampling(sp.fit(sp.models.logistic(), x, y), x, y, 5)
