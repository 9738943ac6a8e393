"""The saved format: a zip of one JSON document and NumPy arrays.

A record is a class with a `saved_as`, which is its name in every file whatever the class is called. Its fields are
stored under their own names, unless it has a `to_record`. A field may be added with a default; a stored name may
never change or go. A large record that several others hold, such as the features of a blend, is stored once.
"""

import dataclasses
import functools
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ssl_prob.errors import EncoderError, ProgramError
from ssl_prob.runtime.files import write_atomically

FORMAT, VERSION, DOCUMENT = "ssl-prob model", 3, "model.json"
PACKED = 2**20  # bytes; a larger array is slow to compress, and its floats barely shrink

Builders = Mapping[str, Callable[..., Any]]  # a record's name -> what makes it from its fields


def write(fit: Any, path: Path) -> None:
    """Whole or not at all."""
    write_atomically(path, as_bytes(fit))


def as_bytes(fit: Any, id_column: str | None = None) -> bytes:
    """`id_column` is remembered for `ssl-prob predict`."""
    arrays: dict[bytes, int] = {}
    shared: dict[int, tuple[Any, Any]] = {}
    document = {"format": FORMAT, "version": VERSION, "id_column": id_column, "fit": _encode(fit, arrays, shared)}
    document["shared"] = [encoded for _, encoded in shared.values()]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document), zipfile.ZIP_DEFLATED)
        for array, number in arrays.items():
            packing = zipfile.ZIP_DEFLATED if len(array) < PACKED else None
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), array, packing)
    return content.getvalue()


def read(path: Path, builders: Builders) -> tuple[Any, str | None]:
    """The fit and its id column. The file can ask for nothing but `builders`."""
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] != FORMAT:
                raise ValueError("it is of another format")
            if document["version"] <= VERSION:
                return _decoder(archive, builders, document.get("shared", []))(document["fit"]), document["id_column"]
    except (ProgramError, EncoderError) as error:
        raise type(error)(f"{path}: {error}") from error.__cause__
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved model ({error}). Save the fit again.") from error
    raise ValueError(
        f"{path} was saved by a newer ssl-prob (format {document['version']}; this one reads up to {VERSION}). "
        "Upgrade to open it."
    )


def is_record(value: Any) -> bool:
    """Whether it is one of this package's own. A user's subclass is not."""
    return "saved_as" in vars(type(value))


def _encode(value: Any, arrays: dict[bytes, int], shared: dict[int, tuple[Any, Any]]) -> Any:
    """JSON: a scalar as it is, a tuple as a list, and anything else as {kind: content}."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "dtype"):
        file = io.BytesIO()
        np.save(file, np.array(value.tolist()) if value.dtype == object else np.asarray(value), allow_pickle=False)
        return {"array": arrays.setdefault(file.getvalue(), len(arrays))}  # the members of "auto" share large ones
    if type(value) in (tuple, list):
        return [_encode(item, arrays, shared) for item in value]
    if not is_record(value) and type(value) is not dict:
        raise TypeError(f"A {type(value).__name__} cannot be saved.")
    if id(value) not in shared:
        fields = {key: _encode(item, arrays, shared) for key, item in _fields(value).items()}
        if not callable(value):  # features and their steps are functions of the rows
            return {getattr(value, "saved_as", "dict"): fields}
        shared[id(value)] = value, {value.saved_as: fields}  # the value is kept, so that no other gets its id
    return {"shared": list(shared).index(id(value))}


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, dict):
        return record
    if hasattr(record, "to_record"):
        return record.to_record()
    names = getattr(record, "_fields", None) or [field.name for field in dataclasses.fields(record)]
    return {name: getattr(record, name) for name in names}


def _decoder(archive: zipfile.ZipFile, builders: Builders, shared: list[Any]) -> Callable[[Any], Any]:
    @functools.cache
    def record(number: int) -> Any:
        return decode(shared[number])

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if not isinstance(value, dict):
            return value
        [(kind, content)] = value.items()
        if kind == "array":
            return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
        if kind == "shared":
            return record(content)
        fields = {key: decode(item) for key, item in dict(content).items()}
        return fields if kind == "dict" else builders[kind](**fields)

    return decode
