"""Accuracy beside that of always guessing the commonest class, and classes that are never found."""

import numpy as np
import pytest

import ssl_prob as sp
from ssl_prob.estimation import accuracy, stopping
from ssl_prob.estimation.baseline import MISSED_CLASS, NO_BETTER, shortfalls
from ssl_prob.estimation.gain import Predictions
from tests.labeling import Job


@pytest.mark.parametrize(
    ("confusion", "topics"),
    [
        ([[192, 0], [8, 0]], [MISSED_CLASS, NO_BETTER]),
        ([[197, 0], [3, 0]], [MISSED_CLASS, NO_BETTER]),
        ([[190, 2], [5, 3]], [NO_BETTER]),
        ([[28, 22], [23, 27]], [NO_BETTER]),
        ([[50, 0, 0], [0, 50, 0], [5, 4, 1]], [MISSED_CLASS]),
        ([[192, 0], [1, 7]], []),
        ([[495, 0], [0, 5]], []),
        ([[94, 1], [0, 5]], []),
        ([[40, 10], [10, 40]], []),
        ([[2, 1], [2, 1]], []),
    ],
)
def test_what_a_high_accuracy_may_hide(confusion, topics):
    k = len(confusion)
    truth, predicted = np.divmod(np.repeat(np.arange(k * k), np.ravel(confusion)), k)
    p, labels = np.eye(k)[predicted], accuracy.plain_sample(truth)
    estimate, low, high = accuracy.accuracy(labels, predicted)
    recall = accuracy.recall(labels, predicted, k).estimate
    measured = stopping.Performance(
        accuracy.Accuracy(estimate, (low, high), len(truth)), accuracy.baseline(labels), recall
    )
    assert [note.topic for note in shortfalls(Predictions(p, p), truth, truth >= 0, measured, np.arange(k))] == topics
    assert not topics or stopping.shortfall(range(k), np.full(k, 50), None, measured)


@pytest.mark.slow
def test_a_rare_class_that_is_never_predicted(tmp_path):
    job, rare = Job(tmp_path, rows=1000), np.arange(1000) % 25 == 0
    job.table["size"] = np.random.default_rng(1).normal(size=1000) + 0.2 * rare
    job.table["pet"] = np.where(np.arange(1000) < 200, np.where(rare, "include", "exclude"), "")
    job.arguments[-1] = "logistic"
    advice = job.advise()
    assert advice["accuracy"]["estimate"] == advice["accuracy"]["baseline"] == 0.96
    assert advice["recommendation"] == "go on" and "never predicts 'include' (0 of its 8" in advice["warnings"][0]
    X, y = job.table[["size", "mass"]], job.table["pet"]
    value = sp.value(sp.fit(sp.models.logistic(), X, y), X, y)
    assert value.baseline == 0.96 and len(value.accuracy) == 3
    for text in (job.run("--next", 4).stdout, (job.out / "report.html").read_text(encoding="utf-8"), repr(value)):
        text = " ".join(text.lower().split())
        assert "guessing the commonest class" in text and "never predicts" in text
        assert "stop" not in text.replace("cannot justify stopping", "")
