import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ssl_prob as sp
from tests import programs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
TRUTH = 2 * X[:, 0] - X[:, 1] + 0.3 * RNG.normal(size=150)
Y = np.where(np.arange(150) < 30, TRUTH, np.nan)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    assert sum(result["status"] == "passed" for result in check_estimator(sp.Regressor())) > 45


def test_it_is_the_fit_of_numbers_and_scores_only_labeled_rows():
    estimator = pickle.loads(pickle.dumps(sp.Regressor(missing_label=-99).fit(X, np.nan_to_num(Y, nan=-99))))
    fit = sp.fit("auto", X, Y, numeric=True)
    np.testing.assert_array_equal(estimator.predict(X), fit.predict(X))
    np.testing.assert_array_equal(estimator.predict_interval(X, 0.8), fit.predict_interval(X, 0.8))
    assert estimator.score(X, np.nan_to_num(Y, nan=-99)) == r2_score(TRUTH[:30], fit.predict(X)[:30])


def test_folds_of_numbers_test_on_labeled_rows_from_low_to_high():
    cv = sp.LabeledKFold(3, numeric=True)
    tests = [test for _, test in cv.split(X, Y)]
    assert sorted(np.concatenate(tests)) == list(range(30))
    assert all(np.sum(Y[test] > np.nanmedian(Y)) == 5 for test in tests)
    assert cross_val_score(make_pipeline(StandardScaler(), sp.Regressor()), X, Y, cv=cv).min() > 0.9


@pytest.mark.slow
def test_it_takes_a_regression_and_no_classifier():
    assert sp.Regressor(programs.linear_regression).fit(X, Y).score(X, TRUTH) > 0.9
    with pytest.raises(ValueError, match="class"):
        sp.Regressor(sp.models.gaussian()).fit(X, np.sign(Y))


@pytest.mark.slow
def test_a_classifier_passes_on_guesses_and_descriptions():
    names = np.where(TRUTH > 0, "high", "low")
    frame = pd.DataFrame(X).add_prefix("x").assign(rule=np.where(X[:, 0] > 0, "high", "low"))
    estimator = sp.Classifier(guesses=["rule"], classes={"low": "below zero", "high": None})
    estimator.fit(frame, np.where(np.arange(150) < 20, names, None))
    assert estimator.classes_.tolist() == ["low", "high"]
    assert estimator.fit_.sources.index.tolist() == ["rule"]
    assert estimator.score(frame, names) > 0.8
    assert estimator.score(frame.drop(columns="rule"), names) > 0.8
