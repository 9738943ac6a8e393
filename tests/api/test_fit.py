import itertools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import ssl_prob as sp
from ssl_prob.inference.solvers import em as solver
from tests import programs

BLOBS, TWO, COUNTS = programs.blobs(), programs.blobs(k=2), programs.counts()
CASES = {
    "spherical": (sp.models.gaussian("spherical"), BLOBS),
    "diag": (sp.models.gaussian("diag"), BLOBS),
    "tied": (sp.models.gaussian("tied"), BLOBS),
    "full": (sp.models.gaussian("full"), BLOBS),
    "multinomial": (sp.models.multinomial(), COUNTS),
    "logistic": (sp.models.logistic(), BLOBS),
    "hierarchical": (programs.hierarchical, BLOBS),
    "student": (programs.student, TWO),
    "several_sites": (programs.several_sites, programs.mixed_rows()),
}


def objective_by_numpyro(fit, x, y):
    """The objective as a function of the parameters, from the plain program run in each class and component."""
    classes, labeled = range(len(fit.classes)), ~np.isnan(y)

    def terms(params, label, component):
        sized = {"n_classes": len(classes)} if len(classes) > 2 else {}
        given = numpyro.handlers.substitute(fit.model, params | {"z": jnp.full(len(x), component)})
        trace = numpyro.handlers.trace(given).get_trace(x, jnp.full(len(x), label), **sized)
        log_p = {name: site["fn"].log_prob(site["value"]) for name, site in trace.items() if site["type"] == "sample"}
        return sum(log_p.pop(name).sum() for name in params), sum(log_p.values())

    terms, components = jax.jit(terms), range(2 if "weight" in fit.params else 1)

    def objective(params):
        with jax.enable_x64(True):
            priors, rows = zip(
                *(terms(params, *state) for state in itertools.product(classes, components)), strict=True
            )
        joint = logsumexp(np.reshape(rows, (len(classes), -1, len(x))), axis=1).T
        unlabeled = logsumexp(joint[~labeled], axis=1).sum()  # for a discriminative program, zero
        return float(priors[0]) + joint[labeled, y[labeled].astype(int)].sum() + unlabeled

    return objective


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_em_never_falls_and_reaches_the_optimum_of_map(case, caplog):
    model, (x, truth, y) = CASES[case]
    caplog.set_level(logging.INFO, "ssl_prob")
    em, direct = (sp.fit(model, x, y, method=method, tol=1e-12) for method in ("em", "map"))
    poor = sp.fit(model, x, np.where(np.arange(len(x)) % 5, np.roll(truth, 1), truth), method="em").params
    steps = [sp.fit(model, x, y, method="em", start=poor, max_steps=n, tol=0) for n in (1, 2, 3, 5, 8)]
    assert "EM refused" not in caplog.text  # or a second attempt would hide a broken M-step

    start, *values, last = map(objective_by_numpyro(em, x, y), [poor, *(fit.params for fit in [*steps, em])])
    assert values[0] > start + 1 and np.diff(values).min() > -1e-10
    np.testing.assert_allclose(steps[-1].history[[0, 1, 2, 4, 7]], values, rtol=1e-11)
    assert em.history[-1] == pytest.approx(last, rel=1e-11) and np.diff(em.history).min(initial=0) > -1e-10
    assert em.history[-1] == pytest.approx(direct.history[-1], abs=1e-6)
    np.testing.assert_allclose(em.predict_proba(x), direct.predict_proba(x), atol=1e-3)


@pytest.mark.slow
def test_a_step_that_falls_is_logged_and_taken_again_or_ends_the_fit(monkeypatch, caplog):
    model, (x, _, y) = CASES["diag"]
    caplog.set_level(logging.INFO, "ssl_prob")
    sound, start = sp.fit(model, x, y), sp.fit(model, x, y, unlabeled_weight=0).params
    astray = start | {"mean": start["mean"] + 5}
    monkeypatch.setattr(solver, "sweep", lambda *arguments: (astray, arguments[-1]))
    assert sp.fit(model, x, y, start=start).history[-1] == pytest.approx(sound.history[-1])
    assert caplog.text.count("EM refused step 1,") == 1

    monkeypatch.setattr(solver, "_numerical_m_step", lambda _, state, *rest: solver.MStep(astray, state.solvable, {}))
    with pytest.warns(sp.FitWarning, match="did not improve"):
        stuck = sp.fit(model, x, y, start=start)
    assert not stuck.converged
    np.testing.assert_array_equal(stuck.params["mean"], start["mean"])


def test_a_fall_within_rounding_shows_in_the_history(monkeypatch):
    model, (x, _, y) = CASES["diag"]
    best = sp.fit(model, x, y, tol=0, max_steps=100).params
    moves = iter([best, best | {"mean": best["mean"] + 1e-5}])
    monkeypatch.setattr(solver, "sweep", lambda *arguments: (next(moves), arguments[-1]))
    assert np.diff(sp.fit(model, x, y, start=best, max_steps=2, tol=0).history) < -1e-9


@pytest.mark.slow
def test_em_does_not_stall_on_the_kinks_of_a_laplace_density():
    def model(x, y=None):
        centre = numpyro.sample("centre", dist.Normal(0.0, 10.0).expand([2, x.shape[1]]).to_event(2))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Laplace(centre[y], 1.0).to_event(1), obs=x)

    x, _, y = TWO
    em = sp.fit(model, x, y, method="em")
    assert sp.fit(model, x, y, method="map", start=em).history[-1] == pytest.approx(em.history[-1], abs=0.02)


def test_the_weighted_objective_and_its_optimum_are_scipys():
    x, _, y = programs.blobs(d=1, k=2)
    labeled = ~np.isnan(y)

    def objective(share, first, second, scale):
        joint = np.log([1 - share, share]) + norm.logpdf(x, [first, second], scale)
        prior = norm.logpdf([first, second, scale], 0, 100).sum() + np.log(2)
        return prior + joint[labeled, y[labeled].astype(int)].sum() + 0.3 * logsumexp(joint[~labeled], axis=1).sum()

    bounds = [(0.01, 0.99), (None, None), (None, None), (0.1, None)]
    best = minimize(lambda v: -objective(*v), [0.5, 3, 0, 1], bounds=bounds, tol=1e-14)
    fit = sp.fit(programs.two_gaussians, x, y, unlabeled_weight=0.3, tol=1e-13)
    assert (fit.kind, fit.path) == ("generative", "exponential")
    assert fit.history[-1] == pytest.approx(-best.fun, abs=1e-7)
    np.testing.assert_allclose(np.hstack(list(fit.params.values())), best.x, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("data", "form"), [(TWO, np.asarray), (BLOBS, np.asarray), (COUNTS, csr_array)])
def test_logistic_map_is_scikit_learns_with_a_constant_column(data, form):
    x, truth, _ = data
    fit = sp.fit(sp.models.logistic(prior_scale=1.0), form(x), truth, tol=1e-14)
    peer = LogisticRegression(fit_intercept=False, tol=1e-12, max_iter=5000).fit(np.c_[x, np.ones(len(x))], truth)
    ours = np.concatenate([fit.params["w"], fit.params["intercept"][None]])
    np.testing.assert_allclose(ours.T, peer.coef_.squeeze(), atol=2e-5)


def test_unlabeled_rows_leave_a_discriminative_fit_unchanged():
    x, _, y = TWO
    fit, alone = sp.fit(programs.logistic, x, y), sp.fit(programs.logistic, x[:18], y[:18])
    assert (fit.kind, fit.path) == ("discriminative", "linear")
    np.testing.assert_array_equal(fit.params["w"], alone.params["w"])


@pytest.mark.parametrize("model", [sp.models.gaussian("full"), sp.models.logistic()])
def test_a_built_in_model_ignores_the_units_of_the_columns(model):
    x, _, y = BLOBS
    scaled = x * [1e-4, 1, 1e5] + [0, 1e4, -3]
    expected = sp.fit(model, x, y, tol=1e-13).predict_proba(x)
    np.testing.assert_allclose(sp.fit(model, scaled, y, tol=1e-13).predict_proba(scaled), expected, atol=2e-4)


@pytest.mark.slow
def test_linear_and_poisson_regression():
    x, rng = BLOBS[0], np.random.default_rng(0)
    y = np.where(np.arange(120) < 60, x @ [1.0, -2.0, 0.5] + rng.normal(size=120), np.nan)
    fit = sp.fit(programs.linear_regression, x, y, tol=1e-13)
    ridge = np.linalg.solve(x[:60].T @ x[:60] + fit.params["sigma"] ** 2 / 100 * np.eye(3), x[:60].T @ y[:60])
    np.testing.assert_allclose(fit.predict(x), x @ ridge, atol=1e-5)
    assert fit.log_likelihood(x, y) == pytest.approx(norm.logpdf(y - x @ ridge, 0, fit.params["sigma"])[:60].sum())

    y = rng.poisson(np.exp(x @ [0.3, -0.2, 0.1]))
    peer = PoissonRegressor(alpha=1 / (100 * 120), fit_intercept=False, tol=1e-12).fit(x, y)
    np.testing.assert_allclose(sp.fit(programs.poisson_regression, x, y, tol=1e-13).params["w"], peer.coef_, atol=1e-6)


@pytest.mark.parametrize("method", ["em", "map"])
def test_max_steps_and_tol(method):
    x, _, y = BLOBS
    model = sp.models.gaussian("diag")
    assert len(sp.fit(model, x, y, method=method, max_steps=5, tol=0).history) == 5
    history = sp.fit(model, x, y, method=method, max_steps=70, tol=0).history
    if method == "em":
        assert len(history) == 70
    else:  # L-BFGS ends where no step gains anything
        assert len(history) < 70 and np.diff(history).min() > 0
        assert history[-1] == pytest.approx(sp.fit(model, x, y, max_steps=70, tol=0).history[-1], rel=1e-13)
    with pytest.warns(sp.FitWarning, match="without converging"):
        assert not sp.fit(model, x, y, method=method, max_steps=2).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vi"}, "method must be"),
        ({"unlabeled_weight": -1}, "unlabeled_weight must be"),
        ({"max_steps": 2.5}, "max_steps must be a whole number"),
        ({"class_shares": [0.5, 0.5]}, "a positive share for each"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(sp.models.gaussian("diag"), BLOBS[0], BLOBS[2], **options)


def test_data_outside_a_sites_support_is_located():
    row, column = np.argwhere(BLOBS[0] < 0)[0]
    with pytest.raises(ValueError, match=rf"Site 'x' \(Multinomial.*row {row}, column {column}"):
        sp.fit(sp.models.multinomial(), BLOBS[0], BLOBS[2])
