"""The command line. Commands import what they need when they run, so that --help answers at once."""

import atexit
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ssl_prob.app.page.address import listen

if TYPE_CHECKING:
    from ssl_prob.app.opening import Job

QUIET_SECONDS = 10  # a log shows the steps of a longer run; a terminal always does

app = typer.Typer(
    help="Fit a model on few labels, see what the unlabeled rows are worth, and choose what to label next.",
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
    predict = "predict"
    estimate = "estimate"


class Origin(StrEnum):
    random = "random"
    chosen = "chosen"


File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV, Excel, Parquet or JSON table, a RIS file, or a folder of text files or images.",
    ),
]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The text encoding of FILE.  [default: UTF-8]")]
Decimal = Annotated[Mark | None, typer.Option(help="The decimal mark, where the numbers leave it in doubt.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]
Label = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of labels, which is blank where a row has none.")
]
Id = Annotated[str | None, typer.Option(metavar="COL", help="The column of ids.  [default: 'id', or else 1, 2, 3...]")]
Texts = Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of documents. Repeatable.")]
Model = Annotated[
    str, typer.Option(metavar="NAME|FILE.py:FUNCTION", help="auto, a built-in model, or your NumPyro program.")
]
Next = Annotated[int, typer.Option(metavar="N", min=0, max=1000, help="How many rows to ask for.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The work folder.  [default: NAME_advice, beside FILE]")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to leave out. Repeatable.")]
Use = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="A column to learn from, though it was left out. Repeatable.")
]
Classes = Annotated[
    list[str] | None, typer.Option("--class", metavar="NAME", help="A class or tag that has no label yet. Repeatable.")
]
MissingLabel = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="A label that means unlabeled. Repeatable.")
]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Keep the answers of rows that were edited in FILE.")
]
Aim = Annotated[
    Goal | None,
    typer.Option(
        help="The best classifier, each class's size, or the rows of one class. For numbers: the best predictions, or "
        "the mean and total.  [default: classify or predict]"
    ),
]
Positive = Annotated[str | None, typer.Option(metavar="CLASS", help="The class to find, or the one that matters most.")]
Recall = Annotated[float | None, typer.Option(metavar="R", help="The share of that class to find.  [default: 0.95]")]
FirstLabels = Annotated[
    Origin | None, typer.Option(help="Whether the labeled rows of FILE were drawn at random or chosen by someone.")
]
By = Annotated[str, typer.Option(metavar="NAME", help="Who gave the answers.", show_default=False)]
Encoder = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A pretrained model for texts or images: english, multilingual, image, a name on the Hugging Face hub, "
        "a folder, FILE.py:FUNCTION, or none.",
    ),
]
Tags = Annotated[
    str | None, typer.Option(metavar="SEPARATOR", help="A row has any number of tags, with this mark between them.")
]
Group = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Count or estimate in each group of this column. Dates are grouped by month."),
]
Guesses = Annotated[
    list[str] | None,
    typer.Option(
        "--guess", metavar="COL", help="A column that guesses the label, as a language model does. Repeatable."
    ),
]
Twice = Annotated[
    float | None, typer.Option(metavar="SHARE", help="The share of the labeled rows to put to a second person.")
]
Numeric = Annotated[
    bool | None, typer.Option("--numeric/--no-numeric", help="The labels are numbers, not classes.", show_default=False)
]
ErrorCosts = Annotated[
    list[str] | None,
    typer.Option(
        "--error-cost",
        metavar="TRUE PREDICTED COST",
        help="What it costs to predict PREDICTED for a row of class TRUE. Other errors cost 1. Repeatable.",
    ),
]


class _WithTriples(TyperCommand):
    """Typer has no option that both repeats and takes three values, so each value is passed as one of its own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        words = iter(args)
        for word in words:
            if word != "--error-cost":
                spread.append(word)
                continue
            spread += [f"{word}={next(words, '')}" for _ in range(3)]
        return super().parse_args(ctx, spread)


@app.command()
def demo() -> None:
    """Run the whole job on bundled real data, offline."""
    _prepare_process()
    from ssl_prob.app.demo import run

    run()


@app.command(cls=_WithTriples)
def advise(
    context: typer.Context,
    file: File,
    label: Label = None,
    id: Id = None,
    text: Texts = None,
    model: Model = "auto",
    next: Next = 20,
    out: Out = None,
    as_json: Json = False,
    ignore: Ignore = None,
    use: Use = None,
    classes: Classes = None,
    missing_label: MissingLabel = None,
    accept_changes: AcceptChanges = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    goal: Aim = None,
    positive: Positive = None,
    recall: Recall = None,
    first_labels: FirstLabels = None,
    by: By = "",
    encoder: Encoder = None,
    tags: Tags = None,
    error_costs: ErrorCosts = None,
    group: Group = None,
    numeric: Numeric = None,
    guesses: Guesses = None,
    twice: Twice = None,
) -> None:
    """Say how near the goal is, and ask for more labels.

    Fill in DIR/to_label.csv and run the same command again, until it says stop. FILE is never written.
    DIR remembers every option that says how to read FILE, and what the labels are for.
    """
    _require_label(context)
    _prepare_process()
    with _running(as_json) as progress:
        from ssl_prob.app.advise import run_round
        from ssl_prob.app.report.terminal import terminal_text

        advice = run_round(_job(context), progress)
    print(json.dumps(advice, allow_nan=False) if as_json else terminal_text(advice))


@app.command(cls=_WithTriples)
def label(
    context: typer.Context,
    file: File,
    label: Label = None,
    id: Id = None,
    text: Texts = None,
    model: Model = "auto",
    next: Next = 20,
    out: Out = None,
    as_json: Json = False,
    ignore: Ignore = None,
    use: Use = None,
    classes: Classes = None,
    missing_label: MissingLabel = None,
    accept_changes: AcceptChanges = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    goal: Aim = None,
    positive: Positive = None,
    recall: Recall = None,
    first_labels: FirstLabels = None,
    by: By = "",
    encoder: Encoder = None,
    tags: Tags = None,
    error_costs: ErrorCosts = None,
    group: Group = None,
    numeric: Numeric = None,
    guesses: Guesses = None,
    twice: Twice = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port.  [default: a free one]", show_default=False)
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Label in the browser: one row, one key, the next row.

    It takes the options of advise and shares its work folder, so either goes on where the other stopped.
    Only this machine can reach the page. Stop with Ctrl-C.
    """
    folder = _work_folder(context)
    with _running(as_json):
        address = listen(port)
    print(json.dumps({"address": address.url}) if as_json else address.url, flush=True)
    with address.socket, ExitStack() as stack:
        with _running(as_json) as progress:
            from ssl_prob.app.page.serve import assembled, in_browser, serve

            parts = stack.enter_context(assembled(_job(context), address.secret, progress, _prepare_process))
            if not no_browser:
                stack.enter_context(in_browser(address.url, folder))
        print(f"Label at that address. Each answer is saved in {folder} at once. Stop with Ctrl-C.", file=sys.stderr)
        serve(parts, address)


@app.command()
def predict(
    saved: Annotated[Path, typer.Argument(metavar="SAVED", help="A saved model, or a work folder.")],
    file: File,
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Your own program, if SAVED was fitted with one.")
    ] = None,
    id: Annotated[str | None, typer.Option(metavar="COL", help="The column of ids.  [default: as at fitting]")] = None,
    text: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of documents, if the model does not know its name.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write to this file instead of printing.")] = None,
    as_json: Json = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="DIR|FILE.py:FUNCTION", help="The model's encoder, if it is a function or has moved."),
    ] = None,
    tags: Annotated[
        str | None, typer.Option(metavar="SEPARATOR", help="The mark between predicted tags.  [default: as in advise]")
    ] = None,
) -> None:
    """Predict each row of FILE with a saved model, as CSV."""
    _prepare_process()
    with _running(as_json) as progress:
        from ssl_prob.app.predict import Request, predict_file, predictions_csv, write_predictions
        from ssl_prob.app.workspace.folder import as_private_as

        predictions, notes = predict_file(
            Request(saved, file, model, id, text, encoding, decimal, encoder, tags), progress
        )
        if out:
            with as_private_as(file):
                write_predictions(predictions, out, inputs=(saved, file))
    if as_json:
        print(json.dumps({"predictions": predictions.to_dict("records"), "warnings": notes}))
        return
    for note in notes:
        print(f"Warning: {note}", file=sys.stderr)
    if not out:
        typer.echo(predictions_csv(predictions), nl=False)


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A work folder.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The new file: .csv, .tsv, .xlsx, .parquet, .jsonl, .json or .ris.")
    ],
    only: Annotated[str | None, typer.Option(metavar="NAME", help="Only the rows of this class or tag.")] = None,
    labeled_only: Annotated[
        bool, typer.Option("--labeled-only", help="Only the rows that have a label, and no predictions.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(metavar="NAME|FILE.py:FUNCTION", help="The model that predicts.  [default: the last]")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="The job's encoder, if that is a function.")
    ] = None,
    by: By = "",
    as_json: Json = False,
) -> None:
    """Write a copy of your file with the labels filled in.

    Your label always beats the model's. The column label_source says whose each one is.
    """
    _prepare_process()
    with _running(as_json) as progress:
        from ssl_prob.app.export.command import Request, export_folder, export_text

        summary = export_folder(Request(folder, out, only, labeled_only, model, encoder, by.strip()), progress)
    print(json.dumps(summary) if as_json else export_text(summary))


@app.command("classes")
def edit_classes(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A work folder.")],
    rename: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Rename a class. If NEW is one, merge the two.")
    ] = None,
    split: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Split NEW off OLD, and ask for its rows again.")
    ] = None,
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remove a class, and withdraw its answers.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last of those changes.")] = False,
    describe: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="NAME TEXT", help="Say what a class means, for the page and for an encoder."),
    ] = None,
    by: By = "",
    as_json: Json = False,
) -> None:
    """List the classes or tags of a work folder, or change them."""
    with _running(as_json):
        from ssl_prob.app.classes import Request, change_classes, classes_text

        outcome = change_classes(folder, Request(rename, split, remove, undo, by.strip(), describe))
    print(json.dumps(outcome) if as_json else classes_text(outcome))


def _job(context: typer.Context) -> "Job":
    """From the options that `advise` and `label` share."""
    from ssl_prob.app.opening import Job
    from ssl_prob.app.options import Options, error_costs_of

    given: dict[str, Any] = context.params | {"error_costs": error_costs_of(context.params["error_costs"] or ())}
    options = Options(**{name: given[name] for name in Options._fields if given[name] is not None})
    folder = _work_folder(context)
    return Job(
        Path(given["file"]),
        folder,
        options,
        given["model"],
        given["next"],
        given["accept_changes"],
        given["by"].strip(),
    )


def _require_label(context: typer.Context) -> None:
    if (
        context.params["label"] is None
        and Path(context.params["file"]).is_file()
        and Path(context.params["file"]).suffix.lower() != ".ris"
        and not _work_folder(context).is_dir()
    ):
        raise typer.BadParameter("A table needs the name of its column of labels.", param_hint="--label")


def _work_folder(context: typer.Context) -> Path:
    if context.params["out"]:
        return Path(context.params["out"])
    file = Path(context.params["file"])
    named = file if file.name not in ("", "..") else file.resolve()
    return named.parent / f"{named.name if named.is_dir() else named.stem}_advice"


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
                message += " Check who may use it. If it is open in another program, close it."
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
