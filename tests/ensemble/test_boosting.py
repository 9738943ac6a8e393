"""The member "boosting": its arrays against scikit-learn, the search for products, and when it is fitted."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import ssl_prob as sp
from ssl_prob.api.value import evidence
from ssl_prob.ensemble.solvers.boosting import Boosting
from ssl_prob.estimation.stopping import hidden_room
from ssl_prob.estimation.trial import trial_of
from ssl_prob.features.products import NO_COLUMN, interactions, with_products
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import UNLABELED, Likelihoods


def columns(n, width=10, seed=0):
    return np.random.default_rng(seed).normal(size=(n, width))


def first(truth, n):
    return np.where(np.arange(len(truth)) < n, truth, np.nan)


def checkered(x):
    """Easy on most rows. On the others no column matters alone, and no product does."""
    return 1 * np.where(np.abs(x[:, 0]) > 0.4, x[:, 0] > 0, (np.abs(x[:, 1:3]) > 0.67).sum(1) == 1)


@pytest.mark.parametrize("present", [[0, 1], [0, 1, 2], [0, 2], [1], []])
def test_the_arrays_predict_as_scikit_learn_does(present):
    z = columns(400, 4)
    n_classes = 2 if present == [0, 1] else 3
    codes = np.digitize(z[:, 0] * z[:, 1], [0.0, 0.5][: n_classes - 1])
    codes[~np.isin(codes, present) | (np.arange(400) >= 150)] = UNLABELED
    booster = Boosting(z, np.ones(400), n_classes, 0).fitted(Likelihoods(codes))
    np.testing.assert_allclose(booster.as_arrays()(z), booster(z), atol=1e-9)
    assert booster.as_arrays()(z[:0]).shape == (0, n_classes)
    assert not present or set(booster(z).argmax(1)) == set(present)


def test_a_held_out_label_has_no_say_in_its_own_prediction():
    z = columns(120, 4)
    codes = 1 * (z[:, 0] * z[:, 1] > 0)
    folds = Folds([np.arange(30)], np.arange(120))
    solver = Boosting(z, np.ones(120), 2, 0)
    turned = np.r_[1 - codes[:30], codes[30:]]
    np.testing.assert_array_equal(*(solver.held_out(Likelihoods(own), folds) for own in (codes, turned)))


def test_the_products_that_matter_are_found_and_chance_finds_few():
    z = columns(1500)
    noise = columns(1500, 40, seed=1)
    signal = z[:, 1] * z[:, 7] + z[:, 2] * z[:, 3] * z[:, 9]
    found = interactions(z, (signal + noise[:, 0])[:, None])
    assert sorted(found.tolist()) == [[1, 7, NO_COLUMN], [2, 3, 9]]
    np.testing.assert_allclose(with_products(z, found)[:, 10:].sum(1), signal)
    assert sum(len(interactions(z, r[:, None])) > 0 for r in noise.T) <= 6


def test_the_best_product_is_that_of_an_enumeration():
    z = columns(300, 5)
    r = z[:, 0] * z[:, 2] * z[:, 3] + 0.8 * z[:, 1] * z[:, 2] * z[:, 4]
    terms = {triple: (r - r.mean()) * z[:, triple].prod(1) for triple in combinations(range(5), 3)}
    best = max(terms, key=lambda triple: abs(terms[triple].sum()) / np.linalg.norm(terms[triple]))
    assert tuple(interactions(z, r[:, None])[0]) == best


@pytest.mark.parametrize("n", [60, 400])
def test_it_is_not_fitted_on_few_labels_that_show_no_interaction(n, monkeypatch):
    monkeypatch.setattr(Boosting, "fitted", None)
    x = columns(600)
    truth = x[:, 0] + x[:, 1] + columns(600, 1, seed=1)[:, 0] > 0
    assert "boosting" not in sp.fit("auto", x, first(truth, n)).names


@pytest.mark.slow
def test_an_interaction_is_learned_from_few_labels_and_saved_without_its_cells(tmp_path):
    x = columns(1200)
    truth = 1 * (x[:, 3] * x[:, 4] > 0)
    y = first(truth, 200)
    fit = sp.fit("auto", x, y, members=[sp.models.logistic()])
    assert fit.names[fit.weights.argmax()] == "boosting"
    assert np.mean(fit.predict(x) == truth) > 0.93
    fit.save(tmp_path / "model")
    loaded = sp.load(tmp_path / "model")
    p = fit.predict_proba(x)
    np.testing.assert_array_equal(loaded.predict_proba(x), p)
    ours, theirs = (trial_of(f, f.encode(x), f.labels(y, 1200), 0).predictions(p) for f in (fit, loaded))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert len(sp.select(fit, x, y, 5)) == 5

    *steps, boosted = loaded.members[fit.names.index("boosting")].features.steps
    z = loaded.features(x)
    for step in steps:
        z = step(z)
    cells = with_products(z[:200], boosted.products)
    for column in np.unique(boosted.trees.columns[boosted.trees.columns >= 0]):
        thresholds = boosted.trees.thresholds[boosted.trees.columns == column] - 1e-6
        ordered = np.sort(cells[:, column])
        assert np.abs(thresholds[:, None] - (ordered[1:] + ordered[:-1]) / 2).min() > 1e-8


@pytest.mark.slow
def test_it_goes_on_where_thousands_of_labels_find_a_pattern_and_then_keeps_up_with_boosting():
    x = columns(5000)
    truth = checkered(x)
    few = sp.fit("auto", x[:3000], first(truth, 300)[:3000])
    assert evidence(few, x[:3000], first(truth, 300)[:3000]).stopping.recommendation == "go on"
    many = sp.fit("auto", x[:3000], first(truth, 2500)[:3000])
    before, after = (np.mean(fit.predict(x[3000:]) == truth[3000:]) for fit in (few, many))
    peer = HistGradientBoostingClassifier().fit(x[:2500], truth[:2500]).score(x[3000:], truth[3000:])
    assert after > max(before + 0.08, peer - 0.01)


def test_only_undecided_rows_may_hide_a_pattern_and_less_so_with_more_labels():
    flipped = np.tile([0.85, 0.15], (100, 1))
    undecided = np.r_[np.tile([1.0, 0.0], (70, 1)), np.full((30, 2), 0.5)]
    assert hidden_room(flipped, 300) == 0
    assert hidden_room(undecided, 300) == pytest.approx(0.15 * 0.2)
    assert hidden_room(undecided, 1000) < 0.01


@pytest.mark.slow
def test_it_is_fitted_where_the_forest_leads():
    x = columns(400)
    fit = sp.fit("auto", x, first((np.abs(x[:, 0]) < 0.3) | (np.abs(x[:, 0] - 1) < 0.2), 250))
    assert fit.weights[fit.names.index("boosting")] > 0.2
