"""Whole jobs from a new process, beside the same jobs with an earlier commit of the package.

Times are by the wall clock, and memory is the process's peak. Run it in a clone, on an idle Linux machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from inference import common

ROOT, FIRST_RELEASE = Path(__file__).resolve().parents[2], "dd3985b"
COMMAND, SCRIPT = ("-c", "from ssl_prob.app.cli import app; app()"), (str(Path(__file__).with_name("first_calls.py")),)
ADVISE = (*COMMAND, "advise", "table.csv", "--label", "label", "--out", "out")


class Place(NamedTuple):
    code: Path  # the folder that holds the package
    folder: Path  # to work in, and for the cache


def measured(arguments: tuple[str, ...], place: Place) -> dict[str, float]:
    settings = os.environ | {"PYTHONPATH": str(place.code), "XDG_CACHE_HOME": str(place.folder / "cache")}
    with (log := place.folder / "log").open("w") as output:
        started = time.perf_counter()
        run = subprocess.Popen(
            [sys.executable, *arguments], cwd=place.folder, env=settings, stdout=output, stderr=output
        )
        _, failed, usage = os.wait4(run.pid, 0)
    if failed:
        raise RuntimeError(log.read_text())
    return {"s": time.perf_counter() - started, "CPU s": usage.ru_utime + usage.ru_stime, "MB": usage.ru_maxrss / 1024}


def write_table(columns: pd.DataFrame, truth: np.ndarray, place: Place) -> None:
    labels = np.where(np.arange(len(truth)) < 60, truth.astype(str), "")
    columns.round(4).assign(label=labels).to_csv(place.folder / "table.csv", index=False)


def new_answers(place: Place) -> dict[str, float]:
    """The third run on 5,000 x 36, so that the cache holds all that a round needs."""
    rng, truth = np.random.default_rng(0), np.arange(5000) % 6
    write_table(pd.DataFrame(rng.normal(size=(5000, 36)) + 0.5 * rng.normal(size=(6, 36))[truth]), truth, place)
    for _ in range(2):
        measured(ADVISE, place)
        sheet = pd.read_csv(path := place.folder / "out" / "to_label.csv")
        sheet.assign(label=truth[sheet.iloc[:, 0] - 1]).to_csv(path, index=False)
    return measured(ADVISE, place)


def many_categories(place: Place) -> dict[str, float]:
    """300,000 rows of eight numbers, a category of five and one of 10,000."""
    rng, truth = np.random.default_rng(0), np.arange(300_000) % 2
    columns = pd.DataFrame(rng.normal(size=(len(truth), 8)) + 0.5 * truth[:, None]).add_prefix("x")
    for name, size in {"region": 5, "shop": 10_000}.items():
        columns[name] = np.char.add(name, rng.integers(size, size=len(truth)).astype(str))
    write_table(columns, truth, place)
    return measured(ADVISE, place)


JOBS: dict[str, Callable[[Place], dict[str, float]]] = {
    "first-prediction": partial(measured, (*SCRIPT, "auto")),
    "demo": partial(measured, (*COMMAND, "demo")),
    "advise-new-answers": new_answers,
    "advise-categories": many_categories,
    "general-program": partial(measured, (*SCRIPT, "general")),
}
# The first release takes many minutes and gigabytes for these.
GROWTH = {
    f"mixed-{rows}x{size}": partial(measured, (*SCRIPT, "categories", str(rows), str(size)))
    for rows, size in ((30_000, 1000), (30_000, 10_000), (300_000, 10_000))
}


def main() -> None:
    parser = common.options(__doc__, seeds=1, archive=False)
    parser.add_argument("--names", nargs="+", choices=JOBS | GROWTH, default=[*JOBS, *GROWTH])
    parser.add_argument("--against", default=FIRST_RELEASE, help="a commit, or '' for none")
    args, runs = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as earlier:
        versions = {"now": ROOT}
        if args.against:
            packed = subprocess.check_output(["git", "archive", args.against, "ssl_prob"], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=packed, cwd=earlier, check=True)
            versions[args.against] = Path(earlier)
        for code in versions.values():  # as an installer does
            subprocess.run([sys.executable, "-m", "compileall", "-q", code / "ssl_prob"], check=True)
        for name in common.progress(args.names * args.seeds, "Jobs"):
            for version in versions if name in JOBS else ["now"]:
                with tempfile.TemporaryDirectory() as folder:
                    found = (JOBS | GROWTH)[name](Place(versions[version], Path(folder)))
                runs.append({"job": name, "version": version} | found)
            common.save(args.out, "whole_jobs", pd.DataFrame(runs))
    common.show(pd.DataFrame(runs).groupby(["job", "version"], sort=False).median().round(1), "Medians")


if __name__ == "__main__":
    main()
