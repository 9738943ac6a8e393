import numpy as np
import pandas as pd
import polars as pl
import pytest

from ssl_prob.labels.reading import read_labels, read_responses


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["dog", None, "cat", ""], ["cat", "dog"]),
        (["dog", np.nan, "cat", pd.NA], ["cat", "dog"]),
        (np.array(["dog", " ", "cat", ""]), ["cat", "dog"]),
        (pd.Series(["dog", None, "cat", None], dtype="category"), ["cat", "dog"]),
        (pd.DataFrame({"y": ["dog", None, "cat", None]}), ["cat", "dog"]),
        (pl.Series(["dog", None, "cat", None]), ["cat", "dog"]),
        ([1, None, -1, np.nan], [-1, 1]),
        (pd.Series([10, None, 9, None], dtype="Int64"), [9, 10]),
        (pl.Series([10, None, 9, None]), [9, 10]),
        (np.array([1.0, np.nan, 0.0, np.nan]), [0.0, 1.0]),
        (np.ma.masked_equal([3, 0, 2, 0], 0), [2, 3]),
        ([True, None, False, None], [False, True]),
    ],
)
def test_labels_keep_their_spelling(y, classes):
    labels = read_labels(y, 4)
    assert labels.codes.tolist() == [1, -1, 0, -1]
    assert repr(labels.classes.tolist()) == repr(classes)


@pytest.mark.parametrize("y", [[0, -1, 1], np.array([0.0, -1, 1]), ["a", -1, "b"], np.array(["a", -1, "b"])])
def test_missing_label(y):
    assert read_labels(y, 3, missing_label=-1).codes.tolist() == [0, -1, 1]


def test_declared_classes_set_the_order():
    labels = read_labels(["a", None, "b"], 3, classes=["c", "b", "a"])
    assert labels.codes.tolist() == [2, -1, 1]
    assert read_labels([None, None], 2, classes=[0, 1]).codes.tolist() == [-1, -1]
    assert len(read_labels([None, None], 2).classes) == 0


@pytest.mark.parametrize(
    ("y", "classes", "message"),
    [
        (["a"], None, "1 entries but X has 2"),
        (["a", "z"], ["a", "b"], "'z' at row 1"),
        (["a", "b"], ["a", "b", "a"], "each class once"),
        ([0.5, 1.0], None, "continuous"),
        (["a", -1], None, "mixes text"),
        ([[0, 1], [1, 0]], None, "shape"),
    ],
)
def test_bad_labels(y, classes, message):
    with pytest.raises(ValueError, match=message):
        read_labels(y, 2, classes=classes)


def test_responses():
    np.testing.assert_equal(read_responses([1.5, None, "", -9], 4, missing_label=-9), [1.5, np.nan, np.nan, np.nan])
    with pytest.raises(ValueError, match="is a number"):
        read_responses(["a"], 1)
