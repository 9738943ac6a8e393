"""A pool that is larger than the sample that stands for it."""

import numpy as np
import pytest

import ssl_prob as sp
from ssl_prob.estimation import refits
from ssl_prob.features import views
from ssl_prob.runtime.reuse import Reusable

TRUTH = np.arange(3000) % 3
X = np.random.default_rng(0).normal(size=(3000, 5)) + 2.5 * np.eye(5)[TRUTH]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(refits, "MOST_ROWS", 400)


def test_new_labels_replace_as_many_rows_of_the_sample_and_no_more():
    before, after = (refits.subsample(np.arange(3000) < n) for n in (30, 50))
    assert len(before) == len(after) == 400 and set(range(50)) <= set(after)
    assert len(np.setdiff1d(after, before)) <= 20


@pytest.mark.parametrize("numeric", [False, True])
def test_rounds_learn_the_features_once_and_predict_as_a_fit_from_scratch(numeric, monkeypatch):
    learned = []
    diffusion = views.diffusion
    monkeypatch.setattr(views, "diffusion", lambda *given: learned.append(1) or diffusion(*given))
    shared = Reusable(X)
    for n in (30, 50):
        y = np.where(np.arange(3000) < n, TRUTH, np.nan)
        fit = sp.fit("auto", shared, y, numeric=numeric)
    assert len(learned) == 1
    np.testing.assert_allclose(fit.predict(X), sp.fit("auto", X, y, numeric=numeric).predict(X))
    assert np.mean(fit.predict(X).round() == TRUTH) > (0.6 if numeric else 0.88)
