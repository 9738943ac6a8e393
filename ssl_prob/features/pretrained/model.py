"""What `encoder=` names, and the vectors that it gives. Each item is embedded once."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ssl_prob.errors import EncoderError, warn
from ssl_prob.features.pretrained import hub, store
from ssl_prob.features.pretrained.images import Scale, open_image
from ssl_prob.features.pretrained.items import content_key, is_blank
from ssl_prob.features.pretrained.runners import RUNNERS, Embed
from ssl_prob.features.pretrained.settings import Settings, settings_of
from ssl_prob.runtime.progress import in_batches

# The revisions are fixed, so that a name means the same vectors everywhere.
NAMED = {
    "english": ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"),
    "multilingual": (
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    ),
    "image": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
}
FUNCTION = "function"  # the runner of a user's own
BATCH, FUNCTION_BATCH = 64, 1024
REMEMBERED = 200_000  # vectors in memory, beside those of the call at hand


@dataclass(frozen=True)
class Pretrained:
    saved_as = "Pretrained"

    name: str  # on the hub, of a folder, or of a function
    runner: str
    revision: str = ""  # the hub's commit
    digest: str = ""  # of its files
    settings: Settings = ()  # stored, so that a saved model reads its texts as it did
    function: Any = field(default=None, compare=False)
    memory: dict[bytes, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def reads_images(self) -> bool:
        return self.runner in ("images", FUNCTION)

    @property
    def reads_texts(self) -> bool:
        return self.runner != "images"

    def __call__(self, items: Sequence[Any], width: int = 0, scale: Scale = None) -> np.ndarray:
        """(items, width). A blank item gets zeros."""
        keys = [None if is_blank(item) else content_key(item, self.runner == "images", scale) for item in items]
        wanted = {key: item for key, item in zip(keys, items, strict=True) if key}
        vectors = self._vectors(wanted, scale)
        widths = {len(vector) for vector in vectors.values()} | ({width} - {0})
        if not widths:
            raise ValueError("Every text or image in X is blank, so the encoder has nothing to read.")
        if len(widths) > 1:
            raise ValueError(f"The encoder {self.name!r} must always give vectors of one length, not {sorted(widths)}.")
        blank = np.zeros(widths.pop())
        return np.array([vectors[key] if key else blank for key in keys], float).reshape(len(keys), len(blank))

    def to_record(self) -> dict[str, Any]:
        record = {"name": self.name, "runner": self.runner, "revision": self.revision, "digest": self.digest}
        return record | {"settings": self.settings} if self.settings else record

    def __reduce__(self) -> tuple[Any, ...]:
        return Pretrained, (self.name, self.runner, self.revision, self.digest, self.settings, self.function)

    def _vectors(self, wanted: dict[bytes, Any], scale: Scale) -> dict[bytes, np.ndarray]:
        found = {key: vector for key in wanted if (vector := self.memory.get(key)) is not None}
        path = store.place() if self.runner != FUNCTION else None
        model = f"{self.digest} {self.settings}" if self.settings else self.digest
        if path and len(found) < len(wanted):
            found |= store.read(path, model, [key for key in wanted if key not in found])
        new = [key for key in wanted if key not in found]
        for keys in in_batches(new, FUNCTION_BATCH if self.runner == FUNCTION else BATCH, self.name):
            made = dict(zip(keys, self._embedded([wanted[key] for key in keys], scale), strict=True))
            found |= made
            self.memory.update(made)  # at once, in case of Ctrl-C
            if path:
                store.write(path, model, made)
        for key in list(islice(self.memory, max(len(self.memory) - len(wanted) - REMEMBERED, 0))):
            del self.memory[key]
        self.memory.update(found)
        return found

    def _embedded(self, items: list[Any], scale: Scale) -> np.ndarray:
        if self.runner == "images":
            items = [open_image(item, scale) for item in items]
        if self.runner != FUNCTION:
            return _loaded(self)(items)
        given = self.function(items)
        try:
            vectors = np.array(given.toarray() if hasattr(given, "toarray") else given, float)
        except (TypeError, ValueError):
            vectors = np.zeros(0)
        if vectors.ndim != 2 or len(vectors) != len(items) or not vectors.size or not np.isfinite(vectors).all():
            shape = getattr(given, "shape", None)
            raise ValueError(
                f"The encoder {self.name!r} must return an array of finite numbers with a row for each of the "
                f"{len(items)} items, but it returned {f'the shape {shape}' if shape else f'{given!r:.60}'}"
                f"{'' if np.isfinite(vectors).all() else ' with NaN or infinity'}."
            )
        return vectors


EncoderName: TypeAlias = str | os.PathLike[str] | Callable[[list[Any]], Any] | Pretrained


def pretrained(encoder: EncoderName) -> Pretrained:
    """Only here is a model's name turned into a download."""
    if isinstance(encoder, Pretrained):
        return encoder
    if callable(encoder):
        if hasattr(encoder, "encode"):  # called itself, a SentenceTransformer wants tensors
            return Pretrained(type(encoder).__name__, FUNCTION, function=encoder.encode)
        return Pretrained(getattr(encoder, "__name__", type(encoder).__name__), FUNCTION, function=encoder)
    if not isinstance(encoder, str | os.PathLike) or not (str(encoder) in NAMED or _may_be_a_model(encoder)):
        raise ValueError(
            f'The encoder must be "english", "multilingual", "image", a name on the Hugging Face hub such as '
            f'"intfloat/e5-small-v2", a folder, or a function from a list of items to an array, not {encoder!r:.80}.'
        )
    if encoder not in NAMED and (folder := Path(encoder).expanduser()).is_dir():
        name, revision = str(folder.resolve()), ""
    else:
        name, _, revision = str(encoder).partition("@")
        name, pinned = next((pair for key, pair in NAMED.items() if name in (key, pair[0])), (name, ""))
        light = name == NAMED["english"][0]
        hub.require_extra("text" if light else "torch", str(encoder))
        folder = hub.downloaded(name, revision or pinned or None, light)
        revision = folder.name
    runner = hub.runner_for(folder, name)
    settings = settings_of(folder.resolve(), runner, name)
    return _shared(Pretrained(name, runner, revision, hub.digest_of(folder, runner), settings), store.place())


def restored(stored: dict[str, Any], given: EncoderName | None = None) -> Pretrained:
    """That of a saved model, or its stand-in. Files are not looked for until a new item needs them."""
    settings = tuple((key, value) for key, value in stored.get("settings", ()))
    was = Pretrained(stored["name"], stored["runner"], stored["revision"], stored["digest"], settings)
    if given is None and was.runner == FUNCTION:
        raise EncoderError(
            f"It was fitted with the function {was.name!r} as its encoder, and a file holds no code. Open it in "
            "Python, and pass that function as encoder=..."
        )
    if given is None:
        return _shared(was, store.place())
    found = pretrained(given)
    if (found.runner, found.digest) != (was.runner, was.digest):
        at = f" at revision {was.revision}" if was.revision else ""
        raise EncoderError(f"It was fitted with the encoder {was.name!r}{at}, which {found.name!r} is not. Name that.")
    if found.runner == FUNCTION and found.name != was.name:
        warn(f"The model was fitted with the function {was.name!r}, so {found.name!r} must give the same vectors.")
    if found.settings != settings:
        return _shared(Pretrained(found.name, found.runner, found.revision, found.digest, settings), store.place())
    return found


@functools.lru_cache(maxsize=4)
def _shared(model: Pretrained, place: Path | None) -> Pretrained:
    """Fits share a model's vectors, unless those are kept in different places."""
    return model


def _may_be_a_model(name: str | os.PathLike[str]) -> bool:
    return "/" in str(name) or Path(name).is_dir()


@functools.lru_cache(maxsize=2)
def _loaded(model: Pretrained) -> Embed:
    hub.require_extra("text" if model.runner == "onnx" else "torch", model.name)
    folder = hub.downloaded(model.name, model.revision, model.runner == "onnx") if model.revision else Path(model.name)
    if hub.digest_of(folder, model.runner) != model.digest or hub.runner_for(folder, model.name) != model.runner:
        raise EncoderError(
            f"The encoder's files in {folder} have gone or changed since the model was fitted. Restore them, or name "
            "their new folder as the encoder."
        )
    try:
        return RUNNERS[model.runner](folder, **dict(model.settings))
    except Exception as error:  # each library has its own
        raise EncoderError(
            f"The encoder {model.name!r} cannot be loaded ({str(error).strip()[:300]}). Download it again, choose "
            "another model, or load it yourself and pass a function. Code that a model brings is never run."
        ) from error
