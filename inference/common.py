"""What the scripts share: their options, progress, a table and a figure."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track
from rich.table import Table

RESULTS = Path(__file__).resolve().parents[1] / "results"

T = TypeVar("T")


def options(description: str | None, seeds: int, *, archive: bool = True) -> argparse.ArgumentParser:
    """--seeds, --out and --archive. A study may add its own before it parses."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=positive, default=seeds, help=f"random draws to average (default {seeds})")
    parser.add_argument("--out", type=Path, default=RESULTS, help="where tables and figures go (default results/)")
    if archive:
        parser.add_argument("--archive", type=Path, help="the corpus archive or its folder (default: download it)")
    return parser


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    """A bar on a terminal, and a line an item in a log."""
    console, items = Console(stderr=True), list(items)
    if console.is_terminal:
        yield from track(items, description, console=console)
        return
    for done, item in enumerate(items):
        console.print(f"{description}: {done + 1} of {len(items)}", markup=False)
        yield item


def spread(runs: pd.DataFrame, rows: str | list[str], columns: str, value: str, digits: int = 1) -> pd.DataFrame:
    """A table of "mean ± sd" over the runs in each cell, in order of appearance."""

    def cell(values: pd.Series) -> str:
        return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")

    return runs.pivot_table(value, rows, columns, aggfunc=cell, sort=False).fillna("")


def show(table: pd.DataFrame, title: str) -> None:
    flat = table.reset_index() if any(table.index.names) else table
    drawn = Table(*map(str, flat.columns), title=title)
    for row in flat.itertuples(index=False):
        drawn.add_row(*map(str, row))
    console = Console(markup=False)
    if not console.is_terminal:
        console.width = 200
    console.print(drawn)


def figure(rows: int = 1, columns: int = 1) -> tuple[Figure, np.ndarray]:
    """A figure that needs no display, and its axes as a flat array."""
    drawn = Figure(figsize=(4.8 * columns, 3.6 * rows), layout="constrained")
    return drawn, drawn.subplots(rows, columns, squeeze=False).ravel()


def curves(axes: Axes, runs: pd.DataFrame, x: str, y: str, by: str, *, log: bool = True) -> None:
    """The mean of `y` against `x` with bars of one sd, a line for each value of `by`."""
    for name, group in runs.groupby(by, sort=False):
        stats = group.groupby(x)[y].agg(["mean", "std"]).fillna(0.0)
        axes.errorbar(stats.index, stats["mean"], stats["std"], marker="o", markersize=3, capsize=2, label=str(name))
    axes.set(xlabel=x, ylabel=y, xscale="log" if log else "linear")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)


def save(out: Path, name: str, runs: pd.DataFrame, drawn: Figure | None = None) -> None:
    """Every run as NAME.csv, and the figure as NAME.png."""
    out.mkdir(parents=True, exist_ok=True)
    runs.to_csv(out / f"{name}.csv", index=False)
    if drawn is not None:
        drawn.savefig(out / f"{name}.png", dpi=110)
    print(f"Wrote {out / name}.csv" + (" and .png" if drawn is not None else ""))


def draw(rng: np.random.Generator, labels: np.ndarray, each: int | Sequence[int]) -> np.ndarray:
    """Random positions: `each` from every class, or a number for each class in sorted order."""
    classes = np.unique(labels)
    sizes = zip(classes, np.broadcast_to(each, len(classes)), strict=True)
    return np.concatenate([rng.choice(np.flatnonzero(labels == name), size, replace=False) for name, size in sizes])
