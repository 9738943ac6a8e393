"""What every strategy promises of its batch, the choices that need no model, and the simulated loop."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.metrics import precision_score, recall_score

import ssl_prob as sp
from ssl_prob.api import select_input
from ssl_prob.errors import FitWarning
from ssl_prob.estimation.measures import break_even, measures
from ssl_prob.inference.margin import svm
from ssl_prob.selection import task
from ssl_prob.selection.coverage import unreached
from ssl_prob.selection.strategies import STRATEGIES
from tests import programs

X, TRUTH, Y = programs.blobs(k=2, spread=1.5)


@pytest.fixture(scope="module")
def fit():
    return sp.fit(programs.logistic, X, Y)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_contract(fit, strategy):
    def select(n, x=X, y=Y, **options):
        batch = sp.select(fit, x, y, n, strategy=strategy, **options)
        assert len(set(batch.indices)) == len(batch) == len(batch.gains) == len(batch.random)
        assert np.isnan(y[batch.indices]).all() and (batch.gains >= 0).all() and np.isfinite(batch.gains).all()
        return batch

    assert select(7).indices.tolist() == select(7).indices.tolist() and len(select(7)) == 7
    assert len(select(0)) == len(select(5, y=1.0 * TRUTH)) == 0
    assert sorted(select(20, candidates=[3, 50, 60, 70]).indices) == [50, 60, 70]
    assert len(select(8, x=np.r_[X[:18], np.tile(X[18:21], (34, 1))])) == 8
    assert select(8, random_share=0.25).random.sum() == (8 if strategy == "random" else 2)
    assert select(4, random_share=1).random.all()
    assert f"by {strategy!r}" in repr(select(12)) and "and 2 more" in repr(select(12))
    if strategy != "random":
        dear = select(5).indices
        assert not set(dear) & set(select(5, cost=np.where(np.isin(np.arange(120), dear), 1e9, 1)).indices)


@pytest.mark.slow
def test_random_rows_are_a_fair_sample(fit):
    options = {"strategy": "margin", "random_share": 0.3, "candidates": np.arange(20, 30)}
    batches = [sp.select(fit, X, Y, 5, seed=seed, **options) for seed in range(400)]
    counts = np.bincount(np.concatenate([batch.indices[batch.random] for batch in batches]))[20:]
    assert np.abs(counts - 60).max() < 25


def test_a_batch_does_not_repeat_itself(fit):
    x = np.r_[X[:18], np.repeat(X[18:35], 6, axis=0)]
    places = {name: set((sp.select(fit, x, Y, 6, strategy=name).indices - 18) // 6) for name in ("margin", "fisher")}
    assert len(places["margin"]) == 1 and len(places["fisher"]) >= 3


def test_fits_that_share_a_batch_take_turns(fit):
    other = np.where(np.isnan(Y), np.nan, X[:, 2] > 0)
    fits, y = [fit, sp.fit(programs.logistic, X, other)], np.c_[Y, other]
    favourites = {sp.select(f, X, column, 1).indices[0] for f, column in zip(fits, y.T, strict=True)}
    assert len(favourites) == 2 and {sp.select(fits, X, y, 1, seed=s).indices[0] for s in range(8)} == favourites


def test_a_pool_in_blocks_on_disk_gives_the_same_batch(fit, tmp_path, monkeypatch):
    expected = sp.select(fit, X, Y, 6)
    np.save(tmp_path / "x.npy", X)
    monkeypatch.setattr(task, "TABLE", 100)
    batch = sp.select(fit, np.load(tmp_path / "x.npy", mmap_mode="r"), Y, 6)
    assert batch.indices.tolist() == expected.indices.tolist()


@pytest.mark.slow
def test_a_blend_chooses_by_its_members(monkeypatch):
    blend = sp.fit("auto", X, Y)
    p = blend.predict_proba(X)
    assert sp.select(blend, X, Y, 1, strategy="margin").indices == [18 + np.abs(p[18:, 0] - 0.5).argmin()]
    assert np.median(p[sp.select(blend, X, Y, 8).indices].min(1)) > np.median(p.min(1))
    monkeypatch.setattr(select_input, "BLEND_ROWS", 16)
    batch = sp.select(blend, X, Y, 4, candidates=np.arange(100, 120))
    assert len(batch) == 4 and batch.indices.min() >= 100 and "stands for the 120" in batch.notes[1]


GROUP = np.repeat([0, 1, 2, 3], [105, 5, 5, 5])


@pytest.mark.parametrize("kind", ["gaps", "sparse", "frame", "text"])
@pytest.mark.parametrize("labels", [0, 3])
def test_a_first_batch_reaches_every_group(kind, labels):
    x = np.random.default_rng(0).random((120, 4)) + 20 * np.eye(4)[GROUP]
    rows = {
        "gaps": np.where(np.arange(480).reshape(120, 4) % 37 == 0, np.nan, x * [1, 1e6, 1e-6, 1]),
        "sparse": sparse.csr_array(x * (x > 0.5)),
        "frame": pd.DataFrame({"kind": np.array(list("abcd"))[GROUP], "same": 1.0}, index=np.arange(120)[::-1]),
        "text": [["ship port", "corn wheat", "oil price", "bank rate"][g] for g in GROUP],
    }[kind]
    batch = sp.select(None, rows, ["cat"] * labels + [None] * (120 - labels), 3 if labels else 4)
    assert batch.strategy == "varied" and sorted(GROUP[batch.indices]) == [0, 1, 2, 3][bool(labels) :]


def test_labels_of_one_class_give_a_varied_batch():
    x, y = X + 12 * np.eye(4, 3, -1)[GROUP], np.where(np.arange(120) < 18, 0, np.nan)
    with pytest.warns(FitWarning, match="No row is labeled"):
        fit = sp.fit(programs.logistic, x, y, classes=[0, 1])
    assert set(GROUP[sp.select(fit, x, y, 4).indices]) >= {1, 2, 3}


def test_a_cluster_without_a_label_is_visited(fit):
    x = X.copy()
    x[-8:] = 0.3 * X[-8:] + 15 * fit.params["w"] / np.linalg.norm(fit.params["w"])  # where the model is surest
    assert sp.select(fit, x, Y, 4, strategy="fisher").indices.max() < 112
    visited = sp.select(fit, x, Y, 4).indices
    assert np.sum(visited >= 112) == 1
    y = Y.copy()
    y[visited] = 1
    assert sp.select(fit, x, y, 4).indices.max() < 112


@pytest.mark.parametrize("columns", [1, 2])
def test_chance_gaps_are_seldom_clusters(columns):
    rng, rows = np.random.default_rng(0), np.arange(300)
    found = [unreached(rng.normal(size=(300, columns)), rows[:4], rows[4:], 5, rows + 1, rng) for _ in range(20)]
    assert np.mean(list(map(len, found))) < 0.5  # labels spent on a pool


def test_a_column_far_from_zero_is_refused(fit):
    with pytest.raises(ValueError, match="Column 1 lies so far"):
        sp.select(fit, X + [0, 1e7, 0], Y, 2)


def test_margin_for_the_svm():
    plane = svm(X, 2 * Y - 1)
    expected = 18 + np.argsort(np.abs(X[18:] @ plane.w + plane.intercept))[:5]
    assert sp.select(plane, X, 2 * Y - 1, 5).indices.tolist() == expected.tolist()
    with pytest.raises(ValueError, match="needs what sp.fit returns"):
        sp.select(plane, X, 2 * Y - 1, 5, strategy="fisher")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"n": -1}, "n must be"),
        ({"n": 2.5}, "n must be"),
        ({"strategy": "best"}, "one of auto, fisher"),
        ({"random_share": 20}, "from 0 to 1"),
        ({"candidates": [120]}, "from 0 to 119"),
        ({"candidates": [True, False]}, "mask of 120"),
        ({"cost": np.zeros(120)}, "positive number for each"),
        ({"target": X[:, :2]}, "2 columns"),
        ({"target": X[:0]}, "no rows"),
        ({"target": X, "strategy": "margin"}, "does not look at a target"),
        ({"y": Y[:5]}, "5 entries"),
        ({"fit": "model"}, "what sp.fit returned"),
        ({"fit": None, "strategy": "bald"}, "needs what sp.fit returns"),
    ],
)
def test_bad_arguments_are_named(fit, wrong, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sp.select(**{"fit": fit, "X": X, "y": Y, "n": 3} | wrong)


def test_measures_are_micro_averages():
    rng = np.random.default_rng(0)
    p = rng.random((50, 3))
    truth = rng.random((50, 3)) < p**2
    found = measures(list(truth.T.astype(int)), [np.c_[1 - column, column] for column in p.T])
    assert found["precision"] == pytest.approx(100 * precision_score(truth, p > 0.5, average="micro"))
    assert found["recall"] == pytest.approx(100 * recall_score(truth, p > 0.5, average="micro"))
    called = p >= np.sort(p, axis=None)[-truth.sum()]
    assert found["break_even"] == pytest.approx(100 * precision_score(truth, called, average="micro"))
    assert break_even(np.array([1, 0, 0, 0]), np.ones(4)) == 25


def test_the_simulated_loop_equals_one_by_hand():
    x_test, y_test, _ = programs.blobs(k=2, spread=1.5, seed=1)
    names, asked = np.array(["cat", "dog"]), []

    def oracle(rows):
        asked.append(rows)
        return names[TRUTH[rows]]

    options = {"strategies": ["fisher"], "runs": 1, "first": np.arange(18)}
    curves = sp.simulate(programs.logistic, X, oracle, x_test, names[y_test], [18, 23, 30], **options)
    y, accuracies = np.full(120, np.nan), []
    for rows, following in zip(asked, [*asked[1:], []], strict=True):
        y[rows] = TRUTH[rows]
        fit = sp.fit(programs.logistic, X, y)
        accuracies.append(100 * np.mean(fit.predict(x_test) == y_test))
        assert set(sp.select(fit, X, y, len(following), strategy="fisher").indices) == set(following)
    np.testing.assert_allclose(curves.table()["fisher", "mean"], accuracies)


@pytest.mark.parametrize("shared", [True, False])
def test_curves_of_several_tasks(shared):
    topics = pd.DataFrame({"left": X[:, 0] > X[:, 1], "up": X[:, 2] > 0})
    strategies = {
        "ours": "auto",
        "next": lambda query: query.candidates[: query.n],
    }
    curves = sp.simulate(programs.logistic, X, topics, X, topics, [4, 14], strategies=strategies, runs=3, shared=shared)
    table = curves.table("break_even")
    assert len(curves.runs) == 2 * 3 * 2 * 3 and table.loc[4, "ours"].equals(table.loc[4, "next"])
    assert table.loc[14, ("ours", "mean")] > table.loc[4, ("ours", "mean")] and table.loc[4, ("ours", "std")] > 0
    pd.testing.assert_frame_equal(
        curves.table().xs("mean", axis=1, level=1),
        (curves.table(task="left") + curves.table(task="up")).xs("mean", axis=1, level=1) / 2,
    )
    assert len(curves.plot(ax=Figure().subplots()).containers) == 2 and "over 3 runs" in repr(curves)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"sizes": [10, 10]}, "rising whole numbers"),
        ({"sizes": [10, 121]}, "from 1 to 120"),
        ({"first": [0, 1]}, "10 different positions"),
        ({"oracle": TRUTH[:9]}, "9 labels"),
        ({"oracle": Y}, "must give 1 label"),
        ({"y_test": Y}, "has blanks"),
        ({"strategies": {"stuck": lambda query: [0] * query.n}}, "5 different unlabeled"),
    ],
)
def test_bad_simulations_are_named(wrong, message):
    given = {"oracle": TRUTH, "X_test": X, "y_test": TRUTH, "sizes": [10, 15], "runs": 1}
    with pytest.raises(ValueError, match=message):
        sp.simulate(programs.logistic, X, **given | wrong)
