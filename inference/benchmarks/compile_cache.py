"""The command line's own compile cache beside JAX's persistent cache, on a repeated `ssl-prob advise`.

    python -m inference.benchmarks.compile_cache

Every run is a new process with a new work folder, on scikit-learn's copy of the UCI breast cancer table with 60 of its
569 labels. JAX's cache is told to keep everything, however small or quick to compile. The time is in CPU-seconds and
the repeats are interleaved, so other work on the machine matters little.
"""

import collections
import itertools
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

REPEATS = 3
COMMAND = "from ssl_prob.app.cli import app; app()"
CACHES = {
    "ssl_prob": COMMAND,
    "JAX": f"from ssl_prob.runtime import cache; cache.open_folder = lambda: None; {COMMAND}",
}
KEEP_ALL = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1"}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def advise(cache: str, table: Path) -> tuple[float, bytes]:
    """The time of one run, and the predictions that it wrote."""
    environment = os.environ | KEEP_ALL | {"JAX_COMPILATION_CACHE_DIR": str(table.parent / cache)}
    with tempfile.TemporaryDirectory() as out:
        started = cpu_seconds()
        command = [sys.executable, "-c", CACHES[cache], "advise", table, "--label", "target", "--out", out, "--json"]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return cpu_seconds() - started, (Path(out) / "predictions.csv").read_bytes()


def main() -> None:
    frame = load_breast_cancer(as_frame=True).frame.sample(frac=1, random_state=0)
    frame["target"] = frame["target"].map({0: "malignant", 1: "benign"}).where(np.arange(len(frame)) < 60)
    seconds, predictions = collections.defaultdict(list), set()
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(table := Path(folder) / "table.csv", index=False)
            for run, cache in itertools.product(("empty cache", "again"), CACHES):
                spent, written = advise(cache, table)
                seconds[run, cache].append(spent)
                predictions.add(written)
    for (run, cache), spent in seconds.items():
        print(f"{run:13}{cache:10}{np.median(spent):5.1f} CPU-seconds ({min(spent):.1f} to {max(spent):.1f})")
    print("same predictions:", len(predictions) == 1)


if __name__ == "__main__":
    main()
