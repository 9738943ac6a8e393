import numpy as np
import pandas as pd
import pytest

from ssl_prob.sources.reading import GuessColumns, classes_named, lists_tags, read_guesses, read_tag_guesses, tags_named
from ssl_prob.sources.votes import ABSENT, ABSTAINED


def test_guesses_are_matched_loosely_and_the_rest_is_reported():
    cells = ["Card arrival.", ' "FEE" ', "**fee**", "card-arrival", ["fee"], None, "", "N/A", "Sorry", "Sorry", "fees"]
    codes, unmatched = read_guesses({"llm": cells}, ["card_arrival", "fee"])
    assert codes[:, 0].tolist() == [0, 1, 1, 0, 1] + [ABSTAINED] * 6
    assert unmatched == {"llm": {"Sorry": 2, "fees": 1}}


def test_numbers_match_however_they_are_stored():
    columns = {"a": [1.0, np.nan, 0.0], "b": ["1", "", "0.0"], "c": pd.array([True, None, False]), "d": [1, -1, 0]}
    assert (read_guesses(columns, [0, 1]).codes.T == [1, ABSTAINED, 0]).all()


def test_classes_that_differ_only_in_what_is_overlooked_stay_apart():
    codes, _ = read_guesses({"a": ["A-", "A", "a_b", "a b", "-1", "1"]}, ["A", "A-", "a b", "a_b", "1", "-1"])
    assert codes[:, 0].tolist() == [1, 0, 3, 2, 5, 4]


def test_the_last_of_many_classes_keeps_its_code():
    for n_classes in (127, 128, 129, 300):
        assert read_guesses({"a": [n_classes - 1]}, range(n_classes)).codes.item() == n_classes - 1


def test_a_missing_column_is_absent_and_a_former_name_still_counts():
    columns = GuessColumns(("a", "b"), aliases=(("old", "new"),))
    codes, _ = columns.read(pd.DataFrame({"b": ["Old", None]}), ["x", "new"])
    assert codes.tolist() == [[ABSENT, 1], [ABSENT, ABSTAINED]]


def test_classes_come_from_the_guesses_without_slips_and_marks():
    cells = ["spam"] * 60 + ["Spam."] * 5 + ["normal"] * 60 + ["normall"] * 3 + ["unknown"] * 9 + ["As a model, I"]
    assert sorted(classes_named({"a": cells})) == ["normal", "spam"]
    assert classes_named({"a": cells}, ["Spam"]) == ["normal"]
    assert sorted(classes_named({"a": [0, 1, -1, 1, np.nan]})) == [0, 1]
    assert classes_named({"a": ["**Cat**", '"dog."', "U.S."]}) == ["Cat", "dog", "U.S."]
    with pytest.raises(ValueError, match="simply a column of X"):
        classes_named({"a": [0.2, 0.9]})


def test_tags_are_lists_or_text_with_separators():
    cells = [
        ["corn", "oil"],
        "oil; Corn",
        "oil, corn",
        "['corn']",
        "oil",
        [],
        "none",
        None,
        "",
        "?corn",
        "rye",
        "rye;oil",
    ]
    codes, unmatched = read_tag_guesses({"a": cells}, "corn", ["corn", "oil"])
    assert codes[:, 0].tolist() == [1, 1, 1, 1, 0, 0, 0, *[ABSTAINED] * 4, 0]
    assert unmatched == {"a": {"rye": 2}}
    assert sorted(tags_named({"a": cells})) == ["corn", "oil", "rye"]
    assert lists_tags({"a": cells})
    assert not lists_tags({"a": ["corn"] * 50 + ["well; it depends"]})
