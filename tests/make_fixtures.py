"""Write the fixtures of the current format from made-up data: `python tests/make_fixtures.py`.

Once a release has written a format, its fixtures must never be made again: they prove that later releases
still open it. A new format gets a new folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from labeling import Job

import ssl_prob as sp
from ssl_prob.storage.archive import VERSION

FOLDER = Path(__file__).parent / "fixtures" / f"format-{VERSION}"


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    job = Job(FOLDER)
    for _ in range(2):  # the second sheet is left filled in, for a later release to take in
        job.advise(4)
        job.answer()
    for name in (".lock", ".last_round", "report.html"):
        (job.out / name).unlink(missing_ok=True)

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
        fit.save(FOLDER / f"{name}.sslprob")
        expected = {
            "X": json.loads(X[:6].to_json(orient="records")),
            "classes": fit.classes.tolist(),
            "probabilities": fit.predict_proba(X[:6]).tolist(),
        }
        (FOLDER / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
