"""The server of `ssl-prob label`, with no browser. Here a refit runs only when the test says so."""

import contextlib
import io
import json
import socket
import sqlite3
import stat
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from ssl_prob.app.dataset.exported import Source
from ssl_prob.app.page import serve
from ssl_prob.app.page.address import listen
from ssl_prob.app.page.worker import Worker
from ssl_prob.app.workspace import folder as files
from tests.browsing import work
from tests.labeling import Job, answers_in, history_in, read_csv, run
from tests.serving import opened


def answers_of(job):
    return answers_in(history_in(job.out))


def exported(page, **query):
    return read_csv(io.BytesIO(page.get("export", **query).data)).set_index("tag")


def test_only_the_page_itself_is_answered(tmp_path):
    with opened(Job(tmp_path)) as page:
        row, get = page.state["row"], page.client.get
        body = {"id": row["id"], "was": row["said"], "names": ["cat"]}
        refused = [
            *(get(path) for path in ("/", "/state", "/secre/state", "/secrets/page.js", "/é/")),
            get("/secret/state", headers={"Host": "rebound.example"}),
            get("/secret/state", headers={"Origin": "http://other.example"}),
            *(
                page.client.post("/secret/answer", json=body, headers={"Origin": origin})
                for origin in ("http://other.example", "http://localhost:81", "null")
            ),
            page.client.post("/secret/answer", data=json.dumps(body), content_type="text/plain"),
            *(get(f"/secret/{path}") for path in ("../app.py", "..%2Fapp.py", "labels.csv")),
            page.get("image", id=row["id"], column="size"),
        ]
        assert all(400 <= reply.status_code < 500 and "/secret" not in reply.text for reply in refused)
        assert (
            page.state["labeled"] == 12 and "default-src 'none'" in get("/secret/").headers["Content-Security-Policy"]
        )
        assert (
            page.client.post("/secret/answer", json=body, headers={"Origin": "http://localhost"}).json["labeled"] == 13
        )


@pytest.mark.parametrize(
    "body", [{"names": ["cta"]}, {"names": ["cat", "dog"]}, {"names": []}, {"names": "cat"}, {"names": [[]]}, {}]
)
def test_an_answer_that_is_no_class_changes_nothing(tmp_path, body):
    with opened(Job(tmp_path)) as page:
        before = page.state
        assert page.post("answer", before["row"], **body).status_code == 400 and page.state == before


def test_an_answer_counts_once_whatever_is_sent_again(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        row = page.state["row"]
        assert page.post("answer", row, names=["cat"]).json == page.post("answer", row, names=["cat"]).json
        other_tab = page.post("answer", row, names=["dog"])
        assert other_tab.status_code == 409 and "another tab" in other_tab.text
        [second] = page.answer()
        last = page.state["last"]
        assert page.post("undo", last).json["row"]["id"] == page.post("undo", last).json["row"]["id"] == second
    assert [len(answers) for id_, answers in history_in(job.out).answers.items() if id_ >= "00112"] == [1]
    assert job.labels()[row["id"]] == "cat"


def test_a_full_disk_keeps_the_row_and_loses_nothing(tmp_path, monkeypatch):
    def full(log):
        raise sqlite3.OperationalError("database or disk is full")

    with opened(job := Job(tmp_path), killed=True) as page:
        [first], row = page.answer(), page.state["row"]
        with monkeypatch.context() as disk:
            disk.setattr("ssl_prob.app.workspace.log.Log._connected", full)
            reply = page.post("answer", row, names=["cat"])
            assert reply.status_code == 507 and "disk is full" in reply.text and page.state["row"] == row
            page.parts.saver.save()
            assert "answers are safe" in page.state["problems"][0]
        assert page.post("answer", row, names=["dog"]).status_code == 200
    with opened(job):
        assert answers_of(job) == {first: job.truth[first], row["id"]: "dog"}


def test_a_kill_loses_no_answer_correction_undo_skip_or_class(tmp_path):
    with opened(job := Job(tmp_path), killed=True) as page:
        corrected, undone = page.answer(2)
        page.parts.saver.save()  # labels.csv now has both, and must not bring them back
        page.post("undo", page.state["last"])
        page.post("answer", page.state["row"], skip=True)
        page.change("classes", names=[" fox "])
        for id_ in (corrected, "00100"):  # the second has its label from the file
            page.post("answer", page.get("row", id=id_).json, names=["fox"])
        [later] = page.answer()
    with opened(job) as page:
        assert not page.parts.updater._work.notes
    history = history_in(job.out)
    assert answers_in(history) == {corrected: "fox", "00100": "fox", later: job.truth[later]}
    assert list(history.skips) == [undone] and len(history.answers[corrected]) == 2


def test_undo_takes_back_only_your_own_last_act(tmp_path):
    job = Job(tmp_path)
    with opened(job, by="Ann") as page:
        kept, undone = page.answer(2)
        anns = page.state["last"]
    with opened(job, by="Bo") as page:
        assert page.state["last"] is None and page.post("undo", anns).json["labeled"] == 14
        [bos] = page.answer()
    with opened(job, by="Ann") as page:
        page.post("undo", page.state["last"])
        skipped = page.state["row"]
        page.post("answer", skipped, skip=True)
    with opened(job, by="ann") as page:
        assert page.post("undo", page.state["last"]).json["row"]["id"] == skipped["id"] == undone
        page.post("answer", page.get("row", id="00100").json, names=["cat"])  # a doubt is confirmed
        page.post("undo", page.state["last"])
    history = history_in(job.out)
    assert answers_in(history).keys() == {kept, bos} and not history.skips and not history.is_settled("00100")


def test_undo_stops_at_an_answer_on_a_sheet(tmp_path):
    job = Job(tmp_path, labeled=0)
    with opened(job, classes=["cat", "dog"]) as page:
        page.answer()
    (job.out / "to_label.csv").write_text("tag,pet\n00219,dog\n00218,cat\n")
    with opened(job) as page:
        assert page.state["last"] is None


def test_an_edit_of_labels_csv_is_taken_in_while_the_page_is_open(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        good, bad = page.answer(2)
        page.parts.saver.save()
        other, table = {"cat": "dog", "dog": "cat"}[job.truth[good]], read_csv(job.out / "labels.csv").set_index("tag")
        table.loc[[good, bad], "pet"] = other, "cta"
        table.to_csv(job.out / "labels.csv")
        [later] = page.answer()
        page.parts.saver.save()
        assert "'cta' is not one of the classes" in page.state["problems"][0]
    assert answers_of(job) == {good: other, bad: job.truth[bad], later: job.truth[later]}
    assert any(b"cta" in path.read_bytes() for path in (job.out / "old_sheets").iterdir())


def test_new_classes_keep_their_keys(tmp_path):
    with opened(job := Job(tmp_path, labeled=0), goal="find", positive="owl") as page:
        added = [page.change("classes", names=[name]) for name in ("dog", "cat", "Dog ", "?", " ")]
        assert [reply.json and reply.json["added"][0] for reply in added] == ["dog", "cat", "dog", None, None]
    with opened(job) as page:
        assert [each["name"] for each in page.state["classes"]] == ["owl", "dog", "cat"]
    assert job.advise(0)["positive"] == "owl"


def test_a_slip_in_the_class_to_find_is_caught(tmp_path):
    with opened(Job(tmp_path, labeled=0), goal="find", positive="inclde") as page:
        reply = page.change("classes", names=["include"])
        assert reply.status_code == 400 and "--positive 'include'" in reply.text


def test_the_last_row_ends_it(tmp_path):
    with opened(Job(tmp_path, rows=15)) as page:
        assert len(set(ids := page.answer(3))) == 3 and page.state["row"] is None
        assert page.post("undo", page.state["last"]).json["row"]["id"] == ids[-1]


@pytest.mark.slow
def test_advise_and_the_page_continue_each_other(tmp_path):
    job = Job(tmp_path)
    ids = job.advise(12, "--goal", "count", "--first-labels", "chosen")["batch"]["ids"]
    job.answered()[:4].to_csv(job.sheet, index=False)
    with opened(job, killed=True) as page:
        assert page.answer(5) == ids[4:9]
        assert "Another run is working" in job.run().stderr
        page.post("answer", page.get("row", id=ids[0]).json, skip=True)  # the filled sheet must not answer it again
    advice = job.advise(12)
    assert (advice["labeled"], advice["drawn"], advice["skipped"]) == (20, 8, 1) and advice["batch"]["ids"][:3] == ids[
        9:
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("goal", "meanwhile"), [("count", 30), ("classify", 1), ("classify", 7), ("find", 7)])
def test_answers_during_a_refit_keep_the_books_straight(tmp_path, goal, meanwhile):
    job = Job(tmp_path, rows=400)
    with opened(job, goal=goal, first_labels="chosen", positive="dog" if goal == "find" else None) as page:
        page.refit()
        while page.state["labeled"] < 48:
            page.answer()
            page.refit(meanwhile)
        n = page.state["labeled"] - 12
    advice, history = job.advise(4), history_in(job.out)
    asked = {row for batch, _ in history.rounds for row in batch.rows}
    assert not history.passes and asked >= answers_in(history).keys()
    assert not any("unaccounted" in warning for warning in advice["warnings"])
    if goal == "count":
        low, high = advice["classes"][0]["count"]["interval"]
        assert advice["drawn"] >= n - 2 and high - low < 50
        assert abs(200 - (low + high) / 2) < high - low  # one 90% range misses one time in ten, but not by this much
    elif goal == "classify":
        assert n / 4 <= advice["drawn"] <= n / 2


@pytest.mark.slow
def test_rows_drawn_before_the_first_fit_count_and_their_skips_widen_the_range(tmp_path):
    def width():
        return np.ptp(page.refit()["classes"][0]["count"]["interval"])

    with opened(Job(tmp_path, rows=400, apart=6.0), goal="count", first_labels="chosen") as page:
        page.answer(10)
        page.refit(meanwhile=10)
        assert page.refit()["drawn"] == 20
        page.post("answer", row := page.state["row"], skip=True)
        page.answer(10)
        wide = width()
        assert "unaccounted" in page.state["progress"]["warnings"][0]
        page.post("answer", page.get("row", id=row["id"]).json, names=[page.truth[row["id"]]])
        assert width() < wide and page.refit()["drawn"] == 31 and not page.state["progress"]["warnings"]


@pytest.mark.slow
def test_every_output_has_the_last_answer(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        page.refit()
        [first] = page.answer()
        assert exported(page).loc[first, ["pet", "label_source"]].tolist() == [job.truth[first], Source.ANSWER]
        assert "13 labeled" in page.get("report").text
    assert read_csv(job.out / "predictions.csv").set_index("tag")["your_label"][first] == job.truth[first]
    with opened(job) as page:  # and is stopped before it has fitted anything
        [second] = page.answer()
    assert read_csv(job.out / "predictions.csv").set_index("tag")["your_label"][second] == job.truth[second]
    report = (job.out / "report.html").read_text("utf-8")
    assert "14 labeled" in report and "The figures rest on the 12 labels" in report


@pytest.mark.slow
def test_the_guess_is_withheld_on_drawn_rows(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        batch = page.refit()["batch"]
        drawn, chosen = (np.array(batch["ids"])[np.equal(batch["drawn"], flag)] for flag in (True, False))
        for path in ("guess", "reasons"):
            assert {page.get(path, id=id_, name="cat").status_code for id_ in drawn} == {409}
        assert page.get("guess", id=chosen[0]).json[0]["probability"] >= 0.5
        rows = page.get("predictions", n=120).json["rows"]
        assert {row["id"] for row in rows if row["prediction"] is row["probability"] is None} == set(drawn)
        assert set(exported(page).query("pet == '' and label_probability == ''").index) == set(drawn)
        assert set(read_csv(job.out / "predictions.csv").query("prediction == '' and p_cat == ''")["tag"]) == set(drawn)
        by_class = {*page.ids("predictions", name="cat"), *page.ids("predictions", name="dog")}
        assert by_class == job.truth.keys() - set(drawn) and "probability" not in json.dumps(page.state["row"])


@pytest.mark.slow
def test_the_lists_and_the_reasons(tmp_path):
    job = Job(tmp_path, labeled=60, apart=6.0)
    job.table.loc[4, "pet"] = "dog"
    with opened(job) as page:
        page.refit()
        [doubt] = page.get("doubts").json["rows"]
        assert doubt["id"] == "00104" and "suggests 'cat'" in doubt["why"]
        page.post("answer", doubt, names=["dog"])  # insisted on
        assert page.get("doubts").json["total"] == 0
        assert [row["id"] for row in page.get("answers", text="00104", name="dog").json["rows"]] == ["00104"]
        assert page.get("answers", text="00104", name="cat").json["total"] == 0

        wanted = {"name": "dog", "only": "unlabeled", "order": "surest"}
        rows, stored = page.get("predictions", **wanted).json["rows"], read_csv(job.out / "predictions.csv")
        assert sorted(rows, key=lambda row: -row["probability"]) == rows
        expected = stored.query("prediction == 'dog' and your_label == ''")["tag"].tolist()
        assert exported(page, list="predictions", **wanted).index.tolist() == expected
        reasons = page.get("reasons", id=rows[0]["id"], name="dog").json
        assert reasons["columns"][0]["name"] == "size" and reasons["columns"][0]["effect"] > 0
        assert [row["said"]["label"] for row in reasons["similar"]] == ["dog"] * 3


@pytest.mark.slow
def test_a_new_tag_is_unknown_on_earlier_rows_until_they_are_asked_again(tmp_path):
    job = Job(tmp_path, classes=("cat", "dog;loud"), rows=40)
    with opened(job, killed=True, tags=";") as page:
        page.answer(2)
        page.refit(meanwhile=2)
        assert ";" in page.change("classes", names=["a;b"]).text
        page.change("classes", names=["old"])
        job.truth["00100"] = "cat;old"
        assert not page.get("row", id=page.state["last"]["id"]).json["said"]["whole"]
        for _ in range(5):
            page.refit()
            page.answer(8)
        assert page.state["row"] is None
    advice = job.advise()
    assert (advice["labeled"], advice["disagreements"]) == (40, []) and job.labels() == job.truth
    assert Counter(read_csv(job.out / "predictions.csv")["prediction"])["dog;loud"] >= 15


def test_only_the_images_of_the_data_are_served(tmp_path):
    job = Job(tmp_path, rows=12, labeled=2)
    job.table["photo"] = [f"{i}.tiff" for i in range(12)]
    Image.new("RGB", (3200, 8), "red").save(tmp_path / "0.tiff")
    (tmp_path / "1.tiff").write_text("private words")
    with opened(job) as page:
        shown = Image.open(io.BytesIO(page.get("image", id="00100", column="photo").data))
        assert (shown.format, shown.size) == ("JPEG", (1600, 4))
        others = [page.get("image", id=id_, column="photo") for id_ in ("00101", "00102", "../pets.csv")]
        assert [reply.status_code for reply in others] == [400, 404, 404] and "private" not in others[0].text


def test_a_failing_model_does_not_stop_the_labeling(tmp_path):
    with opened(Job(tmp_path), model="gausian") as page:
        page.parts.updater.refit()
        assert "--model must be" in page.state["problems"][0] and len(page.answer(3)) == 3


@pytest.mark.slow
def test_a_worker_reports_failures_and_is_replaced_when_it_dies():
    with contextlib.closing(Worker(int, work)) as worker:
        assert (worker("1"), worker.step) == (1, "at 1")
        for order, message in (("x", "invalid literal"), (None, "TypeError"), ("die", "was stopped")):
            with pytest.raises(ValueError, match=message):
                worker(order)
        assert worker("2") == 2


def test_a_taken_port_and_a_locked_folder_are_named(tmp_path):
    job = Job(tmp_path)
    job.table.to_csv(job.path, index=False)
    arguments = ["label", *job.arguments[1:], "--no-browser"]
    with listen(0).socket as taken:
        assert taken.family == socket.AF_INET and taken.getsockname()[0] == "127.0.0.1"
        result = run(*arguments, "--port", port := taken.getsockname()[1])
    assert result.exit_code == 1 and f"Port {port} is taken" in result.stderr and not job.out.exists()
    with files.locked(job.out, job.path):
        result = run(*arguments, "--json")
    first, second = map(json.loads, result.stdout.splitlines())
    assert first["address"].startswith("http://127.0.0.1:") and "Another run is working in" in second["error"]
    assert result.exit_code == 1


def test_the_secret_reaches_the_browser_in_a_private_file(tmp_path, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda address: None)
    with serve.in_browser("http://127.0.0.1:1/secret/", tmp_path):
        [path] = tmp_path.iterdir()
        assert "url=http://127.0.0.1:1/secret/" in path.read_text() and not stat.S_IMODE(path.stat().st_mode) & 0o077
    assert not path.exists()
