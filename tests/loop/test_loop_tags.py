"""A Loop whose rows have several tags."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp

pytestmark = pytest.mark.filterwarnings("ignore::ssl_prob.FitWarning")

N, TAGS = 300, ["a", "b", "c"]
MODEL = sp.models.logistic()


def pool(seed=0, n=N, apart=4.0):
    rng = np.random.default_rng(seed)
    truth = 1 * (rng.random((n, 3)) < [0.4, 0.25, 0.15])
    return rng.normal(size=(n, 3)) + apart * truth, truth


X, TRUTH = pool()


def lists(rows):
    return [[tag for tag, has in zip(TAGS, TRUTH[row], strict=True) if has] for row in rows]


def started(n=30, **options):
    return sp.Loop(X, lists(range(n)) + [None] * (N - n), **{"model": MODEL} | options)


def label(loop, *sizes, truth=TRUTH):
    for n in sizes:
        rows = loop.ask(n)
        loop.tell(rows, truth[rows])
    return loop


def holds(counts, truth=TRUTH):
    return (counts["low"] <= truth.sum(0)) & (truth.sum(0) <= counts["high"])


def test_every_spelling_of_y_gives_the_same_labels():
    matrix = np.where(np.arange(N)[:, None] < 30, TRUTH, np.nan)
    dicts = [dict(zip(TAGS, row, strict=True)) for row in TRUTH[:30]] + [None] * (N - 30)
    for loop in (started(), sp.Loop(X, matrix, classes=TAGS), sp.Loop(X, pd.DataFrame(matrix, columns=TAGS))):
        assert loop.classes == TAGS
        np.testing.assert_array_equal(loop.y, matrix)
    np.testing.assert_array_equal(sp.Loop(X, dicts).y, matrix)


def test_answers_add_to_a_row_correct_it_and_withdraw():
    loop, nan = started(), np.nan
    for answer, expected in [
        ({"a": 1}, [1, nan, nan]),
        ([nan, 0, nan], [1, 0, nan]),
        ({"a": None, "c": True}, [nan, 0, 1]),
        (["a", "b"], [1, 1, 0]),
        ([], [0, 0, 0]),
        (None, [nan, nan, nan]),
    ]:
        loop.tell([50], [answer])
        np.testing.assert_array_equal(loop.y[50], expected)
    loop.tell(50, ["b", "c"])
    loop.tell([51], pd.DataFrame({"c": [1], "a": [0]}))
    np.testing.assert_array_equal(loop.y[50:52], [[0, 1, 1], [0, nan, 1]])


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([50, 51], [["a"], ["bb"]], r"'bb' is not one of the tags .*add_class"),
        ([50], ["a"], r"a row's tags are a list"),
        ([50], [[1, 1]], r"Give one for each"),
        ([50], [{"a": 2}], r"Write 1 where"),
        ([50, 50], [["a"], ["b"]], r"two different answers"),
        ([50, 51], [["a"]], r"2 rows but 1 labels"),
    ],
)
def test_a_bad_answer_changes_nothing(rows, labels, message):
    loop = started()
    before = loop.to_record()
    with pytest.raises(ValueError, match=message):
        loop.tell(rows, labels)
    assert loop.to_record() == before


def test_a_loop_with_no_labels_takes_its_tags_from_the_answers():
    loop = sp.Loop(X, None, model=MODEL, goal="count")
    rows = loop.ask(40)
    loop.tell(rows[:1], [[]])
    assert loop.classes == [] and not loop.status().stop and loop.status().counts.empty and loop.fit is None
    loop.tell(rows, lists(rows))
    status = loop.status()
    assert loop.classes == TAGS and status.n_drawn == 40 and holds(status.counts).all()


def test_an_empty_frame_names_the_tags():
    loop = sp.Loop(X, pd.DataFrame(np.nan, range(N), TAGS), model=MODEL)
    status = loop.status()
    assert loop.fit is None and status.precision is None and not len(status.doubtful) and "go on" in repr(status)
    assert len(set(loop.ask(12))) == 12


@pytest.mark.slow
def test_classifying_gives_a_fit_and_figures_for_each_tag():
    loop = label(started(), 60, 60, 60)
    status = loop.status()
    assert loop.fit.classes.tolist() == TAGS and np.mean(loop.fit.predict(X) == TRUTH) > 0.95
    assert status.stop and "F1" in status.reason and status.n_labeled == 210 and holds(status.counts).all()
    for shares in (status.precision, status.recall):
        assert list(shares.index) == TAGS and (shares["estimate"] > 0.7).all() and (shares["low"] < 1).all()
    assert "recall    'c'" in repr(status) and list(loop.value()) == TAGS
    accepted = loop.accept(0.8)
    assert accepted.sum() > 30 and np.isnan(loop.y[accepted]).all()
    assert (loop.fit.predict(X) == TRUTH).all(1)[accepted].mean() >= 0.8


@pytest.mark.slow
def test_a_wrong_tag_is_the_most_doubtful_and_only_its_fit_is_made_again():
    loop = started(100, random_rows=np.arange(100))
    row, before = int(X[:100, 1].argmax()), loop.fit.by_tag
    loop.tell([row], [{"b": 0}], by="ann")
    loop.tell([row], [{"b": 0}], by="bo")
    status = loop.status()
    assert status.doubtful[0] == row and status.doubts.loc[row, "tag"] == "b"
    assert status.doubts.loc[row, "suggested"] == lists([row])[0]
    assert status.disagreements.values.tolist() == [[row, "b", 1, None], [row, "b", 0, "ann"], [row, "b", 0, "bo"]]
    assert [loop.fit.by_tag[tag] is before[tag] for tag in TAGS] == [True, False, True]


@pytest.mark.slow
def test_a_tag_that_no_row_has_is_never_predicted_and_spoils_nothing():
    loop = started(classes=[*TAGS, "none yet"])
    label(loop, 30, truth=np.c_[TRUTH, np.zeros(N, int)])
    status, predicted = loop.status(), loop.fit.predict(X)
    assert not predicted[:, 3].any() and np.mean(predicted[:, :3] == TRUTH) > 0.9
    assert status.recall["estimate"].isna().tolist() == [False, False, False, True]
    assert status.counts.loc["none yet", "low"] == 0 and "'none yet'" in status.notes[-1] and not status.stop


@pytest.mark.slow
def test_a_later_tag_is_unknown_on_earlier_rows_and_rests_on_later_draws():
    loop = label(
        sp.Loop(X, np.full((N, 2), np.nan), classes=TAGS[:2], model=MODEL, goal="count"), 60, truth=TRUTH[:, :2]
    )
    earlier, before = ~np.isnan(loop.y[:, 0]), loop.status().counts
    loop.add_class("c")
    assert np.isnan(loop.y[:, 2]).all() and loop.fit.predict(X)[:, 2].sum() == 0
    pd.testing.assert_frame_equal(loop.status().counts.iloc[:2], before)
    rows = loop.ask(100)
    assert 0 < earlier[rows].sum() < 50
    loop.tell(rows, TRUTH[rows])
    counts = loop.status().counts
    assert holds(counts).all() and counts.loc["c", "high"] - counts.loc["c", "low"] < 40


def test_a_drawn_row_that_is_answered_in_part_is_asked_for_once_more():
    loop = sp.Loop(X, [{}] * N, classes=TAGS, goal="count")
    batches = []
    for _ in range(3):
        batches.append(set(rows := loop.ask(5)))
        loop.tell(rows, [{"a": 0}] * 5)
    assert batches[0] == batches[1] and batches[0].isdisjoint(batches[2])


@pytest.mark.slow
def test_a_search_needs_only_its_own_tag():
    loop, asked = started(goal="find", positive="c", recall=0.9, model="auto"), []
    while not loop.status().stop:
        asked += (rows := loop.ask(20)).tolist()
        loop.tell(rows, [{"c": TRUTH[row, 2]} for row in rows])
    assert len(set(asked)) == len(asked) < 200
    assert loop.status().found == np.nansum(loop.y[:, 2]) >= 0.9 * TRUTH[:, 2].sum()


@pytest.mark.slow
def test_a_saved_loop_goes_on_exactly(tmp_path):
    loop = label(started(goal="count", ids=range(N)), 20)
    loop.tell(loop.ask(10)[:3], [{"a": 1}, ["b"], {"c": 0}])
    loop.save(tmp_path / "loop.json")
    others = sp.Loop.load(tmp_path / "loop.json", X, ids=range(N)), pickle.loads(pickle.dumps(loop))
    for other in others:
        assert other.to_record() == loop.to_record()
        pd.testing.assert_frame_equal(other.status().counts, loop.status().counts)
    turned = sp.Loop.load(tmp_path / "loop.json", X[:0:-1], ids=range(N - 1, 0, -1))
    np.testing.assert_array_equal(turned.y, loop.y[:0:-1])
    assert others[0].ask(10).tolist() == loop.ask(10).tolist()


@pytest.mark.slow
def test_the_ranges_of_the_counts_hold_nine_times_in_ten():
    held = []
    for seed in range(20):
        x, truth = pool(seed, apart=1.5)
        loop = sp.Loop(x, np.full((N, 2), np.nan), model=MODEL, goal="count", seed=seed)
        label(loop, 30, truth=truth[:, :2]).add_class(2)
        held += holds(label(loop, 30, 30, truth=truth).status().counts, truth).tolist()
    assert np.mean(held) >= 0.83  # 60 ranges at 90% fall below this one time in thirty


@pytest.mark.slow
def test_the_precision_of_a_tag_that_was_sought_out_is_not_that_of_one_drawn_row():
    """Every row that is predicted to have it has a label, so no row stands for others."""
    x, truth = pool(n=1500, apart=2.0)
    loop = label(sp.Loop(x, np.full((1500, 3), np.nan), model=MODEL, goal="count"), 12, truth=truth)
    likely = np.flatnonzero(x[:, 2] > 0.5)
    loop.tell(likely, truth[likely])
    said, status = loop.fit.predict(x)[:, 2] == 1, loop.status()
    estimate, low, high = status.precision.loc[2]
    assert not np.isnan(loop.y[said]).any() and high < low + 0.3
    assert estimate == pytest.approx(truth[said, 2].mean(), abs=0.05)


@pytest.mark.slow
def test_a_named_tag_is_sought_out():
    loop = started(positive="c")
    assert TRUTH[loop.ask(30), 2].sum() >= 10 and loop.status().reason.startswith("'c' has")
