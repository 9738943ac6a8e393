"""Whether a `Loop`'s figures hold: against enumeration, SciPy and simulation."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import ssl_prob as sp
from ssl_prob.estimation.acceptance import draws_needed, least_confidence
from ssl_prob.estimation.accuracy import ratio
from ssl_prob.estimation.draws import Range
from ssl_prob.estimation.remaining import draws_of, most_remaining
from ssl_prob.estimation.totals import class_totals, random_width, worth
from ssl_prob.inference.calibration import calibration_of
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.drawing import draw, for_counting
from ssl_prob.loop.events import Answered, Asked, ClassesSet, Draw, RowsChanged
from ssl_prob.loop.history import History
from ssl_prob.loop.pool import Pool, RowIndex
from ssl_prob.loop.sample import design_of, sample_of


def with_batch(history, rows, q, truth):
    """`rows` were drawn in this order with chances q, which are 0 for the closed rows, and answered."""
    left, open_ = 1 - np.cumsum(q[rows]) + q[rows], q > 0
    draws = [
        Draw(row, q[row] / left[i], q[open_].min() / left[i], open_.sum() - i, False) for i, row in enumerate(rows)
    ]
    asked = history.asking(Asked(rows, draws), set(np.flatnonzero(~open_).tolist()))
    return history.after([asked, *(Answered(row, {CLASS: truth[row]}) for row in rows)])


def begun(n_rows):
    return History().after([RowsChanged(range(n_rows)), ClassesSet([0, 1])])


def sample_on(history, ids):
    index = RowIndex(list(ids), np.arange(len(ids)))
    return sample_of(design_of(history, index), Pool(history, index, (CLASS,)))


def count_of(history, ids, truth, p):
    labeled = np.isin(ids, list(history.labels))[:, None]
    return class_totals(sample_on(history, ids), np.where(labeled, np.eye(2)[truth[ids]], 1.0), p[ids])


@pytest.mark.parametrize(("kept", "total", "bias"), [([0, 1, 2, 3, 4], [2, 3], 1e-9), ([0, 1, 3, 4], [2, 2], 0.04)])
def test_drawn_rows_give_unbiased_totals_over_every_order_of_draws(kept, total, bias):
    """Once a row has gone, the draws' weights depend a little on when it was drawn."""
    q, truth, expected = np.array([0.4, 0.3, 0.15, 0.1, 0.05]), np.array([1, 0, 1, 1, 0]), np.zeros(2)
    for rows in map(list, itertools.permutations(range(5), 3)):
        history = with_batch(begun(5), rows, q, truth)
        sample = sample_on(history.after(history.with_rows(kept)), kept)
        expected += sample.q.prod() * sample.row_weights()[0] @ np.eye(2)[truth[kept]]
    assert expected == pytest.approx(total, rel=bias)


def test_rows_are_drawn_with_the_stated_probabilities_and_the_marked_ones_uniformly():
    q, rng, runs = np.array([0.5, 0.3, 0.2]), np.random.default_rng(0), 6000
    pairs, marked = np.zeros((3, 3)), np.zeros(3)
    for _ in range(runs):
        rows, left, uniform = draw(q, 2, rng)
        pairs[tuple(rows)] += 1 / (q[rows] / left).prod() / runs
        marked[rows[0]] += uniform[0] / runs
    assert pairs == pytest.approx(1 - np.eye(3), abs=0.12) and marked == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("share", "slope"), [(0.3, 2.0), (0.03, 2.0), (0.3, -4.0)], ids=["good", "rare", "wrong"])
def test_a_count_holds_nine_times_in_ten(share, slope):
    rng, n_rows, held, widths = np.random.default_rng(0), 1500, [], []
    truth = 1 * (rng.random(n_rows) < share)
    x = rng.normal(size=n_rows) + 2 * truth - 1
    p = softmax(np.c_[0 * x, slope * x + np.log(share / (1 - share))], 1)
    q = for_counting(p, np.ones(2))
    for _ in range(200):
        history = with_batch(begun(n_rows), draw(q, 100, rng).rows.tolist(), q, truth)
        _, low, high = count_of(history, np.arange(n_rows), truth, p)
        held.append(low[1] <= truth.sum() <= high[1])
        widths.append(high[1] - low[1])
    assert np.mean(held) >= 0.86  # two standard errors below 0.9
    assert slope < 0 or np.mean(widths) < random_width(truth.mean(), 100, n_rows)


@pytest.mark.parametrize("change", ["cut to a month", "new rows", "new rows and draws"])
def test_a_count_holds_when_rows_come_or_go(change):
    rng, held = np.random.default_rng(0), []
    truth = 1 * (rng.random(2000) < np.where(np.arange(2000) < 1500, 0.25, 0.7))
    x = rng.normal(size=2000) + np.where(np.arange(2000) < 1500, 2 * truth - 1, -2)  # wrong on the new rows
    p = softmax(np.c_[0 * x, 2 * x - 1], 1)
    ids = np.arange(200 if change == "cut to a month" else 2000)
    for _ in range(200):
        q = for_counting(p[:1500], np.ones(2))
        history = with_batch(begun(1500), draw(q, 100, rng).rows.tolist(), q, truth)
        history = history.after(history.with_rows(ids.tolist()))
        if change == "new rows and draws":
            q = ~np.isin(ids, list(history.labels)) / 1900
            history = with_batch(history, rng.choice(2000, 100, False, q).tolist(), q, truth)
        _, low, high = count_of(history, ids, truth, p)
        held.append(low[1] <= truth[ids].sum() <= high[1])
    assert np.mean(held) >= 0.86  # two standard errors below 0.9


def test_equal_weights_give_clopper_and_pearsons_interval():
    estimate, *ends = ratio(np.full(17, 3.0), np.full(5, 3.0), np.zeros(0), 3.0)
    assert estimate == 17 / 22 and ends == pytest.approx(list(stats.binomtest(17, 22).proportion_ci(0.9)))


def test_a_range_is_worth_the_random_labels_that_would_give_it():
    low, high = np.array(stats.binomtest(60, 200).proportion_ci(0.9, "wilson")) * 10**7
    assert worth(Range(*np.array([[3e6], [low], [high]])), 10**7) == pytest.approx(200, abs=1)


def test_draws_without_a_find_rule_out_no_more_than_the_hypergeometric_does():
    draws = draws_of(np.zeros(150, bool), 400 - np.arange(150), np.zeros(150), 100)
    most = most_remaining(draws, 100, 250, 0.95)
    assert stats.hypergeom.pmf(0, 400, most + 1, 150) <= 0.1 < stats.hypergeom.pmf(0, 400, most - 1, 150)


@pytest.mark.parametrize("hidden", [5, 8, 25])
def test_a_check_after_every_batch_seldom_stops_short(hidden):
    """The ranking has found 40 rows, and says nothing of the others."""
    rng, short = np.random.default_rng(0), []
    for _ in range(300):
        hits = rng.permutation(400) < hidden
        for n in range(20, 401, 20):
            found = 40 + hits[:n].sum()
            draws = draws_of(hits[:n], 400 - np.arange(n), np.cumsum(hits[:n][::-1])[::-1], 40)
            if most_remaining(draws, found, 400 - n, 0.9) < int(found / 0.9 + 1e-9) + 1 - found:
                break
        short.append(found < 0.9 * (40 + hidden))
    assert np.mean(short) <= 0.1


@pytest.mark.slow
def test_a_search_finds_a_cluster_that_ranks_last():
    rng = np.random.default_rng(0)
    kind = np.repeat([0, 1, 2], [740, 48, 12])
    x = rng.normal(size=(800, 2)) + np.array([[0, 0], [5, 0], [-5, 0]])[kind]
    truth = 1 * (kind > 0)
    y = np.where(np.isin(np.arange(800), [0, 1, 740, 741]), truth, np.nan)
    loop = sp.Loop(x, y, model=sp.models.logistic(), goal="find", positive=1)
    while not loop.status().stop:
        rows = loop.ask(40)
        loop.tell(rows, truth[rows])
    assert loop.status().found >= 57


def test_classifying_does_not_stop_while_a_class_could_hide():
    truth = np.arange(3000) % 2
    x = np.random.default_rng(0).normal(size=(3000, 2)) + 8.0 * truth[:, None]

    def status(n):
        y = np.where(np.arange(3000) < n, truth, np.nan)
        return sp.Loop(x, y, model=sp.models.logistic(), random_rows=range(n)).status()

    assert not status(60).stop and "a class that has no label yet could still have 3.8%" in status(60).reason
    assert status(120).stop


def test_predictions_that_are_a_little_too_often_wrong_are_seldom_accepted():
    rng = np.random.default_rng(0)

    def accepted(error):
        runs = (least_confidence(rng.random(300), rng.random(300) < error, np.ones(300), 0.95) for _ in range(500))
        return np.mean([least is not None for least in runs])

    assert accepted(0.052) <= 0.1 and accepted(0.005) > 0.95
    for n, enough in ((draws_needed(0.95), True), (draws_needed(0.95) - 1, False)):
        assert (least_confidence(np.ones(n), np.zeros(n, bool), np.ones(n), 0.95) is not None) == enough


def test_labels_that_were_picked_by_class_do_not_set_the_class_shares():
    rng = np.random.default_rng(0)
    truth = 1 * (rng.random(4000) < 0.15)
    x = rng.normal(size=4000) + 2 * truth - 1
    balanced = softmax(np.c_[0 * x, 2 * x], 1)  # what equal numbers of labels teach
    rows = np.r_[np.flatnonzero(truth)[:200], np.flatnonzero(1 - truth)[:200]]
    calibration = calibration_of(balanced[rows], truth[rows], np.ones(400, bool), balanced)
    assert balanced[:, 1].mean() > 0.3 and calibration(balanced)[:, 1].mean() == pytest.approx(0.15, abs=0.04)


@pytest.mark.slow
def test_a_search_of_titles_and_abstracts_reads_a_small_part_and_finds_enough():
    rng = np.random.default_rng(0)
    truth, words = np.arange(600) % 15 == 0, np.array([a + b + "x" for a in "bcdfg" for b in "aeiouhkl"])

    def texts(n):
        return [" ".join([*rng.choice(words[3:], n), *rng.choice(words[: 3 if hit else 40], 3)]) for hit in truth]

    papers = pd.DataFrame({"title": texts(4), "abstract": texts(20)})
    loop = sp.Loop(papers, np.where(np.arange(600) < 2, 1.0 * truth, np.nan), goal="find", positive=1)
    while not loop.status().stop:
        rows = loop.ask(20)
        loop.tell(rows, 1 * truth[rows])
        assert loop.status().found >= 30 or loop.status().n_labeled < 100
    assert loop.status().found >= 38 and loop.status().n_labeled < 500


def test_copies_of_a_row_do_not_narrow_the_accuracy():
    truth = np.arange(300) % 2
    x, y = (
        np.random.default_rng(0).normal(size=(300, 2)) + 2.0 * truth[:, None],
        np.where(np.arange(300) < 40, truth, np.nan),
    )
    once, thrice = (
        sp.Loop(x[rows], y[rows], model=sp.models.logistic(), random_rows=~np.isnan(y[rows])).status().accuracy
        for rows in (np.arange(300), np.r_[:40, :40, :300])
    )
    assert once.n_rows == thrice.n_rows == 40
    assert np.ptp(thrice.interval) == pytest.approx(np.ptp(once.interval), rel=0.25)
