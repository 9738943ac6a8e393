"""What a work folder remembers of how to read its file, and the files that it leaves alone."""

import errno
import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp
from ssl_prob.app.dataset.columns import on_hidden_copies
from tests.labeling import Job, Project, read_csv, run


def features_of(job):
    return [column.name for column in sp.load(job.out / "model.sslprob").features.base.columns]


@pytest.fixture
def pets(tmp_path):
    project = Project(tmp_path)
    project.round(["00003", "00004", "00005"])
    return project


def test_every_option_that_says_how_to_read_the_file_is_remembered(tmp_path):
    path, out = tmp_path / "pets.csv", tmp_path / "out"
    lines = [f"k{i};{'nil' if i else 'chat'};1.{i:03};café {i};{i % 3}" for i in range(12)]
    path.write_bytes("\n".join(["key;pet;size;note;refund", *lines]).encode("latin-1"))
    options = "--label pet --id key --text note --ignore refund --missing-label nil --encoding latin-1 --decimal ,"
    assert run("advise", path, "--out", out, *options.split()).exit_code == 0
    first = (out / "to_label.csv").read_bytes(), (out / ".last_round").read_bytes()
    assert run("advise", path, "--out", out).exit_code == 0
    assert first == ((out / "to_label.csv").read_bytes(), (out / ".last_round").read_bytes())


def test_a_new_column_is_left_out_until_it_is_named(pets):
    pets.write(read_csv(pets.path).assign(worked_out=range(8)))
    pets.round()
    assert list(pets.data.X) == ["x"] and "--use 'worked_out'" in pets.data.notes[0]
    pets.round(use=["worked_out"])
    pets.round(ignore=["x"])
    pets.round()
    assert list(pets.data.X) == ["worked_out"] and not pets.data.notes


@pytest.mark.slow
def test_a_column_that_gives_the_label_away_is_left_out_until_it_is_named(tmp_path):
    job = Job(tmp_path, labeled=40, apart=1.0, model="logistic")
    job.table["refund"] = np.where(job.table["tag"].map(job.truth) == "dog", "yes", "no")
    advice = job.advise()
    assert features_of(job) == ["size", "mass"] and advice["accuracy"]["estimate"] < 0.9
    assert "--use 'refund'" in " ".join(advice["warnings"])
    job.advise(4, "--use", "refund")
    assert "refund" not in " ".join(job.advise()["warnings"]) and "refund" in features_of(job)


def test_a_mark_for_no_label_on_a_first_sheet_is_refused_until_it_is_decided(tmp_path):
    project = Project(tmp_path, labels=())
    project.round(["00003", "00004", "00005"])
    project.fill("cat", "skip", "dog")
    with pytest.raises(ValueError, match="row 3: 'skip' may be a class.*--missing-label=skip"):
        project.round()
    assert project.round(missing_label=["skip"]) == {"00003": "cat", "00005": "dog"}
    assert list(project.history.skips) == ["00004"]


def test_a_class_to_find_that_is_a_slip_is_caught_by_the_first_answers(tmp_path):
    project = Project(tmp_path, labels=())
    project.round(["00003", "00004"], goal="find", positive="inclde")
    project.fill("include", "")
    with pytest.raises(ValueError, match="'include' is not one of|--positive 'inclde' is not one of"):
        project.round()
    assert project.round(positive="include") == {"00003": "include"} and project.history.classes == ("include",)


def test_a_row_keeps_its_number_after_a_blank_one(tmp_path):
    project = Project(tmp_path)
    project.id = None
    project.path.write_text("x,pet\n1.5,cat\n,\n3.5,dog\n4.5,\n")
    project.round()
    assert project.data.labels == {"1": "cat", "3": "dog"}


def test_an_id_that_comes_to_repeat_or_is_mended_has_a_way_on(tmp_path):
    project = Project(tmp_path)
    project.id, frame = None, read_csv(project.path).rename(columns={"tag": "id"})
    project.write(frame)
    project.round()
    project.write(pd.concat([frame, frame[2:3]]))
    with pytest.raises(ValueError, match="the id '00002' in rows 4, 10. Give every row an id of its own"):
        project.round()
    project.out = tmp_path / "other"
    project.round(["4"])
    read_csv(project.out / "to_label.csv").assign(pet="cat").to_csv(project.out / "to_label.csv", index=False)
    project.write(pd.concat([frame, frame[2:3].assign(id="new")]))
    assert project.round() == {"4": "cat"}


@pytest.mark.parametrize("name", ["predictions.csv", "labels.csv", "report.html", "to_label.csv", "state.json"])
def test_a_folder_with_the_users_own_file_is_refused(tmp_path, name):
    job = Job(tmp_path)
    job.out.mkdir()
    (job.out / name).write_text("mine")
    assert "--out" in job.run().stderr and (job.out / name).read_text() == "mine"
    assert not (job.out / "log.sqlite").exists()


def test_results_that_were_edited_or_cannot_be_written_lose_nothing(tmp_path):
    job = Job(tmp_path)
    job.advise()
    (job.out / "predictions.csv").write_text("my remarks")
    (job.out / "report.html").unlink()
    (job.out / "report.html").mkdir()
    job.answer()
    advice = job.advise()
    warnings = " ".join(advice["warnings"])
    assert advice["labeled"] == 16 and "report.html could not be written" in warnings and "was edited" in warnings
    assert "my remarks" in [path.read_text() for path in job.out.glob("old_sheets/predictions*")]
    (tmp_path / "train.csv").write_text("tag,pet\n1,cat\n")
    assert "would be overwritten" in run("predict", job.out, job.path, "--out", tmp_path / "train.csv").stderr
    assert [run("predict", job.out, job.path, "--out", tmp_path / "new.csv").exit_code for _ in range(2)] == [0, 0]


def test_files_that_a_spreadsheet_holds_open_do_not_fail_a_round(pets, monkeypatch):
    replace = os.replace

    def refuse(source, target):
        if {Path(source), Path(target)} & {pets.sheet, pets.labels}:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    pets.fill("cat", "dog", "")
    with monkeypatch.context() as windows:
        windows.setattr(os, "replace", refuse)
        assert pets.round(["00006"]) == {"00003": "cat", "00004": "dog"} and "labels.csv could not be" in pets.notes
    pets.fill("dog", sheet=pets.out / "to_label.2.csv")
    assert pets.round() == pets.recorded() == {"00003": "cat", "00004": "dog", "00006": "dog"} and not pets.notes


def test_a_read_only_folder_is_named(pets, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(ValueError, match="You may not write in .*out. Make it writable"):
        pets.round()


def test_an_ignored_column_and_a_private_input_stay_private(tmp_path):
    job = Job(tmp_path, labeled=0)
    job.table["email"] = [f"person{i}@example.org" for i in range(120)]
    job.table.to_csv(job.path, index=False)
    job.path.chmod(0o600)
    job.advise()
    job.answer()
    job.advise(4, "--ignore", "email")
    assert all(b"example.org" not in (job.out / name).read_bytes() for name in ("log.sqlite", "report.html"))
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (job.out, *job.out.rglob("[!.]*")))


def test_an_old_labels_csv_that_is_saved_again_changes_only_what_was_edited(pets):
    pets.fill("cat", "cat", "cat")
    pets.round()
    old = read_csv(pets.labels).set_index("tag")
    old.replace({"pet": {"cat": "dog"}}).loc[["00003"]].to_csv(pets.labels)
    assert pets.round(["00006"])["00003"] == "dog"
    pets.fill("dog")
    pets.round()
    old.loc["00004", "pet"] = "dog"
    old.to_csv(pets.labels)
    assert pets.round() == {"00003": "dog", "00004": "dog", "00005": "cat", "00006": "dog"}


def test_withdrawing_is_reported_and_an_emptied_column_is_refused(pets):
    pets.round(["00002", "00003", "00004", "00005", "00006", "00007"])
    pets.fill(*["cat"] * 6)
    answers, whole = pets.round(), pets.labels.read_bytes()
    for end in range(whole.index(b"00005"), whole.index(b"00006")):
        pets.labels.write_bytes(whole[:end])
        assert pets.round() == answers
    read_csv(pets.labels).assign(pet="").to_csv(pets.labels, index=False)
    with pytest.raises(ValueError, match="would withdraw 6 answers"):
        pets.round()
    assert pets.round(accept=True) == {} and "withdrawn the answers of 6" in pets.notes


def test_labels_from_one_month_are_not_taken_for_copies():
    X = pd.DataFrame({"text": [f"the note number {i} of many" for i in range(200)], "month": np.arange(200) // 50})
    X.attrs["text"] = ["text"]
    assert not list(on_hidden_copies(X, np.arange(200) < 40))
