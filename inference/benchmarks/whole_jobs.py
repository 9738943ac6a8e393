"""Every verb, from Python and from the command line, beside the same work with an earlier commit of the package.

Each job has a new process and an empty cache. Memory is the process's peak. Run it in a clone, on an idle Linux
machine. `page_latency` times the page.
"""

import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from inference import common

ROOT = Path(__file__).resolve().parents[2]
LAST_RELEASE = "7df8521"
COMMAND = ("-c", "import os, pkgutil; pkgutil.resolve_name(os.environ['ENTRY_POINT'])()")
SCRIPT = str(Path(__file__).with_name("scripts.py"))
ADVISE = (*COMMAND, "advise", "table.csv", "--label", "label", "--out", "out")


class Place(NamedTuple):
    code: Path  # the folder that holds the package
    folder: Path  # to work in, and for the cache


Steps = list[dict]


def measured(arguments: tuple[str, ...], place: Place, name: str = "the process") -> Steps:
    """The times of a process, and of the steps that it reports."""
    project = tomllib.loads((place.code / "pyproject.toml").read_text())["project"]
    settings = os.environ | {
        "PYTHONPATH": str(place.code),
        "XDG_CACHE_HOME": str(place.folder / "cache"),
        "ENTRY_POINT": project["scripts"]["ssl-prob"],
    }
    with (log := place.folder / "log").open("w") as output:
        started = time.perf_counter()
        run = subprocess.Popen(
            [sys.executable, *arguments], cwd=place.folder, env=settings, stdout=output, stderr=output
        )
        _, failed, usage = os.wait4(run.pid, 0)
    if failed:
        raise RuntimeError(log.read_text())
    whole = {"step": name, "s": time.perf_counter() - started, "CPU s": usage.ru_utime + usage.ru_stime}
    lines = [line.split("\t") for line in log.read_text().splitlines() if line.startswith("step\t")]
    steps = [{"step": step, "s": float(wall), "CPU s": float(cpu)} for _, step, wall, cpu in lines]
    return [*steps, whole | {"MB": usage.ru_maxrss / 1024}]


def script(*arguments: object) -> Callable[[Place], Steps]:
    return partial(measured, (SCRIPT, *map(str, arguments)))


def write_table(columns: pd.DataFrame, truth: np.ndarray, place: Place) -> None:
    labels = np.where(np.arange(len(truth)) < 60, truth.astype(str), "")
    columns.round(4).assign(label=labels).to_csv(place.folder / "table.csv", index=False)


def new_answers(place: Place, *options: str) -> Steps:
    """Three runs on 5,000 x 36. By the third the cache holds all that a round needs."""
    rng = np.random.default_rng(0)
    truth = np.arange(5000) % 6
    write_table(pd.DataFrame(rng.normal(size=(5000, 36)) + 0.5 * rng.normal(size=(6, 36))[truth]), truth, place)
    steps = []
    for name in ("the first advise", "the second", "the third, with 20 new answers"):
        steps += measured((*ADVISE, *options), place, name)
        path = place.folder / "out" / "to_label.csv"
        sheet = pd.read_csv(path)
        sheet.assign(label=truth[sheet.iloc[:, 0] - 1]).to_csv(path, index=False)
    return steps + measured((*COMMAND, "predict", "out", "table.csv", "--out", "predicted.csv"), place, "predict")


def numbers_and_export(place: Place) -> Steps:
    steps = new_answers(place, "--numeric")
    return steps + measured((*COMMAND, "export", "out", "--out", "labeled.xlsx"), place, "export")


def categories(n_rows: int, n_numbers: int, sizes: list[int], place: Place) -> Steps:
    rng = np.random.default_rng(0)
    truth = np.arange(n_rows) % 2
    columns = pd.DataFrame(rng.normal(size=(n_rows, n_numbers)) + 0.5 * truth[:, None]).add_prefix("x")
    for i, size in enumerate(sizes):
        columns[f"kind{i}"] = np.char.add("kind", rng.integers(size, size=n_rows).astype(str))
    write_table(columns, truth, place)
    return measured(ADVISE, place)


JOBS: dict[str, Callable[[Place], Steps]] = {
    "student-t": script("student_t", 600),
    "student-t-large": script("student_t", 50_000),
    "counts": script("counts"),
    "first-prediction": script("auto"),
    "classes": script("classes", 5000),
    "classes-large": script("classes", 200_000),
    "tags": script("tags"),
    "demo": partial(measured, (*COMMAND, "demo")),
    "advise": new_answers,
    "advise-30-categories": partial(categories, 20_000, 0, [100] * 30),
    "advise-large": partial(categories, 300_000, 8, [5, 10_000]),
}
# The last release cannot do these, or takes many minutes and gigabytes.
NEW: dict[str, Callable[[Place], Steps]] = {
    "other-verbs": script("other_verbs"),
    "numbers": script("numbers", 5000),
    "numbers-large": script("numbers", 200_000),
    "guesses": script("guesses", 5000),
    "guesses-large": script("guesses", 200_000),
    "advise-numbers": numbers_and_export,
    "mixed-large": script("categories", 300_000, 10_000),
}


def main() -> None:
    parser = common.options(__doc__, seeds=1, archive=False)
    parser.add_argument("--names", nargs="+", choices=JOBS | NEW, default=[*JOBS, *NEW])
    parser.add_argument("--against", default=LAST_RELEASE, help="a commit, or '' for none")
    args, runs = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as earlier:
        versions = {"now": ROOT}
        if args.against:
            packed = subprocess.check_output(["git", "archive", args.against, "ssl_prob", "pyproject.toml"], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=packed, cwd=earlier, check=True)
            versions[args.against] = Path(earlier)
        for code in versions.values():  # as an installer does
            subprocess.run([sys.executable, "-m", "compileall", "-q", code / "ssl_prob"], check=True)
        for name in common.progress(args.names * args.seeds, "Jobs"):
            for version in versions if name in JOBS else ["now"]:
                with tempfile.TemporaryDirectory() as folder:
                    steps = (JOBS | NEW)[name](Place(versions[version], Path(folder)))
                runs += [{"job": name, "version": version} | step for step in steps]
            common.save(args.out, "whole_jobs", pd.DataFrame(runs))
    medians = pd.DataFrame(runs).pivot_table(["s", "CPU s", "MB"], ["job", "step"], "version", "median", sort=False)
    medians.columns = [f"{unit}, {version}" for unit, version in medians.columns]
    if f"s, {args.against}" in medians:
        medians["faster by"] = medians[f"s, {args.against}"] / medians["s, now"]
    common.show(medians.round(2).astype(object).fillna(""), "Medians")


if __name__ == "__main__":
    main()
