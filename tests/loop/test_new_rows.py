"""Rows that are appended: whether they differ, which are unlike any labeled row, and what follows from that."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ssl_prob as sp
from ssl_prob.loop.shift import shift_of
from tests.labeling import Job, read_csv

MODEL = sp.models.logistic()
OLD, NEW, STRANGE = 400, 150, 50  # the strange rows are the last of the new
IS_STRANGE = np.arange(OLD + NEW) >= OLD + NEW - STRANGE
TRUTH = np.arange(OLD + NEW) % 2
Y = np.where(np.arange(OLD) < 100, TRUTH[:OLD], np.nan)
pytestmark = pytest.mark.filterwarnings("ignore::ssl_prob.FitWarning")


def table(away=10.0):
    X = np.random.default_rng(0).normal(size=(OLD + NEW, 3))
    return X + np.outer(TRUTH, [6, 0, 0]) + np.outer(IS_STRANGE, [0, away, 0])


def texts():
    rng = np.random.default_rng(0)
    topics = np.where(IS_STRANGE, 2, TRUTH)
    words = [[f"{stem}{letter}" for letter in "abcdefghijklmnopqrst"] for stem in ("card", "loan", "cash")]
    return [" ".join(rng.choice(words[topic], 6)) for topic in topics]


def letters(documents):
    return np.array([[text.count(letter) for letter in "acdhlnors"] for text in documents], float)


def grown(X, y=Y, **options):
    loop = sp.Loop(X[:OLD], y, **{"model": MODEL} | options)
    loop.add_rows(X[OLD:])
    return loop


def assert_marks_the_strange(new):
    assert new.differ
    assert new.rows.tolist() == list(range(OLD, OLD + NEW))
    assert IS_STRANGE[new.unlike].sum() >= 0.9 * STRANGE
    assert np.sum(~IS_STRANGE[new.unlike]) <= 8


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (table(), Y, {}),
        (table(), None, {}),
        (table(), TRUTH[:OLD], {}),
        (table(), [["a"], ["a", "b"]] * 50 + [None] * (OLD - 100), {}),
        (pd.DataFrame({"x": table(0)[:, 0], "shop": np.where(IS_STRANGE, "web", "town")}), Y, {}),
        (sparse.csr_array(letters(texts())), Y, {}),
        (texts(), Y, {}),
        (["?"] * 30 + texts()[30:], Y, {}),
        (texts(), Y, {"encoder": letters, "model": "auto"}),
    ],
    ids=["table", "no label", "all labeled", "tags", "category", "sparse", "words", "some without words", "encoder"],
)
def test_rows_of_a_new_kind_are_reported_and_marked(X, y, options):
    assert_marks_the_strange(grown(X, y, **options).status().new_rows)


def test_rows_like_the_old_are_not_but_a_lone_far_one_is_marked():
    X = table(away=0)
    X[-1, 2] = 30
    loop = grown(X, random_rows=range(100))
    status = loop.status()
    assert loop.ask(8)[~loop.batch.drawn].tolist() == [OLD + NEW - 1]
    assert not status.new_rows.differ
    assert status.new_rows.unlike.tolist() == [OLD + NEW - 1]
    assert any("150 rows were added" in note and "1 new row is unlike" in note for note in status.notes)


@pytest.mark.parametrize("values", [2, 1000])
def test_a_difference_is_seldom_found_where_there_is_none(values):
    rng = np.random.default_rng(0)
    runs = [1.0 * rng.integers(values, size=(90, 2)) for _ in range(150)]
    assert sum(shift_of(z, np.arange(60), np.arange(60, 90), rng).differ for z in runs) <= 5


def test_nothing_is_worked_out_without_new_rows():
    X = table()
    loop = sp.Loop(X[:OLD], None, ids=range(OLD))
    fewer = sp.Loop.from_record(X[:300], loop.to_record(), ids=range(300))
    for each in (loop, fewer):
        assert each.status().new_rows is None
        assert "neighbour_features" not in vars(each._state.data)
    tiny = sp.Loop(X[:1], None)
    tiny.add_rows(X[1:2])
    assert not tiny.status().new_rows.differ


def test_a_saved_loop_notices_more_ids_and_a_small_addition_hides_nothing():
    X = table()
    record = sp.Loop(X[:OLD], Y, model=MODEL, goal="count", ids=range(OLD)).to_record()
    loop = sp.Loop.from_record(X, record, ids=range(OLD + NEW))
    assert_marks_the_strange(loop.status().new_rows)
    loop.ask(5)
    loop.add_rows(X[:2] + 0.1, ids=[900, 901])
    assert len(loop.status().new_rows.rows) == NEW + 2
    loop.ask(5)
    loop.add_rows(X[:100] + 0.2, ids=range(1000, 1100))
    assert len(loop.status().new_rows.rows) == 100


def test_the_next_batch_covers_them():
    X = table()
    loop = grown(X, random_rows=range(100))
    rows = loop.ask(20)
    assert rows.min() >= OLD
    assert IS_STRANGE[rows].sum() >= 3
    loop.tell(rows, TRUTH[rows])
    assert len(loop.status().new_rows.unlike) <= 0.1 * STRANGE


def test_the_draws_do_not_vouch_for_a_marked_row():
    X = table(away=0)
    X[-3:, 0] = 40  # the fit is surest of these
    loop = grown(X, random_rows=range(100))
    rows = loop.ask(30, strategy="random")
    loop.tell(rows, TRUTH[rows])
    unlike = loop.status().new_rows.unlike
    accepted = loop.accept(0.9)
    assert set(unlike) == set(range(OLD + NEW - 3, OLD + NEW)) - set(rows) != set()
    assert accepted[OLD:].mean() > 0.6
    assert not accepted[unlike].any()


def test_the_command_reports_and_marks_them(tmp_path):
    job = Job(tmp_path, labeled=30, model="logistic")
    assert job.advise(0)["new_rows"] is None
    assert "unlike_labeled" not in read_csv(job.out / "predictions.csv")
    more = job.table.iloc[30:90].assign(tag=[f"n{i}" for i in range(60)], size=lambda rows: rows["size"] + 0.01)
    more["mass"] = np.random.default_rng(1).normal(size=60) + 15 * (np.arange(60) >= 30)
    job.table = pd.concat([job.table, more])
    advice = job.advise(8)
    table = read_csv(job.out / "predictions.csv")
    marked = set(table.query("unlike_labeled == 'yes'")["tag"])
    assert list(table)[-3:] == ["your_label", "safe_to_accept", "unlike_labeled"]
    assert set(more["tag"][30:]) <= marked <= set(more["tag"])
    assert advice["new_rows"] == {"rows": 60, "differ": True, "unlike": len(marked)}
    assert any("unlike_labeled" in warning for warning in set(advice["warnings"]) - set(advice["routine"]))
    assert marked & set(advice["batch"]["ids"])
    assert job.advise(8)["new_rows"] == advice["new_rows"]
