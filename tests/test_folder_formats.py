"""Work folders of each format go on with every answer.

The release wrote work-folder-1: three rounds with a `?`, a class named by --class, an answer corrected in labels.csv,
an answered row that has left the file, and a last sheet that is half filled in. make_fixtures.py wrote the other.
"""

import json
import shutil
from pathlib import Path

import pytest
from labeling import read_csv, run

from ssl_prob.labeling.folder import read_ledger

FIXTURES = Path(__file__).parent / "fixtures"


def opened(version, root):
    shutil.copytree(FIXTURES / f"work-folder-{version}", root, dirs_exist_ok=True)
    out = root / "out"
    arguments = "advise", root / "pets.csv", "--label", "pet", "--id", "tag", "--out", out, "--model", "gaussian"
    written = read_csv(out / "labels.csv"), read_csv(out / "to_label.csv").query("pet != ''")
    labels = {id_: label for table in written for id_, label in table[["tag", "pet"]].values}
    return out, labels, lambda *options: json.loads(run(*arguments, "--json", *options).stdout)


def test_format_1_is_read_whole():
    out = FIXTURES / "work-folder-1" / "out"
    old, ledger = json.loads((out / "state.json").read_text())["ledger"], read_ledger(out)
    asked = old.pop("asked")
    assert {name: getattr(ledger, name) for name in old} == old
    assert {id_: id_ in ledger.uniform for id_ in ledger.asked} == asked and ledger.first == list(old["given"])
    assert {id_: vote["label"] for id_, [vote] in ledger.votes.items()} == old["answers"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--goal", "count"], ["--goal", "find", "--positive", "fox"]])
def test_format_1_goes_on(tmp_path, options):
    out, labels, advise = opened(1, tmp_path)
    assert "error" in advise("--model", "forest")  # the state is written in the new format before a loop is made
    advice = advise("--first-labels", "chosen", "--next", 60, *options)
    assert json.loads((out / "state.json").read_text())["format"] == 2
    assert dict(read_csv(out / "labels.csv")[["tag", "pet"]].values) == labels and len(labels) == 30
    assert (advice["labeled"], advice["skipped"], advice["drawn"]) == (29, 1, 4)
    assert [entry["name"] for entry in advice["classes"]] == ["cat", "dog", "fox"]
    assert set(advice["batch"]["ids"]) == set(read_csv(tmp_path / "pets.csv")["tag"]) - {*labels, "00141"}


@pytest.mark.slow
def test_format_2_goes_on(tmp_path):
    out, labels, advise = opened(2, tmp_path)
    advice = advise()
    assert dict(read_csv(out / "labels.csv")[["tag", "pet"]].values) == labels and labels["00100"] == "cat"
    assert (advice["goal"], advice["positive"], advice["first_labels"]["origin"]) == ("count", "dog", "chosen")
    assert (advice["labeled"], advice["new_answers"], advice["skipped"], advice["drawn"]) == (69, 20, 1, 39)
    assert [[vote["by"] for vote in row["answers"]] for row in advice["disagreements"]] == [["Ann", "Bo"]]
