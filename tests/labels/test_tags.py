"""Several tags a row, through fit, value, select and saving."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.model_selection import cross_val_score

import ssl_prob as sp
from ssl_prob.features import views
from ssl_prob.labels.tags import is_tags, read_tags
from ssl_prob.runtime.reuse import Reusable

LOGISTIC, NAMES, nan = sp.models.logistic(), ["east", "north", "up"], np.nan
MATRIX = [[1, 0, 1], [0, 0, 0], [nan, nan, nan], [0, 1, 0]]


def case(n=300, labels=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    truth = pd.DataFrame(1.0 * (X + 0.3 * rng.normal(size=X.shape) > 0.4), columns=NAMES)
    y = truth.copy()
    y.iloc[labels:] = nan
    y.iloc[: labels // 3, 2] = nan
    return X, y, truth


@pytest.fixture(scope="module")
def fit():
    return sp.fit(LOGISTIC, *case()[:2])


@pytest.mark.parametrize(
    "y",
    [
        [["east", "up"], [], None, ["north"]],
        [{"up", "east"}, (), nan, {"north"}],
        pd.Series([["east", "up"], [], None, ["north"]]),
        [{"east": 1, "north": 0, "up": True}, [], {}, ["north"]],
        pl.Series([["east", "up"], [], None, ["north"]]),
        pd.DataFrame(MATRIX, columns=NAMES),
        pl.DataFrame(np.array(MATRIX), NAMES),
        pd.DataFrame(MATRIX, columns=NAMES).astype("boolean")[NAMES[::-1]],
        np.array(MATRIX),
        np.ma.masked_invalid(MATRIX),
        MATRIX,
        [MATRIX[0], MATRIX[1], None, MATRIX[3]],
    ],
)
def test_every_form_gives_the_same_matrix(y):
    assert is_tags(y)
    np.testing.assert_array_equal(read_tags(y, 4, names=NAMES).matrix, MATRIX)


def test_a_sparse_matrix_and_a_dict_of_some_tags():
    np.testing.assert_array_equal(read_tags(csr_array(np.eye(2)), 2).matrix, np.eye(2))
    np.testing.assert_array_equal(read_tags([{"a": 1}, ["b"]], 2).matrix, [[1, nan], [0, 1]])


@pytest.mark.parametrize("y", [["a", "b"], [["a"], ["b"]], np.ones((2, 1)), pd.DataFrame({"y": [0, 1]}), None])
def test_one_label_a_row_is_not_tags(y):
    assert not is_tags(y)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.array([[0, 2], [1, 0]]), {}, "holds 2 at row 0, column 1"),
        ([["a", "b"], "a"], {}, "a row's tags are a list"),
        ([["a", "b"], ["c"]], {"classes": ["a", "b"]}, "'c', in entry 1, is not one of the tags"),
        ([["a", 1], ["a"]], {}, "mix text and numbers"),
        ([["a", "b"]], {}, "1 entries but X has 2 rows"),
        (np.zeros((2, 2)), {}, "No row has a tag"),
        ([[], None], {}, "No row has a tag"),
        (np.ones((2, 201)), {}, "the limit is 200"),
    ],
)
def test_bad_tags_are_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        sp.fit(LOGISTIC, [[0.0], [1.0]], y, **options)


def test_each_tag_is_its_own_fit(fit):
    X, y, truth = case()
    apart = np.column_stack([sp.fit(LOGISTIC, X, y[tag]).predict_proba(X)[:, 1] for tag in NAMES])
    np.testing.assert_allclose(fit.predict_proba(X), apart, atol=1e-12)
    assert fit.classes.tolist() == NAMES and [own.n_labeled for own in fit.fits] == [60, 60, 40]
    assert np.mean(fit.predict(X) == truth) > 0.85


def test_a_tag_that_no_row_has_is_named():
    X, y, _ = case()
    with pytest.warns(sp.FitWarning, match="Tag 'north': No labeled row has"):
        fit = sp.fit(LOGISTIC, X, y.assign(north=0 * y["north"]))
    assert not fit.predict(X)[:, 1].any()


def test_classes_given_as_indicators_get_a_warning():
    X = case()[0]
    with pytest.warns(sp.FitWarning, match="exactly one tag"):
        sp.fit(LOGISTIC, X, np.eye(3)[X.argmax(1)])


def test_one_batch_serves_all_tags(fit):
    X, y, _ = case()
    batch = sp.select(fit, X, y, 250)
    assert batch.indices.tolist() == sp.select(list(fit.fits), X, y, 250).indices.tolist()
    assert set(batch.indices) & set(range(20)) and not set(batch.indices) & set(range(20, 60))  # those lack one tag
    assert sp.resampling(fit, X, y, 10).weights[20:60].sum() == 0


def test_a_first_batch_passes_over_the_tagged_rows():
    batch = sp.select(None, case()[0][:5], [["a", "b"], [], None, {"a": 1}, None], 5)
    assert sorted(batch.indices) == [2, 3, 4]


def test_each_tag_is_valued_on_its_own_labels(fit):
    X, y, _ = case()
    value, alone = sp.value(fit, X, y), sp.value(fit.by_tag["up"], X, y["up"])
    assert value["up"].n_labeled == 40 and value["up"].recall[1].n_rows == y["up"].sum()
    assert value.precision.loc["up"].tolist() == [alone.precision[1].estimate, *alone.precision[1].interval]
    assert all(name in repr(value) for name in NAMES)


@pytest.mark.slow
def test_the_ranges_of_precision_and_recall_hold_on_new_rows():
    (new, _, truth), held = case(20_000, seed=100), []
    for X, y, _ in (case(seed=seed) for seed in range(20)):
        value, said = sp.value(fit := sp.fit(LOGISTIC, X, y), X, y), fit.predict(new)
        for found, of in ((value.precision, said), (value.recall, truth)):
            real = (said * truth).sum() / of.sum(axis=0)
            held += real.between(found["low"], found["high"]).tolist()
            assert (found["high"] - found["low"] < 0.7).all()
    assert np.mean(held) >= 0.88


def test_what_is_for_one_program_points_to_a_tags_own_fit(fit):
    X = case()[0]
    for call in (lambda: sp.pure(fit, X), lambda: sp.compare({"tags": fit}, X), lambda: fit.params):
        with pytest.raises((TypeError, AttributeError), match=r"fit.by_tag\[tag\]"):
            call()


def test_saving(fit, tmp_path):
    X = case()[0]
    fit.save(tmp_path / "tags.sslprob")
    loaded = sp.load(tmp_path / "tags.sslprob")
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.predict_proba(X))
    assert loaded.classes.tolist() == NAMES and repr(loaded) == repr(fit)


def test_the_estimator_scores_whole_rows(fit):
    X, y, truth = case()
    assert sp.Classifier(LOGISTIC).fit(X, y).score(X, truth) == np.mean((fit.predict(X) == truth).all(axis=1))
    assert cross_val_score(sp.Classifier(LOGISTIC), X, y, cv=sp.LabeledKFold(3)).mean() > 0.6


@pytest.mark.slow
def test_auto_learns_its_features_once(monkeypatch, tmp_path):
    (X, y, _), calls, diffusion = case(), [], views.diffusion
    monkeypatch.setattr(views, "diffusion", lambda *args: calls.append(1) or diffusion(*args))
    fit = sp.fit("auto", X, y)
    assert len(calls) == 1
    np.testing.assert_allclose(fit.predict_proba(X)[:, 2], sp.fit("auto", X, y["up"]).predict_proba(X)[:, 1], atol=1e-9)
    fit.save(tmp_path / "tags.sslprob")
    np.testing.assert_array_equal(sp.load(tmp_path / "tags.sslprob").predict_proba(X), fit.predict_proba(X))


def test_results_are_reused_only_by_their_owner_and_within_a_bound():
    calls = []

    def scaled(value, factors):
        calls.append((value, *factors))
        return value * factors.sum()

    first = Reusable(10)
    assert [first.result(scaled, np.array([n]), keep=2) for n in (2, 3, 2, 4, 2, 3)] == [20, 30, 20, 40, 20, 30]
    assert first.replaced_by(5).result(scaled, np.array([3])) == 15
    assert calls == [(10, 2), (10, 3), (10, 4), (10, 3), (5, 3)]
