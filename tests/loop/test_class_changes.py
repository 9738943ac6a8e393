"""Rename, merge, split and remove, from Python, the command and the page's session."""

import json

import numpy as np
import pytest

import ssl_prob as sp
from tests.labeling import Job, Project, history_in, read_csv, run
from tests.serving import opened

pytestmark = pytest.mark.filterwarnings("ignore:No row is labeled:ssl_prob.FitWarning")

MODEL = sp.models.logistic()
N = 600
TRUTH = np.array(["fx", "other", "refund"], object)[np.random.default_rng(0).choice(3, N, p=[0.4, 0.35, 0.25])]
X = np.random.default_rng(1).normal(size=(N, 3)) + 2.0 * (TRUTH[:, None] == np.unique(TRUTH))
COARSE = np.where(TRUTH == "refund", "other", TRUTH)


def counted(labels=COARSE, n=100):
    loop = sp.Loop(X, None, model=MODEL, goal="count")
    rows = loop.ask(n)
    loop.tell(rows, labels[rows])
    return loop, rows


def holds(loop, name):
    _, low, high = loop.status().counts.loc[name]
    return low <= np.sum(name == TRUTH) <= high


def test_a_merge_counts_as_if_it_had_been_answered_so_and_can_be_undone():
    fine, coarse = counted(TRUTH)[0], counted()[0]
    before = fine.y
    fine.rename({"refund": "other"})
    assert fine.classes == ["fx", "other"] and fine.y.tolist() == coarse.y.tolist()
    np.testing.assert_allclose(fine.status().counts, coarse.status().counts)
    fine.undo_class_change()
    assert fine.y.tolist() == before.tolist() and fine.classes == ["fx", "other", "refund"]
    with pytest.raises(ValueError, match="No change of the classes"):
        fine.undo_class_change()


def test_after_a_split_the_drawn_rows_are_asked_again_and_the_counts_stay_true():
    loop, rows = counted()
    loop.split("other", "refund")
    vague = rows[COARSE[rows] == "other"]
    assert set(loop.y[vague]) == {sp.OneOf("other", "refund")} and not loop.status().stop
    assert all(holds(loop, name) for name in loop.classes) and loop.status().counts.loc["refund", "low"] == 0
    again = loop.ask(len(vague))
    assert again.tolist() == vague.tolist()
    loop.tell(again, TRUTH[again])
    np.testing.assert_allclose(loop.status().counts, counted(TRUTH)[0].status().counts)
    with pytest.raises(ValueError, match="Answers have used 'refund'"):
        loop.undo_class_change()


def test_a_class_that_was_added_in_place_of_a_split_is_noticed():
    loop, _ = counted(n=150)
    loop.add_class("refund")
    later = loop.ask(75)
    loop.tell(later, TRUTH[later])
    assert holds(loop, "refund") and holds(loop, "other") and "loop.split" in loop.status().notes[0]
    loop.split("other", "refund")
    assert loop.y[later].tolist() == TRUTH[later].tolist()
    again = loop.ask(int(np.sum(loop.y == sp.OneOf("other", "refund"))))
    loop.tell(again, TRUTH[again])
    assert holds(loop, "refund") and not loop.status().notes


def test_removing_a_class_withdraws_its_answers(tmp_path):
    loop, rows = counted(TRUTH)
    before = loop.status().counts.loc["fx", "estimate"]
    loop.remove_class("refund")
    loop.save(tmp_path / "loop.json")
    loop = sp.Loop.load(tmp_path / "loop.json", X)
    gone = rows[TRUTH[rows] == "refund"]
    assert loop.classes == ["fx", "other"] and set(loop.y[gone]) == {None}
    assert loop.status().counts.loc["fx", "low"] < before < loop.status().counts.loc["fx", "high"]
    assert loop.ask(len(gone)).tolist() == gone.tolist()
    loop.undo_class_change()
    assert loop.y[rows].tolist() == TRUTH[rows].tolist()


def test_tags_are_merged_split_and_removed():
    nan, y = np.nan, [["a"], ["b", "c"], [], {"a": 0}, *[None] * (N - 4)]
    for change, classes, expected in [
        (lambda loop: loop.rename({"a": "b"}), ["b", "c"], [[1, 0], [1, 1], [0, 0], [nan, nan]]),
        (lambda loop: loop.remove_class("b"), ["a", "c"], [[1, 0], [0, 1], [0, 0], [0, nan]]),
        (lambda loop: loop.split("a", "d"), [*"adbc"], [[nan, nan, 0, 0], [0, 0, 1, 1], [0] * 4, [0, 0, nan, nan]]),
    ]:
        loop = sp.Loop(X, y, model=MODEL)
        before = loop.y
        change(loop)
        assert loop.classes == classes
        np.testing.assert_array_equal(loop.y[:4], expected)
        loop.undo_class_change()
        np.testing.assert_array_equal(loop.y, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda loop: loop.rename({"fxx": "a"}), "'fxx' is not one of the classes"),
        (lambda loop: loop.rename({"fx": 3}), "mix text and numbers"),
        (lambda loop: loop.split("fx", "other"), "one of the classes already"),
        (lambda loop: loop.split("fx", " "), "needs a name"),
        (lambda loop: loop.remove_class("fx"), "The goal is about 'fx'"),
    ],
)
def test_a_bad_change_names_its_cause_and_changes_nothing(change, message):
    loop = sp.Loop(X, COARSE, positive="fx")
    before = loop.to_record()
    with pytest.raises(ValueError, match=message):
        change(loop)
    assert loop.to_record() == before


def test_a_forecast_of_the_labels_that_a_count_takes_is_right_in_scale():
    loop, _ = counted()
    forecast, before = loop.status().more_labels, loop.status().n_labeled
    assert f"about {forecast} more labels" in loop.status().reason
    while not loop.status().stop:
        rows = loop.ask(50)
        loop.tell(rows, COARSE[rows])
    assert forecast / 2 < loop.status().n_labeled - before < 2 * forecast and loop.status().more_labels is None


def classes(project, *options):
    result = run("classes", project.out, "--json", *options)
    return json.loads(result.stdout)


@pytest.fixture
def pets(tmp_path):
    """The file labels 00000 cat and 00001 dog."""
    project = Project(tmp_path)
    project.round(["00003", "00004"])
    project.fill("cat", "dog")
    project.round(["00005"], positive="cat")
    return project


def labels_of(project):
    return dict(read_csv(project.labels).iloc[:, :2].values)


def test_the_files_labels_follow_a_rename_and_its_undoing(pets):
    before = labels_of(pets)
    assert classes(pets, "--rename", "Cat", "lynx")["classes"][0] == {"name": "lynx", "labeled": 2, "description": None}
    for _ in range(2):
        pets.round(positive="cat", classes=["cat"])  # the same command as before
        assert labels_of(pets) == {id_: name.replace("cat", "lynx") for id_, name in before.items()}
        assert set(pets.history.classes) == {"dog", "lynx"} and pets.history.options["positive"] == "lynx"
    classes(pets, "--undo")
    pets.round()
    assert labels_of(pets) == before and set(pets.history.classes) == {"cat", "dog"}


def test_a_split_in_a_work_folder(pets):
    assert classes(pets, "--split", "dog", "wolf")["to_answer_again"] == 2
    pets.round(["00001", "00004"])
    assert list(read_csv(pets.sheet)["label so far"]) == ["dog or wolf"] * 2
    pets.fill("wolf", "", **{"label note": ["howls", ""]})
    pets.round()
    read_csv(pets.labels).replace({"dog or wolf": "dog"}).to_csv(pets.labels, index=False)
    pets.round()
    assert labels_of(pets) == {"00000": "cat", "00001": "wolf", "00003": "cat", "00004": "dog"}
    assert not pets.history.reopened and "howls" in list(read_csv(pets.labels)["label note"])


def test_a_removed_class_leaves_the_files_rows_unlabeled_until_it_is_named_again(pets):
    assert "goal is about" in classes(pets, "--remove", "cat")["error"]
    classes(pets, "--remove", "dog")
    pets.round()
    assert labels_of(pets) == {"00000": "cat", "00003": "cat"} and pets.history.classes == ("cat",)
    pets.round(classes=["dog"])
    assert labels_of(pets)["00001"] == "dog"


def test_a_filled_sheet_must_be_taken_in_first(pets):
    pets.fill("dog")
    assert "Run ssl-prob advise first" in classes(pets, "--split", "dog", "wolf")["error"]
    assert "Name the folder" in json.loads(run("classes", pets.out.parent, "--json").stdout)["error"]


def test_the_files_tags_follow_each_change(tmp_path):
    project = Project(tmp_path, labels=("a;b", "b", "c", "none"))
    project.round(tags=";")
    for options, expected in [
        (["--rename", "a", "z"], ["b;z", "b", "c", "none"]),
        (["--rename", "c", "b"], ["b;z", "b", "b", "none"]),
        (["--split", "z", "y"], ["b;?y;?z", "b", "b", "none"]),
        (["--undo"], ["b;z", "b", "b", "none"]),
        (["--remove", "b"], ["z", "none", "none", "none"]),
    ]:
        assert "error" not in classes(project, *options)
        project.round()
        n_events = len(project.history.events)
        project.round()
        assert [labels_of(project)[f"0000{i}"] for i in range(4)] == expected and len(
            project.history.events
        ) == n_events


def test_undo_on_the_page_takes_back_a_change_of_the_classes(tmp_path):
    with opened(job := Job(tmp_path)) as page:
        [answered] = page.answer()
        session = page.parts.updater._session
        with session.lock:
            before = dict(session.history.labels)
            session.rename("cat", "Cat")
            session.split("dog", "wolf")
            session.remove_class("Cat")
            assert session.history.by_age == ("dog", "wolf")
            for _ in range(3):
                session.undo(session.last_act())
            assert session.history.labels == before and session.history.classes == ("cat", "dog")
            assert session.history.events[session.last_act() - 1].row == answered
    assert not history_in(job.out).reopened
