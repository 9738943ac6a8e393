import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.app.findings import Adviser
from tests.labeling import Job, read_csv, run

PROGRAM = """
import numpyro, numpyro.distributions as dist
print("a user's file may print")

def linear(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("job"))
    job.advice = job.advise()
    return job


@pytest.mark.slow
def test_the_files_of_a_round(job):
    assert all((job.out / name).exists() for name in job.advice["files"])
    sheet, predictions = read_csv(job.sheet), read_csv(job.out / "predictions.csv")
    assert list(sheet) == ["tag", "pet", "size", "mass"] and set(sheet["pet"]) == {""}
    assert list(sheet["tag"]) == job.advice["batch"]["ids"]
    assert list(predictions) == ["tag", "prediction", "p_cat", "p_dog", "your_label", "safe_to_accept"]
    fit = sp.fit(sp.models.gaussian(), job.table[["size", "mass"]], job.table["pet"])
    shown = predictions["prediction"] != ""
    assert set(predictions["tag"][~shown]) == set(np.array(job.advice["batch"]["ids"])[job.advice["batch"]["drawn"]])
    expected = fit.predict_proba(job.table)[shown]
    np.testing.assert_allclose(predictions[shown].iloc[:, 2:4].astype(float), expected, atol=1e-8)
    assert job.path.read_text() == job.table.to_csv(index=False)


def test_the_advice_is_what_the_library_says(job):
    X, y = job.table[["size", "mass"]], job.table["pet"]
    value = sp.value(sp.fit(sp.models.gaussian(), X, y), X, y)
    accuracy = sp.Loop(X, y, model=sp.models.gaussian(), random_rows=range(12)).status().accuracy
    assert job.advice["accuracy"]["interval"] == pytest.approx(accuracy.interval)
    for name in ("gain", "interval", "equivalent_labels", "supported_labels"):
        assert job.advice["value"][name] == pytest.approx(getattr(value, name))
    assert job.advice["value"]["verdict"] == value.verdict
    assert job.advice["stopping"]["forecast"] == [pytest.approx(point) for point in value.stopping.forecast]


@pytest.mark.slow
def test_only_random_answers_measure_accuracy(tmp_path):
    job = Job(tmp_path, apart=1.5)
    random = job.advise(8)["batch"]["random"]
    assert sum(random[:4]) == sum(random[4:]) > 0
    job.answer()
    advice = job.advise(8)
    assert (advice["labeled"], advice["new_answers"], advice["accuracy"]["n_rows"]) == (20, 8, 12 + sum(random))


@pytest.mark.slow
def test_the_loop_ends_by_itself(tmp_path):
    job = Job(tmp_path, labeled=0, rows=600, apart=8.0)
    said = []
    for _ in range(4):
        said.append(job.advise(120))
        job.answer()
    assert [advice["recommendation"] for advice in said] == ["go on", "go on", "go on", "stop"]
    assert "could still have" in said[2]["stopping"]["reason"]


def test_skipped_rows_are_offered_once_more_when_nothing_else_is_left(tmp_path):
    job = Job(tmp_path, labeled=0, rows=6)
    first = job.advise(5)["batch"]["ids"]
    read_csv(job.sheet).assign(pet="?").to_csv(job.sheet, index=False)
    assert job.advise(5)["batch"]["ids"] == list(job.truth.keys() - first)
    job.answer()
    advice = job.advise(5)
    assert set(advice["batch"]["ids"]) == set(first) and advice["recommendation"] == "go on"
    read_csv(job.sheet).assign(pet="?").to_csv(job.sheet, index=False)
    assert "The goal is not met, and nothing is left to ask" in job.run().stdout


def test_nearly_empty_rows_are_drawn_but_not_chosen(tmp_path):
    job = Job(tmp_path, labeled=0, rows=40)
    job.table.loc[25:, ["size", "mass"]] = np.nan
    batch = job.advise(21)["batch"]
    empty = np.isin(batch["ids"], job.table["tag"][25:])
    assert empty.any() and not (empty & ~np.array(batch["drawn"])).any()


@pytest.mark.slow
def test_only_news_is_fitted_again(tmp_path, monkeypatch):
    job, fits = Job(tmp_path), []
    monkeypatch.setattr("ssl_prob.app.findings.Adviser", lambda work: fits.append(1) or Adviser(work))
    first, sheet = job.advise(), job.sheet.read_bytes()
    assert job.advise() == first and job.sheet.read_bytes() == sheet and len(fits) == 1

    def edit():
        job.table.loc[50, "size"] += 1

    for count, change in enumerate([job.answer, edit, (job.out / "model.sslprob").unlink], 2):
        change()
        job.advise()
        assert len(fits) == count
    assert len(job.advise(3)["batch"]["ids"]) == 3


@pytest.mark.slow
def test_warnings_name_ids_and_options(tmp_path):
    job = Job(tmp_path, labeled=30)
    job.table.loc[90:, "mass"] += 40
    warnings = " ".join(job.advise()["warnings"])
    assert re.search(r"no label.*Label id '0(019|020|021)\d'", warnings) and "random draw" in warnings
    assert not re.search("of X|random_rows|unlabeled_weight", warnings)


@pytest.mark.slow
def test_auto_shows_what_it_chose(tmp_path):
    job = Job(tmp_path, model="auto")
    advice = job.advise()
    members, fit = advice["members"], sp.load(job.out / "model.sslprob")
    assert {member["name"]: member["weight"] for member in members} == dict(zip(fit.names, fit.weights, strict=True))
    assert sp.value(fit, job.table, job.table["pet"]).gain == pytest.approx(advice["value"]["gain"], abs=1e-6)
    heaviest = members[0]["name"]
    assert f"{members[0]['weight']:.0%} {heaviest}" in job.run("--next", 4).stdout
    assert f"<span>{heaviest}</span>" in (job.out / "report.html").read_text(encoding="utf-8")
    assert job.predicts_as_stored()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fit)).predict_proba(job.table), fit.predict_proba(job.table)
    )


def test_predict_repeats_the_predictions(job, tmp_path):
    other = tmp_path / "new.csv"
    job.table[["mass", "tag", "size"]].rename(columns=str.upper).to_csv(other, index=False, sep=";", decimal=",")
    expected = read_csv(job.out / "predictions.csv").query("prediction != ''")
    assert job.predicts_as_stored()
    assert run("predict", job.out, other, "--out", tmp_path / "p.csv").exit_code == 0
    found = read_csv(tmp_path / "p.csv").loc[expected.index]
    assert found.iloc[:, :2].values.tolist() == expected.iloc[:, :2].values.tolist()
    np.testing.assert_allclose(found.iloc[:, 2:].astype(float), expected.iloc[:, 2:4].astype(float), atol=1e-8)
    rows = json.loads(run("predict", job.out, job.path, "--json").stdout)["predictions"]
    assert [rows[i]["prediction"] for i in expected.index] == list(expected["prediction"])
    assert "would be overwritten" in run("predict", job.out, other, "--out", other).stderr


@pytest.mark.slow
def test_a_saved_model_keeps_how_its_file_was_written(tmp_path):
    job = Job(tmp_path)
    job.table.to_csv(job.path, index=False, sep=";", decimal=",")
    assert run(*job.arguments).exit_code == 0
    (tmp_path / "new.csv").write_text("tag;size;mass\na;1.000;0\nb;1000;0\nc;1;0\n")
    p = read_csv(io.StringIO(run("predict", job.out, tmp_path / "new.csv").stdout))["p_cat"]
    assert p[0] == p[1] != p[2]


def test_predict_with_a_model_fitted_on_an_array(job, tmp_path):
    X = job.table[["size", "mass"]].to_numpy()
    fit = sp.fit(sp.models.gaussian(), X, job.table["pet"])
    fit.save(tmp_path / "model")
    pd.DataFrame(X, columns=["a", "b"]).to_csv(tmp_path / "new.csv", index=False)
    printed = run("predict", tmp_path / "model", tmp_path / "new.csv").stdout
    assert list(read_csv(io.StringIO(printed))["prediction"]) == fit.predict(X).tolist()
    assert "2 unnamed columns" in run("predict", tmp_path / "model", job.path).stderr


@pytest.mark.slow
def test_a_users_program(tmp_path):
    (tmp_path / "mine.py").write_text(PROGRAM)
    job = Job(tmp_path, model=f"{tmp_path / 'mine.py'}:linear")
    job.advise()
    assert "--model FILE.py:linear" in run("predict", job.out, job.path).stderr
    assert job.predicts_as_stored("--model", job.arguments[-1])


@pytest.mark.slow
def test_a_text_table(tmp_path):
    job, rng = Job(tmp_path, model="multinomial"), np.random.default_rng(0)
    words = {"cat": ["purr", "milk", "nap", "fur"], "dog": ["bark", "bone", "walk", "fur"]}
    job.table["story"] = [" ".join(rng.choice(words[name], 3)) + ',\n"so"' for name in job.truth.values()]
    job.advise(4, "--text", "story")
    job.answer()
    assert job.advise(4, "--text", "story")["labeled"] == 16
    assert sp.load(job.out / "model.sslprob").predict(["milk purr", "bark bone"]).tolist() == ["cat", "dog"]
    assert job.predicts_as_stored()


@pytest.mark.slow
def test_a_text_with_no_known_word_is_marked(tmp_path):
    job = Job(tmp_path, model="multinomial")
    job.table["story"] = [{"cat": "purr milk", "dog": "bark bone"}[name] for name in job.truth.values()]
    job.table.loc[[20, 21], "story"] = ["", "zebra"]
    advice = job.advise(4, "--text", "story", "--ignore", "size", "--ignore", "mass")
    printed = json.loads(run("predict", job.out, job.path, "--json").stdout)
    for said in (advice["warnings"], printed["warnings"]):
        [warning] = [warning for warning in said if "nothing to go on" in warning]
        assert "id '00120', '00121'" in warning
    for table in (read_csv(job.out / "predictions.csv"), pd.DataFrame(printed["predictions"])):
        assert table["warning"][table["warning"] != ""].to_dict() == dict.fromkeys(
            [20, 21], "no known word: nothing to go on"
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "kind"], "no column 'kind'"),
        (["--model", "forest"], "--model must be auto, "),
        (["--model", "nowhere.py:f"], "no such Python file"),
        (["--model", "multinomial"], "needs values from 0"),
    ],
)
def test_an_error_is_one_message(tmp_path, options, message):
    result = Job(tmp_path).run(*options, "--json")
    assert result.exit_code == 1 and message in json.loads(result.stdout)["error"]
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize("program", ["def f(): pass", "def f(x, y=None): return undefined", "def f(:", "f = 3"])
def test_a_faulty_program_is_one_message_and_loses_no_answer(tmp_path, program):
    (tmp_path / "mine.py").write_text(program)
    job = Job(tmp_path, labeled=0)
    job.advise(8)
    job.answer()
    result = job.run("--model", f"{tmp_path / 'mine.py'}:f")
    assert result.exit_code == 1 and result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
    assert len(job.labels()) == 8


def test_long_work_shows_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("ssl_prob.app.cli.QUIET_SECONDS", -1)
    result = Job(tmp_path).run()
    assert "Fitting gaussian on 120 rows" in result.stderr and "Fitting" not in result.stdout


def test_a_missing_file_makes_no_folder(tmp_path):
    result = run("advise", tmp_path / "none.csv", "--label", "y")
    assert result.exit_code == 1 and "none.csv: No such file" in result.stderr and not list(tmp_path.iterdir())
