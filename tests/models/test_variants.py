"""Every file of models/ is plain NumPyro, and runs through every verb, the command line and the runners."""

import ast
import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import ssl_prob as sp
from tests.labeling import Job, read_csv, run

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "models").glob("*.py"))
# These run through every verb in tests of their own.
OWN_DATA = {"annotators", "positive_unlabeled", "random_effects", "semi_supervised_vae", "zero_inflated"}
OWN_DATA |= {"calibration", "mixture_of_regressions", "weibull_survival"}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_variant_imports_only_numpyro_and_jax(file):
    nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.split(".")[0] for name in names} <= {"jax", "numpyro"}


@pytest.mark.slow
@pytest.mark.parametrize("file", [f for f in FILES if f.stem not in OWN_DATA], ids=lambda file: file.stem)
def test_a_variant_runs_through_every_verb_and_the_command_line(file, tmp_path):
    named, program = f"{file}:{file.stem}", runpy.run_path(file)[file.stem]
    job = Job(tmp_path, rows=60, apart=4.0, model=named)
    job.table[["size", "mass"]] = (3 * job.table[["size", "mass"]] + 12).round()  # counts, which suit every variant
    advice = job.advise()  # fit, value and select
    # Classes this far apart leave the unlabeled rows nothing to add.
    assert advice["value"]["verdict"] == "unclear" and abs(advice["value"]["gain"]) < 0.03
    assert advice["accuracy"]["estimate"] > 0.9
    assert len(set(advice["batch"]["ids"]) - set(job.labels())) == 4
    predicted = read_csv(io.StringIO(run("predict", job.out, job.path, "--model", named).stdout))["prediction"]
    assert np.mean(predicted == list(job.truth.values())) > 0.9

    fit = sp.load(job.out / "model.sslprob", model=program)
    info = sp.fisher(program, fit.params, job.table[["size", "mass"]])
    worth = info.equivalent_labels(12, 48, prior=True)
    assert 12.5 < worth < 60 if fit.kind == "generative" else worth == pytest.approx(12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaussian_classes", "noisy_labels"])
def test_a_variant_is_told_that_the_unlabeled_rows_help_where_they_do(name):
    program, truth = runpy.run_path(ROOT / "models" / f"{name}.py")[name], np.arange(300) % 2
    X = np.random.default_rng(0).normal(size=(300, 80)) + 0.45 * truth[:, None]  # each column says little
    y = np.where(np.arange(300) < 8, truth, np.nan)
    fit, alone = sp.fit(program, X, y), sp.fit(program, X, y, unlabeled_weight=0)
    gain, value = np.mean(fit.predict(X) == truth) - np.mean(alone.predict(X) == truth), sp.value(fit, X, y)
    assert gain > 0.05 and value.verdict == "helps" and value.interval[0] < gain < value.interval[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "options", "last_line"),
    [
        ("run_em", [], "EM, the labeled rows' shares"),
        ("run_map", ["--batch-size", "32"], "Test accuracy"),
        ("run_selection", ["--rounds", "1"], "11"),
    ],
)
def test_a_runner(script, options, last_line, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "inference")
    monkeypatch.setattr(sys, "argv", [script, str(ROOT / "models" / "gaussian_classes.py"), *options])
    runpy.run_module(script, run_name="__main__")
    line = capsys.readouterr().out.splitlines()[-1]
    assert line.strip().startswith(last_line) and float(line.split()[-1].rstrip("%")) > 80


@pytest.mark.parametrize("seed", range(6))
def test_the_true_classes_behind_noisy_labels_keep_their_names(seed):
    program, truth = runpy.run_path(ROOT / "models" / "noisy_labels.py")["noisy_labels"], np.arange(120) % 3
    X = np.random.default_rng(seed).normal(size=(120, 3)) + 5 * np.eye(3)[truth]
    assert np.mean(sp.fit(program, X, np.where(np.arange(120) < 12, truth, np.nan)).predict(X) == truth) > 0.95
