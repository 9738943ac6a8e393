"""A table of many categories takes memory by its cells, and loses none of them."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.features.matrix import SparseTable, learn_features


def shops(n_rows, n_columns, n_categories):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, n_categories, (n_rows, n_columns))
    X = pd.DataFrame({f"c{j}": [f"s{code}" for code in column] for j, column in enumerate(codes.T)})
    return X.assign(amount=rng.normal(5e4, 1e4, n_rows)), codes


@pytest.mark.parametrize("shape", [(20_000, 10, 100), (100_000, 1, 5000)])
def test_memory_grows_with_the_cells(shape):
    X, _ = shops(*shape)
    tracemalloc.start()
    x = learn_features(X, one_hot=True, fill=True)(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.shape[1] == shape[1] * shape[2] + 1 and x.nnz == X.size
    assert peak < 150 * X.size


def test_sparse_and_dense_hold_the_same():
    X, _ = shops(3000, 3, 300)
    X.loc[5, ["c1", "amount"]] = None, np.nan
    features = learn_features(X, one_hot=True, fill=True)
    assert isinstance(features(X)[np.arange(9)], SparseTable)
    np.testing.assert_array_equal(features(X).toarray(), replace(features, sparse=False)(X))


def test_categories_of_one_row_are_gaps_and_many_are_announced():
    X = pd.DataFrame({"city": ["a", "b"] * 20 + [f"village {i}" for i in range(5)]})
    with pytest.warns(sp.FitWarning, match="5 categories that occur in one row each"):
        assert learn_features(X, one_hot=True).names == ("city=a", "city=b")
    with pytest.warns(sp.FitWarning), pytest.raises(ValueError, match="No two rows of X share a category"):
        learn_features(pd.DataFrame({"name": [f"n{i}" for i in range(12)]}), one_hot=True)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", sp.models.logistic()], ids=["auto", "logistic"])
def test_rare_categories_and_numbers_both_count(tmp_path, model):
    X, codes = shops(5000, 1, 700)
    truth = 1.0 * np.where(np.abs(X["amount"] - 5e4) > 1e4, X["amount"] > 5e4, codes[:, 0] % 2)
    y = np.where(np.arange(len(X)) < 4000, truth, np.nan)
    fit = sp.fit(model, X, y)
    assert np.mean(fit.predict(X[4000:]) == truth[4000:]) > 0.85  # the amount alone gives 0.66, the shop alone 0.84
    fit.save(tmp_path / "model")
    np.testing.assert_array_equal(sp.load(tmp_path / "model").predict_proba(X), fit.predict_proba(X))
    assert len(sp.select(fit, X, y, 3)) == 3
