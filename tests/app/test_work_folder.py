"""Taking answers in and handing sheets out, with no model in between."""

import contextlib
import csv
import errno
import io
import itertools
import os
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from ssl_prob.app.workspace import folder as files
from tests.labeling import Project, history_in, read_csv


@pytest.fixture
def pets(tmp_path):
    project = Project(tmp_path)
    project.round(["00003", "00004", "00005"])
    return project


def test_a_sheet_saved_again_by_a_spreadsheet(pets):
    pets.sheet.write_bytes("X;PET;Tag;note\r\n5,5;Cat ;5;café\r\n4,5;;4;\r\n3,5;dog;3;\r\n;;;\r\n".encode("cp1252"))
    assert pets.round() == pets.recorded() == {"00005": "cat", "00003": "dog"}
    assert any(b"caf\xe9" in old.read_bytes() for old in (pets.out / "old_sheets").iterdir())


def test_a_sheet_saved_as_a_workbook(pets):
    pd.DataFrame({"tag": [4], "pet": ["dog"]}).to_excel(pets.out / "to_label.xlsx", index=False)
    assert pets.round() == {"00004": "dog"}
    assert not (pets.out / "to_label.xlsx").exists()


def test_ids_that_a_spreadsheet_destroys(tmp_path):
    ids = ["a", "b", "0123", "123", "1234567890123456789", "3-4", "=A1"]
    project = Project(tmp_path, ids)
    project.round(ids[2:])
    sheet = project.fill("cat", "dog", "cat", "dog", "cat")
    sheet.assign(tag=["123", "123", "1.23457E+18", "04-Mar", "'=A1"]).to_csv(project.sheet, index=False)
    expected = dict(zip(ids[2:], sheet["pet"], strict=True))
    assert project.round() == project.round() == expected


def test_numeric_classes_as_a_spreadsheet_writes_them(tmp_path):
    project = Project(tmp_path, labels=("-1", "+1"))
    project.round(["00003", "00004"])
    project.fill("1", "-1.0")
    assert project.round() == {"00003": "+1", "00004": "-1"}


def test_sound_answers_are_kept_while_others_are_reported(pets):
    pets.sheet.write_text("tag,pet\n3,cat\n4,cta\n99,dog\n3,dog\n0,dog\n5,?\n")
    before = pets.sheet.read_bytes()
    with pytest.raises(ValueError) as error:
        pets.round()
    for said in ("row 3: 'cta' is not", "row 4: the id '99'", "row 5: id 3 is answered 'dog'", "pets.csv, row 2 has"):
        assert said in str(error.value)
    assert pets.sheet.read_bytes() == before and pets.recorded() == {"00003": "cat"}
    assert list(history_in(pets.out).skips) == ["00005"]


def test_a_new_class_is_named_once(pets):
    pets.fill("Fox", "", "")
    assert pets.round(["00004"], classes=["fox"]) == {"00003": "fox"}
    pets.fill("fox")
    assert pets.round()["00004"] == "fox"


def test_first_answers_bring_their_classes_but_not_their_typos(tmp_path):
    project = Project(tmp_path, labels=())
    project.round(["00000", "00001", "00002", "00003"])
    project.fill("cat", "Cat", "cta", "dog")
    with pytest.raises(ValueError, match="row 4: 'cta'"):
        project.round()
    assert project.recorded() == {"00000": "cat", "00001": "cat", "00003": "dog"}


def test_answers_are_corrected_in_labels_csv(pets):
    pets.fill("cat", "cat", "cat")
    pets.round()
    pets.labels.write_text("tag,pet\n0,cat\n3,dog\n4,\n7,dog\n")
    assert pets.round() == pets.recorded() == {"00003": "dog", "00005": "cat", "00007": "dog"}
    assert "lacked id '00005'" in pets.notes
    pets.labels.write_text("tag,pet\n0,dog\n")
    with pytest.raises(ValueError, match="labels.csv, row 2.*pets.csv, row 2 has 'cat'"):
        pets.round()
    assert pets.labels.read_text() == "tag,pet\n0,dog\n"


@pytest.mark.parametrize("lost", ["labels.csv", "log.sqlite"])
def test_either_record_restores_the_other(pets, lost):
    pets.fill("cat", "dog", "")
    answers = pets.round()
    (pets.out / lost).unlink()
    assert pets.round() == pets.recorded() == answers


def test_a_log_of_a_later_format(pets):
    with contextlib.closing(sqlite3.connect(pets.out / "log.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 4")
    with pytest.raises(ValueError, match="newer ssl-prob"):
        pets.round()


def test_a_damaged_log_is_deleted_as_advised(pets):
    pets.fill("fox", "?", "cat")
    answers = pets.round(classes=["fox", "owl"])
    (pets.out / "log.sqlite").write_text("no database" * 100)
    with pytest.raises(ValueError, match=r"is damaged.*not the '\?' answers"):
        pets.round()
    (pets.out / "log.sqlite").unlink()
    assert pets.round(classes=["fox"]) == answers


def test_deleting_both_records_starts_afresh(pets):
    pets.fill("cat", "dog", "")
    pets.round()
    for name in ("log.sqlite", "labels.csv"):
        (pets.out / name).unlink()
    assert pets.round() == {}


@pytest.mark.parametrize("column", ["my label", "", "x"])
def test_answers_in_another_column_stop_the_run(pets, column):
    read_csv(pets.sheet).assign(pet=["cat", "", ""], **{column: ["cat", "Dog", ""]}).to_csv(pets.sheet, index=False)
    before = pets.sheet.read_bytes()
    with pytest.raises(ValueError, match=f"1 row needs.*\n.*row 3: 'Dog' is in column '{column or 'column 4'}'"):
        pets.round()
    assert pets.sheet.read_bytes() == before and pets.recorded() == {"00003": "cat"}
    pets.fill("cat", "dog", "")
    assert len(pets.round()) == 2 and not pets.notes


@pytest.mark.parametrize(("labels", "typed"), [(("cat", "dog"), "y"), ((), "cat")])
def test_what_may_be_answers_in_another_column_is_mentioned_and_kept(tmp_path, labels, typed):
    project = Project(tmp_path, labels=labels)
    project.round(["00003"])
    read_csv(project.sheet).assign(mine=typed).to_csv(project.sheet, index=False)
    before = project.sheet.read_bytes()
    assert project.round() == {} and f"to_label.csv had {typed!r} in column 'mine'" in project.notes
    assert before in [old.read_bytes() for old in (project.out / "old_sheets").iterdir()]


def test_a_column_added_to_labels_csv(pets):
    read_csv(pets.labels).assign(corrected=["dog", "dog"]).to_csv(pets.labels, index=False)
    pets.round()
    assert "labels.csv had 'dog' in column 'corrected'" in pets.notes
    assert any(b"corrected" in old.read_bytes() for old in (pets.out / "old_sheets").iterdir())
    pets.labels.write_text("tag,pet,new\n7,,dog\n")
    with pytest.raises(ValueError, match="labels.csv, row 2: 'dog' is in column 'new'"):
        pets.round()


def test_a_rows_own_cells_are_no_answers(tmp_path):
    project = Project(tmp_path, labels=("0", "1"))
    project.write(read_csv(project.path).assign(flag=1, other=0))
    project.round(["00003", "00004"])
    project.fill("0", "").rename(columns={"flag": "Is flagged"}).to_csv(project.sheet, index=False)
    assert project.round() == {"00003": "0"} and not project.notes


@pytest.mark.parametrize("name", ["to_label_2.csv", "to_label (1).csv", "Copy of to_label.xlsx", "done by Ann.csv"])
def test_a_filled_copy_of_the_sheet(pets, name):
    sheet, copy = read_csv(pets.sheet).assign(pet=["cat", "?", ""]), pets.out / name
    (sheet.to_excel if copy.suffix == ".xlsx" else sheet.to_csv)(copy, index=False)
    assert pets.round() == {} and f"{name} holds 2 answers" in pets.notes
    shutil.copy(copy, pets.out / f"to_label{copy.suffix}")
    assert pets.round() == {"00003": "cat"} and not pets.notes and copy.exists()


def test_other_files_in_the_folder(pets):
    pd.DataFrame({"tag": range(100), "pet": "cat"}).to_csv(pets.out / "test set.csv", index=False)
    (pets.out / "notes.txt").write_text("ask Ann about the cats")
    (pets.out / "~$to_label.xlsx").write_bytes(b"locked")
    pets.round(["00006"])
    assert not pets.notes
    (pets.out / "to_label.numbers").write_bytes(b"PK")
    [old] = (pets.out / "old_sheets").iterdir()
    read_csv(old).assign(pet="dog").to_csv(old, index=False)
    pets.round()
    assert "to_label.numbers may hold answers" in pets.notes and f"{old.name} holds 3 answers" in pets.notes


@pytest.mark.parametrize("header", [True, ["tag", "answer", "x"], False])
def test_answers_on_a_second_worksheet(pets, header):
    sheet, book = read_csv(pets.sheet), pets.out / "to_label.xlsx"
    with pd.ExcelWriter(book) as writer:
        sheet.to_excel(writer, sheet_name="Rows", index=False)
        sheet.assign(pet="dog").to_excel(writer, sheet_name="Mine", index=False, header=header)
    with pytest.raises(ValueError, match="to_label.xlsx.*'Mine'"):
        pets.round()
    assert book.exists()


def test_a_worksheet_that_lists_the_classes_is_no_answer(pets):
    with pd.ExcelWriter(pets.out / "to_label.xlsx") as writer:
        pd.DataFrame({"classes": ["cat", "dog"]}).to_excel(writer, sheet_name="Choices", index=False)
        read_csv(pets.sheet).assign(pet="dog").to_excel(writer, sheet_name="Rows", index=False)
    assert len(pets.round()) == 3 and not pets.notes


@pytest.mark.parametrize("cell", ["x;=1+1;", "x\t=1+1", "x\n@a", 'x;"+1', "x; -a;\t=b", "x;'=1", "=x;=1", "a;b"])
def test_a_cell_stays_text_under_any_separator_and_comes_back_whole(tmp_path, cell):
    project = Project(tmp_path, ["a", "b", cell], labels=("cat", cell))
    project.write(read_csv(project.path).assign(**{cell: cell}))
    project.round([cell])
    written = [project.sheet.read_text()]
    project.fill("cat")
    assert project.round() == project.round() == {cell: "cat"} and not project.notes
    for text, separator in itertools.product([*written, project.labels.read_text()], ",;\t"):
        cells = itertools.chain(*csv.reader(io.StringIO(text), delimiter=separator))
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]


def test_first_answers_that_are_probably_no_class(tmp_path):
    project = Project(tmp_path, labels=())
    project.round(["00003", "00004", "00005"])
    project.fill("cat", "dog", "cat;dog")
    project.round()
    assert "'cat;dog' seem to list several classes" in project.notes


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff\x00", b"tag,x\n3,cat\n", b'tag,pet\n3,"cat\n4,dog\n'])
def test_an_unreadable_sheet_is_left_alone(pets, content):
    pets.sheet.write_bytes(content)
    with pytest.raises(ValueError, match="to_label.csv"):
        pets.round()
    assert pets.sheet.read_bytes() == content


def test_an_input_that_changed(pets):
    pets.fill("cat", "dog", "cat")
    frame = read_csv(pets.path)
    pets.write(frame[::-1].drop(5).assign(more=1))
    assert len(pets.round()) == 3
    assert "has changed" in pets.notes and "no longer has id '00005'" in pets.notes
    pets.write(frame.replace({"x": {"3.5": "9"}}))
    with pytest.raises(ValueError, match=r"row 5 \(id 00003\) has changed.*'x' was '3.5' and is now '9'"):
        pets.round()
    assert pets.round(accept=True) == pets.round()
    pets.write(read_csv(pets.path).assign(pet=["cat", "dog", "", "", "cat", "", "", ""]))
    with pytest.raises(ValueError, match=r"row 6 \(id 00004\) is labeled 'cat', but labels.csv has 'dog'"):
        pets.round()


def test_without_ids_a_sorted_input_is_refused(tmp_path):
    project = Project(tmp_path)
    project.id = None
    project.round(["4"])
    project.fill("cat")
    frame = read_csv(project.path)
    project.write(frame[::-1])
    with pytest.raises(ValueError, match="keep their order"):
        project.round()
    project.write(frame)
    assert project.round() == {"4": "cat"}
    assert project.data.labels == {"1": "cat", "2": "dog"}


def test_a_folder_keeps_its_id_column(pets):
    pets.id = None
    pets.fill("cat", "", "")
    assert pets.round() == {"00003": "cat"}
    pets.id = "x"
    with pytest.raises(ValueError, match="knows its rows by column 'tag'.*Leave out --id"):
        pets.round()


def test_the_input_is_never_an_output(pets):
    pets.path = Path(shutil.copy(pets.path, pets.out / "predictions.csv"))
    with pytest.raises(ValueError, match="would be overwritten"):
        pets.round()


def test_a_second_run_is_turned_away(pets):
    with files.locked(pets.out, pets.path), pytest.raises(ValueError, match="Another run"):
        pets.round()


def test_a_sheet_saved_during_a_run(pets):
    with pytest.raises(ValueError, match="saved during this run"):
        pets.round(["00006"], meanwhile=lambda: pets.fill("dog", "", ""))
    assert pets.round() == {"00003": "dog"}


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_no_answer_is_lost_whichever_write_fails(tmp_path, monkeypatch, call):
    real = getattr(os, call)
    for failing in itertools.count():
        (root := tmp_path / str(failing)).mkdir()
        project, calls = Project(root), itertools.count()
        project.round(["00003"])
        project.fill("cat")
        project.round(["00004", "00005"])
        project.fill("dog", "cat")

        def full_disk(*args, calls=calls, failing=failing):
            if next(calls) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, full_disk)
            try:
                project.round(["00006"])
                if not project.notes:
                    break
            except OSError:
                pass
        assert project.round() == project.recorded() == {"00003": "cat", "00004": "dog", "00005": "cat"}
    assert failing >= 3
