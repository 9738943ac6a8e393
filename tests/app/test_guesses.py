"""What the user already has: columns of guesses, other people, and what the classes mean."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.labeling import Job, Project, history_in, read_csv, run
from tests.serving import opened

MARK = "**"  # round each guess, so that a guess can be told from a class wherever it shows


def guessed(root, labeled=0, rows=400, model="auto"):
    """The column llm has every cat right, and takes 40% of the dogs for cats."""
    job = Job(root, labeled=labeled, rows=rows, apart=2.5, model=model)
    names = np.where(np.arange(rows) % 10 < 4, "cat", list(job.truth.values()))
    job.table["llm"] = [f"{MARK}{name.upper()}{MARK}" if i % 7 == 0 else name for i, name in enumerate(names)]
    return job


def text_of(result):
    return " ".join(result.output.split())


@pytest.mark.slow
def test_from_guesses_alone_to_the_comparison(tmp_path):
    job = guessed(tmp_path)
    job.table.loc[5, "llm"] = "As an AI model I cannot say"
    job.table = job.table.drop(columns="pet")
    first = job.advise(100, "--guess", "llm", "--goal", "count")
    assert [each["name"] for each in first["classes"]] == ["cat", "dog"] and first["labeled"] == 0 and first["model"]
    assert "Nothing is verified" in first["comparison"] and first["sources"][0]["accuracy"]["interval"] == [0, 1]
    assert any("As an AI model" in warning and "--class" in warning for warning in first["warnings"])
    assert list(read_csv(job.sheet)) == ["tag", "pet", "size", "mass"]
    predictions = read_csv(job.out / "predictions.csv").set_index("tag")["prediction"]
    assert set(predictions[first["batch"]["ids"]]) == {""} and (predictions != "").sum() == 300
    assert MARK not in (job.out / "report.html").read_text("utf-8")

    job.answer()
    advice = job.advise(4)
    [source] = advice["sources"]
    assert source["accuracy"]["interval"][0] < 0.8 < source["accuracy"]["interval"][1] < 0.92
    assert [(each["true"], each["guess"]) for each in source["confusions"]] == [("dog", "cat")]
    printed = text_of(job.run("--next", 4))
    assert printed.index(advice["comparison"]) < printed.index("How many rows") and "'cat' for 'dog'" in printed
    report = (job.out / "report.html").read_text("utf-8")
    assert report.index("Alone,") < report.index("How many rows") and "add --twice 0.2" in report

    with_guesses = run("predict", job.out, job.path)
    stored = read_csv(job.out / "predictions.csv")
    shown = stored["prediction"] != ""
    assert read_csv(io.StringIO(with_guesses.stdout))["p_dog"][shown].equals(stored["p_dog"][shown])
    job.table.drop(columns="llm").to_csv(bare := tmp_path / "bare.csv", index=False)
    without = run("predict", job.out, bare)
    assert "without those guesses" in without.stderr
    assert np.mean(read_csv(io.StringIO(without.stdout))["prediction"] == list(job.truth.values())) > 0.8
    assert run("export", job.out, "--out", out := tmp_path / "done.csv").exit_code == 0
    assert read_csv(out)["llm"].equals(read_csv(job.path)["llm"])


@pytest.mark.slow
def test_a_file_of_nothing_but_guesses(tmp_path):
    job = guessed(tmp_path, rows=60)
    job.table = job.table.assign(rule=np.where(job.table["size"] > 1.5, "dog", "")).drop(columns=["size", "mass"])
    advice = job.advise(4, "--guess", "llm", "--guess", "rule")
    assert [source["name"] for source in advice["sources"]] == ["llm", "rule"]
    assert len(read_csv(io.StringIO(run("predict", job.out, job.path).stdout))) == 60


@pytest.mark.slow
def test_the_page_never_shows_a_guess(tmp_path):
    job = guessed(tmp_path, rows=140)
    job.table["llm"] = MARK + job.table["llm"].str.strip("*") + MARK
    with opened(job, model="auto", guesses=["llm"], classes=["cat", "dog"]) as page:
        assert "Nothing is verified" in page.refit()["comparison"]
        page.answer(25)
        page.refit()
        state = page.state
        assert state["progress"]["guesses"]["table"][1][0] == "llm"
        [drawn, *_] = [row["id"] for row in page.get("predictions", n=140).json["rows"] if row["withheld"]]
        assert page.get("guess", id=drawn).status_code == page.get("reasons", id=drawn, name="cat").status_code == 409
        assert page.ids("predictions", text=MARK) == [] == page.ids("predictions", text="llm:")
        assert not {drawn} & {*page.ids("predictions", name="cat"), *page.ids("predictions", name="dog")}
        other = page.ids("predictions", name="dog", only="unlabeled")[0]
        replies = [page.get(path, id=drawn, n=140) for path in ("state", "row", "answers", "predictions", "report")]
        for reply in (*replies, page.get("reasons", id=other, name="dog")):
            assert reply.status_code == 200 and MARK not in reply.text
        assert "has classes already" in page.change("numeric").text


def test_the_guesses_classes_can_be_changed_and_go_with_their_column(tmp_path):
    project = Project(tmp_path, labels=())
    table = read_csv(project.path).assign(llm=["cat", "Dog", "lynx", "cat", "dog", "dog", "", "lynx"])
    project.write(table)
    project.round(guesses=["llm"])
    assert project.history.classes == ("cat", "dog", "lynx") and not project.history.options["ordered"]
    assert run("classes", project.out, "--rename", "lynx", "cat").exit_code == 0
    project.round(["00001"])
    assert project.history.classes == ("cat", "dog") and project.data.X["llm"].tolist() == table["llm"].tolist()
    project.fill("dog")
    project.round(use=["llm"])
    assert project.history.classes == ("dog",) and "llm" in project.data.content


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--guess", "pet"], "need a column of their own"),
        (["--guess", "llm", "--group", "llm"], "need a column of their own"),
        (["--guess", "gpt"], "no column 'gpt'"),
        (["--guess", "llm", "--ignore", "llm"], "both name 'llm'"),
        (["--guess", "llm", "--numeric"], "--guess is for guesses of a class"),
        (["--guess", "size"], "The guesses"),
        (["--twice", "20"], "a share from 0 to 1"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(tmp_path, options, cause):
    result = guessed(tmp_path, rows=40).run(*options)
    assert result.exit_code and cause in text_of(result)


@pytest.mark.parametrize("is_exact", [False, True])
def test_a_column_that_is_nearly_the_label_suggests_guess(tmp_path, is_exact):
    job = guessed(tmp_path, labeled=40, rows=80, model="logistic")
    job.table["llm"] = list(job.truth.values()) if is_exact else job.table["llm"].str.strip("*")
    job.table["coat"] = np.where(np.arange(80) % 3, "cat", "dog")
    warnings = " ".join(job.advise(0)["warnings"])
    assert "--guess 'llm'" in warnings and "'coat'" not in warnings


def answered_by_ann(root):
    project = Project(root, ids=[f"r{i}" for i in range(8)], labels=())
    project.round(["r0", "r1", "r2", "r3"], classes=["cat", "dog"])
    project.fill("cat", "dog", "cat", "dog")
    project.round(by="Ann", twice=1.0)
    return project, project.out / "second_opinion.csv"


def test_the_second_sheet_hides_the_first_answer_and_needs_another_name(tmp_path):
    project, sheet = answered_by_ann(tmp_path)
    table = read_csv(sheet)
    assert list(table) == ["tag", "pet", "answered by", "x"] and list(table["tag"]) == ["r0", "r1", "r2", "r3"]
    assert "cat" not in sheet.read_text() and "Ann" not in sheet.read_text()
    project.fill("cat", "cat", "?", "", sheet=sheet)
    with pytest.raises(ValueError, match="row 2: a second answer needs a name"):
        project.round()
    with pytest.raises(ValueError, match="row 3: ann gave the first answer too"):
        project.round(by="ann")
    project.fill("cat", "cat", "?", "", sheet=sheet, **{"answered by": "Bob"})
    project.round(by="Ann")
    assert list(project.history.disagreements()) == ["r1"] and project.history.is_labeled("r2")
    assert list(read_csv(sheet)["tag"]) == ["r3"]
    project.round(twice=0.0)
    assert not sheet.exists()


@pytest.mark.slow
def test_the_report_has_each_persons_figures(tmp_path):
    job = Job(tmp_path, labeled=0, rows=200)
    job.advise(80, "--class", "cat", "--class", "dog", "--goal", "count")
    job.answer()
    advice = job.advise(0, "--by", "Ann", "--twice", 0.5)
    assert advice["people"] is None and "as given" in advice["reliability"] and 25 < advice["twice"]["due"] < 55
    assert "Give second_opinion.csv to someone else" in text_of(job.run("--next", 0))
    sheet = read_csv(job.out / "second_opinion.csv")
    answers = sheet["tag"].map(job.truth)
    answers[:5] = answers[:5].map({"cat": "dog", "dog": "cat"})
    sheet.assign(pet=answers, **{"answered by": "<b>Bob"}).to_csv(job.out / "second_opinion.bob.csv", index=False)
    advice = job.advise(0)
    assert advice["agreement"] == pytest.approx(1 - 5 / len(sheet)) and advice["twice"]["due"] == 0
    assert [(each["name"], each["answers"]) for each in advice["people"]] == [
        ("Ann", len(sheet)),
        ("<b>Bob", len(sheet)),
    ]
    report = (job.out / "report.html").read_text("utf-8")
    assert "<td>&lt;b&gt;Bob</td>" in report and "<b>Bob" not in report and advice["reliability"] in report


def test_the_page_asks_another_person_without_showing_the_first_answer(tmp_path):
    job = Job(tmp_path, labeled=0)
    with opened(job, by="Ann", classes=["cat", "dog"], twice=1.0) as page:
        row = page.state["row"]
        page.post("answer", row, names=[job.truth[row["id"]]], note="a private remark")
        ids = [row["id"], *page.answer(7)]
        assert page.state["row"]["id"] not in ids
    for name in ("ann", ""):
        with opened(job, by=name) as page:
            assert page.state["row"]["id"] not in ids
    with opened(job, by="Bob") as page:
        page.refit()
        row = page.state["row"]
        assert row["id"] == ids[0] and row["said"]["second"] and row["said"]["label"] is None
        assert page.ids("answers") == [] == page.ids("predictions", text="private")
        assert page.get("guess", id=ids[0]).status_code == 409
        assert not set(ids) & {*page.ids("predictions", name="cat"), *page.ids("predictions", name="dog")}
        listed = [each for each in page.get("predictions", n=120).json["rows"] if each["id"] in ids]
        assert not any(each["yours"] or each["prediction"] for each in listed) and "private" not in json.dumps(listed)
        wrong = "cat" if job.truth[ids[0]] == "dog" else "dog"
        for _ in range(2):  # a repeated request does no harm
            state = page.post("answer", row, names=[wrong]).json
        assert state["row"]["id"] == ids[1]
        assert page.change("undo", was=state["last"]["said"]).json["row"] == row
        state = page.post("answer", row, names=[wrong]).json
        assert page.post("answer", state["row"], skip=True).json["labeled"] == 8
        assert page.answer(6) == ids[2:] and page.state["row"]["id"] not in ids
        page.refit()
        assert [line[0] for line in page.state["progress"]["people"]["table"]] == ["Person", "Ann", "Bob"]
    history = history_in(job.out)
    assert list(history.disagreements()) == ids[:1] and not any(map(history.is_settled, ids))


def test_a_class_is_described_by_the_command_and_on_the_page(tmp_path):
    job = Job(tmp_path)
    with opened(job) as page:
        state = page.change("describe", old="cat", text=" purrs,\n and <b>hunts</b>").json
        assert [each["description"] for each in state["classes"]] == ["purrs, and <b>hunts</b>", ""]
        assert page.change("describe", old="fox", text="sly").status_code == 400
        assert page.change("describe", old="cat", text="long " * 200).status_code == 400
    assert "dog: barks" in run("classes", job.out, "--describe", "DOG", "barks").stdout
    assert "not one of the classes" in run("classes", job.out, "--describe", "fox", "sly").output
    assert run("classes", job.out, "--rename", "dog", "hound").exit_code == 0
    assert run("classes", job.out, "--describe", "cat", "").exit_code == 0
    assert history_in(job.out).descriptions == {"hound": "barks"}


ENCODER = """
import numpy as np

WORDS = [("cat", "purr", "whiskers"), ("dog", "bark", "fetch"), ("today",), ("garden",)]

def topics(texts):
    counts = np.array([[sum(word in text for word in words) for words in WORDS] for text in texts], float)
    return counts + 0.05 * np.array([np.random.default_rng(list(text.encode())).normal(size=4) for text in texts])
"""


@pytest.mark.slow
def test_every_view_copes_with_a_fit_from_the_names_alone(tmp_path):
    job = Job(tmp_path, labeled=0, rows=80, model="auto")
    words = {"cat": ["purr", "whiskers"], "dog": ["bark", "fetch"]}
    texts = [f"note {i} {words[name][i // 2 % 2]} {'today' * (i % 3)}" for i, name in enumerate(job.truth.values())]
    job.table = pd.DataFrame({"tag": list(job.truth), "text": texts, "pet": ""})
    (path := tmp_path / "own.py").write_text(ENCODER)
    encoder = f"{path}:topics"
    with opened(job, model="auto", text=["text"], classes=["cat", "dog"], encoder=encoder) as page:
        assert page.change("describe", old="cat", text="has whiskers").status_code == 200
        advice = page.refit()
        assert (
            advice["model"] and not advice["labeled"] and page.state["progress"]["answer"]["short"] == "Cannot tell yet"
        )
        cats = page.ids("predictions", name="cat")
        assert len(cats) > 25 and {job.truth[id_] for id_ in cats} == {"cat"}
        for path in ("guess", "reasons", "doubts", "answers", "report", "export"):
            assert page.get(path, id=cats[0], name="cat").status_code == 200
    assert "Cannot tell yet" in text_of(job.run("--encoder", encoder))
