"""Time ssl_prob beside its peers: cold, warm, peak memory, and whether the answers agree.

Every runner has a new process and no compilation cache. Cold is its first call, and warm the least of the later
ones. A step's time is the difference between a longer and a shorter run. Memory is the peak beyond what the
process held once the data was made. Run it on an idle Linux machine.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import ssl_prob as sp
from inference import common
from inference.benchmarks.workloads import WORKLOADS, gaussian_rows

SLOW = 8  # seconds, beyond which a call is repeated only once


def timed(call: Callable, *arguments) -> tuple[float, object]:
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


class Peak(threading.Thread):
    """Samples the memory that is not a mapped file."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.base = self.peak = megabytes("RssAnon")
        self.start()

    def run(self) -> None:
        while not time.sleep(0.02):
            self.peak = max(self.peak, megabytes("RssAnon"))


def one_runner(name: str, position: int, archive: Path | None, repeats: int) -> tuple[dict, bool]:
    """Its measurements, and whether the workload has another runner."""
    race = WORKLOADS[name](archive)
    who, call = list(race.runners.items())[position]
    memory, short = Peak(), (1,) * bool(race.steps)
    cold, answer = timed(call, *short)
    runs = [timed(call, *short) for _ in range(1 if cold > SLOW else repeats)]
    warm = min(seconds for seconds, _ in runs)
    if race.steps:
        runs = [timed(call, 1 + race.steps) for _ in runs]
        warm, answer = (min(seconds for seconds, _ in runs) - warm) / race.steps, runs[0][1]
    row = {"work": name, "runner": who, "cold s": cold, "warm s": warm, "MB": memory.peak - memory.base}
    return row | {"answer": answer, "of": race.answer, "tolerance": race.tolerance}, position + 1 < len(race.runners)


def in_new_process(function: Callable, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def race(name: str, archive: Path | None, repeats: int) -> list[dict]:
    rows, more = [], True
    while more:
        row, more = in_new_process(one_runner, name, len(rows), archive, repeats)
        ours, tolerance = rows[0] if rows else row, row.pop("tolerance")
        compared = rows and np.isfinite([tolerance, row["answer"]]).all()
        agrees = np.isclose(row["answer"], ours["answer"], rtol=tolerance) if compared else ""
        rows.append(row | {"over first": row["warm s"] / ours["warm s"], "agrees": agrees})
    return rows


def commands(folder: Path) -> list[dict]:
    """Whole commands, first with an empty cache and then again. The table is 5,000 x 30, with 40 labels."""
    x, truth, _ = gaussian_rows(5000, 30, 0)
    labels = np.where(np.arange(len(x)) < 40, (truth % 4).astype(str), "")
    pd.DataFrame(x.round(4)).add_prefix("x").assign(label=labels).to_csv(folder / "table.csv", index=False)
    advise = ["advise", "table.csv", "--label", "label", "--out", "out"]

    def seconds(*arguments: str) -> float:
        command, cache = [Path(sys.executable).with_name("ssl-prob"), *arguments], folder / arguments[0]
        options = {"env": os.environ | {"XDG_CACHE_HOME": str(cache)}, "cwd": folder, "capture_output": True}
        return timed(lambda: subprocess.run(command, check=True, **options))[0]

    def answered() -> float:
        sheet = pd.read_csv(folder / "out" / "to_label.csv")
        sheet.assign(label=truth[sheet.iloc[:, 0] - 1] % 4).to_csv(folder / "out" / "to_label.csv", index=False)
        return seconds(*advise)

    times = {call[0]: (seconds(*call), seconds(*call)) for call in (["--help"], ["demo"], advise)}
    times["advise, 20 new answers"] = answered(), answered()
    return [
        {"work": "commands", "runner": name, "cold s": cold, "warm s": warm} for name, (cold, warm) in times.items()
    ]


def capped(folder: Path) -> list[dict]:
    """All three verbs on a mapped file of 2.6 GB, in a process that may allocate 1.5 GB."""
    rng, truth = np.random.default_rng(0), np.arange(2_000_000) % 10
    centres = 0.3 * rng.normal(size=(10, 160))
    mapped = np.lib.format.open_memmap(folder / "x.npy", "w+", float, (len(truth), 160))
    for block, classes in zip(np.split(mapped, 100), np.split(truth, 100), strict=True):
        block[:] = centres[classes] + rng.normal(size=block.shape)
    mapped.flush()
    return in_new_process(_under_a_cap, folder / "x.npy", np.where(np.arange(len(truth)) < 200, truth, np.nan), 1.5e9)


def _under_a_cap(path: Path, y: np.ndarray, cap: float) -> list[dict]:
    resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
    x, memory = np.load(path, mmap_mode="r"), Peak()
    fitting, fit = timed(sp.fit, sp.models.gaussian("diag"), x, y)
    seconds = {"fit": fitting, "value": timed(sp.value, fit, x, y)[0], "select": timed(sp.select, fit, x, y, 20)[0]}
    return [
        {"work": "capped", "runner": verb, "cold s": s, "MB": memory.peak - memory.base} for verb, s in seconds.items()
    ]


def main() -> None:
    others = {"commands": commands, "capped": capped}
    parser = common.options(__doc__, seeds=3)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join([*WORKLOADS, *others])} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.work) - {*WORKLOADS, *others}:
        parser.error(f"no such work: {', '.join(unknown)}")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    rows = []
    for name in common.progress(arguments.work or [*WORKLOADS, *others], "Timing"):
        with tempfile.TemporaryDirectory() as folder:
            rows += others[name](Path(folder)) if name in others else race(name, arguments.archive, arguments.seeds)
        common.save(arguments.out, "benchmark", runs := pd.DataFrame(rows))  # a later failure loses nothing
    shown = runs.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell).replace("nan", "")
    common.show(shown, "Warm is for one step of EM, and otherwise for the whole call")
    if any(row.get("agrees") is np.False_ for row in rows):
        sys.exit("Some answers do not agree.")


if __name__ == "__main__":
    main()
