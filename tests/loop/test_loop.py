"""What a `Loop` does with each call. Whether its figures hold is in test_loop_figures.py."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp

MODEL = sp.models.logistic()
N = 300
TRUTH = np.where(np.random.default_rng(0).random(N) < 0.25, "yes", "no")
X = np.random.default_rng(1).normal(size=(N, 2)) + 2.0 * (TRUTH == "yes")[:, None]
FIRST = np.r_[np.flatnonzero(TRUTH == "yes")[:8], np.flatnonzero(TRUTH == "no")[:8]]
Y = np.where(np.isin(np.arange(N), FIRST), TRUTH, None)
IDS = [f"r{i}" for i in range(N)]
GOALS = "classify", "count", "find"


def started(goal="count", rounds=0, n=20, **options):
    loop = sp.Loop(X, Y, model=MODEL, goal=goal, positive="yes" if goal == "find" else None, **options)
    for _ in range(rounds):
        rows = loop.ask(n, strategy="margin")
        loop.tell(rows, TRUTH[rows])
    return loop


def width(loop):
    _, low, high = loop.status().counts.loc["yes"]
    return high - low


@pytest.mark.parametrize("goal", GOALS)
def test_every_row_is_asked_for_once_and_then_the_counts_are_exact(goal):
    loop, asked = started(goal), []
    while len(rows := loop.ask(100, strategy="margin")):
        assert len(rows) <= 100
        asked += rows.tolist()
        loop.tell(rows[::-1], TRUTH[rows[::-1]])
    status = loop.status()
    assert sorted([*asked, *FIRST]) == list(range(N))
    assert (status.stop, status.reason) == (True, "All rows are labeled.")
    assert status.counts.loc["yes"].tolist() == [np.sum(TRUTH == "yes")] * 3
    assert not loop.accept().any()


@pytest.mark.parametrize("goal", GOALS)
def test_asking_again_changes_nothing(goal):
    loop = started(goal, 1)
    rows, record = loop.ask(12, strategy="margin"), loop.to_record()
    assert loop.ask(12, strategy="margin").tolist() == rows.tolist() and loop.to_record() == record
    rounds = loop._state.history.rounds
    loop.ask(30, strategy="margin")
    assert loop.ask(12, strategy="margin").tolist() == rows.tolist()
    assert [each.batch for each in loop._state.history.rounds] == [each.batch for each in rounds]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda loop: loop.tell([20, N], ["no", "no"]), "300 is not a row"),
        (lambda loop: loop.tell([-1], ["no"]), "-1 is not a row"),
        (lambda loop: loop.tell([1.5], ["no"]), "1.5 is not a row"),
        (lambda loop: loop.tell([True], ["no"]), "True is not a row"),
        (lambda loop: loop.tell([40, 41], ["no", "yse"]), "'yse' is not one of the classes .*add_class"),
        (lambda loop: loop.tell([40, 41], ["no"]), "2 rows but 1 labels"),
        (lambda loop: loop.tell([40, 40], ["no", "yes"]), "Row 40 is given two different"),
        (lambda loop: loop.tell([40], [["no"]]), "text or a number"),
        (lambda loop: loop.tell([40], ["no"], by=["a", "b"]), "1 rows but 2 names"),
        (lambda loop: loop.skip([5, N]), "not a row"),
        (lambda loop: loop.add_class(3), "mix text and numbers"),
        (lambda loop: loop.ask(-1), "whole number"),
        (lambda loop: loop.ask(5, strategy="best"), "strategy must be"),
        (lambda loop: loop.accept(95), "from 0 to 1"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(call, message):
    loop = started("find", 1)
    before = loop.to_record()
    with pytest.raises(ValueError, match=message):
        call(loop)
    assert loop.to_record() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "find"}, "needs the class to look for"),
        ({"goal": "find", "positive": "ja"}, "not one of the classes"),
        ({"goal": "sum"}, "goal must be one of"),
        ({"recall": 95}, "from 0 to 1"),
        ({"random_rows": [N]}, "positions in X"),
        ({"ids": ["a"] * N}, "a different text"),
        ({"classes": ["yes", "maybe"]}, "not one of the classes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sp.Loop(X, Y, **options)


@pytest.mark.parametrize("goal", GOALS)
def test_a_loop_can_start_with_no_label(goal):
    loop = sp.Loop(X, None, model=MODEL, goal=goal, positive="yes" if goal == "find" else None)
    status = loop.status()
    assert loop.fit is None and status.accuracy is None and not status.stop and not len(status.doubtful)
    assert "0 of 300" in repr(status)
    rows = loop.ask(30)
    loop.tell(rows, TRUTH[rows])
    assert loop.classes == ["no", "yes"] and loop.status().counts["estimate"].sum() == pytest.approx(N)


def test_first_labels_give_figures_only_if_they_are_random():
    y, logical = np.where(np.arange(N) < 150, TRUTH, None), 150
    picked, random, assumed = (
        sp.Loop(X, y, model=MODEL, goal="count", **options)
        for options in ({}, {"random_rows": range(150)}, {"random_rows": range(150), "assumed": True})
    )
    assert picked.status().accuracy is None and width(picked) == logical
    assert random.status().accuracy.n_rows == 150 and width(random) < logical / 4 and not random.status().assumed
    assert assumed.status().counts.equals(random.status().counts) and assumed.status().assumed
    assert "assume" in assumed.status().notes[0] and "No drawn row has a label" in assumed.status().reason


def test_a_correction_counts_as_if_it_had_been_the_first_answer():
    right, corrected = started(), started()
    rows = right.ask(40)
    right.tell(rows, TRUTH[rows])
    corrected.tell(corrected.ask(40), ["yes"] * 40)
    earlier = corrected.status()
    corrected.tell(rows, TRUTH[rows])
    assert corrected.status().counts.equals(right.status().counts)
    assert earlier.counts.loc["yes", "estimate"] > 200  # a status stays as it was


def test_unanswered_rows_at_the_end_cost_nothing_and_are_asked_again():
    short, long = started(), started()
    rows, more = short.ask(20), long.ask(60)
    for loop in (short, long):
        loop.tell(rows, TRUTH[rows])
    assert long.status().counts.equals(short.status().counts)
    assert long.ask(50)[:40].tolist() == more[20:].tolist()


def test_a_row_that_is_passed_over_widens_the_range_and_is_asked_for_twice():
    loop, whole = started(), started(rounds=1, n=40)
    gap, *rest = loop.ask(40)
    loop.tell(rest, TRUTH[rest])
    assert width(loop) > width(whole) and "skipped" in loop.status().notes[0]
    again, *rest = loop.ask(10)
    loop.tell(rest, TRUTH[rest])
    assert again == gap and gap not in loop.ask(200)
    loop.tell(gap, TRUTH[gap])
    assert not loop.status().notes


def test_skipped_rows_are_offered_once_more_and_a_search_says_what_they_leave_open():
    loop, skipped, offered = started("find"), np.flatnonzero(TRUTH == "yes")[20:40], []
    loop.skip(skipped)
    while not loop.status().stop:
        rows = loop.ask(100)
        again = np.isin(rows, skipped)
        offered += rows[again].tolist()
        loop.skip(rows[again])
        loop.tell(rows[~again], TRUTH[rows[~again]])
    status = loop.status()
    assert sorted(offered) == skipped.tolist()
    assert not status.met and "goal is not met" in status.reason and status.remaining.high == 20


def test_a_count_says_early_that_skips_bar_its_goal():
    rng = np.random.default_rng(0)
    truth = 1 * (rng.random(2400) < 0.3)
    x, hard = rng.normal(size=(2400, 2)) + 2.0 * truth[:, None], np.arange(2400) % 20 == 0
    loop = sp.Loop(x, np.where(np.arange(2400) < 20, truth, np.nan), model=MODEL, goal="count")
    for _ in range(2):
        rows = loop.ask(150)
        loop.skip(rows[hard[rows]])
        loop.tell(rows[~hard[rows]], truth[rows[~hard[rows]]])
        if "skipped rows leave too much open" in (reason := loop.status().reason):
            break
    assert "cannot tell" in reason and np.isin(rows[hard[rows]], loop.ask(150)).all()


def test_telling_no_rows_passes_over_the_batch():
    loop = started("find")
    rows = loop.ask(5)
    for _ in range(2):
        loop.tell([], [])
        later = loop.ask(5)
    assert not np.isin(later, rows).any()


def test_who_answered_is_kept_and_disagreements_are_shown():
    loop = started()
    loop.tell([100, 101, 102], ["no", "no", "yes"], by="a")
    loop.tell([100, 101], ["yes", "no"], by="b")
    loop.tell(102, "no", by="a")  # a change of mind is no disagreement
    assert loop.status().disagreements.to_numpy().tolist() == [[100, "no", "a"], [100, "yes", "b"]]
    assert loop.y[100:103].tolist() == [sp.OneOf("no", "yes"), "no", "no"]
    loop.tell(100, "yes", by="a")
    assert loop.status().disagreements.empty
    loop.tell(100, None)
    assert loop.y[100] is None


def test_each_persons_last_answer_counts_and_then_the_majority():
    loop = started()
    for label, by in (("no", "a"), ("yes", "c"), ("no", "b"), ("yes", "c")):
        loop.tell(100, label, by=by)
    assert loop.y[100] == "no"
    loop.tell(100, None, by="a")
    assert loop.y[100] == sp.OneOf("no", "yes")


def test_a_range_allows_for_unsettled_ties_whoever_comes_first():
    def counts(*people):
        loop = started()
        rows = loop.ask(100)
        for by in people:
            loop.tell(rows, np.where((np.arange(100) % 6 == 0) & (by == "b"), "yes", TRUTH[rows]), by=by)
        return loop.status().counts.loc["yes"]

    a, b, both = counts("a"), counts("b"), counts("a", "b")
    assert both.tolist() == pytest.approx(counts("b", "a").tolist())
    assert both["low"] <= a["estimate"] < b["estimate"] <= both["high"] and a["high"] < b["low"]


def test_exact_copies_are_asked_for_once():
    x = np.repeat(X[:100], 3, axis=0)
    loop = sp.Loop(x, None, model=MODEL, goal="count")
    rows = loop.ask(40)
    loop.tell(rows, TRUTH[rows // 3])
    later = loop.ask(100)
    assert len({*(rows // 3), *(later // 3)}) == 100 == len(rows) + len(later)


def test_a_class_to_find_that_is_a_slip_is_caught():
    loop = sp.Loop(X, None, goal="find", positive="inclde")
    with pytest.raises(ValueError, match="slip for 'include'"):
        loop.tell([0, 1], ["include", "exclude"])


def test_added_rows_are_drawn_first_and_have_no_figures_until_then():
    loop = started("classify", 2, n=45)
    drawn, new = loop.status().n_drawn, loop.add_rows(X + 9.0)
    status = loop.status()
    assert new.tolist() == list(range(N, 2 * N)) and status.accuracy is None and not status.stop
    assert status.n_drawn == drawn and status.counts.loc["yes", "high"] > N
    rows = loop.ask(20)
    assert np.isin(rows, new).all() and loop.batch.drawn.all()
    loop.tell(rows, ["no"] * 20)
    assert loop.status().accuracy is not None
    with pytest.raises(ValueError, match="must be like those of X"):
        loop.add_rows(np.zeros((3, 5)))


def test_a_wrong_label_is_the_most_doubted():
    loop, row = started(rounds=2), int(X.sum(1).argmin())
    loop.tell(row, "yes")
    status = loop.status()
    assert status.doubtful[0] == row and sorted(status.doubtful) == np.flatnonzero(pd.notna(loop.y)).tolist()
    assert status.doubts.iloc[0][["label", "suggested", "review"]].tolist() == ["yes", "no", True]


def test_the_first_labels_of_a_class_are_not_put_up_for_review():
    y = np.where(np.arange(N) < 60, TRUTH, None)
    y[[0, 1]] = "other"
    doubts = sp.Loop(X, y, model=MODEL, random_rows=np.arange(60)).status().doubts.loc[[0, 1]]
    assert doubts["probability"].max() < 0.05 and not doubts["review"].any()


def test_too_few_labels_vouch_for_nothing():
    with pytest.warns(sp.FitWarning, match="at least 60 labels of drawn rows to show, and there are 20"):
        assert not started(rounds=1).accept(0.95).any()


@pytest.mark.parametrize("goal", GOALS)
def test_a_saved_loop_goes_on_as_the_original_does(goal, tmp_path):
    loop = started(goal, 2)
    rows = loop.ask(10, strategy="margin")
    loop.tell(rows[3:6], TRUTH[rows[3:6]], by="a")
    loop.save(tmp_path / "loop.json")
    copies = sp.Loop.load(tmp_path / "loop.json", X.copy()), pickle.loads(pickle.dumps(loop))
    counts, following = loop.status().counts, loop.ask(10, strategy="margin")
    for copy in copies:
        assert copy.status().counts.equals(counts)
        assert copy.ask(10, strategy="margin").tolist() == following.tolist()


def test_a_saved_loop_refuses_other_rows_and_damaged_files(tmp_path):
    path, record = tmp_path / "loop.json", started().to_record()
    for content, rows, message in [
        (json.dumps(record), X[::-1], "in the same order"),
        (json.dumps(record), X[[0, 2, 1, *range(3, N)]], "in the same order"),
        (json.dumps(record)[:-9], X, "damaged"),
        ("[]", X, "damaged"),
        (json.dumps(record | {"version": 99}), X, "newer"),
        (json.dumps(record | {"model": None}), X, "program of your own"),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            sp.Loop.load(path, rows)


def test_with_ids_a_loop_follows_its_rows():
    loop = started(rounds=2, ids=IDS)
    record, order = loop.to_record(), np.random.default_rng(0).permutation(N)
    moved = sp.Loop.from_record(X[order], record, ids=np.array(IDS)[order])
    assert moved.y.tolist() == loop.y[order].tolist()
    pd.testing.assert_frame_equal(moved.status().counts, loop.status().counts, rtol=0.05)  # the folds differ
    with pytest.raises(ValueError, match="their labels would land on other rows"):
        sp.Loop.from_record(X[order], record, ids=IDS)
    fewer = sp.Loop.from_record(X[100:], record, ids=IDS[100:])
    assert fewer.status().counts["estimate"].sum() == pytest.approx(N - 100)
    back = sp.Loop.from_record(X, fewer.to_record(), ids=IDS)
    assert back.y.tolist() == loop.y.tolist()
    pd.testing.assert_frame_equal(back.status().counts, loop.status().counts)


def test_renamed_classes_keep_their_figures():
    loop = started(rounds=2)
    renamed = sp.Loop.from_record(X, loop.to_record())
    renamed.rename({"no": 0, "yes": 1})
    assert renamed.status().counts.loc[1].tolist() == pytest.approx(loop.status().counts.loc["yes"].tolist())
    assert renamed.fit.predict(X).dtype.kind == "i"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["count", "moved", "find", "tags"])
def test_a_saved_loop_of_each_format_opens_whole(version, name):
    """expected.json is what the release that wrote the file said of it."""
    folder = Path(__file__).parents[1] / "fixtures" / f"saved-loop-{version}"
    expected, rows = json.loads((folder / "expected.json").read_text())[name], pd.read_csv(folder / "rows.csv")
    rows, ids = (rows[20:], [f"r{i}" for i in range(20, 150)]) if name == "moved" else (rows, None)
    loop = sp.Loop.load(folder / f"{name}.json", rows[["size", "mass"]], ids=ids)
    status = loop.status()
    y = np.where(pd.isna(loop.y), None, loop.y).tolist()
    assert sum(one != other for one, other in zip(y, expected["y"], strict=True)) == 0
    assert loop.classes == expected["classes"] and sorted(status.disagreements["by"].fillna("")) == sorted(
        expected["by"]
    )
    if name == "count":
        assert status.n_drawn == expected["n_drawn"]
    if version == 1:
        rounds = json.loads((folder / f"{name}.json").read_text())["history"]["rounds"]
        stored = [event["draws"] for event in loop.to_record()["events"] if event["kind"] == "batch"]
        assert [[draw[1] for draw in draws] for draws in stored] == [[d["q"] for d in each["draws"]] for each in rounds]
    assert status.n_drawn <= status.n_labeled
    if name != "tags":
        _, low, high = status.counts.loc["dog"]
        assert low <= np.sum(rows["pet"] == "dog") <= high
    assert pd.isna(loop.y[loop.ask(5)]).any()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", MODEL], ids=str)
def test_the_fit_works_with_every_verb_and_keeps_its_correction(model, tmp_path):
    loop = sp.Loop(X, Y, model=model)
    rows = loop.ask(15)
    loop.tell(rows, TRUTH[rows])
    fit, y = loop.fit, loop.y
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(sp.load(tmp_path / "fit").predict_proba(X), fit.predict_proba(X))
    assert fit.predict(X).tolist() == fit.classes[fit.predict_proba(X).argmax(1)].tolist()
    assert not np.allclose(fit.predict_proba(X), sp.fit(model, X, y).predict_proba(X))
    assert len(sp.select(fit, X, y, 5)) == 5 and loop.value().accuracy.n_rows == 5
