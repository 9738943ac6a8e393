"""`advise --tags`: several tags in a cell."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from ssl_prob.app.dataset.label_column import read_label_column
from ssl_prob.app.options import Options
from ssl_prob.features.cells import Names
from ssl_prob.labels.types import TagType, contradicts
from tests.labeling import Job, read_csv, run

TAGS = "corn", "grain", "wheat"


def parsed(cell):
    return TagType().parsed(cell, TAGS, Names(TAGS))


class Stories(Job):
    """Each tag shifts a column of its own."""

    def __init__(self, root, labeled=30, tags=TAGS, separator=";"):
        super().__init__(root, model="logistic")
        rng, self.separator = np.random.default_rng(0), separator
        self.has = pd.DataFrame(rng.random((120, 3)) < [0.3, 0.5, 0.3], list(self.truth), TAGS)
        self.table = pd.DataFrame(rng.normal(size=(120, 3)) + 5 * self.has.to_numpy(), columns=list("xyz"))
        self.knowing(tags)
        self.table = self.table.assign(
            tag=list(self.truth), pet=[*self.truth.values()][:labeled] + [""] * (120 - labeled)
        )

    def knowing(self, tags):
        cells = {id_: self.separator.join(t for t in tags if row[t]) for id_, row in self.has.iterrows()}
        self.truth = {id_: cell or "none" for id_, cell in cells.items()}

    def advise(self, n=10, *options):
        return super().advise(n, "--tags", self.separator, *options)

    def fill(self, *answers):
        sheet = read_csv(self.sheet)
        sheet.assign(pet=[*answers, *[""] * (len(sheet) - len(answers))]).to_csv(self.sheet, index=False)
        return sheet["tag"].tolist()


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("Grain ; corn;", "corn;grain"),
        ('["wheat", "corn"]', "corn;wheat"),
        ("None", "none"),
        ("-", "none"),
        ("[]", "none"),
        ("?wheat; corn", "corn;?wheat"),
        ("?wheat", "none;?wheat"),
        ("corn;?", "corn;?grain;?wheat"),
        ("?", None),
        (";", None),
        ("corn;weat", None),
    ],
)
def test_a_cell_has_one_spelling(cell, label):
    assert (parsed(cell) and TagType().spelled(parsed(cell), TAGS)) == label


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        ("corn;?wheat", "corn;wheat", "corn;wheat"),
        ("corn;?wheat", "corn", "corn"),
        ("corn;?", "wheat;?", "corn;wheat;?"),
        ("corn;?", "none;?corn;?grain", "corn;?grain"),
        ("corn;?wheat", "wheat", None),
        ("corn", "none", None),
    ],
)
def test_labels_add_up_or_contradict_each_other(one, other, both):
    assert contradicts(parsed(one), parsed(other)) == (both is None)
    assert both is None or parsed(one) | parsed(other) == parsed(both)


def test_the_label_column_is_checked_as_one_of_classes_is():
    notes, cells = [], ["grain;corn", "grain", "Grain", "garin", "grain,corn", "TBD", "", "?", "corn"]
    cells, options = pd.Series(cells, range(2, 11)), Options(tags=";")
    with pytest.raises(ValueError, match="'TBD' may be a tag"):
        read_label_column(cells, options, notes)
    labels = read_label_column(cells, options._replace(missing_label=["TBD"]), notes)
    assert labels.dropna().tolist() == ["corn;grain", "grain", "grain", "garin", "grain,corn", "corn"]
    for part in ("'Grain' is read as 'grain'", "Row 5 is the only one with the tag 'garin'", "'grain,corn'"):
        assert part in " ".join(notes)
    read_label_column(pd.Series(['["a"]', "[]"]), options, notes)
    assert "--missing-label='[]'" in notes[-1]
    with pytest.raises(ValueError, match="101 tags"):
        read_label_column(pd.Series([f"t{i}" for i in range(101)]), options, notes)


@pytest.mark.slow
@pytest.mark.parametrize("separator", [";", ","])
def test_rounds_give_figures_and_predictions_for_each_tag(tmp_path, separator):
    job = Stories(tmp_path, separator=separator)
    job.advise(30, "--first-labels", "random")
    job.answer()
    advice = Job.advise(job)  # the folder remembers --tags
    assert (advice["tags"], advice["labeled"], advice["new_answers"]) == (separator, 60, 30)
    for entry, tag in zip(advice["classes"], TAGS, strict=True):
        low, high = entry["count"]["interval"]
        assert entry["name"] == tag and low <= job.has[tag].sum() <= high
        assert entry["precision"]["estimate"] > 0.8 < entry["recall"]["estimate"]
    predictions = read_csv(job.out / "predictions.csv").set_index("tag")
    assert list(predictions)[:4] == ["prediction", "p_corn", "p_grain", "p_wheat"]
    assert (predictions["prediction"] == pd.Series(job.truth)).mean() > 0.9 and job.predicts_as_stored()
    assert job.labels().items() <= job.truth.items()
    assert "wheat" in job.run().stdout and "wheat" in (job.out / "report.html").read_text("utf-8")
    piped = read_csv(io.StringIO(run("predict", job.out, job.path, "--tags", "|").stdout))
    assert "corn|grain" in set(piped["prediction"])


@pytest.mark.slow
def test_the_first_answers_name_the_tags_and_a_slip_is_reported(tmp_path):
    job = Stories(tmp_path, labeled=0)
    job.advise(6, "--goal", "count")
    [first, *_] = job.fill("none")
    assert job.advise(6)["labeled"] == 1
    ids = job.fill("grain; corn", "grain", "garin;corn")
    result = job.run()
    assert result.exit_code == 1 and "row 4: 'garin' is not one of the tags ('corn', 'grain')" in result.stderr
    assert job.labels() == {first: "none", ids[0]: "corn;grain", ids[1]: "grain"}


@pytest.mark.slow
def test_a_later_tag_is_unknown_on_earlier_rows_until_they_are_answered_again(tmp_path):
    job = Stories(tmp_path, tags=TAGS[:2])
    job.advise()
    job.answer()
    job.advise()
    advice = job.advise(120, "--class", "wheat")
    assert (advice["labeled"], advice["partly_labeled"], advice["corrected"]) == (0, 40, 0)
    assert all(label.endswith(";?wheat") for label in job.labels().values())
    assert ["is new" in warning for warning in advice["warnings"]].count(True) == 1
    assert not any("has changed" in warning for warning in advice["warnings"] + job.advise(120)["warnings"])
    assert dict(read_csv(job.sheet).query("`label so far` != ''")[["tag", "label so far"]].values) == job.labels()
    job.knowing(TAGS)
    job.answer()
    advice = job.advise()
    assert (advice["labeled"], advice["disagreements"], job.labels()) == (120, [], job.truth)
    assert [entry["count"]["estimate"] for entry in advice["classes"]] == pytest.approx(job.has.sum().tolist())


@pytest.mark.slow
def test_labels_csv_can_settle_a_later_tag(tmp_path):
    job = Stories(tmp_path, tags=TAGS[:2])
    job.advise()
    job.answer()
    job.advise(10, "--class", "wheat")
    labels = job.out / "labels.csv"
    labels.write_text(labels.read_text().replace(";?wheat", ""))
    assert job.advise()["labeled"] == job.advise()["labeled"] == 40


@pytest.mark.slow
def test_a_slip_in_the_file_leaves_no_trace_once_it_is_mended(tmp_path):
    job = Stories(tmp_path)
    job.advise()
    job.answer()
    job.advise()
    job.table.loc[0, "pet"] = "weat"
    assert job.advise()["partly_labeled"] == 10
    job.table.loc[0, "pet"] = "wheat"
    advice = job.advise()
    assert advice["labeled"] == 40 and [entry["name"] for entry in advice["classes"]] == list(TAGS)
    assert "cannot be a tag" in job.run("--class", "oat;rye").stderr


@pytest.mark.slow
def test_a_row_that_someone_cannot_finish_is_not_asked_for_again(tmp_path):
    job = Stories(tmp_path)
    job.advise()
    [row, *_] = job.fill("corn;?wheat")
    advice = job.advise(120)
    assert (advice["partly_labeled"], advice["skipped"]) == (1, 1) and row not in advice["batch"]["ids"]


@pytest.mark.slow
def test_a_wrong_tag_gets_a_second_look(tmp_path):
    job = Stories(tmp_path, labeled=100)
    row = job.table["y"][:100].idxmax()
    id_ = job.table["tag"][row]
    job.table.loc[row, "pet"] = job.truth[id_].replace("grain", "none")
    doubt = job.advise(4, "--first-labels", "random")["doubtful"][0]
    assert (doubt["id"], doubt["tag"], doubt["suggested"]) == (id_, "grain", job.truth[id_])
    look = read_csv(job.out / "second_look.csv")
    look.assign(pet=look["tag"].map(job.truth)).to_csv(job.out / "second_look.csv", index=False)
    assert job.advise()["corrected"] == 1 and job.labels()[id_] == job.truth[id_]


@pytest.mark.slow
def test_a_search_for_one_tag(tmp_path):
    job = Stories(tmp_path)
    advice = job.advise(10, "--goal", "find", "--positive", "Wheat")
    assert job.has["wheat"][advice["batch"]["ids"]].all()
    job.answer()
    assert job.advise()["search"]["found"] == job.has["wheat"][:30].sum() + 10


@pytest.mark.slow
def test_tags_are_suggested_and_can_be_turned_on_until_there_are_answers(tmp_path):
    job = Stories(tmp_path)
    assert "add --tags ';'" in job.run().stderr
    assert "add --tags ';'" in " ".join(Job.advise(job, 4, "--missing-label", "none")["warnings"])
    assert [entry["name"] for entry in job.advise()["classes"]] == list(TAGS)
    job.answer()
    job.advise()
    for separator, message in (("", "were read with --tags ';'"), ("pet", "the mark between")):
        assert message in json.loads(job.run("--tags", separator, "--json").stdout)["error"]
