"""`--numeric`: labels that are numbers, through the commands, the sheets and the page's server."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ssl_prob.app.dataset.number_column import far_among
from ssl_prob.app.dataset.reading import read_dataset
from ssl_prob.app.options import Options
from ssl_prob.app.report.wording import amount
from tests.labeling import Job, Project, answers_in, history_in, read_csv, run
from tests.serving import opened

CALIBRATION = Path(__file__).parents[2] / "models" / "calibration.py"


def weighed(root, labeled=40, rows=300, model="auto"):
    """The label is 50 + 10 size, give or take 2. Size rises by 2 in March."""
    job = Job(root, rows=rows, model=model)
    rng = np.random.default_rng(1)
    month = 1 + np.arange(rows) % 3
    size = rng.normal(size=rows).round(3) + 2 * (month == 3)
    job.values = (50 + 10 * size + rng.normal(0, 2, rows)).round(1)
    job.truth = dict(zip(job.truth, map("{:g}".format, job.values), strict=True))
    labels = [cell if i < labeled else "" for i, cell in enumerate(job.truth.values())]
    job.table = job.table.assign(size=size, pet=labels, seen=[f"2024-{m:02}-15" for m in month])
    return job


def text_of(result):
    return " ".join(result.output.split())


@pytest.mark.slow
def test_from_a_few_numbers_to_predictions_with_intervals(tmp_path):
    job = weighed(tmp_path)
    first = job.advise(20, "--numeric", "--first-labels", "random")
    assert (first["goal"], first["numeric"], first["classes"], first["kind"]) == ("predict", True, [], "blend")
    job.answer()
    advice = job.advise(6)
    error = advice["error"]
    assert advice["new_answers"] == 20 and error["interval"][0] < 2.3 < error["interval"][1] < 5 < error["baseline"]
    assert sum(member["weight"] for member in advice["members"]) == pytest.approx(1)
    for text in (text_of(job.run("--next", 6)), (job.out / "report.html").read_text("utf-8")):
        assert (
            f"Typically off by {error['estimate']:.2f}" in text and "accuracy" not in text and "classifier" not in text
        )

    assert "exactly right" not in text  # no member models x, so there is no promise

    stored = pd.read_csv(job.out / "predictions.csv", dtype={"tag": str})
    assert list(stored) == ["tag", "prediction", "low", "high", "your_label"]
    drawn = [id_ for id_, is_drawn in zip(advice["batch"]["ids"], advice["batch"]["drawn"], strict=True) if is_drawn]
    hidden = stored["tag"].isin(drawn)
    assert drawn and stored.loc[hidden, ["prediction", "low", "high"]].isna().all(axis=None)
    new = ~hidden & stored["your_label"].isna()
    assert 0.8 < ((stored["low"] <= job.values) & (job.values <= stored["high"]))[new].mean() < 0.99
    for _ in range(2):  # its own output may be replaced
        assert run("predict", job.out, job.path, "--out", tmp_path / "new.csv").exit_code == 0
    printed = pd.read_csv(tmp_path / "new.csv", dtype={"tag": str})
    pd.testing.assert_frame_equal(printed[~hidden], stored.iloc[:, :4][~hidden])

    assert run("export", job.out, "--out", out := tmp_path / "done.csv").exit_code == 0
    done = pd.read_csv(out)
    assert list(done)[-3:] == ["label_source", "label_low", "label_high"]
    given = done["label_source"].isin(["file", "answer"])
    assert given.sum() == 60 and (done["pet"] == job.values)[given].all() and done["label_low"][given].isna().all()
    assert (done["pet"] == stored["prediction"])[new].all() and (done["label_high"] == stored["high"])[new].all()
    again = read_dataset(out, Options("pet", "tag", numeric=True))
    assert len(again.labels) == 60 and "label_low" not in again.X
    assert "--only names a class" in run("export", job.out, "--out", out, "--only", "1").output
    assert "there are no classes" in run("classes", job.out).output


@pytest.mark.slow
def test_a_mean_by_month_from_no_labels(tmp_path):
    job = weighed(tmp_path, labeled=0)
    job.table = job.table.drop(columns="pet")
    first = job.advise(90, "--numeric", "--group", "seen")
    assert first["goal"] == "estimate" and first["mean"]["interval"] == [None, None]
    job.answer()
    advice = job.advise(4)
    for name, truth in (("mean", job.values.mean()), ("total", job.values.sum())):
        low, high = advice[name]["interval"]
        assert low < truth < high < 1.05 * low
    groups = advice["groups"]["groups"]
    for k, group in enumerate(groups):
        assert group["mean"]["estimate"] == pytest.approx(job.values[k::3].mean(), abs=1.5)
        assert group["total"]["estimate"] == pytest.approx(100 * group["mean"]["estimate"])
    low, high = groups[2]["change"]["interval"]
    assert groups[0]["change"] is None and 15 < low < job.values[2::3].mean() - job.values[1::3].mean() < high
    for text in (text_of(job.run("--next", 4)), (job.out / "report.html").read_text("utf-8")):
        assert "What is the mean of" in text and "From 2024-02 to 2024-03, the mean of" in text


@pytest.mark.slow
def test_a_program_whose_y_is_a_number_implies_it(tmp_path):
    job = weighed(tmp_path, model=f"{CALIBRATION}:calibration")
    advice = job.advise(4, "--ignore", "seen", "--goal", "estimate", "--first-labels", "random")
    assert advice["numeric"] and advice["mean"]["estimate"] == pytest.approx(job.values.mean(), abs=1.5)


def test_an_export_runs_no_program_that_only_the_folder_names(tmp_path):
    (program := tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nmodel = None")
    job = Job(tmp_path, model=f"{program}:model")
    assert job.run().exit_code == 1
    (tmp_path / "ran").unlink()
    assert run("export", job.out, "--out", tmp_path / "done.csv", "--labeled-only").exit_code == 0
    assert not (tmp_path / "ran").exists()


def labels_of(root, cells, other="1", separator=",", **options):
    table = pd.DataFrame({"x": [other] * len(cells), "y": cells, "z": "a"})
    table.to_csv(root / "rows.csv", index=False, sep=separator)
    data = read_dataset(root / "rows.csv", Options("y", numeric=True, **options))
    return list(data.labels.values()), tuple(data.style), " ".join(data.notes)


@pytest.mark.parametrize(
    "cells, options, labels, style",
    [
        (["1.50", "", "NA", "?", "2e3", "(4)"], {}, ["1.5", "2000", "-4"], (".", "")),
        (["1,5", "1.234", ""], {}, ["1,5", "1234"], (",", "")),
        (["$1,200.50", "$3", "7", ""], {}, ["1200.5", "3", "7"], (".", "$")),
        (["12 kg", "3 kg", ""], {}, ["12", "3"], ("", "kg")),
        (["1,234", ""], {"other": "0,5"}, ["1,234"], (",", "")),
        (["1,234", ""], {"decimal": "."}, ["1234"], (".", "")),
        (["todo", "-999", "3"], {"missing_label": ["TODO", "-999"]}, ["3"], ("", "")),
        ([*"123456", "-999!", "-999!"], {}, [*"123456", "-999", "-999"], ("", "")),
    ],
)
def test_the_label_column_is_read_as_cells_are(tmp_path, cells, options, labels, style):
    assert labels_of(tmp_path, cells, **options)[:2] == (labels, style)


@pytest.mark.parametrize(
    "cells, cause",
    [
        (["3", "many", ""], "row 3 .*'many' is not a number.*--missing-label=many"),
        (["3", "true", ""], "'true' is not a number"),
        (["3", "2024-01-05", ""], "is not a number"),
        (["1,234", "5", ""], "decimals or thousands.*--decimal"),
        (["3 kg", "4 kg", "5 lb"], "row 4 .*unit 'lb'"),
        (["3%", "4%", "0.05"], "row 4 .*one unit"),
        ([*"123456", "-999", "-999", ""], "In 2 of the rows, the label '-999' may mean"),
        (["-1", "-1", "-1", "4"], "--missing-label=-1"),
    ],
)
def test_a_label_that_is_no_sure_number_is_refused(tmp_path, cells, cause):
    with pytest.raises(ValueError, match=cause):
        labels_of(tmp_path, cells)


def test_a_far_label_in_the_file_is_pointed_out(tmp_path):
    assert "'7000' in row 8 lies far outside" in labels_of(tmp_path, [*"123456", "7000"])[2]


def test_slips_do_not_hide_each_other_and_a_long_tail_is_seldom_queried():
    assert sorted(far_among(dict(enumerate([*range(20, 38), 2500, 2600])), [])) == [18, 19]
    rng = np.random.default_rng(0)
    queried = [len(far_among(dict(enumerate(rng.lognormal(size=20))), rng.lognormal(size=40))) for _ in range(200)]
    assert np.sum(queried) < 0.005 * 20 * 200


def numbered(root, labels=("10", "12.5", "11", "14", "9")):
    project = Project(root, ids=[f"r{i}" for i in range(12)], labels=labels)
    project.round(["r5", "r6", "r7", "r8", "r9"], numeric=True)
    return project


def test_a_sheet_keeps_its_sound_numbers_and_holds_back_the_others(tmp_path):
    project = numbered(tmp_path)
    project.fill("13", "1300", "twelve", "?", "11 kg")
    with pytest.raises(ValueError, match="3 rows need") as refusal:
        project.round()
    for cause in ("row 3: 1300 lies far outside the other labels, which go from 9 to 14", "as 1300!", "unit 'kg'"):
        assert cause in str(refusal.value)
    assert project.recorded() == {"r5": "13"} and read_csv(project.sheet)["pet"][2] == "twelve"
    project.fill("13", "1300!", "12", "?", " 11.0")
    assert project.round() == {"r5": "13", "r6": "1300", "r7": "12", "r9": "11"} and "r8" in project.history.skips


def test_an_ambiguous_answer_is_refused(tmp_path):
    project = Project(tmp_path)
    project.write(pd.DataFrame({"tag": list("abc"), "x": [4, 9, 9], "pet": ""}))
    project.round(["a", "b"], numeric=True)
    project.fill("1,234", "1,5")
    with pytest.raises(ValueError, match="row 2: '1,234' may mean 1234 or 1.234"):
        project.round()
    assert project.recorded() == {"b": "1.5"}


def test_a_workbooks_point_is_a_decimal_point_whatever_the_file_has(tmp_path):
    project = Project(tmp_path)
    project.write(pd.DataFrame({"tag": list("abc"), "x": [4, 9, 9], "pet": ["1,5", "", ""]}))
    project.round(["b", "c"], numeric=True)
    read_csv(project.sheet).assign(pet=[1.234, "2,5"]).to_excel(project.out / "to_label.xlsx", index=False)
    assert project.round() == {"b": "1,234", "c": "2,5"} and project.history.labels["b"] == {"": 1.234}


def test_what_a_spreadsheet_rounds_is_no_answer_and_no_edit(tmp_path):
    project = Project(tmp_path)
    project.write(pd.DataFrame({"tag": list("abc"), "x": [1 / 3, 2 / 3, 0.1], "pet": [repr(1 / 7), "", ""]}))
    project.round(["b", "c"], numeric=True)
    read_csv(project.labels).assign(pet="0.142857143").to_csv(project.labels, index=False)
    project.fill("", "2", x=["0.666666667", "0.1"])
    assert project.round(["b"]) == {"c": "2"} and project.history.labels["a"] == {"": 1 / 7}
    project.fill("", x="15")
    with pytest.raises(ValueError, match="'15' is in column 'x', where answers are not read"):
        project.round()


def test_corrections_and_second_looks_are_checked_too(tmp_path):
    project = numbered(tmp_path)
    project.fill("13", "12", "", "", "")
    project.round(doubt=["r6"])
    project.fill("0.12", sheet=project.second_look)
    with pytest.raises(ValueError, match="second_look.csv, row 2: 0.12 lies far"):
        project.round()
    project.fill("12.2", sheet=project.second_look)
    assert project.round()["r6"] == "12.2"
    labels = read_csv(project.labels)
    labels.replace({"pet": {"13": "130"}}).to_csv(project.labels, index=False)
    with pytest.raises(ValueError, match="labels.csv.*130 lies far"):
        project.round()
    labels.replace({"pet": {"13": "130!"}}).to_csv(project.labels, index=False)
    assert project.round()["r5"] == "130"


def test_quantities_are_refused_as_classes_in_the_file_and_on_a_sheet(tmp_path):
    job = weighed(tmp_path, rows=60)
    result = job.run()
    assert result.exit_code and "look like quantities" in text_of(result) and "add --numeric" in text_of(result)
    assert len(read_dataset(job.path, Options("pet", classes=[job.table["pet"][0]])).labels) == 40
    (root := tmp_path / "sheet").mkdir()
    project = Project(root, labels=())
    ids = [f"{i:05}" for i in range(5)]
    project.round(ids)
    answers = ["3.2", "4.1", "7.9", "2.6", "5.3"]
    project.fill(*answers)
    with pytest.raises(ValueError, match="add --numeric"):
        project.round()
    assert project.round(numeric=True) == dict(zip(ids, answers, strict=True))


def test_a_folder_changes_its_type_only_where_no_answer_is_lost(tmp_path):
    project = Project(tmp_path, labels=("1", "2"))
    project.round(["00002", "00003"])
    project.fill("2", "1", **{"answered by": "Ann"})
    project.round()
    assert project.round(numeric=True) == {"00002": "2", "00003": "1"}
    history = history_in(project.out)
    assert history.labels["00000"] == {"": 1.0} and not history.classes and history.options["goal"] == "predict"
    assert [answer.by for answer in history.answers["00002"].values()] == ["Ann"]
    with pytest.raises(ValueError, match="answers in this work folder are numbers"):
        project.round(numeric=False)
    project.round()
    assert project.history.type.numeric

    (root := tmp_path / "words").mkdir()
    project = Project(root, labels=())
    project.round(["00002"])
    project.fill("cat")
    project.round()
    with pytest.raises(ValueError, match="'cat' .* cannot be read as a number"):
        project.round(numeric=True)
    assert project.round() == {"00002": "cat"}

    (root := tmp_path / "unanswered").mkdir()
    project = Project(root, labels=("1", "2"))
    project.round(numeric=True, goal="estimate")
    project.round(numeric=False)
    assert project.history.classes == ("1", "2") and project.history.options["goal"] == "count"


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--numeric", "--class", "a"], "--class is for classes"),
        (["--numeric", "--tags", ";"], "--tags is for classes"),
        (["--numeric", "--goal", "find", "--positive", "1"], "--goal find is for classes"),
        (["--goal", "estimate"], "Add --numeric, or say --goal count"),
    ],
)
def test_options_of_the_other_type_are_refused(tmp_path, options, cause):
    result = weighed(tmp_path, rows=30).run(*options)
    assert result.exit_code and cause in text_of(result)


def test_the_page_takes_numbers_once_it_is_told_to(tmp_path):
    job = weighed(tmp_path, labeled=0)
    with opened(job, model="auto") as page:
        page.refit()
        assert page.change("numeric").json["numeric"] and page.state["progress"] is None
        ids = page.answer(6)
        row = page.state["row"]
        for typed, status, cause in (("", 400, "Type a number"), ("big", 400, "not a number"), ("5200", 428, "far")):
            reply = page.post("answer", row, names=[typed])
            assert reply.status_code == status and cause in reply.text and page.state["row"] == row
        assert page.post("answer", row, names=["5200!"]).json["last"]["text"].endswith("the number 5200.")
        assert page.get("answers").json["rows"][0]["said"]["names"] == ["5200"]
        assert page.change("classes", names=["big"]).status_code == 400
    assert list(answers_in(history_in(job.out))) == [*ids, row["id"]] and history_in(job.out).type.numeric
    (root := tmp_path / "classes").mkdir()
    with opened(Job(root)) as page:
        assert "has classes already" in page.change("numeric").text


@pytest.mark.slow
def test_the_pages_lists_have_numbers(tmp_path):
    job = weighed(tmp_path, labeled=60)
    job.table.loc[0, "pet"] = "5"  # within the others' reach, but far from what its row suggests
    job.table["pounds"] = 2.2 * job.table["pet"].replace("", "50").astype(float)
    with opened(job, model="auto", numeric=True, first_labels="random") as page:
        advice = page.refit()
        assert any("'pounds' gives away" in warning for warning in advice["warnings"])
        assert 0 < page.state["progress"]["gauge"]["estimate"] < page.state["progress"]["gauge"]["mark"] < 1
        [doubt] = page.get("doubts").json["rows"]
        assert doubt["id"] == "00100" and "times as far" in doubt["why"]
        rows = page.get("predictions", order="highest", only="unlabeled", n=20).json["rows"]
        numbers = [float(row["prediction"][0]) for row in rows]
        assert numbers == sorted(numbers, reverse=True) and numbers[0] > 80 and " to " in rows[0]["interval"]
        assert page.get("guess", id=rows[0]["id"]).json[0]["name"] == rows[0]["prediction"][0]
        reason = page.get("reasons", id=rows[0]["id"], name="pet").json["columns"][0]
        assert reason["name"] == "size" and reason["effect"] > 1
        json.dumps(page.get("predictions", n=300).json, allow_nan=False)
        exported = pd.read_excel(io.BytesIO(page.get("export", suffix=".xlsx").data), engine="calamine")
        assert exported["label_low"].dtype == float and exported["label_low"].count() > 200


def test_an_export_writes_numbers_as_the_file_does(tmp_path):
    project = Project(tmp_path)
    project.path.write_text("tag;x;pet\na;1,5;12,50%\nb;2,5;\nc;3,5;\n")
    project.round(["b"], numeric=True)
    project.fill("7,25")
    assert run("export", project.out, "--out", out := tmp_path / "done.csv", "--labeled-only").exit_code == 0
    assert out.read_text().splitlines()[1:] == ["a;1,5;12,50%;file;;", "b;2,5;7,25%;answer;;"]


@pytest.mark.parametrize(
    "value, margin, text",
    [(1234.567, 2.5, "1,234.6"), (1234567.0, 4200, "1,234,600"), (0.012345, 0, "0.01235"), (-1e-4, 1, "0.0")],
)
def test_a_figure_has_the_digits_that_its_range_supports(value, margin, text):
    assert amount(value, margin) == text
