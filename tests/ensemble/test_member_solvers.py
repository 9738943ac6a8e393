"""The NumPy solvers of "auto" against `sp.fit` on the same program, and the steps that are learned from labels."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

import ssl_prob as sp
from ssl_prob.ensemble.solvers import logistic, mixture
from ssl_prob.ensemble.solvers.forest import Bagging
from ssl_prob.ensemble.solvers.members import logits_of, solver_for
from ssl_prob.features.effects import learn_curves
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import Likelihoods, stacked
from ssl_prob.models.normal import isotropic

N, LABELS = 200, 24
FOLDS = Folds(np.array_split(np.arange(LABELS), 3), np.arange(N))
EM = {"method": "em", "max_steps": 6, "tol": 0}


def rows(n_classes=3, width=4, words=False):
    rng, truth = np.random.default_rng(0), np.arange(N) % n_classes
    centres = rng.normal(size=(n_classes, width))[truth]
    x = sparse.csr_array(rng.poisson(0.3 * np.exp(centres)) * 1.0) if words else centres + rng.normal(size=(N, width))
    return x, np.where(np.arange(N) < LABELS, truth, -1), truth


def general(model, x, codes, weights=None, **options):
    return sp.fit(model, x, np.where(codes < 0, np.nan, codes), sample_weight=weights, **options)


CASES = {
    "two classes": (sp.models.logistic(2.0), rows(2), {"method": "map"}),
    "three classes": (sp.models.logistic(2.0), rows(), {"method": "map"}),
    "wide and sparse": (sp.models.logistic(2.0), rows(3, 60, words=True), {"method": "map"}),
    "tied": (sp.models.gaussian("tied"), rows(), EM | {"unlabeled_weight": 0.3}),
    "full": (sp.models.gaussian("full"), rows(), EM),
    "isotropic": (isotropic(), rows(), EM | {"class_shares": (0.3, 0.3, 0.4)}),
    "multinomial": (sp.models.multinomial(smoothing=0.1), rows(3, 60, words=True), EM | {"class_shares": (1 / 3,) * 3}),
}


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_solver_gives_what_the_general_fit_gives(case, weighted):
    model, (x, codes, _), options = CASES[case]
    weights = 1.0 + np.arange(N) % 4 if weighted else None
    solver = solver_for(model, (), Settings(**options), x, weights, codes.max() + 1)
    estimate, held_out, _ = solver.solve(Likelihoods(codes), FOLDS)
    expected = general(model, x, codes, weights, **options).predict_proba(x)
    assert softmax(logits_of(model, estimate.params, x), 1) == pytest.approx(expected, abs=0.01)
    assert np.all(np.diff(estimate.history) > -1e-6 * np.abs(estimate.history[0]))

    labelings = stacked(FOLDS.labelings(Likelihoods(codes)))
    without = general(model, x, labelings.codes[1], weights, **options).predict_proba(x)
    assert softmax(solver.refits(labelings)[1], 1) == pytest.approx(without, abs=0.03)  # refits stop sooner
    assert softmax(held_out[FOLDS.scored[1]], 1) == pytest.approx(without[FOLDS.scored[1]], abs=0.03)


def test_rotating_the_labeled_rows_changes_no_prediction(monkeypatch):
    x, codes, _ = rows(3, 60)
    solver = logistic.Logistic(x, np.ones(N), 3, 1.0)
    rotated = softmax(solver.refits(Likelihoods(codes[None])), 2)
    monkeypatch.setattr(logistic, "MOST_ROTATED", 0)
    assert softmax(solver.refits(Likelihoods(codes[None])), 2) == pytest.approx(rotated, abs=0.02)


def test_a_sample_of_the_pool_gives_about_the_same_refit(monkeypatch):
    rng, truth = np.random.default_rng(0), np.arange(6000) % 2
    x, codes = rng.normal(size=(6000, 3)) + 2.0 * truth[:, None], np.where(np.arange(6000) < LABELS, truth, -1)
    solver = solver_for(sp.models.gaussian("tied"), (), Settings(**EM), x, None, 2)
    exact = logits_of(
        sp.models.gaussian("tied"), solver.solve(Likelihoods(codes), Folds([], np.arange(6000))).estimate.params, x
    )
    assert np.mean(solver.refits(Likelihoods(codes[None]))[0].argmax(1) == exact.argmax(1)) > 0.99
    together = solver.refits(Likelihoods(np.array([codes, np.roll(codes, 2)])))
    monkeypatch.setattr(mixture, "AT_ONCE", 1)
    assert solver.refits(Likelihoods(np.array([codes, np.roll(codes, 2)]))) == pytest.approx(together)


def test_sparse_effects_find_one_curved_column_among_many():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 30))
    truth = 1 * (np.abs(x[:, 7]) > 0.67)
    curves = learn_curves(x)
    solver = logistic.SparseEffects(curves(x), np.ones(1000), 2, 2.0, curves)
    logits = solver.refits(Likelihoods(np.where(np.arange(1000) < 60, truth, -1)[None]))[0]
    assert np.mean(logits.argmax(1) == truth) > 0.9


def test_the_forest_is_as_good_as_scikit_learns():
    x = np.random.default_rng(0).normal(size=(1000, 3))
    truth = 1 * ((x[:, 0] > 0) ^ (x[:, 1] > 0))
    logits = Bagging(x, np.ones(1000), 2, 0).refits(Likelihoods(np.where(np.arange(1000) < 200, truth, -1)[None]))[0]
    peer = RandomForestClassifier(random_state=0).fit(x[:200], truth[:200])
    assert np.exp(logits).sum(1) == pytest.approx(1)
    assert np.mean(logits[200:].argmax(1) == truth[200:]) > peer.score(x[200:], truth[200:]) - 0.02


@pytest.mark.parametrize("member", ["forest", "sparse effects"])
def test_a_held_out_label_does_not_reach_its_own_prediction_or_a_copys(member):
    x, codes, _ = rows(2)
    x[1], codes[1] = x[0], codes[0]
    folds = Folds([np.arange(2, LABELS), np.array([0])], np.r_[0, 0, 2:N])
    curves = learn_curves(x)
    solver = (
        Bagging(x, np.ones(N), 2, 0)
        if member == "forest"
        else logistic.SparseEffects(curves(x), np.ones(N), 2, 2.0, curves)
    )
    before, after = (softmax(solver.solve(Likelihoods(np.r_[[k, k], codes[2:]]), folds).held_out[-1]) for k in (0, 1))
    assert after == pytest.approx(before, abs=0.03)
