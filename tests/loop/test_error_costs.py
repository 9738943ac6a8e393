"""Unequal costs of errors decide predictions, what is accepted, and which rows are asked for."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ssl_prob as sp
from ssl_prob.estimation.acceptance import draws_needed, least_confidence
from ssl_prob.loop.costs import cost_matrix
from tests.labeling import Job, Project, read_csv, run

MODEL = sp.models.logistic()
NAMES = ["fine", "fraud"]
pytestmark = pytest.mark.filterwarnings("ignore::ssl_prob.FitWarning")


def frame(alarm, miss):
    return pd.DataFrame([[0, alarm], [miss, 0]], NAMES, NAMES)


def cases(n, seed=0, slope=2.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, np.array(NAMES, object)[1 * (rng.random(n) < expit(slope * X[:, 0] - 0.5))]


def loop_of(costs, n=600, labels=200, slope=2.0, model=MODEL):
    X, truth = cases(n, slope=slope)
    y = np.where(np.arange(n) < labels, truth, None)
    return sp.Loop(X, y, model=model, random_rows=range(labels), error_costs=costs), X, truth


def mean_cost(costs, truth, said):
    return costs.stack().loc[list(zip(truth, said, strict=True))].mean()


def costs_in(loop):
    return {(true, said): cost for true, said, cost in loop._state.history.options["error_costs"]}


@pytest.mark.parametrize(("alarm", "miss"), [(1, 9), (3, 0.5)])
def test_predictions_change_at_the_threshold_of_the_closed_form(alarm, miss, tmp_path):
    loop, X, _ = loop_of(frame(alarm, miss).iloc[::-1])  # the order of its rows is of no account
    expected = np.where(loop.fit.predict_proba(X)[:, 1] > alarm / (alarm + miss), "fraud", "fine")
    assert len(set(expected)) == 2
    loop.fit.save(tmp_path / "fit")
    loop.save(tmp_path / "loop")
    copies = sp.load(tmp_path / "fit"), sp.Loop.load(tmp_path / "loop", X).fit, pickle.loads(pickle.dumps(loop)).fit
    for fit in (loop.fit, *copies):
        assert fit.predict(X).tolist() == expected.tolist()


def test_the_cost_on_new_rows_falls_and_the_figures_are_of_those_predictions():
    costs = frame(1, 9)
    X, truth = cases(20_000, seed=1)
    loop = loop_of(costs)[0]
    said = loop.fit.predict(X)
    best = np.where(expit(2 * X[:, 0] - 0.5) > 0.1, "fraud", "fine")
    assert mean_cost(costs, truth, said) < 1.1 * mean_cost(costs, truth, best)
    assert mean_cost(costs, truth, said) < 0.5 * mean_cost(costs, truth, loop_of(None)[0].fit.predict(X))
    status = loop.status()
    low, high = status.accuracy.interval
    assert low < np.mean(said == truth) < high < 0.75
    for shares, among in ((status.recall, truth), (status.precision, said)):
        assert shares.low["fraud"] < np.mean((said == truth)[among == "fraud"]) < shares.high["fraud"]
    assert loop.value().accuracy == status.accuracy


def test_equal_costs_change_nothing():
    (plain, X, _), (equal, *_) = loop_of(None, slope=6), loop_of(frame(7, 7), slope=6)
    assert np.array_equal(plain.fit.predict_proba(X), equal.fit.predict_proba(X))
    assert repr(plain.status()) == repr(equal.status())
    assert plain.accept(0.9).any()
    assert np.array_equal(plain.accept(0.9), equal.accept(0.9))
    assert np.array_equal(plain.ask(12), equal.ask(12))


def test_rows_are_chosen_towards_the_threshold():
    chances = []
    for costs in (frame(1, 9), frame(9, 1)):
        loop, X, _ = loop_of(costs)
        rows = loop.ask(12)
        chances.append(np.median(loop.fit.predict_proba(X[rows[~loop.batch.drawn]])[:, 1]))
    assert 0.1 < chances[0] < 0.4 and 0.6 < chances[1] < 0.9  # labels nearer to one half still tell more


def test_accepted_rows_keep_the_bound_on_their_cost():
    loop, X, truth = loop_of(frame(2, 8), n=3000, labels=600, slope=6)
    accepted = loop.accept(0.9)
    assert accepted.mean() > 0.4
    assert mean_cost(frame(1, 4), truth[accepted], loop.fit.predict(X[accepted])) <= 0.1
    with pytest.warns(sp.FitWarning, match="costliest error counted 50 times"):
        assert not loop_of(frame(1, 50), slope=6)[0].accept(0.9).any()


def test_a_rare_costly_error_is_seldom_vouched_for():
    rng = np.random.default_rng(0)
    losses = 10.0 * (rng.random((500, 2000)) < 0.0051)  # a mean just over the 0.05 that is allowed
    passed = [least_confidence(rng.random(2000), loss, np.ones(2000), 0.95, 10) is not None for loss in losses]
    assert 0 < np.mean(passed) < 0.12
    n = draws_needed(0.95, 10)
    assert least_confidence(np.ones(n), np.zeros(n), np.ones(n), 0.95, 10) == 1


def test_accuracy_that_is_given_up_does_not_bar_the_stop():
    assert loop_of(frame(1, 200), labels=400)[0].status().reason == loop_of(None, labels=400)[0].status().reason


def test_costs_follow_the_classes():
    loop = sp.Loop(cases(30)[0], None, model=MODEL, error_costs=frame(2, 9))
    assert loop.classes == NAMES
    loop.tell([0, 1], NAMES)
    loop.rename({"fraud": "theft"})
    loop.add_class("other")
    listed = loop._state.history.options["error_costs"]
    assert cost_matrix(listed, ["fine", "theft", "other"]).tolist() == [[0, 2, 1], [9, 0, 1], [1, 1, 0]]
    loop.split("theft", "scam")
    assert costs_in(loop) == {("fine", "theft"): 2, ("fine", "scam"): 2, ("theft", "fine"): 9, ("scam", "fine"): 9}
    loop.remove_class("scam")
    loop.rename({"other": "theft"})
    assert costs_in(loop) == {("fine", "theft"): 2, ("theft", "fine"): 9}


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ([[0, 1], [2, 0]], "must be a pandas DataFrame"),
        (frame(1, "high"), "of numbers"),
        (frame(1, 2).reset_index(drop=True), "the same classes"),
        (frame(1, 2) + 1, "diagonal"),
        (frame(1, -2), "0 or more"),
        (frame(1, np.nan), "finite"),
        (frame(0, 0), "not all"),
        (pd.DataFrame([[0, 1], [2, 0]], ["fine", "frod"], ["fine", "frod"]), "'frod', which is not one of"),
    ],
)
def test_bad_frames_are_refused(costs, message):
    with pytest.raises(ValueError, match=message):
        loop_of(costs)


def test_tags_are_refused():
    X = cases(3)[0]
    with pytest.raises(ValueError, match="cannot be given for tags"):
        sp.Loop(X, [["fine"], ["fraud"], None], error_costs=frame(1, 2))
    with pytest.raises(ValueError, match="cannot be given for tags"):
        sp.Loop(X, None, error_costs=frame(1, 2)).tell([0], [["fine"]])


def test_the_command_predicts_by_the_costs_and_remembers_them(tmp_path):
    job = Job(tmp_path, labeled=40, apart=1.5, model="logistic")
    job.advise(4, "--error-cost", "Dog", "cat", "8", "--error-cost", "cat", "dog", "2")
    assert run("classes", job.out, "--rename", "dog", "wolf").exit_code == 0
    assert sorted(job.advise()["error_costs"]) == [["cat", "wolf", 2], ["wolf", "cat", 8]]
    table = read_csv(job.out / "predictions.csv").query("prediction != ''")
    chance = table["p_wolf"].astype(float)
    assert chance.between(0.2, 0.5).any()
    assert table["prediction"].tolist() == np.where(chance > 0.2, "wolf", "cat").tolist()
    assert job.predicts_as_stored()
    assert job.advise(4, "--error-cost", "dog", "cat", "2")["error_costs"] is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cat", "dgo", "3"], "'dgo', which is not one of the classes"),
        (["cat", "dog", "-3"], "a cost of 0 or more"),
        (["cat", "dog"], "a cost of 0 or more"),
        (["cat", "cat", "3"], "is no error"),
        (["cat", "dog", "3", "--tags", ";"], "cannot be given for tags"),
    ],
)
def test_the_command_refuses_bad_costs(tmp_path, words, message):
    assert message in json.loads(Job(tmp_path).run("--json", "--error-cost", *words).stdout)["error"]


def test_a_slip_is_not_remembered_and_the_same_costs_add_no_event(tmp_path):
    project = Project(tmp_path)
    with pytest.raises(ValueError, match="dgo"):
        project.round(error_costs=[["cat", "dgo", 3.0]])
    project.round(error_costs=[["CAT", "dog", 3.0]])
    events = project.history.events
    project.round(error_costs=[["CAT", "dog", 3.0]])
    assert project.history.events == events
    assert project.history.options["error_costs"] == [["cat", "dog", 3.0]]
