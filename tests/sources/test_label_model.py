import itertools

import numpy as np
import pytest

from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.sources.fixed_point import fixed_point
from ssl_prob.sources.label_model import LabelModel, learn_label_model
from ssl_prob.sources.student import Ridge, basis_of
from ssl_prob.sources.votes import ABSENT, ABSTAINED, Votes
from tests.sources.simulated import source


def right(codes, truth, n_classes, labels=None):
    return np.mean(learn_label_model(codes, n_classes, labels).posterior(codes).argmax(1) == truth)


def test_the_posterior_is_bayes_rule():
    rng = np.random.default_rng(0)
    model = LabelModel(np.array([0.2, 0.3, 0.5]), rng.dirichlet(np.ones(4), (2, 3)).mT, np.eye(2))
    codes = np.array(list(itertools.product([0, 1, 2, ABSTAINED, ABSENT], repeat=2)))
    for row, found in zip(codes, model.posterior(codes), strict=True):
        joint = model.shares * np.prod([model.table[s, code] for s, code in enumerate(row) if code != ABSENT], axis=0)
        np.testing.assert_allclose(found, joint / joint.sum())


def test_counts_are_the_transpose_of_sums():
    rng = np.random.default_rng(0)
    votes = Votes(rng.integers(-2, 3, (50, 4)), 3)
    values = rng.random((50, 2))
    table = rng.random((4, 4, 2))
    assert np.sum(votes.counts(values) * table) == pytest.approx(np.sum(votes.summed(table) * values))


@pytest.mark.parametrize("accuracy", [0.5, 0.7, 0.95])
def test_a_symmetric_guess_is_worth_what_the_closed_form_says(accuracy):
    table = np.array([[[accuracy, 1 - accuracy], [1 - accuracy, accuracy], [1, 1]]]) / 2  # it answers half the rows
    model = LabelModel(np.array([0.5, 0.5]), table, np.eye(1))
    assert model.worth.item() == pytest.approx((2 * accuracy - 1) ** 2)
    assert model.accuracy.item() == pytest.approx(accuracy)


def test_accuracies_are_learned_from_agreement_alone():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=3000)
    accuracies = [0.85, 0.7, 0.6, 0.5, 1 / 3]
    model = learn_label_model(np.column_stack([source(rng, truth, a, 3) for a in accuracies]), 3)
    np.testing.assert_allclose(model.accuracy, accuracies, atol=0.04)
    np.testing.assert_allclose(model.copied, np.eye(5), atol=0.05)


def test_copies_count_once():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=1000)
    poor, *good = (source(rng, truth, a, 3) for a in (0.55, 0.8, 0.8))
    codes = np.column_stack([poor] * 4 + good)
    model = learn_label_model(codes, 3)
    np.testing.assert_allclose(model.copied.sum(1), [4, 4, 4, 4, 1, 1], atol=0.1)
    assert right(codes, truth, 3) > 0.8  # the majority is the poor source
    assert model.among(np.array([1, 0, 0, 0, 1, 1], bool)).copied[0].sum() == pytest.approx(1, abs=0.1)


def test_rules_that_all_flag_one_class_leave_silence_to_the_other():
    rng = np.random.default_rng(0)
    truth = 1 * (rng.random(1000) < 0.25)
    codes = np.where(rng.random((1000, 5)) < np.where(truth, 0.3, 0.01)[:, None], 1, ABSTAINED)
    assert right(codes, truth, 2) > 0.9


def test_labels_show_what_abstaining_means():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=1000)
    codes = np.where(rng.random(1000) < np.where(truth == 2, 0.8, 0.05), ABSTAINED, source(rng, truth, 0.9, 3))[:, None]
    model = learn_label_model(codes, 3, Likelihoods(np.where(np.arange(1000) < 60, truth, -1)))
    assert model.posterior(np.array([[ABSTAINED]]))[0, 2] > 0.6
    np.testing.assert_allclose(model.posterior(np.array([[ABSENT]]))[0], model.shares)


def test_a_rare_class_stays_rare_without_labels():
    rng = np.random.default_rng(0)
    truth = 1 * (rng.random(5000) < 0.02)
    assert right(np.column_stack([source(rng, truth, 0.9, 2) for _ in range(3)]), truth, 2) > 0.96


def test_many_sparse_sources_beat_their_majority():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=2000)
    codes = np.column_stack([source(rng, truth, a, 3) for a in rng.uniform(0.3, 0.95, 200)])
    codes[rng.random(codes.shape) > 0.025] = ABSTAINED
    assert right(codes, truth, 3) > np.mean(Votes(codes, 3).tally().argmax(1) == truth) + 0.02


def test_a_frequency_is_as_good_as_repeating_the_row():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=100)
    codes = np.column_stack([source(rng, truth, 0.75, 2) for _ in range(3)])
    labels = Likelihoods(np.where(np.arange(100) < 10, truth, -1))
    frequency = rng.integers(1, 4, 100)
    rows = np.repeat(np.arange(100), frequency)
    weighted = learn_label_model(codes, 2, labels, 1.0 * frequency)
    np.testing.assert_allclose(weighted.table, learn_label_model(codes[rows], 2, labels[rows]).table, atol=1e-6)


def test_extrapolation_reaches_a_fixed_point_that_plain_steps_creep_towards():
    [found] = fixed_point(lambda state: [0.995 * state[0] + 0.005 * np.cos(state[0])], [np.array([3.0])], 1e-6)
    assert found.item() == pytest.approx(0.739085, abs=1e-4)


def test_the_student_leaves_equal_rows_out_together():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(20, 5))[[*range(20), 0, 0]]
    weights = rng.uniform(0.5, 2, 22)
    targets = rng.random((22, 2))
    centred = targets - np.average(targets, axis=0, weights=weights)
    lesson = Ridge(basis_of(z, weights), 3.0).regression(targets)
    for row in (0, 7):
        others = weights * (z != z[row]).any(1)
        coefficients = np.linalg.solve(z.T * others @ z + 3 * np.eye(5), z.T * others @ centred)
        np.testing.assert_allclose(lesson.left_out[row], z[row] @ coefficients)
