"""`ssl-prob export`: the user's own file comes back, with the labels filled in."""

import csv
import datetime
import io
import json
import shlex
import shutil
import stat
from contextlib import closing
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from ssl_prob.app import opening
from ssl_prob.app.dataset.reading import read_dataset
from ssl_prob.app.export import SUFFIXES, export_bytes, usual_suffix
from ssl_prob.app.options import Options
from ssl_prob.app.workspace.log import Log
from ssl_prob.labels.types import CLASS
from ssl_prob.loop import revising
from ssl_prob.loop.events import Answered, Asked, Draw
from ssl_prob.loop.pool import Pool
from tests.labeling import Job, Project, history_in, read_csv, run

ADDED = ["label_source", "label_probability"]


def exported(path, suffix=None, events=lambda history: (), ids=None, label="pet", guess=(0.25, 0.75), **options):
    """With a model that gives every row the probabilities `guess`."""
    folder = path.parent / f"{path.name}_advice"
    with opening.opened(opening.Job(path, folder, Options(label, **options)), lambda step: None) as (log, work):
        history, index = log.history.after(events(log.history)), work.data.rows.index
    p = np.tile(guess, (len(index), 1))
    predictions = pd.DataFrame(p, index, [f"p_{name}" for name in log.history.classes])
    predictions.insert(0, "prediction", history.type.predicted(p, log.history.classes))
    predictions[Pool(history, work.data.index, history.needed).withheld] = np.nan  # as `shown_predictions` has them
    predictions.insert(0, "id", index)
    return export_bytes(work.job, work.data, history, predictions, suffix or usual_suffix(path), ids)


def written(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def lines_of(content):
    return [json.loads(line) for line in content.decode().split("\n") if line]


def sheet_of(content):
    return openpyxl.load_workbook(io.BytesIO(content)).active


@pytest.mark.parametrize(
    "name, separator, newline, encoding",
    [
        ("a.csv", ",", "\n", "utf-8"),
        ("a.csv", ";", "\r\n", "utf-8-sig"),
        ("a.tsv", "\t", "\r\n", "utf-16"),
        ("a.txt", "|", "\r", "cp1252"),
    ],
)
def test_delimited_text_comes_back_byte_for_byte(tmp_path, name, separator, newline, encoding):
    def text(*lines):
        return "".join(line.replace("¦", separator) + newline for line in lines)

    before = text(
        "Pets of 2024",
        "id¦ remark ¦size¦pet",
        '007¦  café ¦1.50¦" Cat"',
        '008¦"two\r\nlines, ""quoted"""¦1e3¦dog',
        "",
        "009¦=1+1¦02¦",
        '010¦""¦4',
        "Total¦¦1007.5¦",
    )
    after = text(
        "Pets of 2024",
        "id¦ remark ¦size¦pet¦label_source¦label_probability",
        '007¦  café ¦1.50¦" Cat"¦file¦',
        '008¦"two\r\nlines, ""quoted"""¦1e3¦dog¦file¦',
        "",
        "009¦=1+1¦02¦dog¦model¦0.7500",
        '010¦""¦4¦dog¦model¦0.7500',
        "Total¦¦1007.5¦¦¦",
    )
    path = written(tmp_path / name, before, encoding)
    assert exported(path, encoding=None if "8" in encoding else encoding) == after.encode(encoding)


def test_a_probability_has_the_files_decimal_comma(tmp_path):
    path = written(tmp_path / "a.csv", "size;pet\n1,5;cat\n2,5;dog\n3,25;\n")
    assert exported(path).endswith(b"3,25;dog;model;0,7500\n")


def test_a_workbook_comes_back_cell_for_cell(tmp_path):
    rows = [
        ["Pets"],
        ["code", "text", "size", "born", "tame", "pet"],
        ["007", "=1+1", 0.25, datetime.datetime(2024, 2, 1), True, 0],
        [8, " two\nlines ", 1e-7, datetime.datetime(2024, 2, 1, 12, 30), False, 1],
        ["1e3", "#N/A", 3, datetime.time(8, 15), None, None],
    ]
    book = openpyxl.Workbook()
    book.active.title = "May"
    for row in rows:
        book.active.append(row)
    book.active["B3"].data_type = "s"
    book.active["A4"].number_format = "00000"
    book.active["C3"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    before, after = openpyxl.load_workbook(tmp_path / "a.xlsx").active, sheet_of(exported(tmp_path / "a.xlsx"))
    for cell in (cell for row in before for cell in row if cell.coordinate != "F5"):
        copy = after[cell.coordinate]
        assert (copy.value, copy.data_type, copy.number_format) == (cell.value, cell.data_type, cell.number_format)
    assert after.title == "May"
    assert list(after.iter_rows(min_row=2, min_col=6, values_only=True)) == [
        ("pet", *ADDED),
        (0, "file", None),
        (1, "file", None),
        (1, "model", 0.75),
    ]


def typed_table(labels):
    return pyarrow.table(
        {
            "id": pyarrow.array([2**60 + 1, 2, 3]),
            "text": ["=1+1", " a\x0b_x0041_\r\n", "007"],
            "size": pyarrow.array([0.1 + 0.2, 2.5, None]),
            "small": pyarrow.array([1, None, 3], pyarrow.int8()),
            "price": [Decimal("1.10"), Decimal("2.00"), None],
            "at": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns", "Europe/Oslo")),
            "meta": [{"a": 1, "b": [1.5]}, None, {"a": 2, "b": []}],
            "pet": labels,
        }
    )


@pytest.mark.parametrize(
    "labels",
    [
        pyarrow.array(["cat", "dog", None]),
        pyarrow.array(["cat", "dog", None]).dictionary_encode(),
        pyarrow.array([0, 1, None], pyarrow.int8()),
        pyarrow.array([0.0, 1.0, np.nan]),
        pyarrow.array([False, True, None]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_parquet_keeps_its_types(tmp_path, labels):
    parquet.write_table(table := typed_table(labels), tmp_path / "a.parquet")
    after = parquet.read_table(io.BytesIO(exported(tmp_path / "a.parquet")))
    assert after.drop_columns(["pet", *ADDED]).equals(table.drop_columns("pet"))
    assert after["pet"].type == labels.type
    assert after["pet"].to_pylist() == labels.take([0, 1, 1]).to_pylist()
    assert after.select(ADDED).to_pydict() == {ADDED[0]: ["file", "file", "model"], ADDED[1]: [None, None, 0.75]}


def test_an_empty_column_of_numbers_takes_classes_that_are_words(tmp_path):
    frame = pd.DataFrame({"size": [1.5, 2.5, 4], "pet": pd.array([None] * 3, "Int64")}, index=list("abc"))
    frame.to_parquet(tmp_path / "a.parquet")
    after = pd.read_parquet(io.BytesIO(exported(tmp_path / "a.parquet", classes=["cat", "dog"], ids=["3", "1"])))
    assert after["pet"].to_dict() == {"a": "dog", "c": "dog"}


def test_json_lines_keep_their_digits_their_nesting_and_their_gaps(tmp_path):
    before = [
        '{"id": 12345678901234567890123, "size": 1.10, "meta": {"by": " é ", "pet": "cat"}, "more": [1, {"a": null}]',
        '{"id": "02", "size": 1E3, "meta": {"pet": "dog"}, "more": null',
        '{"id": 3, "size": 2, "meta": {"by": "x"}',
    ]
    path = written(tmp_path / "a.jsonl", "".join(f"{line}}}\n" for line in before))
    assert exported(path, label="meta.pet").decode().splitlines() == [
        before[0] + ', "label_source": "file", "label_probability": null}',
        before[1] + ', "label_source": "file", "label_probability": null}',
        before[2][:-1] + ', "pet": "dog"}, "label_source": "model", "label_probability": 0.7500}',
    ]


def test_other_formats_alter_no_value_and_make_no_formula(tmp_path):
    path = tmp_path / "a.parquet"
    parquet.write_table(table := typed_table(["cat", "dog", None]), path)
    (tmp_path / "b.xlsx").write_bytes(content := exported(path, ".xlsx"))
    assert [(cell.value, cell.data_type) for cell in sheet_of(content)[2][:3]] == [
        (str(2**60 + 1), "s"),
        ("=1+1", "s"),
        (0.1 + 0.2, "n"),
    ]
    assert (
        pd.read_excel(tmp_path / "b.xlsx", engine="calamine", dtype=str)["text"].tolist() == table["text"].to_pylist()
    )
    rows = list(csv.DictReader(io.StringIO(exported(path, ".csv").decode(), newline="")))
    assert [row["text"] for row in rows] == ["'=1+1", " a\x0b_x0041_\r\n", "007"]
    assert (rows[0]["price"], json.loads(rows[0]["meta"])) == ("1.10", {"a": 1, "b": [1.5]})


def test_a_text_that_excel_would_cut_is_refused(tmp_path):
    path = written(tmp_path / "a.csv", f"text,pet\na,cat\n{'b ' * 20_000},dog\n")
    with pytest.raises(ValueError, match="Row 3 .* Excel would cut"):
        exported(path, ".xlsx", text=["text"])


@pytest.mark.parametrize("first", SUFFIXES)
def test_any_format_goes_to_any_other_and_no_prediction_is_read_back_as_a_label(tmp_path, first):
    path = written(tmp_path / "a.csv", "title,pet\nOn cats,cat\nOn dogs,dog\nOn eels,\n")
    (middle := tmp_path / f"b{first}").write_bytes(exported(path, first, text=["title"]))
    for second in SUFFIXES:
        (last := tmp_path / f"c{second}").write_bytes(exported(middle, second, text=["title"]))
        data = read_dataset(last, Options("pet", text=["title"]))
        assert data.labels == {"1": "cat", "2": "dog"}
        assert data.content["title"].tolist() == ["On cats", "On dogs", "On eels"]
        assert set(data.content) <= {"title", "abstract", "type_of_reference", "notes"}
        assert "ssl-prob" not in data.content.to_csv()


def answer(id_, name, **more):
    return Answered(id_, {CLASS: name}, **more)


def test_each_label_says_where_it_comes_from(tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 2))
    x[6] = x[2]
    table = pd.DataFrame(x, columns=["size", "mass"]).assign(pet=pd.Series({0: "cat", 1: "dog", 7: "dog"}))
    table.to_csv(path := tmp_path / "a.csv", index=False)
    events = [
        answer("3", "cat", note="=thin"),
        answer("4", "cat", by="Ann"),
        answer("4", "dog", by="Bo"),
        answer("8", "cat", second_look=True),
        Asked(["5"], [Draw("5", 0.5, 0.5, 2, True)]),
    ]
    content = exported(path, events=lambda history: events)
    assert [line.split(",", 2)[2] for line in content.decode().splitlines()[3:9]] == [
        "cat,answer,,'=thin",
        "cat,tie,,",
        ",awaits answer,,",
        "dog,model,0.7500,",
        "cat,copy,,",
        "cat,answer,,",
    ]


@pytest.mark.parametrize(
    "change, cells",
    [
        (lambda history: revising.renaming(history, {"cat": "lynx"}, ""), ["lynx", "file"]),
        (lambda history: revising.splitting(history, "cat", "lynx", ""), ["cat or lynx", "split"]),
        (lambda history: revising.removing(history, "cat", ""), ["dog", "model"]),
    ],
)
def test_the_files_own_labels_follow_a_change_of_classes(tmp_path, change, cells):
    path = written(tmp_path / "a.csv", "x,pet\n1.5,cat\n2.5,dog\n3.5,eel\n")
    content = exported(path, events=lambda history: [change(history)], guess=(0.1, 0.8, 0.1), first_labels="chosen")
    assert content.decode().splitlines()[1].split(",")[1:3] == cells


def test_the_model_fills_in_only_the_tags_that_are_not_known(tmp_path):
    cells = [["b", "a"], [], ["?b"], None]
    path = written(tmp_path / "a.jsonl", "\n".join(json.dumps({"x": i + 0.5, "pet": c}) for i, c in enumerate(cells)))
    content = exported(path, tags=";", guess=(0.9, 0.8), first_labels="chosen")
    assert [list(line.values())[1:] for line in lines_of(content)] == [
        [["b", "a"], "file", None],
        [[], "file", None],
        [["b"], "answer and model", 0.8],
        [["a", "b"], "model", 0.72],
    ]


def test_columns_that_mean_something_else_are_left_alone(tmp_path):
    answers = ["accept", "reject", "ignore"]
    lines = [{"x": i + 0.5, "label": "cat", "answer": word, "label_source": "vet"} for i, word in enumerate(answers)]
    path = written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, lines)))
    after = lines_of(exported(path, label="label"))
    assert all(old.items() <= new.items() for old, new in zip(lines, after, strict=True))
    assert [line["exported_label"] for line in after] == ["cat", "not cat", "not cat"]
    assert [line["label_source_new"] for line in after] == ["file", "file", "model"]


def test_a_folder_gives_its_paths(tmp_path):
    for name in ("cat/a.txt", "dog/b.txt", "c.txt"):
        (tmp_path / "texts" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "texts" / name).write_text(f"On {name}")
    assert exported(tmp_path / "texts", label=None).decode().splitlines() == [
        "path,label,label_source,label_probability",
        "c.txt,dog,model,0.7500",
        "cat/a.txt,cat,file,",
        "dog/b.txt,dog,file,",
    ]


def test_a_file_that_was_saved_since_it_was_read_is_refused(tmp_path):
    project = Project(tmp_path)
    project.round()
    project.write(read_csv(project.path).iloc[:0:-1])
    with pytest.raises(ValueError, match="has been saved since"):
        export_bytes(opening.Job(project.path, project.out, Options()), project.data, project.history, None, ".csv")


def export(folder, out, *options):
    return run("export", folder, "--out", out, *options)


def test_once_the_goal_is_met_an_export_has_no_blank(tmp_path):
    job, out = Job(tmp_path, labeled=100, rows=130, apart=8.0), tmp_path / "labeled.csv"
    advice = job.advise(10, "--goal", "count", "--first-labels", "random")
    assert advice["goal_met"] and (read_csv(job.out / "predictions.csv")["prediction"] == "").sum() == 10
    assert export(job.out, out).exit_code == 0
    table = read_csv(out)
    assert table["pet"].equals(table["tag"].map(job.truth)) and set(table["label_source"]) == {"file", "model"}


def test_the_command_takes_in_the_sheet_and_predicts_as_the_next_round_does(tmp_path):
    job, out = Job(tmp_path), tmp_path / "labeled.csv"
    job.advise(6)
    assert export(job.out, out).exit_code == 0
    table, shown = read_csv(out), read_csv(job.out / "predictions.csv")
    assert table.iloc[:, :3].equals(read_csv(job.path).iloc[:, :3])
    assert table["pet"].equals(shown["your_label"].where(shown["your_label"] != "", shown["prediction"]))
    assert (table["label_source"] == "awaits answer").sum() == (table["pet"] == "").sum() > 0

    wrong = job.answered().assign(pet=lambda sheet: sheet["pet"].map({"cat": "dog", "dog": "cat"}))
    wrong.to_csv(job.sheet, index=False)
    n_rounds = len(history_in(job.out).rounds)
    summary = json.loads(export(job.out, out, "--json").stdout)
    assert summary["sources"] == {"file": 12, "answer": 6, "model": 102}
    table = read_csv(out).set_index("tag")
    assert table.loc[wrong["tag"], "pet"].tolist() == wrong["pet"].tolist()
    assert len(history_in(job.out).rounds) == n_rounds

    job.advise(0)
    p = pd.read_csv(job.out / "predictions.csv")[["p_cat", "p_dog"]].max(axis=1).to_numpy()
    predicted = (table["label_source"] == "model").to_numpy()
    np.testing.assert_allclose(table["label_probability"][predicted].astype(float), p[predicted], atol=1e-3)
    assert export(job.out, out, "--only", "DOG").exit_code == 0
    assert read_csv(out)["tag"].tolist() == table.index[table["pet"] == "dog"].tolist()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "job").mkdir()
    project = Project(tmp_path / "job")
    project.round(ask=["00003", "00002"])
    project.fill("cat", "")
    return project


def test_labeled_rows_of_one_class(project, tmp_path):
    project.path.chmod(0o600)
    result = export(project.out, tmp_path / "a.csv", "--labeled-only", "--only", "cat")
    assert "Wrote 2 rows" in result.stdout
    assert read_csv(tmp_path / "a.csv")["tag"].tolist() == ["00000", "00003"]
    assert stat.S_IMODE((tmp_path / "a.csv").stat().st_mode) == 0o600
    assert "not one of the classes" in export(project.out, tmp_path / "a.csv", "--only", "eel").stderr
    project.fill("cat", "dog")
    assert project.round() == {"00003": "cat", "00002": "dog"}


def test_only_an_untouched_export_is_replaced(project, tmp_path):
    out = tmp_path / "a.xlsx"
    assert [export(project.out, out, "--labeled-only").exit_code for _ in range(2)] == [0, 0]
    out.write_bytes(b"mine")
    before = project.path.read_bytes()
    for path, cause in [
        (out, "would be overwritten"),
        (project.path, "your own file"),
        (project.out / "to_label.xlsx", "taken for a sheet"),
        (tmp_path / "a.pdf", "must end in"),
        (tmp_path / "none" / "a.csv", "no folder"),
    ]:
        assert cause in export(project.out, path, "--labeled-only").stderr
    assert (out.read_bytes(), project.path.read_bytes()) == (b"mine", before)


def test_the_folder_finds_its_input_after_a_move(project, tmp_path):
    def outcome(folder):
        return export(folder, tmp_path / "a.csv", "--labeled-only").output

    moved = shutil.move(tmp_path / "job", tmp_path / "moved")
    assert "Wrote 3 rows" in outcome(moved / "out")
    alone = shutil.move(moved / "out", tmp_path / "alone")
    assert "Wrote 3 rows" in outcome(alone)
    shutil.rmtree(moved)
    assert "no longer at" in outcome(alone)
    assert "is no work folder" in outcome(tmp_path)


def test_an_older_folder_is_told_how_to_go_on(project, tmp_path):
    with closing(Log(project.out)) as log, log._connected() as connection:
        connection.execute("DELETE FROM records WHERE topic = 'run'")
    assert "Run ssl-prob advise FILE" in export(project.out, tmp_path / "a.csv").stderr
    project.round()
    assert export(project.out, tmp_path / "a.csv", "--labeled-only").exit_code == 0


def test_an_open_page_is_pointed_to(project, tmp_path):
    results = []
    project.round(meanwhile=lambda: results.append(export(project.out, tmp_path / "a.csv")))
    assert "export with the button there" in results[0].stderr


def test_code_that_the_folder_names_is_not_run(project, tmp_path):
    with closing(Log(project.out)) as log:
        log.commit(records={"run": {"model": "own.py:model"}})
    assert "Add --model own.py:model" in export(project.out, tmp_path / "a.csv").stderr


def test_the_advice_to_stop_names_a_command_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [command] = [line for line in Job(tmp_path, labeled=120).run().stdout.splitlines() if "ssl-prob export" in line]
    assert run(*shlex.split(command)[1:]).exit_code == 0
    assert set(read_csv(tmp_path / "pets_labeled.csv")["label_source"]) == {"file"}
