"""Write the fixtures of the current formats from made-up data: `python -m tests.make_fixtures`.

Once a release has written a format, its fixtures must never be made again: they prove that later releases
still open it. So only a format that has no folder yet is written.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import ssl_prob as sp
from ssl_prob.app.workspace.log import FORMAT
from ssl_prob.loop import records
from ssl_prob.storage.archive import VERSION
from tests.labeling import Job, read_csv

FIXTURES = Path(__file__).parent / "fixtures"


def work_folder(root):
    """A count, with a skipped row, a disagreement, a corrected label of the file, and sheets that are filled in."""
    job = Job(root, labeled=30)
    job.table.loc[[0, 7], "pet"] = "dog", "cat"
    job.advise(20, "--goal", "count", "--positive", "dog", "--first-labels", "chosen")
    sheet = job.answered().assign(by="Ann")
    sheet.loc[1, "pet"] = "?"
    pd.concat([sheet, sheet[:1].assign(by="Bo").replace({"cat": "dog", "dog": "cat"})]).to_csv(job.sheet, index=False)
    looks = job.out / "second_look.csv"
    read_csv(looks).query("tag == '00100'").assign(pet="cat").to_csv(looks, index=False)
    job.advise(20)
    job.answer()
    for name in (".lock", ".last_round", ".state.copy", "report.html", "model.sslprob", "predictions.csv"):
        (job.out / name).unlink(missing_ok=True)


def models(root):
    job = Job(root)
    rng, table = np.random.default_rng(0), job.table[:40]
    y, truth = table["pet"], list(job.truth.values())[:40]
    frame = table[["size", "mass"]].round(2).assign(colour=np.where(table["mass"] > 0, "red", "blue"))
    frame.loc[1, "size"] = np.nan
    words = {"cat": ["purr", "milk", "nap", "fur"], "dog": ["bark", "bone", "walk", "fur"]}
    stories = pd.DataFrame({"story": [" ".join(rng.choice(words[name], 6)) for name in truth]})
    for name, model, X in (
        ("mixed", sp.models.mixed(), frame),
        ("auto-table", "auto", frame),
        ("auto-text", "auto", stories),
    ):
        fit = sp.fit(model, X, y)
        fit.save(root / f"{name}.sslprob")
        expected = {
            "X": json.loads(X[:6].to_json(orient="records")),
            "classes": fit.classes.tolist(),
            "probabilities": fit.predict_proba(X[:6]).tolist(),
        }
        (root / f"{name}.json").write_text(json.dumps(expected) + "\n")


def vowels(texts):
    return np.array([[text.count(letter) for letter in "aeiou"] for text in texts])


def tags_with_an_encoder(root):
    rng, words = np.random.default_rng(0), ["purr", "milk", "nap", "bark", "bone", "walk"]
    frame = pd.DataFrame({"story": [" ".join(rng.choice(words, 6)) for _ in range(24)], "age": np.arange(24) % 9})
    y = [[word for word in ("purr", "bark") if word in story] for story in frame["story"][:16]] + [None] * 8
    fit = sp.fit("auto", frame, y, encoder=vowels)
    fit.save(root / "auto-tags.sslprob")
    X = pd.concat([frame[:4], pd.DataFrame({"story": ["un perro que ladra"], "age": [2]})])
    expected = {"X": X.to_dict("records"), "probabilities": fit.predict_proba(X).tolist()}
    (root / "auto-tags.json").write_text(json.dumps(expected) + "\n")


def saved_loops(root):
    """A count with a skip and a disagreement, one whose rows have changed, a search, and tags of which one is late."""
    rows = pd.read_csv(shutil.copy(FIXTURES / "saved-loop-1" / "rows.csv", root))
    X, truth, model, expected = rows[["size", "mass"]], rows["pet"].to_numpy(object), sp.models.logistic(), {}
    first, ids = np.where(rows.index < 14, truth, None), [f"r{i}" for i in rows.index]
    tags = [["big"] * (size > 1.5) + ["heavy"] * (mass > 0.3) for size, mass in X.to_numpy().tolist()]

    def answered(loop, n, labels=truth):
        asked = loop.ask(n)
        loop.skip(asked[:1])
        loop.tell(asked[1:], [labels[row] for row in asked[1:]], by="Ann")
        return loop

    count = answered(answered(sp.Loop(X, first, model=model, goal="count", random_rows=range(10)), 12), 12)
    count.tell([0, 0], ["cat", "dog"], by=["Bo", "Cy"])
    early = answered(sp.Loop(X[:120], first[:120], model=model, goal="count", ids=ids[:120]), 25)
    moved = answered(sp.Loop.from_record(X[20:], early.to_record(), ids=ids[20:]), 25, truth[20:])
    find = answered(answered(sp.Loop(X, first, model=model, goal="find", positive="dog"), 30), 30)
    tagged = answered(sp.Loop(X, tags[:20] + [None] * 130, model=model, goal="count"), 20, tags)
    tagged.add_class("old")
    for name, loop in {"count": count, "moved": moved, "find": find, "tags": answered(tagged, 10, tags)}.items():
        loop.save(root / f"{name}.json")
        y, status = np.where(pd.isna(loop.y), None, loop.y).tolist(), loop.status()
        by = [name if isinstance(name, str) else "" for name in status.disagreements["by"]]
        expected[name] = {"y": y, "classes": loop.classes, "n_drawn": status.n_drawn, "by": by}
    (root / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    writers = {
        f"format-{VERSION}": models,
        f"format-{VERSION}-encoder": tags_with_an_encoder,
        f"work-folder-{FORMAT}": work_folder,
        f"saved-loop-{records.VERSION}": saved_loops,
    }
    for name, write in writers.items():
        if not (folder := FIXTURES / name).exists():
            folder.mkdir()
            write(folder)
