"""Guesses and people, as sources of a loop's labels."""

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.people import allowing, fallibility_of, tallies_of
from ssl_prob.estimation.totals import Known, Totals
from tests.ensemble import test_class_names as named
from tests.estimation.test_means import holds

N = 1200
RNG = np.random.default_rng(0)
NAMES = np.array(["bug", "fee", "refund"])
CODES = RNG.choice(3, N, p=[0.5, 0.3, 0.2])
TRUTH = NAMES[CODES]


def answers(accuracy, seed):
    rng = np.random.default_rng([seed, 1])
    return NAMES[np.where(rng.random(N) < accuracy, CODES, (CODES + rng.integers(1, 3, N)) % 3)]


PLAIN = pd.DataFrame(RNG.normal(size=(N, 3)) + 0.7 * np.eye(3)[CODES], columns=list("abc"))
X = PLAIN.assign(llm=answers(0.9, 1))


def run(loop, rounds, n=30, truth=TRUTH):
    for _ in range(rounds):
        rows = loop.ask(n)
        loop.tell(rows, [truth[row] for row in rows])
    return loop


def test_with_no_label_it_predicts_and_says_that_nothing_is_verified():
    loop = sp.Loop(X, None, guesses=["llm"])
    status = loop.status()
    assert loop.classes == NAMES.tolist() and np.mean(loop.fit.predict(X) == TRUTH) > 0.88
    assert status.sources.loc["llm", ["low", "high"]].tolist() == [0, 1] and status.accuracy is None
    assert "Nothing is verified" in repr(status).splitlines()[1] and not status.stop and loop.value() is None


def test_a_source_is_measured_on_the_drawn_rows_and_not_on_the_chosen():
    right = X["llm"] == TRUTH
    loops = [run(sp.Loop(X, None, guesses="llm", seed=seed), 4, 45) for seed in range(5)]
    _, estimate, low, high, _ = np.transpose([loop.status().sources.loc["llm"] for loop in loops])
    assert np.sum((low <= right.mean()) & (right.mean() <= high)) >= 4  # of five 90% ranges
    assert (high - low < 0.2).all()
    assert (np.array([right[pd.notna(loop.y)].mean() for loop in loops]) < estimate - 0.03).all()
    loop = loops[0]
    status = loop.status()
    assert loop.fit.sources.equals(status.sources) and status.comparison.startswith("Alone, 'llm' is right on")
    assert loop.value().accuracy == status.accuracy


def test_guesses_narrow_counts_and_estimates():
    counts = run(sp.Loop(X, None, goal="count", guesses=["llm"]), 2, 60).estimate(level=0.99)
    assert holds(counts, np.bincount(CODES)).all() and (counts["worth"] > 1.4 * 120).all()
    y = np.where(np.arange(N) < 120, TRUTH, None)
    with_guesses, without = sp.estimate(X, y, guesses=["llm"]), sp.estimate(PLAIN, y)
    assert (with_guesses["worth"] > 1.4 * without["worth"]).all()


def test_a_search_starts_with_the_guessed_rows():
    rows = sp.Loop(X, None, goal="find", positive="refund", guesses=["llm"]).ask(30)
    assert np.mean(TRUTH[rows] == "refund") > 0.7


def test_guesses_follow_a_rename_and_a_saved_loop(tmp_path):
    loop = run(sp.Loop(X, None, guesses=["llm"], classes={"bug": "a crash", "fee": None, "refund": None}), 1)
    loop.rename({"bug": "fault"})
    loop.save(tmp_path / "loop.json")
    again = sp.Loop.load(tmp_path / "loop.json", X)
    assert np.mean(again.fit.predict(X)[TRUTH == "bug"] == "fault") > 0.85
    assert again._state.history.descriptions == {"fault": "a crash"}


def test_what_a_source_confuses_is_listed():
    rows = PLAIN.assign(llm=np.where((TRUTH == "refund") & (np.arange(N) % 2 == 0), "fee", TRUTH))
    confusions = run(sp.Loop(rows, None, goal="count", guesses=["llm"]), 1, 200).status().confusions
    assert confusions.iloc[0, :3].tolist() == ["llm", "refund", "fee"] and confusions["share"][0] > 0.25


def test_rows_with_equal_guesses_are_no_copies():
    crowd = pd.DataFrame({f"w{i}": answers(0.97, i) for i in range(40)})
    loop = run(sp.Loop(crowd, None, goal="count", guesses=list(crowd)), 1)
    assert loop._state.pool.unlabeled.sum() == N - 30 and np.mean(loop.fit.predict(crowd) == TRUTH) > 0.99


def test_guessed_tags():
    tags = [[name for name, has in zip("pq", row, strict=True) if has] for row in (PLAIN[["a", "b"]] > 0.5).to_numpy()]
    rows = PLAIN[["c"]].assign(llm=[";".join(own) or "none" for own in tags])
    loop = sp.Loop(rows, None, guesses=["llm"])
    assert loop.classes == ["p", "q"] and np.mean(loop.fit.predict(rows) == (PLAIN[["a", "b"]] > 0.5)) > 0.99
    status = run(loop, 1, truth=tags).status()
    assert status.sources["accuracy"].tolist() == [1, 1] and "tag by tag" in status.comparison
    y = [own if row < 100 else None for row, own in enumerate(tags)]
    assert (sp.estimate(rows, y, guesses=["llm"])["worth"] > 200).all()


def test_guesses_of_numbers_are_refused():
    with pytest.raises(ValueError, match="simply a column"):
        sp.Loop(X, None, numeric=True, guesses=["llm"])


def labeled_by(people, share, n=400, seed=0):
    loop = sp.Loop(PLAIN, None, model=sp.models.logistic(), goal="count", classes=NAMES, seed=seed)
    rows = loop.ask(n)
    first, *others = people
    loop.tell(rows, people[first][rows], by=first)
    again = loop.ask_again(share)
    for name in others:
        loop.tell(again, people[name][again], by=name)
    return loop, rows, again


def test_without_second_answers_the_figures_are_of_the_labels_as_given():
    loop, rows, again = labeled_by({"Ann": TRUTH}, 0.25)
    status = loop.status()
    assert status.people is None and status.agreement is None and "as given" in repr(status)
    assert set(again) < set(rows) and len(again) == pytest.approx(100, abs=25)
    assert not len(loop.ask_again(0.25, by="ann")) and loop.ask_again(0.25, by="Bo").tolist() == again.tolist()


def test_each_persons_accuracy():
    accuracies = {"Ann": 0.95, "Bo": 0.9, "Cy": 0.7}
    people = {name: answers(accuracy, seed) for seed, (name, accuracy) in enumerate(accuracies.items())}
    loop, _, again = labeled_by(people, 0.6)
    table = loop.status().people
    actual = [np.mean((own == TRUTH)[again]) for own in people.values()]
    assert table["accuracy"].tolist() == pytest.approx(actual, abs=0.03) and (table["answers"] == len(again)).all()
    assert holds(table, actual).all() and list(table.index) == list(people)
    pairs = [np.mean((people[a] == people[b])[again]) for a, b in (("Ann", "Bo"), ("Ann", "Cy"), ("Bo", "Cy"))]
    assert loop.status().agreement == pytest.approx(np.mean(pairs)) and not len(loop.ask_again(0.6))


def test_counts_allow_for_people_who_miss_a_class():
    def missing(seed):
        return np.where((TRUTH == "refund") & (np.random.default_rng([seed, 1]).random(N) < 0.4), "bug", TRUTH)

    alone = labeled_by({"Ann": missing(0)}, 0.3, 600)[0].status().counts
    loops = [labeled_by({"Ann": missing(seed), "Bo": missing(seed + 1)}, 0.3, 600, seed)[0] for seed in range(10)]
    assert not holds(alone, np.bincount(CODES))[2]
    assert np.mean([holds(loop.status().counts, np.bincount(CODES)) for loop in loops]) >= 0.9
    loop = loops[0]
    status = loop.status()
    assert "allow for their errors" in status.reliability
    assert loop.estimate().iloc[:, :3].to_numpy() == pytest.approx(status.counts.to_numpy())


@pytest.mark.parametrize(("missed", "added"), [(0.3, 0.0), (0.0, 0.1), (0.1, 0.1)])
def test_the_bound_is_reached_when_people_err_one_way(missed, added):
    rng = np.random.default_rng(0)
    truth = rng.random(200_000) < 0.2
    codes = 1 * (rng.random((len(truth), 2)) < np.where(truth, 1 - missed, added)[:, None])
    given = 1.0 * np.bincount(codes[:, 0])
    fallibility = fallibility_of(tallies_of(codes, 2), np.ones(len(truth), int))
    known = Known(None, np.eye(2)[codes[:, 0]], np.full(codes.shape, 0.5))
    [(counts, _, _)] = allowing(
        [Totals(Range(given, given, given), np.zeros((2, 2)), len(truth))], known, None, fallibility
    )
    assert counts.low[1] <= truth.sum() <= counts.high[1]
    if not (missed and added):
        assert truth.sum() == pytest.approx(counts.high[1] if missed else counts.low[1], rel=0.02)


@pytest.mark.parametrize("goal", ["classify", "count"])
def test_names_start_a_loop(goal):
    classes = {"a": "bank loan", "b": "dog cat", "c": "train hotel"}
    truth = pd.Series(named.TRUTH).map(dict(zip(named.CLASSES, classes, strict=True))).to_numpy()
    assert sp.Loop(named.TEXTS, None, encoder=named.topical, classes=list(classes)).fit is None
    loop = sp.Loop(named.TEXTS, None, encoder=named.topical, classes=classes, goal=goal)
    assert np.mean(loop.fit.predict(named.TEXTS) == truth) > 0.9 and "go on" in repr(loop) and loop.value() is None
    for n in (1, 5, 20):
        run(loop, 1, n, truth)
        assert not loop.status().stop and loop.value().n_labeled == loop.status().n_labeled
    assert np.mean(loop.fit.predict(named.TEXTS) == truth) > 0.9


def test_labels_that_were_chosen_do_not_swell_a_sources_confusions(tmp_path):
    rng = np.random.default_rng(3)
    llm = np.where((CODES == 2) & (rng.random(N) < 0.35), 0, CODES)
    llm = np.where(rng.random(N) < 0.1, rng.integers(3, size=N), llm)
    rows = (PLAIN + 2.3 * np.eye(3)[CODES]).assign(llm=NAMES[llm])
    actual = pd.crosstab(CODES, llm, normalize="index")
    loop = run(sp.Loop(rows, None, guesses="llm"), 2, 60)
    assert loop.status().confusions[["true", "guess"]].values.tolist() == [["refund", "bug"]]
    loop.fit.save(tmp_path / "model")
    for fit in (loop.fit, sp.load(tmp_path / "model"), sp.fit("auto", rows, loop.y, guesses=["llm"])):
        np.testing.assert_allclose(fit.confusion, actual, atol=0.03)


def test_the_loops_own_draws_are_never_taken_for_picked_labels(monkeypatch):
    monkeypatch.setattr("ssl_prob.api.value.looks_drawn", lambda *given: 0.001)
    assert run(sp.Loop(PLAIN, None), 2, 45).value().interval != (-1, 1)
    y = np.where(np.arange(N) < 40, TRUTH, None)
    assert sp.Loop(PLAIN, y, random_rows=range(40)).value().interval == (-1, 1)
