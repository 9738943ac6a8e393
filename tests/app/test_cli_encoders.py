"""`advise` and `predict` with an encoder, on folders and on columns of images."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from ssl_prob.app.dataset.reading import read_dataset
from ssl_prob.app.options import Options
from ssl_prob.features.pretrained import hub, model, runners
from tests.labeling import read_csv, run

Image = pytest.importorskip("PIL.Image")

ENCODERS = """
import numpy as np
from PIL import Image

def colour(paths):
    return [np.asarray(Image.open(path).convert("RGB")).mean((0, 1)) for path in paths]

def letters(texts):
    return [[text.count(letter) for letter in "aeiost"] for text in texts]

def broken(items):
    raise KeyError("no such key")
"""
PHRASES = {"theft": "somebody stole my card and wallet", "rates": "what is the exchange rate for euros"}


@pytest.fixture
def own(tmp_path):
    (tmp_path / "encoders.py").write_text(ENCODERS)
    return lambda name: f"{tmp_path / 'encoders.py'}:{name}"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("RGB", (8, 8), content).save(folder / name)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def photos(folder, labeled=6):
    """Even numbers are red, and odd ones blue."""
    files = {}
    for i in range(24):
        name, colour = ("blue", (i, 3 * i, 250 - i)) if i % 2 else ("red", (250 - i, 3 * i, i))
        files[f"{name}/" * (i < labeled) + f"{i}.png"] = colour
    return write(folder, files)


def colour_of(name):
    return "blue" if int(name.rpartition("/")[2].partition(".")[0]) % 2 else "red"


def messages(path):
    rows = [(f"{text} {i} days ago", name * (i < 3)) for i in range(12) for name, text in PHRASES.items()]
    pd.DataFrame(rows, columns=["message", "topic"]).to_csv(path, index=False)
    return path


def advise(*arguments, n=4):
    return json.loads(run("advise", *arguments, "--next", n, "--json").stdout)


def predict(*arguments):
    result = run("predict", *arguments)
    assert result.exit_code == 0, result.stderr
    return read_csv(io.StringIO(result.stdout))


def test_subfolders_name_the_classes_and_litter_is_passed_over(tmp_path):
    litter = [".DS_Store", "cat/Thumbs.db", ".git/HEAD", "__MACOSX/a.txt", "~$a.txt", "out/state.json", "out/a.txt"]
    files = {
        "cat/a.txt": "=purr",
        "Cat/young/b.md": "mew",
        "dog/a.txt": "\ufeffwoof\r\n",
        "unlabeled/c": "",
        "d.1": "x",
    }
    data = read_dataset(write(tmp_path, files | dict.fromkeys([*litter, "e.pdf", "f.png"], b"\xff")), Options())
    assert data.content["text"].to_dict() == {
        "d.1": "x",
        "Cat/young/b.md": "mew",
        "cat/a.txt": "=purr",
        "dog/a.txt": "woof",
        "unlabeled/c": "",
    }
    assert data.labels == {"Cat/young/b.md": "Cat", "cat/a.txt": "Cat", "dog/a.txt": "dog"}
    assert data.notes[0].endswith("are read, not 'e.pdf', 'f.png'.")


def test_subfolders_need_not_be_classes(tmp_path):
    write(tmp_path, {"2023/a.txt": "one", "2024/a.txt": "two"})
    assert "--ignore subfolders" in read_dataset(tmp_path, Options("label")).notes[0]
    assert read_dataset(tmp_path, Options("label", ignore=["subfolders"])).labels == {}
    assert read_dataset(tmp_path, Options("label", missing_label=["2024"])).labels == {"2023/a.txt": "2023"}


def test_a_file_keeps_its_id_when_it_is_moved_renamed_or_edited(tmp_path):
    write(tmp_path, {"cat/1.txt": "a", "dog/1.txt": "b", "2.txt": "c", "3.txt": "d", "4.txt": "e"})
    places = read_dataset(tmp_path, Options("label")).places
    (tmp_path / "2.txt").unlink()
    (tmp_path / "3.txt").rename(tmp_path / "dog" / "rex.txt")
    write(tmp_path, {"cat/1.txt": "b", "dog/1.txt": "a", "cat/2.txt": "c", "2.txt": "new", "4.txt": "edited"})
    data = read_dataset(tmp_path, Options("label"), places=places)
    texts = {"cat/1.txt": "a", "dog/1.txt": "b", "2.txt": "c", "3.txt": "d", "4.txt": "edited", "2.txt (2)": "new"}
    assert data.content["text"].to_dict() == texts
    assert data.labels == {"cat/1.txt": "dog", "dog/1.txt": "cat", "2.txt": "cat", "3.txt": "dog"}


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"pets.csv": "a,b"}, [], "only 'pets.csv'. If one of those is your table"),
        ({"a.txt": b"caf\xe9"}, [], "a.txt is not UTF-8 text. Save it as UTF-8"),
        ({"a.txt": "x"}, ["--id", "name"], "has no columns to name"),
        ({"a.txt": "x"}, ["--out", "in"], "need a folder of their own"),
        ({"a.png": (0, 0, 0)}, [], "Add --encoder image"),
        ({"a.txt": "x"}, ["--encoder", "englsh"], "--encoder must be english, multilingual, image"),
        ({"a.txt": "x"}, ["--encoder", "gone.py:f"], "--encoder names gone.py"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_remedy(tmp_path, monkeypatch, files, options, message):
    monkeypatch.chdir(tmp_path)
    assert message in advise(write(tmp_path / "in", files), *options)["error"]


@pytest.mark.parametrize(
    ("cell", "remedy"), [("gone.png", "Correct those"), ("https://a.invalid/1.png", "not fetched")]
)
def test_images_that_are_not_there_are_named_before_anyone_labels(tmp_path, own, cell, remedy):
    write(tmp_path, {"a.png": (0, 0, 0), "a.csv": f"id,photo,kind\nx,a.png,\ny,{cell},\nz,,\n"})
    error = advise(tmp_path / "a.csv", "--label", "kind", "--goal", "count", "--encoder", own("colour"))["error"]
    assert "'photo' names no file for id 'y'," in error and remedy in error


def test_a_table_still_needs_its_label_column(tmp_path):
    result = run("advise", messages(tmp_path / "a.csv"))
    assert result.exit_code == 2 and "--label" in result.stderr


def test_an_encoder_that_fails_gives_a_message_and_is_not_remembered(tmp_path, own, monkeypatch):
    folder = write(tmp_path / "in", {f"{i}.txt": f"note {i}" for i in range(9)})
    assert "failed: KeyError: 'no such key'" in advise(folder, "--encoder", own("broken"))["error"]
    monkeypatch.setitem(hub._PACKAGES, "text", ["not_installed"])
    assert 'pip install "ssl-prob[text]"' in advise(folder, "--encoder", "english")["error"]
    advice = advise(folder)
    assert advice["encoder"] is None and "Add --encoder english" in advice["warnings"][0]
    assert advise(folder, "--encoder", "none")["warnings"] == advise(folder)["warnings"] == []


@pytest.mark.slow
def test_a_folder_of_images_from_first_labels_to_predictions(tmp_path, own):
    folder = photos(tmp_path / "photos")
    out, options = folder / "work", ["--encoder", own("colour"), "--out", folder / "work", "--model", "logistic"]
    moved, changed, *_ = asked = advise(folder, *options)["batch"]["ids"]
    read_csv(out / "to_label.csv").assign(label=list(map(colour_of, asked))).to_csv(out / "to_label.csv", index=False)
    (folder / moved).rename(folder / colour_of(moved) / moved)
    advice = advise(folder, *options)
    assert (advice["rows"], advice["labeled"]) == (24, 10)
    stored = read_csv(out / "predictions.csv").set_index("id")
    assert (stored["prediction"] == stored.index.map(colour_of))[stored["prediction"] != ""].all()
    assert stored.loc[moved, "path"] == f"{colour_of(moved)}/{moved}"

    assert "Give it again" in advise(folder, "--out", out)["error"]
    assert "--encoder FILE.py:FUNCTION" in run("predict", out, folder).stderr
    new = predict(out, photos(tmp_path / "new", 0), "--encoder", own("colour"))
    assert len(new) == 24 and (new["prediction"] == new["id"].map(colour_of)).all()

    write(folder, {changed: (9, 9, 9)})
    assert "is now another picture" in advise(folder, *options)["error"]


@pytest.mark.slow
@pytest.mark.parametrize("id_option", [[], ["--id", "photo"]])
def test_a_column_of_images_is_found_from_the_table_s_folder(tmp_path, own, id_option):
    photos(tmp_path / "data" / "files", 0)
    names, path = [f"files/{i}.png" for i in range(24)], tmp_path / "data" / "photos.csv"
    table = pd.DataFrame({"photo": names, "weight": np.arange(24) % 5 + 0.5, "kind": ["red", "blue"] * 3 + [""] * 18})
    table.to_csv(path, index=False)
    data = read_dataset(path, Options("kind", *id_option[1:]))
    assert data.image(data.rows.index[3], data.images[0]) == tmp_path / "data" / "files" / "3.png"
    options = [path, "--label", "kind", "--model", "logistic", *id_option]
    assert any("add --encoder image" in warning for warning in advise(*options)["warnings"])
    out = advise(*options, "--encoder", own("colour"))["folder"]
    table.assign(photo=table["photo"].str.replace("/", "\\")).to_csv(path, index=False)
    assert predict(out, path, "--encoder", own("colour"))["prediction"].tolist() == ["red", "blue"] * 12


@pytest.mark.slow
def test_a_model_of_a_folder_of_texts_predicts_a_table(tmp_path, own):
    files = {f"{name}/" * (i < 3) + f"{name}{i}.txt": f"{text} {i}" for i in range(9) for name, text in PHRASES.items()}
    out = advise(write(tmp_path / "notes.2024", files), "--encoder", own("letters"))["folder"]
    assert out == str(tmp_path / "notes.2024_advice")
    found = predict(out, messages(tmp_path / "new.csv"), "--text", "message", "--encoder", own("letters"))
    assert found["prediction"].tolist() == list(PHRASES) * 12


@pytest.mark.slow
def test_vectors_are_kept_in_the_work_folder_and_a_run_that_is_cut_short_resumes(tmp_path, monkeypatch):
    options, embedded, real = [messages(tmp_path / "a.csv"), "--label", "topic"], [], runners.RUNNERS["onnx"]

    def cut_short(folder):
        def embed(items):
            if len(embedded) == 1:
                embedded.append([])
                raise OSError("cut short")
            embedded.append(items)
            return real(folder)(items)

        return embed

    def afresh(*more):
        model._shared.cache_clear()
        model._loaded.cache_clear()
        return advise(*options, *more)

    monkeypatch.setattr(model, "BATCH", 10)
    monkeypatch.setitem(runners.RUNNERS, "onnx", cut_short)
    assert "cut short" in afresh("--encoder", "english")["error"]
    assert "--encoder" not in " ".join(afresh("--encoder", "english")["warnings"])
    advice = afresh("--goal", "count")
    assert advice["encoder"] == "english" and sum(map(len, embedded)) == 24 + 2  # the texts and the classes' names
    model._loaded.cache_clear()
    monkeypatch.undo()

    alone = shutil.copy(tmp_path / "a_advice" / "model.sslprob", tmp_path)
    (tmp_path / "new.csv").write_text("message\nI was robbed on a train\nconverting dollars into yen\n")
    assert predict(alone, tmp_path / "new.csv")["prediction"].tolist() == ["theft", "rates"]


@pytest.mark.slow
@pytest.mark.extras
def test_the_image_model_reads_a_folder_and_names_a_broken_file(tmp_path):
    pytest.importorskip("sentence_transformers")
    folder = write(photos(tmp_path / "photos"), {"cut.jpg": b"not a picture"})
    assert "Add --encoder image" in advise(folder, "--encoder", "english")["error"]
    advice = advise(folder, "--encoder", "image", "--model", "logistic")
    assert advice["rows"] == 24 and "'cut.jpg' cannot be read" in " ".join(advice["warnings"])
    found = predict(advice["folder"], folder)
    assert (found["prediction"] == found["id"].map(colour_of)).mean() > 0.9
