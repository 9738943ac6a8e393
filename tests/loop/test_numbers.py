"""A loop whose labels are numbers."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from tests.estimation.test_means import SKEWED, TRUTH, N, X, holds, linear


def run(loop, truth, rounds, n=30):
    for _ in range(rounds):
        rows = loop.ask(n)
        loop.tell(rows, truth[rows])
    return loop


def test_it_predicts_until_more_labels_buy_little():
    loop = sp.Loop(X, None, numeric=True)
    assert loop.fit is None and loop.value() is None and "two labels" in repr(loop)
    while not loop.status().stop:
        run(loop, TRUTH, 1)
    status = loop.status()
    actual = np.sqrt(np.mean(np.square(loop.fit.predict(X) - TRUTH)))
    assert status.met and status.n_labeled < 400 and actual < 0.45
    assert status.error.estimate == pytest.approx(actual, rel=0.3) and "guessing the mean" in repr(status)


def test_noise_is_no_reason_to_stop():
    status = run(sp.Loop(X, None, numeric=True), np.random.default_rng(1).normal(size=N), 4).status()
    assert not status.stop and "guessing the mean" in status.reason


def test_it_estimates_a_mean_and_a_total():
    loop = sp.Loop(X, None, numeric=True, goal="count")
    assert not loop.status().stop and np.isnan(loop.status().mean.estimate)
    while not loop.status().stop:
        run(loop, TRUTH, 1, 60)
    status = loop.status()
    assert abs(status.mean.estimate - TRUTH.mean()) < 0.1 * TRUTH.std() and status.worth > 2 * status.n_labeled
    assert status.total == pytest.approx(N * np.array(status.mean))
    assert loop.estimate().loc["mean"].tolist() == pytest.approx([*status.mean, status.worth])


def test_it_aims_at_groups():
    loop = run(sp.Loop(X, None, numeric=True, goal="estimate", groups="site"), SKEWED, 3, 50)
    assert holds(loop.estimate(level=0.99), pd.Series(SKEWED).groupby(X["site"]).mean().to_numpy()).all()
    assert "in the group" in loop.status().reason and loop.status().more_labels > 0


def test_skipped_rows_widen_the_range():
    loop = sp.Loop(X, None, numeric=True, goal="estimate")
    rows = loop.ask(300)
    loop.tell(rows[TRUTH[rows] < 1], TRUTH[rows[TRUTH[rows] < 1]])
    loop.skip(rows[TRUTH[rows] >= 1])
    status = loop.status()
    assert not status.met and any("skipped" in note for note in status.notes)
    assert status.mean.low <= TRUTH.mean() <= status.mean.high


def test_the_median_of_several_people_counts_and_a_slip_is_doubted():
    loop = run(sp.Loop(X, None, numeric=True, goal="estimate"), TRUTH, 2)
    row, other = np.flatnonzero(~np.isnan(loop.y))[:2]
    loop.tell([row, row], [TRUTH[row] + 0.1, 90], by=["a", "b"])
    loop.tell(other, 100 * TRUTH[other] + 30)
    assert loop.y[row] == TRUTH[row] + 0.1 and loop.status().disagreements["row"].tolist() == [row] * 3
    assert loop.status().doubtful[0] == other and loop.status().doubts["review"].iloc[0]


def test_a_saved_loop_goes_on(tmp_path):
    loop = run(sp.Loop(X, np.where(np.arange(N) < 5, TRUTH, np.nan), numeric=True), TRUTH, 1)
    loop.save(tmp_path / "loop.json")
    for again in (sp.Loop.load(tmp_path / "loop.json", X), pickle.loads(pickle.dumps(loop))):
        assert again.status().mean == loop.status().mean and again.ask(9).tolist() == loop.ask(9).tolist()


def test_new_rows_are_drawn_before_there_is_an_error():
    loop = run(sp.Loop(X[:1000], None, numeric=True), TRUTH, 2)
    loop.add_rows(X[1000:])
    assert loop.status().error is None and not loop.status().stop
    assert run(loop, TRUTH, 1).status().error.estimate < 1


def test_a_program_says_that_its_label_is_a_number():
    loop = run(sp.Loop(X[["dose"]], None, model=linear), TRUTH, 2)
    assert loop.fit.params["w"][1] == pytest.approx(0.5, abs=0.4) and loop.status().error.estimate > 0.8


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sp.Loop(X, None, numeric=True, goal="find"), "for classes"),
        (lambda: sp.Loop(X, None, numeric=True, positive=1), "numbers"),
        (lambda: sp.Loop(X, None, numeric=True, classes=[1, 2]), "numbers"),
        (lambda: sp.Loop(X, None, goal="estimate"), "numeric=True"),
        (lambda: sp.Loop(X, TRUTH), "numeric=True"),
        (lambda: sp.Loop(X, None).tell([0, 1], [0.3, 1.7]), "numeric=True"),
        (lambda: sp.Loop(X, None).tell(range(12), range(150, 1350, 100)), "numeric=True"),
        (lambda: sp.Loop(X, None, numeric=True).tell([0], ["high"]), "number"),
        (lambda: sp.Loop(X, None, numeric=True).tell([0], [np.inf]), "infinite"),
        (lambda: sp.Loop(X, None, numeric=True).add_class("a"), "numbers"),
        (lambda: sp.Loop(X, None, numeric=True).accept(), "predict_interval"),
    ],
)
def test_what_is_for_the_other_type_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("goal", ["predict", "estimate"])
def test_large_amounts_are_written_out(goal):
    x = np.random.default_rng(0).normal(size=(300, 2))
    price = 250_000 + 50_000 * x[:, 0] + 20_000 * np.random.default_rng(1).normal(size=300)
    loop = sp.Loop(x, np.where(np.arange(300) < 60, price, np.nan), numeric=True, goal=goal, random_rows=range(60))
    shown = repr(loop.status()) + repr(loop.value())
    assert "e+" not in shown and f"{round(loop.status().error.baseline, -1):,.0f}" in shown
