"""The saved format: a zip of one JSON document and NumPy arrays. It names no code but the built-in models."""

import dataclasses
import importlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ssl_prob import models
from ssl_prob.data.files import write_atomically
from ssl_prob.fitted import Fit
from ssl_prob.precision import in_float64
from ssl_prob.program.prior import digest, restored_prior
from ssl_prob.program.program import Program
from ssl_prob.program.read import read
from ssl_prob.program.trace import Model, Params

FORMAT, VERSION, DOCUMENT = "ssl-prob model", 1, "model.json"
PACKED = 2**20  # bytes; a larger array is slow to compress, and its floats barely shrink

# The only records that a file can ask for. Saved files hold these names and the records' field names, so a field
# may be added with a default, but never renamed or removed.
_RECORDS = {
    "features": ("ssl_prob.data.features", "Features"),
    "column": ("ssl_prob.data.frames", "Column"),
    "settings": ("ssl_prob.inference.estimate", "Settings"),
    "auto": ("ssl_prob.auto.fitted", "AutoFit"),
    "view": ("ssl_prob.auto.steps", "View"),
    **{
        name.lower(): ("ssl_prob.auto.steps", name)
        for name in ("Affine", "Averaged", "Bent", "Bumps", "Kept", "Lengths", "Padded", "TfIdf")
    },
    **{name: ("ssl_prob.models", name) for name in models.__all__},
}


class _WrongProgram(ValueError):
    """The file is sound, but the caller's program is missing or does not match it."""


@in_float64
def save(fit: Any, path: str | Path, *, id_column: str | None = None) -> None:
    """Write `fit` to `path`, whole or not at all. `id_column` is remembered for `ssl-prob predict`."""
    arrays: dict[bytes, int] = {}
    document = {"format": FORMAT, "version": VERSION, "id_column": id_column, "fit": _encode(fit, arrays)}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document), zipfile.ZIP_DEFLATED)
        for array, number in arrays.items():
            archive.writestr(
                zipfile.ZipInfo(f"{number}.npy"), array, zipfile.ZIP_DEFLATED if len(array) < PACKED else None
            )
    write_atomically(Path(path), content.getvalue())


def load(path: str | Path, model: Model | None = None) -> Any:
    """Open what `fit.save` wrote. A file holds no code, so a fit of your own program needs it again as `model`."""
    return load_with_id_column(Path(path), model)[0]


@in_float64
def load_with_id_column(path: Path, model: Model | None) -> tuple[Any, str | None]:
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] != FORMAT:
                raise ValueError("it is of another format")
            if document["version"] <= VERSION:
                return _decode(document["fit"], archive, model), document["id_column"]
    except _WrongProgram as error:
        raise ValueError(f"{path} {error}") from error.__cause__
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved model ({error}). Save the fit again.") from error
    raise ValueError(
        f"{path} was saved by a newer ssl-prob (format {document['version']}; this one reads up to {VERSION}). "
        "Upgrade to open it."
    )


@in_float64
def reduced(fit: Fit) -> tuple[Any, ...]:
    """`Fit.__reduce__`, which scikit-learn and joblib need: a traced program cannot be pickled, so it is read again."""
    return _unpickled, (_fit_fields(fit) | {"model": fit.model, "settings": fit._settings},)


@in_float64
def _unpickled(fields: dict[str, Any]) -> Fit:
    return _restored_fit(fields, None)


def _record_name(value: Any) -> str | None:
    kind = type(value)
    named = (name for name, (_, attribute) in _RECORDS.items() if attribute == kind.__name__)
    return next((name for name in named if _record_type(name) is kind), None)


def _record_type(name: str) -> Any:
    module, attribute = _RECORDS[name]
    return getattr(importlib.import_module(module), attribute)


def _encode(value: Any, arrays: dict[bytes, int]) -> Any:
    """JSON: a scalar as it is, a tuple as a list, and anything else as {kind: content}."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray | jax.Array):
        file = io.BytesIO()
        np.save(file, np.array(value.tolist()) if value.dtype == object else np.asarray(value), allow_pickle=False)
        return {"array": arrays.setdefault(file.getvalue(), len(arrays))}  # the members of "auto" share large ones
    if isinstance(value, Fit):
        kind, fields = "fit", _fit_fields(value)
    elif name := _record_name(value):
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        kind, fields = name, {field: getattr(value, field) for field in names}
    elif type(value) in (tuple, list):
        return [_encode(item, arrays) for item in value]
    elif isinstance(value, dict):
        kind, fields = "dict", value
    else:
        raise TypeError(f"A {type(value).__name__} cannot be saved.")
    return {kind: {key: _encode(item, arrays) for key, item in fields.items()}}


def _decode(value: Any, archive: zipfile.ZipFile, model: Model | None) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, archive, model) for item in value)
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind == "array":
        return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
    fields = {key: _decode(item, archive, model) for key, item in dict(content).items()}
    if kind == "fit":
        return _restored_fit(fields, model)
    return fields if kind == "dict" else _record_type(kind)(**fields)


def _fit_fields(fit: Fit) -> dict[str, Any]:
    program, own = fit._program, _record_name(fit.model) is None
    return {
        "model": getattr(fit.model, "__name__", type(fit.model).__name__) if own else fit.model,
        "probe": _probe(program, fit.params, fit._origin) if own else None,
        "params": fit.params,
        "classes": fit.classes,
        "converged": fit.converged,
        "history": fit.history,
        "path": fit.path,
        "n_labeled": fit.n_labeled,
        "n_unlabeled": fit.n_unlabeled,
        "features": fit._features,
        "origin": fit._origin,
        "settings": dataclasses.replace(fit._settings, optimizer=None, batch_size=None),  # an optimiser is code
        "missing_label": fit._missing_label if isinstance(fit._missing_label, str | int | float | np.generic) else None,
        "prior_digest": fit._prior and digest(program, fit.n_labeled + fit.n_unlabeled),
        "prior_statistics": fit._prior and jax.device_get(fit._prior.statistics),
    }


def _restored_fit(saved: dict[str, Any], given: Model | None) -> Fit:
    features, params, classes = saved["features"], saved["params"], saved["classes"]

    def program_of(model: Any) -> Program:
        model = model.for_columns(features.levels) if hasattr(model, "for_columns") else model
        program = read(model, len(features.names), 2 if classes is None else len(classes), features.integer)
        if program.parameters != (shapes := {name: np.shape(value) for name, value in params.items()}):
            raise ValueError(f"it has the sites {program.parameters}, but the saved ones are {shapes}")
        return program

    if not isinstance(name := saved["model"], str):
        program = program_of(saved["model"])
    elif given is None:
        raise _WrongProgram(
            f"was fitted with your own program {name!r}, and a saved file holds no code. "
            f"Name it again: sp.load(path, model={name}), or --model FILE.py:{name}."
        )
    else:
        try:
            program = program_of(given)
            if not np.allclose(_probe(program, params, saved["origin"]), saved["probe"], 1e-6, 1e-9, equal_nan=True):
                raise ValueError("it gives other densities at the saved parameters")
        except (TypeError, ValueError) as error:
            raise _WrongProgram(f"was fitted with the program {name!r}, and this is another: {error}.") from error
    n_rows, statistics = saved["n_labeled"] + saved["n_unlabeled"], list(saved["prior_statistics"] or ())
    return Fit(
        model=program.call.model,
        **{
            key: saved[key] for key in ("params", "classes", "converged", "history", "path", "n_labeled", "n_unlabeled")
        },
        **{f"_{key}": saved[key] for key in ("features", "origin", "settings", "missing_label")},
        _program=program,
        _prior=restored_prior(program, n_rows, saved["prior_digest"], statistics),
    )


def _probe(program: Program, params: Params, origin: np.ndarray) -> np.ndarray:
    """The densities of a few made-up rows: enough to tell the fitted program from another with the same sites."""
    rows = np.stack([origin, origin + 1, np.arange(len(origin)) % 2])
    log_joint = jax.vmap(lambda params, row: program.log_joint(params, row, {}, False), (None, 0))
    return np.asarray(jax.jit(log_joint)(params, rows))
