"""`obs_mask` on the label, and labels that are not missing at random, against likelihoods written out in SciPy."""

import pickle
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import norm

import ssl_prob as sp

RNG = np.random.default_rng(0)
TRUTH = (RNG.random(400) < 0.4).astype(int)
X = (RNG.normal(size=400) + 2.5 * TRUTH)[:, None]
SOME = np.where(np.arange(400) < 30, TRUTH, np.nan)
POSITIVES = np.where((TRUTH == 1) & (RNG.random(400) < 0.5), 1, np.nan)
HAS_LABEL = ~np.isnan(POSITIVES)
MODEL_FILE = Path(__file__).parents[2] / "models" / "positive_unlabeled.py"
slow = pytest.mark.slow


def classes(x, y, indicator=None, site="labeled", **options):
    """Flat priors, so that a fit is the maximum likelihood."""
    share = numpyro.sample("share", dist.Beta(1.0, 1.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 1e4).expand([2]).to_event(1))
    chance = None if indicator is None else numpyro.sample("chance", dist.Beta(1.0, 1.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(share), obs=y, **options)
        numpyro.sample("x", dist.Normal(mean[y], 1.0), obs=x[:, 0])
        if indicator is not None:
            numpyro.sample(site, dist.Bernoulli(chance * y), obs=indicator)


def plain(x, y=None):
    classes(x, y)


def generative(x, y=None, labeled=None):
    classes(x, y, labeled)


def discriminative(x, y=None, labeled=None):
    w = numpyro.sample("w", dist.Normal(0.0, 1e4).expand([2]).to_event(1))
    chance = numpyro.sample("chance", dist.Beta(1.0, 1.0))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Bernoulli(logits=w[0] + x @ w[1:]), obs=y, obs_mask=labeled)
        numpyro.sample("labeled", dist.Bernoulli(jnp.where(y == 1, chance, 0.0)), obs=labeled)


def by_generative(u, x):
    """The densities of (x, a label) and of (x, a blank), in the coordinates of `Information.names`."""
    negative, positive = expit(-u[0]) * norm.pdf(x, u[1]), expit(u[0]) * norm.pdf(x, u[2])
    return np.array([positive * expit(u[3]), negative + positive * expit(-u[3])])


def by_discriminative(u, x):
    labeled = expit(u[0] + u[1] * x) * expit(u[2])
    return np.array([labeled, 1 - labeled])


def coordinates(fit):
    return np.concatenate([np.ravel(v if np.ndim(v) else logit(v)) for v in fit.params.values()])


def assert_same(first, second):
    for name, value in first.params.items():
        assert second.params[name] == pytest.approx(value, abs=1e-9), name
    assert first.history[-1] == pytest.approx(second.history[-1], abs=1e-9) and first.path == second.path


MASKS = [
    pytest.param(lambda x, y=None: classes(x, y, obs_mask=y >= 0), id="negative"),
    pytest.param(
        lambda x, y=None: classes(x, jnp.nan_to_num(y).astype(int), obs_mask=~jnp.isnan(y)), id="nan", marks=slow
    ),
    pytest.param(
        lambda x, labeled, y=None: classes(x, jnp.where(labeled, y, 0), obs_mask=labeled), id="argument", marks=slow
    ),
]


@pytest.mark.parametrize("masked", MASKS)
def test_an_obs_mask_gives_the_fit_of_the_plain_program(masked):
    assert_same(sp.fit(masked, X, SOME), sp.fit(plain, X, SOME))


@slow
def test_an_obs_mask_from_the_data_makes_blanks():
    def masked(x, known, y=None):
        classes(x, jnp.where(known, y, 0), obs_mask=known)

    data = {"x": X, "known": ~np.isnan(SOME)}
    assert_same(sp.fit(masked, data, SOME), sp.fit(plain, X, SOME))
    assert_same(sp.fit(masked, data, np.nan_to_num(SOME)), sp.fit(plain, X, SOME))


PROGRAMS = [(generative, by_generative), pytest.param(discriminative, by_discriminative, marks=slow)]


@pytest.mark.parametrize(("program", "density"), PROGRAMS)
def test_the_fit_maximises_the_observed_data_likelihood(program, density):
    def log_likelihood(u):
        return np.log(np.where(HAS_LABEL, *density(u, X[:, 0]))).sum()

    fit = sp.fit(program, X, POSITIVES, tol=1e-14)
    best = minimize(lambda u: -log_likelihood(u), coordinates(fit) + 0.2)
    assert coordinates(fit) == pytest.approx(best.x, abs=2e-3) and fit.classes.tolist() == [0, 1]
    assert fit.log_likelihood(X, POSITIVES) == pytest.approx(-best.fun)
    both = density(coordinates(fit), X[:, 0])  # p(y | x) is that of a label, over its chance
    assert fit.predict_proba(X)[:, 1] == pytest.approx(both[0] / both.sum(0) / fit.params["chance"])


@slow
@pytest.mark.parametrize(("program", "density"), PROGRAMS)
def test_the_information_is_that_of_the_observed_data(program, density):
    fit = sp.fit(program, X, POSITIVES)
    u, info = coordinates(fit), sp.fisher(program, fit.params, X)
    x, dx = (np.arange(-8, 11, 0.01), 0.01) if program is generative else (X[:, 0], 1 / len(X))
    slopes = np.array([density(u + step, x) - density(u - step, x) for step in 1e-5 * np.eye(len(u))]) / 2e-5
    expected = dx * np.einsum("iox,jox->ij", slopes, slopes / density(u, x))
    assert info.observed_data == pytest.approx(expected, abs=1e-6)

    n = fit.n_labeled, fit.n_unlabeled
    assert info.risk(*n) == pytest.approx(np.trace(np.linalg.solve(400 * expected, info.conditional)) / 2, rel=1e-4)
    assert info.risk(info.equivalent_labels(*n)) == pytest.approx(info.risk(*n))
    at_random = np.linalg.solve(info.joint[:-1, :-1], info.conditional[:-1, :-1])
    assert info.risk(50) == pytest.approx(np.trace(at_random) / 100)
    chance, errors = fit.params["chance"], info.standard_errors(*n).loc["chance"].iloc[0]
    by_hand = chance * (1 - chance) * np.sqrt(np.linalg.inv(400 * expected)[-1, -1])
    assert (errors.with_unlabeled, errors.labeled_only) == pytest.approx((by_hand, np.inf), rel=1e-4)
    assert "site 'labeled' gives" in repr(info) and info.undetermined(with_labels=True).empty
    with pytest.raises(ValueError, match="not 300"):
        info.risk(300, 100)
    with pytest.raises(sp.ProgramError, match="cannot be chosen"):
        info.labels_needed(0.01)


@slow
def test_a_chance_that_depends_on_the_class_and_on_x():
    def model(x, y=None, labeled=None, n_classes=3):
        mean = numpyro.sample("mean", dist.Normal(0.0, 1e4).expand([n_classes]).to_event(1))
        odds = numpyro.sample("odds", dist.Normal(0.0, 1e4).expand([n_classes]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Categorical(logits=jnp.zeros(n_classes)), obs=y)
            numpyro.sample("labeled", dist.Bernoulli(logits=odds[y] - 0.3 * x[:, 0]), obs=labeled)
            numpyro.sample("x", dist.Normal(mean[y], 1.0), obs=x[:, 0])

    rng, truth = np.random.default_rng(1), np.arange(300) % 3
    x = rng.normal(3.0 * truth)[:, None]
    has = rng.random(300) < expit(np.array([-2, 1, 0])[truth] - 0.3 * x[:, 0])

    def loss(u):
        joint, chance = norm.pdf(x, u[:3]) / 3, expit(u[3:] - 0.3 * x)
        return -np.log(np.where(has, (joint * chance)[np.arange(300), truth], (joint * (1 - chance)).sum(1))).sum()

    fit = sp.fit(model, x, np.where(has, truth, np.nan), tol=1e-13)
    assert coordinates(fit) == pytest.approx(minimize(loss, [0, 3, 6, 0, 0, 0]).x, abs=1e-3)


@slow
def test_components_beside_the_indicator():
    def model(x, y=None, labeled=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 20.0).expand([2, 2]).to_event(2))
        chance = numpyro.sample("chance", dist.Beta(1.0, 1.0))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.4), obs=y)
            numpyro.sample("labeled", dist.Bernoulli(chance * y), obs=labeled)
            z = numpyro.sample("z", dist.Bernoulli(0.5))
            numpyro.sample("x", dist.Normal(mean[y, z], 1.0), obs=x[:, 0])

    fit = sp.fit(model, X + 3 * TRUTH[:, None] + 12 * (np.arange(400) % 2)[:, None], POSITIVES)
    assert np.sort(fit.params["mean"]) == pytest.approx(np.array([[0, 12], [5.5, 17.5]]), abs=0.4)
    assert fit.params["chance"] == pytest.approx(HAS_LABEL.sum() / TRUTH.sum(), abs=0.02)


@slow
def test_the_indicator_may_be_the_users_own_column():
    expected = sp.fit(generative, X, POSITIVES)
    frame, wide = pd.DataFrame({"size": X[:, 0], "labeled": HAS_LABEL}), np.c_[X, HAS_LABEL]
    assert_same(fit := sp.fit(generative, frame, POSITIVES), expected)
    assert fit.predict_proba(frame[["size"]]) == pytest.approx(expected.predict_proba(X))
    assert_same(sp.fit(lambda x, y=None: classes(x, y, x[:, 1]), wide, POSITIVES), expected)
    with pytest.raises(ValueError, match="where y has a label"):
        sp.fit(generative, frame, TRUTH)

    with pytest.warns(sp.FitWarning) as warned:
        fit = sp.fit(lambda x, y=None: classes(x, y, x[:, 1], "s"), wide, POSITIVES)
    assert "Site 's' observes just whether" in str(warned[-1].message)
    assert coordinates(fit) == pytest.approx(coordinates(expected), abs=0.01)
    with pytest.raises(sp.ProgramError, match="Site 's'"):
        sp.value(fit, wide, POSITIVES)
    with pytest.warns(sp.FitWarning, match="Site 's' is never 1"):
        sp.fisher(fit.model, fit.params, wide)


@slow
def test_weights_and_named_classes():
    weights, names = np.arange(400) % 3, np.where(HAS_LABEL, "spam", None)
    fit = sp.fit(generative, X, names, sample_weight=weights)
    assert fit.classes.tolist() == ["not spam", "spam"]
    assert_same(fit, sp.fit(generative, X.repeat(weights, 0), POSITIVES.repeat(weights)))


@slow
def test_mistakes_are_refused_by_site():
    def tempered(x, y=None, labeled=None):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        with numpyro.plate("rows", x.shape[0]):
            y = numpyro.sample("y", dist.Bernoulli(0.5), obs=y)
            numpyro.sample("x", dist.Normal(mean[y], jnp.where(labeled, 1.0, 2.0)), obs=x[:, 0])

    with pytest.raises(sp.ProgramError, match="Site 'x' depends on the argument 'labeled'"):
        sp.fit(tempered, X, SOME)
    with pytest.raises(sp.ProgramError, match="must observe 1"):
        sp.fit(lambda x, y=None, labeled=None: classes(x, y, ~labeled), X, POSITIVES)
    with pytest.raises(sp.ProgramError, match="unlabeled_weight"):
        sp.fit(generative, X, POSITIVES, unlabeled_weight="auto")
    with pytest.raises(ValueError, match="is labeled 0.*no chance"):
        sp.fit(generative, X, SOME)


@slow
def test_selection_ranks_by_the_fall_in_risk_on_unlabeled_rows():
    fit = sp.fit(discriminative, X, POSITIVES)
    u, information = coordinates(fit), 400 * sp.fisher(discriminative, fit.params, X).observed_data
    p = expit(u[0] + u[1] * X[:, 0] + np.log(expit(-u[2])))  # of a positive, given no label
    g = np.c_[np.ones(400), X, np.full(400, -expit(u[2]))] * np.sqrt(p * (1 - p))[:, None]
    solved = np.linalg.solve(information, g.T).T
    gains = np.square(solved @ g.T).mean(1) / (1 + (solved * g).sum(1)) / 2 * ~HAS_LABEL
    batch = sp.select(fit, X, POSITIVES, 1, strategy="fisher")
    assert batch.gains[0] == pytest.approx(gains.max(), rel=1e-3) and "site 'labeled'" in batch.notes[0]


@slow
def test_the_model_file_runs_through_every_verb(tmp_path):
    program = runpy.run_path(MODEL_FILE)["positive_unlabeled"]
    fit = sp.fit(program, X, POSITIVES)
    assert np.mean(fit.predict(X) == TRUTH) > 0.87
    fit.save(tmp_path / "fit")
    assert sp.load(tmp_path / "fit", program).predict_proba(X) == pytest.approx(fit.predict_proba(X))
    assert pickle.loads(pickle.dumps(sp.fit(generative, X, POSITIVES))).program.indicator

    value, info = sp.value(fit, X, POSITIVES), sp.fisher(program, fit.params, X)
    assert value.accuracy is None and "cannot be hidden" in value.notes[0]
    n = fit.n_labeled, fit.n_unlabeled
    assert value.equivalent_labels == pytest.approx(info.equivalent_labels(*n, prior=True))
    assert not HAS_LABEL[sp.select(fit, X, POSITIVES, 5).indices].any()

    draws = fit.to_arviz(X, POSITIVES, draws=500)
    error = info.standard_errors(*n, prior=True).loc["chance", "with_unlabeled"].item()
    assert draws.posterior["chance"].std().item() == pytest.approx(error, rel=0.15)
    assert draws.log_likelihood["y"].shape[-1] == 400
