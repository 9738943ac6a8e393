"""Whether appended rows of new topics are noticed, on banking77 with words alone. No model is fitted.

A loop has 2,000 rows of 67 intents, and 200 random labels. 1,000 rows are appended: all of those intents ("no change"),
or a third of them from the other 10 ("unseen intents"). Each run draws the 10 anew.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common

OLD, LABELS, NEW, UNSEEN_INTENTS = 2000, 200, 1000, 10


def run(texts: np.ndarray, intents: np.ndarray, seed: int) -> Iterator[dict]:
    rng = np.random.default_rng(seed)
    is_unseen = np.isin(intents, rng.choice(np.unique(intents), UNSEEN_INTENTS, replace=False))
    seen = rng.permutation(np.flatnonzero(~is_unseen))
    unseen = rng.permutation(np.flatnonzero(is_unseen))
    y = np.where(np.arange(OLD) < LABELS, intents[seen[:OLD]], None)
    for case, n_unseen in (("no change", 0), ("unseen intents", NEW // 3)):
        added = rng.permutation(np.r_[seen[OLD : OLD + NEW - n_unseen], unseen[:n_unseen]])
        loop = sp.Loop(texts[seen[:OLD]].tolist(), y, seed=seed)
        loop.add_rows(texts[added].tolist())
        new = loop.status().new_rows
        marked = is_unseen[added[new.unlike - OLD]]
        yield {"case": case, "reported": new.differ, "unseen marked": marked.sum(), "others marked": np.sum(~marked)}


def main() -> None:
    parser = common.options(__doc__, seeds=100, archive=False)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds text/banking77_train.csv")
    args = parser.parse_args()
    table = pd.read_csv(args.data / "text" / "banking77_train.csv")
    texts, intents = table["text"].to_numpy(object), table["label"].to_numpy(object)
    runs = pd.DataFrame(row for seed in common.progress(range(args.seeds), "Runs") for row in run(texts, intents, seed))
    common.save(args.out, "new_rows", runs)
    common.show(runs.groupby("case", sort=False).mean().round(2), f"Means of {args.seeds} runs")


if __name__ == "__main__":
    main()
