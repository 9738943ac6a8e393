"""A review goes from RIS to RIS, and loses no reference and no line."""

import io
import json

import pytest
import rispy

from ssl_prob.app import opening
from ssl_prob.app.dataset.reading import read_dataset
from ssl_prob.app.export import export_bytes, usual_suffix
from ssl_prob.app.options import Options
from ssl_prob.labels.types import CLASS
from ssl_prob.loop.events import Answered
from tests.labeling import read_csv, run

# The second reference has no closing line, nor has the last.
PAPERS = """\
Provider: a database

1.
TY  - JOUR
AU  - Ångström, A.
TI  - Cats and
  their naps
AU  - Bell, B.
AB  - First part.
AB  - Second part.
ZZ  - an unknown tag
DO  - 10.1/a
DO  - 10.1/b
UR  - http://a.example/?x=1;y=2
KW  - ssl-prob label: out
sleep
ER  -

TY  - BOOK
T1  - Dogs
N2\xa0\xa0\u2013 On dogs.
DO  - 10.1/c
N1  - <p>ASReview_irrelevant</p>
TY  - JOUR
TI  -Eels
DO  - 10.1/d
KW  - ssl-prob prediction: out
N1  - ssl-prob source: model, probability 0.9000
"""


def saved(tmp_path, text=PAPERS, name="papers.ris", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


def exported(path, events=(), suffix=".ris", **options):
    job = opening.Job(path, path.with_name(f"{path.stem}_advice"), Options(**options))
    with opening.opened(job, lambda step: None) as (log, work):
        return export_bytes(work.job, work.data, log.history.after(events), None, suffix).decode()


@pytest.mark.parametrize(
    "name, newline, encoding",
    [("a.ris", "\n", "utf-8"), ("a.RIS", "\r\n", "utf-8-sig"), ("a.txt", "\r", "utf-8"), ("a.txt", "\n", "utf-16")],
)
def test_the_title_and_the_abstract_are_the_texts(tmp_path, name, newline, encoding):
    path = saved(tmp_path, PAPERS.replace("\n", newline), name, encoding)
    data = read_dataset(path, Options(encoding=None if "8" in encoding else encoding))
    assert data.X.to_dict("list") == {
        "title": ["Cats and their naps", "Dogs", "Eels"],
        "abstract": ["First part. Second part.", "On dogs.", ""],
    }
    assert data.X.attrs["text"] == ["title", "abstract"]
    assert data.labels == {"1": "out", "2": "irrelevant"}
    assert usual_suffix(path) == ".ris"


def test_other_fields_can_be_named_and_hold_no_decision(tmp_path):
    data = read_dataset(saved(tmp_path), Options("keep", id="doi", text=["title", "keywords"]))
    assert data.X["keywords"].to_dict() == {"10.1/a; 10.1/b": "sleep", "10.1/c": "", "10.1/d": ""}
    assert (data.label_column, len(data.labels)) == ("keep", 2)


def test_every_line_comes_back_with_the_new_decision(tmp_path):
    answers = [Answered("1", {CLASS: "in"}, second_look=True, note="see\nTY  - table 2"), Answered("3", {CLASS: "in"})]
    text = exported(saved(tmp_path), answers, classes=["in"])
    own = [line for line in PAPERS.splitlines()[3:] if line and "ssl-prob" not in line and line != "ER  -"]
    kept = [line for line in text.splitlines() if line and "ssl-prob" not in line and line != "ER  - "]
    assert kept == ["KW  - sleep" if line == "sleep" else line for line in own]
    entries = rispy.loads(text)
    assert [entry["keywords"] for entry in entries] == [
        ["sleep", "ssl-prob label: in"],
        ["ssl-prob label: irrelevant"],
        ["ssl-prob label: in"],
    ]
    assert entries[0]["notes"] == ["ssl-prob source: answer", "ssl-prob note: see TY - table 2"]
    assert read_dataset(saved(tmp_path, text, "again.ris"), Options()).labels == {
        "1": "in",
        "2": "irrelevant",
        "3": "in",
    }


def test_a_table_has_every_field(tmp_path):
    first = read_csv(io.StringIO(exported(saved(tmp_path), suffix=".csv"))).iloc[0]
    assert first[["authors", "ZZ", "label"]].tolist() == ["Ångström, A.; Bell, B.", "an unknown tag", "out"]


def test_a_table_with_tags_becomes_a_bibliography(tmp_path):
    table = "Title,Authors,shelf,kind\nCats,Ann; Bo,7,a;b\nDogs,Cy,8,none\nEels,,9,b\nFish,,2,\n"
    text = exported(saved(tmp_path, table, "a.csv"), label="kind", text=["Title"], tags=";")
    assert rispy.loads(text)[0] == {
        "type_of_reference": "JOUR",
        "title": "Cats",
        "authors": ["Ann", "Bo"],
        "notes": ["shelf: 7", "ssl-prob source: file"],
        "keywords": ["ssl-prob label: a", "ssl-prob label: b"],
    }
    assert read_dataset(saved(tmp_path, text), Options(tags=";")).labels == {"1": "a;b", "2": "none", "3": "b"}


@pytest.mark.parametrize(
    "text, cause",
    [
        ("title,label\nCats,in\n", "holds no reference"),
        ("TY  - JOUR\nTI  - Cats\nER  - \nTI  - Dogs\nER  - \n", "line 4: 'TI  - Dogs' belongs to no reference"),
        ("TY  - JOUR\nAU  - Ann\nER  - \n", "no title or abstract"),
    ],
)
def test_a_file_that_would_lose_a_reference_is_refused(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_dataset(saved(tmp_path, text), Options())


def test_a_review_from_ris_to_ris(tmp_path):
    topics = ["cats purr and nap", "bonds yield and mature"]
    references = [f"TY  - JOUR\nTI  - How {topics[i % 2]}, part {i}\nER  - \n" for i in range(40)]
    path, folder = saved(tmp_path, "".join(references)), tmp_path / "papers_advice"
    assert run("advise", path, "--class", "in", "--class", "out", "--model", "logistic", "--next", 12).exit_code == 0
    sheet = read_csv(folder / "to_label.csv")
    sheet["label"] = ["in" if "cats" in title else "out" for title in sheet["title"]]
    sheet.to_csv(folder / "to_label.csv", index=False)
    assert run("export", folder, "--out", tmp_path / "in.ris", "--only", "in").exit_code == 0
    entries = rispy.load(tmp_path / "in.ris")
    assert [entry["title"] for entry in entries] == [f"How {topics[0]}, part {i}" for i in range(0, 40, 2)]
    assert sum(entry["keywords"] == ["ssl-prob label: in"] for entry in entries) == (sheet["label"] == "in").sum()
    assert run("advise", path, "--model", "logistic", "--next", 0).exit_code == 0
    predictions = json.loads(run("predict", folder, tmp_path / "in.ris", "--json").stdout)["predictions"]
    assert [line["prediction"] for line in predictions] == ["in"] * 20
