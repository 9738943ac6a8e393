from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from ssl_prob.errors import FitWarning
from ssl_prob.features.matrix import learn_features, row_index, take_rows

nan = np.nan
TABLE = {"size": [1.5, None, 3.0], "colour": ["red", "blue", None], "wet": [True, False, None]}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_coded_and_matched_by_name(frame):
    features = learn_features(frame(TABLE))
    assert (features.kind, features.names, features.levels) == ("frame", ("size", "colour", "wet"), (0, 2, 0))
    np.testing.assert_equal(features(frame(TABLE)), [[1.5, 1, 1], [nan, 0, 0], [3, nan, nan]])
    later = frame({"wet": [False], "extra": ["?"], "colour": ["green"], "size": [2]})
    np.testing.assert_equal(features(later), [[2, nan, 0]])
    np.testing.assert_equal(features([[2, "red", True]]), [[2, 1, 1]])
    with pytest.raises(ValueError, match="lacks.*'colour'"):
        features(frame({"size": [1], "wet": [True]}))


def test_indicators():
    features = learn_features(pd.DataFrame(TABLE), one_hot=True)
    assert features.names == ("size", "colour=blue", "colour=red", "wet")
    np.testing.assert_equal(features(pd.DataFrame(TABLE))[:, 1:3], [[0, 1], [1, 0], [0, 0]])


def test_declared_categories_and_dates():
    frame = pd.DataFrame({"c": pd.Categorical([3, 1], [3, 2, 1]), "t": pd.to_datetime(["1970-01-03", None])})
    features = learn_features(frame)
    np.testing.assert_equal(features(frame), [[0, 2], [2, nan]])
    np.testing.assert_equal(features(frame.assign(c=[2.0, nan]))[:, 0], [1, nan])


def test_ready_matrices_are_not_copied(tmp_path):
    mapped = np.memmap(tmp_path / "x", dtype=np.float32, mode="w+", shape=(3, 2))
    for X in (np.ones((3, 2)), sparse.csr_array(np.eye(3)), mapped):
        assert learn_features(X)(X) is X


def test_sparse_becomes_canonical_and_the_original_is_untouched():
    X = sparse.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert learn_features(X)(X).data.tolist() == [2, 4]
    assert X.data.tolist() == [1, 2, 3]


def test_lists():
    assert learn_features([[1, 2]]).integer and not learn_features([[1.5, 2]]).integer
    np.testing.assert_equal(learn_features([1, None, 3])([1, None, 3]), [[1], [nan], [3]])
    np.testing.assert_equal(learn_features([[1, "a"], [2, "b"]])([[5, "b"]]), [[5, 1]])


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series])
def test_documents(container):
    features = learn_features(container(["The cat sat", "not a Cat, a dog", None]))
    assert features.names == ("a", "cat", "dog", "not", "sat", "the")
    assert features(container(["cat cat zebra"])).toarray().tolist() == [[0, 2, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, np.inf]], "row 1, column 'x1'"),
        (sparse.csr_array([[0, 0], [nan, 1]]), "row 1, column 'x0'"),
        (np.zeros((2, 2, 2)), "shape"),
        ("one document", "list of documents"),
        (np.zeros((0, 2)), "empty"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column"),
    ],
)
def test_bad_features(X, message):
    with pytest.raises(ValueError, match=message):
        learn_features(X)(X)


def test_a_column_of_ids_is_announced():
    with pytest.warns(FitWarning, match="is an id"):
        learn_features(pd.DataFrame({"c": [f"r{i}" for i in range(40)]}))


@pytest.mark.parametrize("values", [[*map(str, range(40)), "?"], [*range(40), "n/a"], [f"{i}.5" for i in range(41)]])
def test_numbers_as_text_are_refused_until_their_type_decides(values):
    column = pd.Series(values * 2)
    with pytest.raises(ValueError, match=r"Column 'c' holds.*numbers.*to_numeric.*category"):
        learn_features(pd.DataFrame({"c": column}))
    assert learn_features(pd.DataFrame({"c": pd.to_numeric(column, errors="coerce")})).levels == (0,)
    assert learn_features(pd.DataFrame({"c": column.astype("category")})).levels == (41,)


def test_whole_numbers_as_text_are_codes():
    assert learn_features(pd.DataFrame({"zip": [f"{i:05}" for i in range(40)] * 2})).levels == (40,)


@pytest.mark.parametrize("container", [list, np.array, pd.DataFrame, pl.DataFrame, sparse.coo_array])
def test_take_rows(container):
    X = container(np.arange(6.0).reshape(3, 2))
    taken = learn_features(X)(take_rows(X, [2, 0]))
    assert (taken.toarray() if sparse.issparse(taken) else taken).tolist() == [[4, 5], [0, 1]]
    assert (row_index(X) is not None) == (container is pd.DataFrame)


def test_gaps_are_filled_with_the_training_means():
    features = learn_features([[1, nan, nan], [3, 5, nan]], fill=True)
    assert features([[nan, nan, nan], [7, 8, 9]]).tolist() == [[2, 5, 0], [7, 8, 9]]


def test_other_columns_are_counted_beside_documents():
    frame = pd.DataFrame({"n": range(10), "body": [f"red fox jumps high w{i}" for i in range(10)], "c": ["a", "b"] * 5})
    features = learn_features(frame)

    def present(X):
        return {features.names[j] for j in features(X).indices}

    assert features.kind == "text"
    assert present(pd.DataFrame({"c": ["b"], "body": ["fox"], "n": [99]})) == {"fox", "n>7", "c=b"}
    assert present(pd.DataFrame({"c": ["z"], "body": [None], "n": [nan]})) == set()
    assert present(["red fox"]) == {"red", "fox"}


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame, pl.DataFrame, lambda given: pl.DataFrame(given).to_pandas()],
    ids=["lists", "polars", "arrays"],
)
def test_equally_long_lists_are_columns(frame):
    X = frame({"v": [[1.0, 2.0], None, [3.0, None], []], "n": [5, 6, 7, 8]})
    features = learn_features(X)
    assert features.names == ("v[0]", "v[1]", "n")
    np.testing.assert_equal(features(X), [[1, 2, 5], [nan, nan, 6], [3, nan, 7], [nan, nan, 8]])
    np.testing.assert_equal(features(frame({"v": [None], "n": [1]})), [[nan, nan, 1]])
    with pytest.raises(ValueError, match="'v' held lists of 2 numbers.*row 0 holds a list of 3"):
        features(frame({"v": [[1.0, 2.0, 3.0]], "n": [1]}))
    with pytest.warns(FitWarning, match="'v' holds lists that differ in length"):
        learn_features(frame({"v": [[1.0], [1.0, 2.0]]}))


def test_a_date_far_ahead():
    frame = pd.DataFrame({"end": [date(9999, 12, 31), date(1970, 1, 2), None]})
    np.testing.assert_equal(learn_features(frame)(frame)[:, 0], [2_932_896, 1, nan])


@pytest.mark.parametrize(("n_rows", "kept"), [(20_000, 1000), (80_000, 250), (300_000, 100)])
def test_the_limit_on_indicators_is_announced(n_rows, kept):
    frame = pd.DataFrame({"shop": [f"s{i % 10_000}" for i in range(n_rows)]})
    with pytest.warns(FitWarning, match=f"'shop' has 10,000 categories, and only the {kept:,} commonest"):
        assert len(learn_features(frame, one_hot=True).names) == kept
