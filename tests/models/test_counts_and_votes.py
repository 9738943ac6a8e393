"""The two files of models/ that need data of their own kind."""

import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import ssl_prob as sp
from tests.labeling import Job, read_csv, run

MODELS = Path(__file__).parents[2] / "models"
RATE, GATE = np.array([[1.0, 4.0, 2.0], [4.0, 1.0, 6.0]]), np.array([0.1, 0.3, 0.2])


def program(name):
    return runpy.run_path(MODELS / f"{name}.py")[name]


def surveys(truth):
    rng = np.random.default_rng(0)
    offset = rng.normal(1.0, 0.5, len(truth))
    counts = rng.poisson(RATE[truth] * np.exp(offset)[:, None]) * (rng.random((len(truth), 3)) > GATE)
    return pd.DataFrame(counts).add_prefix("species").assign(offset=offset)


def votes(truth, n_classes=2):
    rng, shape = np.random.default_rng(0), (len(truth), 5)
    given = np.where(rng.random(shape) < [0.9, 0.8, 0.7, 0.6, 0.3], truth[:, None], rng.integers(n_classes, size=shape))
    return pd.DataFrame(np.where(rng.random(shape) < 0.25, np.nan, given)).add_prefix("annotator")


@pytest.mark.slow
def test_zero_inflated_counts_have_their_likelihood_and_recover_the_truth():
    truth = np.arange(2000) % 2
    X, y = surveys(truth), np.where(np.arange(2000) < 20, truth, np.nan)
    fit = sp.fit(program("zero_inflated"), X, y)
    share, rate, gate = fit.params.values()
    np.testing.assert_allclose(rate, RATE, rtol=0.06)
    np.testing.assert_allclose(gate, GATE, atol=0.03)
    counts, exposure = X.to_numpy()[:, None, :3], np.exp(X.to_numpy()[:, None, 3:])
    joint = share * np.prod(gate * (counts == 0) + (1 - gate) * stats.poisson.pmf(counts, rate * exposure), -1)
    assert fit.log_likelihood(X) == pytest.approx(np.log(joint.sum(1)).sum())


@pytest.mark.filterwarnings("ignore:No row is labeled")
@pytest.mark.parametrize("n_labeled", [0, 30])
def test_annotators_are_weighed_as_by_dawid_and_skenes_em(n_labeled):
    truth = np.arange(1000) % 3
    X, y = votes(truth, 3), np.where(np.arange(1000) < n_labeled, truth, np.nan)
    said = X.to_numpy()[..., None] == np.arange(3)
    p = softmax(said.sum(1), 1)
    for _ in range(500):
        p[:n_labeled] = np.eye(3)[truth[:n_labeled]]
        confusion = np.einsum("ik,ijl->kjl", p, said) + 0.5 + 2 * np.eye(3)[:, None]
        confusion /= confusion.sum(-1, keepdims=True)
        p = softmax(np.log(p.sum(0) + 1) + np.einsum("ijl,kjl->ik", said, np.log(confusion)), 1)
    fit = sp.fit(program("annotators"), X, y, classes=[0, 1, 2], tol=1e-13)
    np.testing.assert_allclose(fit.params["confusion"], confusion, atol=1e-4)
    assert np.mean(fit.predict(X) == truth) > np.mean(said.sum(1).argmax(1) == truth) + 0.02


@pytest.mark.slow
@pytest.mark.parametrize(("name", "table"), [("zero_inflated", surveys), ("annotators", votes)])
def test_each_runs_through_every_verb_and_the_command_line(name, table, tmp_path):
    job, X = Job(tmp_path, rows=60, model=(named := f"{MODELS / name}.py:{name}")), table(np.arange(60) % 2)
    job.table = job.table[["tag", "pet"]].join(X)
    advice = job.advise()
    assert advice["accuracy"]["estimate"] > 0.8 and len(set(advice["batch"]["ids"]) - set(job.labels())) == 4
    predicted = read_csv(io.StringIO(run("predict", job.out, job.path, "--model", named).stdout))["prediction"]
    assert np.mean(predicted == list(job.truth.values())) > 0.9
    fit = sp.load(job.out / "model.sslprob", model=program(name))
    assert 12.5 < sp.fisher(fit.model, fit.params, X, draws=2000).equivalent_labels(12, 48, prior=True) < 60
