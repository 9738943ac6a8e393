"""Work folders of each format go on with every answer.

work-folder-1 has three rounds with a `?`, a class named by --class, an answer corrected in labels.csv, an answered row
that has left the file, and a last sheet that is half filled in. work-folder-2-crashed is of a page that was killed
after an undo, a skip, a new class and corrections, and work-folder-2-tags has a tag that came late. Their
expected.json is what their own release made of them. make_fixtures.py shows how the others were made.
"""

import json
import shutil
from pathlib import Path

import pytest

from ssl_prob.app import opening
from ssl_prob.app.options import Options
from tests.labeling import history_in, read_csv, run

FIXTURES = Path(__file__).parents[1] / "fixtures"


def opened(name, root):
    shutil.copytree(FIXTURES / f"work-folder-{name}", root, dirs_exist_ok=True)
    out = root / "out"
    model = "logistic" if name == "2-tags" else "gaussian"
    arguments = "advise", root / "pets.csv", "--label", "pet", "--id", "tag", "--out", out, "--model", model
    return out, lambda *options: json.loads(run(*arguments, "--json", *options).stdout)


def labels_in(*tables):
    return {id_: label for table in tables for id_, label in read_csv(table)[["tag", "pet"]].values if label}


@pytest.mark.parametrize("name", ["1", "2", "2-tags"])
def test_an_old_state_is_read_whole(tmp_path, name):
    out, _ = opened(name, tmp_path)
    old = json.loads((out / "state.json").read_text())["ledger"]
    (out / "to_label.csv").unlink()
    with opening.opened(opening.Job(tmp_path / "pets.csv", out, Options()), print):
        pass
    history = history_in(out)
    assert {id_: history.spelled(id_) for id_ in history.labels} == old["given"] | old["answers"]
    assert list(history.skips) == old["skipped"] and history.options["classes"] == old["classes"]
    for id_, votes in old.get("votes", {}).items():
        assert {vote["by"] for vote in votes} == {answer.by for answer in history.answers[id_].values()}
    draws = [(draw.row, draw.q) for batch, _ in history.rounds for draw in batch.draws]
    if loop := old.get("loop"):
        assert draws == [(loop["ids"][d["row"]], d["q"]) for each in loop["history"]["rounds"] for d in each["draws"]]
    else:
        assert (
            dict(draws).keys() >= {id_ for id_ in old["answers"] if old["asked"].get(id_) and id_ != "00141"} != set()
        )
    assert not (out / "state.json").exists() and list(out.glob("old_sheets/state-*.json"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--goal", "count"], ["--goal", "find", "--positive", "fox"]])
def test_format_1_goes_on(tmp_path, options):
    out, advise = opened("1", tmp_path)
    labels = labels_in(out / "labels.csv", out / "to_label.csv")
    assert "error" in advise("--model", "forest")  # the log is written before a model is made
    advice = advise("--first-labels", "chosen", "--next", 60, *options)
    assert labels_in(out / "labels.csv") == labels and len(labels) == 30
    assert (advice["labeled"], advice["skipped"], advice["drawn"]) == (29, 1, 4)
    assert [entry["name"] for entry in advice["classes"]] == ["cat", "dog", "fox"]
    assert set(advice["batch"]["ids"]) == set(read_csv(tmp_path / "pets.csv")["tag"]) - {*labels, "00141"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["2", "3"])
def test_a_count_goes_on(tmp_path, name):
    out, advise = opened(name, tmp_path)
    labels = labels_in(out / "labels.csv", out / "to_label.csv")
    advice = advise()
    assert labels_in(out / "labels.csv") == labels and labels["00100"] == "cat"
    assert (advice["goal"], advice["positive"], advice["first_labels"]["origin"]) == ("count", "dog", "chosen")
    assert (advice["labeled"], advice["new_answers"], advice["skipped"], advice["drawn"]) == (69, 20, 1, 39)
    assert [[vote["by"] for vote in row["answers"]] for row in advice["disagreements"]] == [["Ann", "Bo"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["2-crashed", "2-tags"])
def test_a_folder_comes_to_what_its_release_made_of_it(tmp_path, name):
    out, advise = opened(name, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    advice = advise()
    assert labels_in(out / "labels.csv") == expected.pop("labels")
    said = {row["id"]: [[vote["by"], vote["label"]] for vote in row["answers"]] for row in advice["disagreements"]}
    assert said == expected.pop("disagreements") and expected.pop("counts").keys() == {
        c["name"] for c in advice["classes"]
    }
    # The release counted a row twice if it was drawn again for a new tag.
    history = history_in(out)
    draws = [*history.options["random_rows"], *(draw.row for batch, _ in history.rounds[:3] for draw in batch.draws)]
    expected["drawn"] -= len(draws) - len(set(draws))
    assert {key: advice[key] for key in expected} == expected


def test_a_damaged_journal_or_state_is_named_and_left(tmp_path):
    out, advise = opened("2-crashed", tmp_path)
    journal = out / "journal.jsonl"
    journal.write_bytes(b"\0\0\n" + journal.read_bytes())
    assert "journal.jsonl is damaged in line 1" in advise()["error"] and journal.exists()
    (out / "state.json").write_text("{")
    assert "state.json is damaged" in advise()["error"] and not (out / "log.sqlite").exists()
