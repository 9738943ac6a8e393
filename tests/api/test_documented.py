"""The shapes of results that the manual shows, and that programs therefore rely on."""

import json

import numpy as np
import optax
import pandas as pd
import pytest

import ssl_prob as sp
from tests.labeling import Job, read_csv, run

TRUTH = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + 3.0 * np.eye(2)[TRUTH]
KNOWN = np.arange(60) < 24
Y = np.where(KNOWN, TRUTH, np.nan)
MODEL = sp.models.gaussian("diag")
ADVICE = """file rows labeled unlabeled skipped new_answers goal positive target_recall encoder tags partly_labeled
first_labels drawn assumes_random corrected classes rare search model kind members accuracy value recommendation
stopping batch accept doubtful disagreements warnings routine folder files"""


@pytest.fixture(scope="module")
def fit():
    return sp.fit(MODEL, X, Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "map"},
        {"class_shares": "labeled"},
        {"class_shares": {0: 0.5, 1: 0.5}},
        {"restarts": 2, "seed": 1},
        {"anneal": True},
        {"hard": True},
        {"optimizer": optax.adam(0.05), "batch_size": 30, "max_steps": 3},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.filterwarnings("ignore:.*converge:ssl_prob.FitWarning", "ignore:.*steps:ssl_prob.FitWarning")
def test_each_way_of_fitting_finds_the_classes(options):
    assert np.mean(sp.fit(MODEL, X, Y, **options).predict(X) == TRUTH) > 0.9


def test_a_fit_says_how_it_was_made(fit):
    assert (fit.model, fit.kind, fit.path, fit.method) == (MODEL, "generative", "exponential", "em")
    assert (fit.n_labeled, fit.n_unlabeled, fit.classes.tolist()) == (24, 36, [0, 1])
    assert fit.predict_proba(X).dtype == np.float64 and set(fit.params) == {"share", "mean", "variance"}


def test_the_parts_of_a_value_unpack_in_order(fit):
    value = sp.value(fit, X, Y, random_rows=KNOWN)
    assert tuple(value.accuracy) == (value.accuracy.estimate, value.accuracy.interval, 24)
    recommendation, _, curve, forecast = value.stopping
    assert recommendation in ("stop", "go on") and value.verdict in ("helps", "hurts", "unclear")
    assert set(curve[0]) == {"labels", "accuracy"} and set(forecast[0]) == {"labels", "accuracy", "low", "high"}


@pytest.mark.parametrize(
    ("options", "method"),
    [({}, "quadrature"), ({"draws": 256}, "Monte Carlo"), ({"observed": True}, "observed")],
)
def test_the_information_names_its_method_and_its_entries(fit, options, method):
    info = sp.fisher(MODEL, fit.params, X, **options)
    assert info.method == method and info.names[:2] == ["share[0]", "mean[0,0]"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "strategy", ["auto", "fisher", "resample", "varied", "margin", "entropy", "trace", "committee", "bald", "random"]
)
def test_each_strategy_gives_a_batch_under_its_name(strategy):
    frame = pd.DataFrame(X, [f"r{i}" for i in range(60)], ["size", "mass"])
    batch = sp.select(sp.fit(sp.models.logistic(), frame, Y), frame, Y, 4, strategy=strategy, random_share=0.25)
    assert (len(batch), batch.strategy) == (4, strategy) and not KNOWN[batch.indices].any()
    assert list(batch.index) == list(frame.index[batch.indices]) and batch.gains.shape == batch.random.shape == (4,)


def test_the_command_prints_and_writes_what_scripts_read(tmp_path):
    job = Job(tmp_path)
    advice = job.advise()
    assert set(ADVICE.split()) <= set(advice)
    assert set(advice["batch"]) == {"ids", "random", "drawn", "gains", "notes"}
    assert set(advice["classes"][0]) == {"name", "labeled", "predicted", "count", "precision", "recall"}
    assert list(read_csv(job.out / "labels.csv"))[:3] == ["tag", "pet", "source"]
    assert set(json.loads(run("predict", job.out, job.path, "--json").stdout)) == {"predictions", "warnings"}
    assert run("advise", job.path, "--label", "pet", "--misspelled").exit_code == 2
