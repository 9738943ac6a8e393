"""What the page's server says of the classes, the lists and the model. A refit runs only when the test says so."""

import io

import numpy as np
import pandas as pd
import pytest

from ssl_prob.app import opening
from ssl_prob.app.options import Options
from ssl_prob.app.report.answers import further_answers
from tests.labeling import Job, history_in, read_csv, run
from tests.serving import opened


def label(page, id_, *names, **body):
    reply = page.post("answer", page.get("row", id=id_).json, names=list(names), **body)
    assert reply.status_code == 200, reply.text
    return reply.json


def undo(page):
    return page.post("undo", page.state["last"]).json


def test_a_class_keeps_its_key_whatever_happens_to_the_others(tmp_path):
    job = Job(tmp_path)
    with opened(job) as page:
        page.change("classes", names=["ant", "1", "bee"])
        assert page.keys == {"cat": "1", "dog": "2", "ant": "3", "1": "4", "bee": "5"}
        page.change("rename", old="cat", name="zebra")
        page.change("remove", old="ant")
        kept = {"zebra": "1", "dog": "2", "1": "4", "bee": "5"}
        assert page.keys == kept
        page.change("merge", old="zebra", name="bee")
        assert page.keys == {"dog": "2", "1": "4", "bee": "5"}
        undo(page)
        assert page.keys == kept
        page.change("split", old="dog", name="wolf")
        assert page.keys == kept | {"wolf": "3"}
    with opened(job) as page:
        assert list(page.keys.items()) == [("zebra", "1"), ("dog", "2"), ("wolf", "3"), ("1", "4"), ("bee", "5")]
        undo(page)
        assert page.keys == kept


def test_class_gives_the_order_of_the_keys(tmp_path):
    job = Job(tmp_path)
    with opened(job, classes=["owl", "dog", "7"]) as page:
        assert page.keys == {"owl": "1", "dog": "2", "cat": "3", "7": "7"}
    with opened(job, classes=["ant"]) as page:
        assert page.keys == {"owl": "1", "dog": "2", "cat": "3", "ant": "4", "7": "7"}
    for classes in (["cat", "ant", "7", "dog", "owl"], []):
        with opened(job, classes=classes) as page:
            assert page.keys == {"cat": "1", "ant": "2", "dog": "3", "owl": "4", "7": "7"}


def test_undo_says_what_it_undid(tmp_path):
    with opened(Job(tmp_path)) as page:
        label(page, "00150", "cat", note="thin")
        page.post("answer", page.get("row", id="00151").json, skip=True)
        page.change("rename", old="cat", name="lynx")
        page.change("split", old="dog", name="wolf")
        page.change("merge", old="wolf", name="lynx")
        page.change("remove", old="dog")
        assert [undo(page)["undone"] for _ in range(6)] == [
            "you removed 'dog'.",
            "you merged 'wolf' into 'lynx'.",
            "you split 'wolf' off 'dog'.",
            "you renamed 'cat' to 'lynx'.",
            "you skipped row 00151.",
            "you gave row 00150 'cat', with a note.",
        ]
        assert page.state["classes"] == [
            {"name": "cat", "key": "1", "labeled": 6, "description": ""},
            {"name": "dog", "key": "2", "labeled": 6, "description": ""},
        ]


def test_a_rename_never_merges_and_a_merge_never_renames(tmp_path):
    with opened(Job(tmp_path)) as page:
        before = page.state
        assert "use Merge" in page.change("rename", old="cat", name="Dog").text
        assert page.change("merge", old="cat", name="fox").status_code == 409
        assert page.change("rename", old="cat", name="cat").json == before == page.state


def test_a_note_is_kept_and_found_and_never_dropped(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        label(page, "00150", "cat", note="ask the vet")
        assert "only with an answer" in page.post("answer", page.state["row"], skip=True, note="too dark").text
    with opened(job) as page:
        [row] = page.get("answers", text="the vet").json["rows"]
        assert (row["id"], row["said"]["note"]) == ("00150", "ask the vet")


def test_a_search_finds_what_the_list_shows(tmp_path):
    job = Job(tmp_path)
    job.table["Age"] = 30 + np.arange(120) % 60
    with opened(job) as page:
        [preview] = [row["preview"] for row in page.get("answers", text="Age: 40").json["rows"]]
        assert page.ids("predictions", text="age:  40") == ["00110", "00170"]
        assert set(page.ids("predictions", text="0021")) >= {f"{i:05}" for i in range(210, 220)}
        assert page.ids("predictions", text=preview) == page.ids("answers", text="Row 00110") == ["00110"]
        assert page.ids("predictions", text="(") == page.ids("predictions", text="mass") == []


def test_skipped_rows_are_listed_and_any_row_can_be_labeled_before_there_is_a_model(tmp_path):
    with opened(Job(tmp_path, labeled=0), classes=["cat", "dog"]) as page:
        skipped = page.state["row"]
        assert page.post("answer", skipped, skip=True).json["skipped"] == 1
        assert page.ids("answers", name="?") == [skipped["id"]]
        listed = page.get("predictions").json
        assert listed["total"] == 120 and "two classes" in listed["lack"]
        assert label(page, skipped["id"], "cat")["skipped"] == 0
        assert page.ids("predictions", name="cat") == [skipped["id"]]


def test_the_places_of_the_lists_outlast_a_restart(tmp_path):
    places = {"answers": {"query": {"name": "dog"}, "shown": 100, "scroll": 4000}}
    with opened(job := Job(tmp_path), killed=True) as page:
        page.change("places", places=places)
    with opened(job) as page:
        assert page.get("places").json == places
    with opened(job, by="Bo") as page:
        assert page.get("places").json == {}


@pytest.mark.parametrize("name", [None, "kind"])
def test_the_page_starts_with_no_label_column(tmp_path, name):
    pets = Job(tmp_path)
    pets.table.drop(columns="pet").to_csv(pets.path, index=False)
    job = opening.Job(pets.path, pets.out, Options(name, "tag"))
    for _ in range(2):
        with opening.opened(job, lambda step: None, on_page=True) as (log, work):
            assert (work.data.label_column, log.history.classes) == (name or "label", ())
    assert "add it empty" in run("advise", pets.path, "--label", name or "label", "--out", pets.out).stderr


def test_a_forgotten_label_column_can_be_named_later_but_a_slip_is_refused(tmp_path):
    pets = Job(tmp_path)
    pets.table.rename(columns={"pet": "species"}).to_csv(pets.path, index=False)

    def start(name):
        with opening.opened(opening.Job(pets.path, pets.out, Options(name, "tag")), print, on_page=True) as (_, work):
            return work

    with pytest.raises(ValueError, match=r"no column 'speceis'.*--label 'species'"):
        start("speceis")
    assert any("--label 'species'" in note for note in start(None).notes)
    data = start("species").data
    assert len(data.labels) == 12 and list(data.X) == ["size", "mass"]


@pytest.mark.slow
def test_the_users_label_comes_first_in_a_filter_and_its_export(tmp_path):
    with opened(Job(tmp_path, labeled=40, apart=6.0)) as page:
        page.refit()
        a_cat, a_dog = (page.ids("predictions", name=name, only="unlabeled")[0] for name in ("cat", "dog"))
        label(page, a_cat, "dog")
        label(page, a_dog, "cat")
        dogs = page.ids("predictions", name="dog")
        assert {a_cat, "00101"} <= set(dogs) and a_dog not in dogs
        table = read_csv(io.BytesIO(page.get("export", list="predictions", name="dog").data))
        assert table["tag"].tolist() == dogs and set(table["pet"]) == {"dog"}
        content = page.get("export", list="answers", name="cat", suffix=".xlsx").data
        workbook = pd.read_excel(io.BytesIO(content), dtype=str, engine="openpyxl")
        assert len(workbook) == 21 and a_dog in workbook["tag"].tolist()


@pytest.mark.slow
def test_one_model_at_a_time(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        page.refit()
        listed = page.get("predictions", name="cat").json
        asked = {"id": listed["rows"][0]["id"], "name": "cat", "model": listed["model"]}
        assert page.get("reasons", **asked).status_code == page.get("export", **asked).status_code == 200
        page.answer()
        page.refit()
        assert page.get("reasons", **asked).status_code == page.get("export", **asked).status_code == 409

        page.parts.updater._worker.meanwhile = lambda: page.change("rename", old="cat", name="lynx")
        page.parts.updater.refit()  # of the old names
        state = page.state
        assert state["fitting"] and not state["progress"] and page.get("report").status_code == 404
        assert not any(row["prediction"] for row in page.get("predictions").json["rows"])
        assert b"cat" not in page.get("export").data
    assert not (job.out / "predictions.csv").exists()
    with opened(job) as page:
        page.refit()
        assert (
            len(page.ids("predictions", name="lynx")) > 40 and page.state["freshness"] == "The figures are up to date."
        )


@pytest.mark.slow
def test_the_page_is_true_when_the_model_dies_or_all_is_undone(tmp_path):
    def die():
        raise ValueError("The process that runs the model was stopped.")

    with opened(job := Job(tmp_path, labeled=0), classes=["cat", "dog"]) as page:
        updater = page.parts.updater
        for id_ in list(job.truth)[:8]:
            label(page, id_, job.truth[id_])
        updater._worker.meanwhile = die
        updater.refit()
        assert not page.get("doubts").json["checked"] and "could not be fitted" in page.get("predictions").json["lack"]
        updater._worker.meanwhile = lambda: None
        updater.refit()
        assert page.state["freshness"] == "The figures are up to date." and page.get("doubts").json["checked"]

        undo(page)
        updater._worker.meanwhile = die
        updater.refit()
        assert page.state["freshness"].startswith("The figures are from when you had 8 labels. The last fit failed")
        assert page.get("doubts").json["outdated"]
        for _ in range(7):
            undo(page)
        assert not page.state["predicts"] and not page.state["progress"] and not page.ids("predictions", name="cat")
    assert not (job.out / "predictions.csv").exists()


@pytest.mark.slow
def test_all_the_doubts_are_counted(tmp_path):
    job = Job(tmp_path, labeled=380, rows=400, apart=10.0)
    job.table.loc[:13, "pet"] = ["dog", "cat"] * 7
    with opened(job) as page:
        assert not page.get("doubts").json["checked"]
        advice = page.refit()
        assert sorted(page.ids("doubts")) == list(job.truth)[:14] and page.get("doubts", n=5).json["total"] == 14
    assert further_answers(advice)["doubts"].short == "14 labels"


@pytest.mark.slow
def test_a_count_of_many_classes_shows_them_all_and_the_report_runs_no_script(tmp_path):
    job = Job(tmp_path, rows=400, labeled=0)
    job.truth = {id_: f"kind {i % 8}" for i, id_ in enumerate(job.truth)}
    with opened(job, goal="count", classes=sorted(set(job.truth.values()))) as page:
        page.answer(40)
        advice = page.refit()
        progress = page.state["progress"]
        assert [name for name, _ in progress["counts"]] == list(page.keys) and progress["more"] == advice[
            "more_labels"
        ] > 0
        for (_, text), entry in zip(progress["counts"], advice["classes"], strict=True):
            assert text.endswith("({:.0f} to {:.0f})".format(*entry["count"]["interval"]))
        assert progress["gauge"] is None and "kind" not in progress["answer"]["short"]
        report = page.get("report")
        policy = report.headers["Content-Security-Policy"]
        assert "kind 7" in report.text and policy.startswith("default-src 'none'") and "script" not in policy
    assert len(history_in(job.out).labels) == 40


@pytest.mark.slow
def test_rows_unlike_any_labeled_row_are_marked(tmp_path):
    job = Job(tmp_path, labeled=60, rows=200)
    with opened(job) as page:
        page.refit()
        page.answer()
        assert not page.state["unlike"]
    new = job.table[100:].assign(tag=[f"new {i}" for i in range(100)], mass=lambda table: table["mass"] + 30)
    job.table = pd.concat([job.table, new])
    with opened(job) as page:
        advice = page.refit()
        rows = page.get("predictions", only="unlike", n=300).json["rows"]
        assert page.state["unlike"] and len(rows) == advice["new_rows"]["unlike"] > 50
        assert all(row["unlike"] and row["id"].startswith("new") for row in rows)
