"""The command line. Commands import what they need when they run, so that --help answers at once."""

import atexit
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

QUIET_SECONDS = 10  # a log shows the steps of a longer run; a terminal always does

app = typer.Typer(
    help="Fit a classifier on few labels, see what the unlabeled rows are worth, and choose what to label next.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Mark(StrEnum):
    point = "."
    comma = ","


class Goal(StrEnum):
    classify = "classify"
    count_ = "count"  # a string has methods of both these names
    find_ = "find"


class Origin(StrEnum):
    random = "random"
    chosen = "chosen"


File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Excel, Parquet or JSON table.")]
Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="The text encoding of FILE.  [default: UTF-8]", show_default=False)
]
Decimal = Annotated[Mark | None, typer.Option(help="The decimal mark, where the numbers leave it in doubt.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]


@app.command()
def demo() -> None:
    """Run the whole job on bundled real data, offline."""
    _prepare_process()
    from ssl_prob.labeling.demo import run

    run()


@app.command()
def advise(
    file: File,
    label: Annotated[str, typer.Option(metavar="COL", help="The column of labels; blank where unlabeled.")],
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of ids.  [default: 'id', or else 1, 2, 3...]")
    ] = None,
    text: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of documents. Repeatable.")] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME|FILE.py:FUNCTION", help="auto, a built-in model, or your NumPyro program.")
    ] = "auto",
    next: Annotated[int, typer.Option(metavar="N", min=0, max=1000, help="How many rows to ask for.")] = 20,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The work folder.  [default: NAME_advice, beside FILE]")
    ] = None,
    as_json: Json = False,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="A class that has no label yet. Repeatable.")
    ] = None,
    missing_label: Annotated[str | None, typer.Option(metavar="TEXT", help="A label that means unlabeled.")] = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Keep the answers of rows that were edited in FILE.")
    ] = False,
    encoding: Encoding = "utf-8-sig",
    decimal: Decimal = None,
    goal: Annotated[
        Goal | None,
        typer.Option(help="The best classifier, each class's size, or the rows of one class.  [default: classify]"),
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class to find, or the one that matters most.")
    ] = None,
    recall: Annotated[
        float | None, typer.Option(metavar="R", help="The share of that class to find.  [default: 0.95]")
    ] = None,
    first_labels: Annotated[
        Origin | None, typer.Option(help="Whether the labeled rows of FILE were drawn at random or chosen by someone.")
    ] = None,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who filled in the sheets.", show_default=False)] = "",
) -> None:
    """Say how near the goal is, and ask for more labels.

    Fill in DIR/to_label.csv and run the same command again, until it says stop. FILE is never written.
    DIR remembers --goal, --positive, --recall and --first-labels.
    """
    _prepare_process()
    with _running(as_json) as progress:
        from ssl_prob.labeling.advise import run_round
        from ssl_prob.labeling.dataset import Source
        from ssl_prob.labeling.options import Options
        from ssl_prob.labeling.wording import terminal_text

        source = Source(file, label, id, text or (), ignore or (), classes or (), missing_label, encoding, decimal)
        folder = out or file.parent / f"{file.stem}_advice"
        options = Options(goal and goal.value, positive, recall, first_labels and first_labels.value)
        advice = run_round(source, folder, options, model, next, accept_changes, by.strip(), progress)
    print(json.dumps(advice, allow_nan=False) if as_json else terminal_text(advice))


@app.command()
def predict(
    saved: Annotated[Path, typer.Argument(metavar="SAVED", help="A saved model, or a work folder.")],
    file: File,
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Your own program, if SAVED was fitted with one.")
    ] = None,
    id: Annotated[str | None, typer.Option(metavar="COL", help="The column of ids.  [default: as at fitting]")] = None,
    text: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of documents, for a model fitted on a list of them.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write to this file instead of printing.")] = None,
    as_json: Json = False,
    encoding: Encoding = "utf-8-sig",
    decimal: Decimal = None,
) -> None:
    """Predict each row of FILE with a saved model, as CSV."""
    _prepare_process()
    with _running(as_json):
        from ssl_prob.labeling.predict import predict_file, predictions_csv, write_predictions

        predictions, notes = predict_file(saved, file, model, id, text, encoding, decimal)
        if out:
            write_predictions(predictions, out, inputs=(saved, file))
    if as_json:
        print(json.dumps({"predictions": predictions.to_dict("records"), "warnings": notes}))
        return
    for note in notes:
        print(f"Warning: {note}", file=sys.stderr)
    if not out:
        typer.echo(predictions_csv(predictions), nl=False)


@contextmanager
def _running(as_json: bool) -> Iterator[Callable[[str], None]]:
    """Gives a way to show progress, and turns a failure into one message and exit status 1."""
    from rich.console import Console
    from rich.text import Text

    console, started = Console(stderr=True), time.monotonic()
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        with console.status("") as status, redirect_stdout(sys.stderr):  # a user's program may print

            def progress(step: str) -> None:
                status.update(Text(step))
                if not console.is_terminal and time.monotonic() - started > QUIET_SECONDS and not as_json:
                    print(f"{step}...", file=sys.stderr)

            yield progress
    except (ValueError, OSError, MemoryError) as error:
        message = str(error) or "There is not enough memory. Use fewer rows or columns."
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
            if isinstance(error, PermissionError):
                message += " If it is open in another program, close it and run the command again."
        print(f"Error: {message}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": message}))
        raise typer.Exit(1) from None


def _prepare_process() -> None:
    """Settings that make a short run faster. They are process-wide, so the library never makes them."""
    if "jax" in sys.modules:  # the process is someone else's
        return
    # Importing and tracing make millions of objects that live to the end, and looking them over takes a second or two.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # The matrices are small, and OpenBLAS's idle threads spin against JAX's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    from ssl_prob.runtime import cache

    cache.open_folder()
