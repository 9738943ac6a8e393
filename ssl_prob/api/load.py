"""`sp.load`, and the only records that a saved file can ask for. They name no code but the built-in models."""

from pathlib import Path
from typing import Any

from ssl_prob import models
from ssl_prob.ensemble import AutoFit
from ssl_prob.errors import warn
from ssl_prob.features.columns import Column
from ssl_prob.features.encoder import Features
from ssl_prob.features.transforms import (
    Affine,
    ColumnSubset,
    NeighbourAverage,
    RankTransform,
    RbfFeatures,
    RowNormalizer,
    TfIdf,
    View,
    ZeroPadding,
)
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import restored
from ssl_prob.program.trace import Model
from ssl_prob.storage import archive

RECORDS: tuple[Any, ...] = (
    *(AutoFit, Column, Features, Settings, View),
    *(Affine, NeighbourAverage, RankTransform, RbfFeatures, ColumnSubset, RowNormalizer, ZeroPadding, TfIdf),
    *(getattr(models, name) for name in models.__all__),
)


def load(path: str | Path, model: Model | None = None) -> Any:
    """Open what `fit.save` wrote. A file holds no code, so a fit of your own program needs it again as `model`."""
    return load_with_id_column(Path(path), model)[0]


def load_with_id_column(path: Path, model: Model | None) -> tuple[Any, str | None]:
    builders = {record.saved_as: record for record in RECORDS}
    fit, id_column = archive.read(path, builders | {"Fit": lambda **stored: restored(stored, model)})
    saved = "auto" if isinstance(fit, AutoFit) else fit.model
    if model is not None and (saved == "auto" or archive.is_record(saved)) and type(model) is not type(saved):
        warn(f"{path} holds a fit of the built-in model {saved!r}, so the model that you named is not used.")
    return fit, id_column
