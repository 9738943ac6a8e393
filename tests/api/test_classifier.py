import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ssl_prob as sp

TRUTH = np.arange(120) % 2
X = np.random.default_rng(0).normal(size=(120, 2)) + np.outer(TRUTH, [6, 0])
NAMES = np.array(["cat", "dog"])[TRUTH]
Y = np.where(np.arange(120) < 12, NAMES, None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ssl_prob.errors.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    results = check_estimator(sp.Classifier(sp.models.gaussian()))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(("y", "missing"), [(Y, None), (np.where(np.arange(120) < 12, TRUTH, -1), -1)])
def test_a_grid_search_over_a_pipeline(y, missing):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), sp.Classifier(sp.models.gaussian(), missing)),
        {"classifier__unlabeled_weight": [0.0, 1.0]},
        cv=sp.LabeledKFold(2, missing_label=missing),
        error_score="raise",
    ).fit(X, y)
    assert search.best_score_ == 1 and search.best_estimator_[-1].fit_.n_unlabeled == 108
    assert search.score(X, NAMES if missing is None else TRUTH) > 0.97


def test_any_metric_scores_the_labeled_folds():
    estimator = sp.Classifier(sp.models.gaussian())
    assert cross_val_score(estimator, X, Y, cv=sp.LabeledKFold(2), scoring="f1_macro").tolist() == [1, 1]


def test_numbers_beside_none_are_scored_as_the_manual_says():
    estimator, cv = sp.Classifier(sp.models.gaussian()), sp.LabeledKFold(2)
    objects = np.where(np.arange(120) < 12, TRUTH, None)
    for y, scoring in ((list(objects), "accuracy"), (objects.astype(float), "roc_auc"), (objects, None)):
        assert cross_val_score(estimator, X, y, cv=cv, scoring=scoring).tolist() == [1, 1]


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(library):
    columns = {"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue").tolist()}
    estimator = sp.Classifier(sp.models.mixed()).fit(library.DataFrame(columns), library.Series(Y.tolist()))
    assert estimator.feature_names_in_.tolist() == ["size", "colour"]
    assert estimator.score(library.DataFrame(dict(reversed(columns.items()))), NAMES) > 0.97


@pytest.mark.slow
def test_documents_with_or_without_a_vectorizer():
    documents, y = ["purr milk", "bark bone", "milk nap", "bone walk"], ["cat", "dog", None, None]
    estimator = sp.Classifier(sp.models.multinomial())
    for model in (estimator, make_pipeline(CountVectorizer(), estimator)):
        assert model.fit(documents, y).predict(["nap", "walk"]).tolist() == ["cat", "dog"]


def test_folds_are_stratified_and_a_fold_without_labels_is_explained():
    for train, test in sp.LabeledKFold(3).split(X, Y):
        assert sorted(Y[test]) == ["cat", "cat", "dog", "dog"] and len(train) == 116
    with pytest.raises(ValueError, match="LabeledKFold"):
        sp.Classifier(sp.models.gaussian()).fit(X, Y).score(X[12:], Y[12:])
