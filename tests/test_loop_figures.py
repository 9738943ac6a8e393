"""Whether a `Loop`'s figures hold: against enumeration, SciPy and simulation."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import ssl_prob as sp
from ssl_prob.inference.calibration import calibration_of
from ssl_prob.labeling.history import Answer, Draw, History, Round
from ssl_prob.labeling.sampled import predicted_of, sample_of, steps_of
from ssl_prob.selection.drawing import draw, for_counting
from ssl_prob.validation.acceptance import draws_needed, least_confidence
from ssl_prob.validation.draws import Range, random_width, ratio, surprises, totals, worth
from ssl_prob.validation.recall import chance_of_so_few, ruled_out


def after_drawing(rows, q, p, truth):
    """The history of one batch, in which `rows` were drawn in this order."""
    left, sums = 1 - np.cumsum(q[rows]) + q[rows], p.sum(0) - np.cumsum(p[rows], 0) + p[rows]
    draws = tuple(
        Draw(row, q[row] / left[i], q.min() / left[i], False, tuple(p[row]), tuple(sums[i]))
        for i, row in enumerate(rows)
    )
    round_ = Round(tuple(rows), (), len(q), draws, (0, 1), *map(tuple, surprises(p, q)))
    answers = tuple(Answer(row, truth[row], None) for row in rows)
    return replace(History(len(q)), classes=(0, 1), rounds=(round_,), answers=answers)


def test_drawn_rows_give_unbiased_totals_over_every_order_of_draws():
    q, truth, p = np.array([0.4, 0.3, 0.15, 0.1, 0.05]), np.array([1, 0, 1, 1, 0]), np.full((5, 2), 0.5)
    expected = np.zeros(2)
    for rows in map(list, itertools.permutations(range(5), 3)):
        history = after_drawing(rows, q, p, truth)
        sample = sample_of(history, steps_of(history))
        expected += sample.q.prod() * sample.row_weights()[0] @ np.eye(2)[truth]
    assert expected == pytest.approx([2, 3])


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
        history = after_drawing(draw(q, 100, rng).rows.tolist(), q, p, truth)
        sample = sample_of(history, steps := steps_of(history))
        known = np.eye(2)[truth] * history.labeled[:, None]
        _, low, high = totals(sample, predicted_of(history, steps, sample, p), known, history.unlabeled, p)
        held.append(low[1] <= truth.sum() <= high[1])
        widths.append(high[1] - low[1])
    assert np.mean(held) >= 0.86  # two standard errors below 0.9
    assert slope < 0 or np.mean(widths) < random_width(truth.mean(), 100, n_rows)


def test_equal_weights_give_clopper_and_pearsons_interval():
    estimate, *ends = ratio(np.full(17, 3.0), np.full(5, 3.0), np.zeros(0), 3.0)
    assert estimate == 17 / 22 and ends == pytest.approx(list(stats.binomtest(17, 22).proportion_ci(0.9)))


def test_a_range_is_worth_the_random_labels_that_would_give_it():
    low, high = np.array(stats.binomtest(60, 200).proportion_ci(0.9, "wilson")) * 10**7
    assert worth(Range(*np.array([[3e6], [low], [high]])), 10**7) == pytest.approx(200, abs=1)


def test_a_run_without_finds_has_the_hypergeometric_chance():
    hits = np.r_[np.ones(10, bool), np.zeros(50, bool)]
    assert chance_of_so_few(hits, 150, 3) == pytest.approx(np.prod((150 - np.arange(3)) / (200 - np.arange(3))))


def test_a_search_in_random_order_seldom_stops_short():
    rng, short = np.random.default_rng(0), []
    for _ in range(100):
        hits = rng.permutation(200) < 25
        for n in range(20, 201, 20):
            found = hits[:n].sum()
            if n == 200 or (found and ruled_out(hits[:n], 200 - n, int(found / 0.9 + 1e-9) + 1 - found)):
                break
        short.append(found < 0.9 * 25)
    assert np.mean(short) <= 0.1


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
