"""`sp.load`, and the only records that a saved file can ask for. They name no code but the built-in models."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssl_prob import models
from ssl_prob.ensemble.fitted import AutoFit
from ssl_prob.ensemble.new_texts import Abstention, Novelty
from ssl_prob.ensemble.numbers import effects as number_effects
from ssl_prob.ensemble.numbers.blend import Head, NumberBlend
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.ensemble.numbers.members import Member
from ssl_prob.ensemble.numbers.scales import Mean, Scale
from ssl_prob.ensemble.numbers.spread import Spread
from ssl_prob.ensemble.solvers.boosting import BoostedTrees
from ssl_prob.ensemble.solvers.centres import Centres, ClassNames
from ssl_prob.ensemble.solvers.forest import Forest
from ssl_prob.ensemble.tags import TagsFit
from ssl_prob.errors import warn
from ssl_prob.features.columns import Column
from ssl_prob.features.effects import ColumnCurves, Relevance
from ssl_prob.features.embedded import EmbeddedFeatures, Embedding
from ssl_prob.features.matrix import Features
from ssl_prob.features.named import Entry, NamedFeatures
from ssl_prob.features.pretrained import model as encoders
from ssl_prob.features.products import Damped
from ssl_prob.features.transforms import (
    Affine,
    ColumnSubset,
    NeighbourAverage,
    RankTransform,
    RbfFeatures,
    RowNormalizer,
    SideBySide,
    TfIdf,
    View,
    ZeroPadding,
)
from ssl_prob.inference.calibration import Calibration
from ssl_prob.inference.effects import fitted as effects
from ssl_prob.inference.effects.groups import Effects, Grouping
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import restored
from ssl_prob.inference.protocol import Fitted
from ssl_prob.models.linear import log_odds
from ssl_prob.models.normal import isotropic
from ssl_prob.program.densities.guide import with_guide
from ssl_prob.program.trace import Model
from ssl_prob.runtime.layout import Argument
from ssl_prob.sources.fitted import GuessFit, GuessTagsFit
from ssl_prob.sources.label_model import LabelModel
from ssl_prob.sources.pooling import Pooling
from ssl_prob.sources.reading import GuessColumns
from ssl_prob.sources.student import Student
from ssl_prob.storage import archive

RECORDS: tuple[Any, ...] = (
    *(AutoFit, Calibration, Column, Features, Settings, View),
    *(Argument, Entry, NamedFeatures),
    *(Effects, Grouping),
    *(ColumnCurves, Forest, Relevance, log_odds),
    *(Abstention, Novelty, EmbeddedFeatures, Embedding, SideBySide, TagsFit, isotropic),
    *(Affine, NeighbourAverage, RankTransform, RbfFeatures, ColumnSubset, RowNormalizer, ZeroPadding, TfIdf),
    *(BoostedTrees, Centres, ClassNames, Damped),
    *(GuessColumns, GuessFit, GuessTagsFit, LabelModel, Pooling, Student),
    *(NumberFit, NumberBlend, Member, Head, Mean, Scale, Spread),
    *(number_effects.Effects, number_effects.Logarithms, number_effects.MaternFeatures),
    *(getattr(models, name) for name in models.__all__),
)


Programs = Model | Sequence[Model] | Mapping[str, Model] | None


def load(
    path: str | Path, model: Programs = None, guide: Model | None = None, encoder: encoders.EncoderName | None = None
) -> Any:
    """Open what `fit.save` wrote. A file holds no code, so a fit of your own program needs it again as `model`.

    For "auto" with your own members, `model` is what `members` was. A fit with a `guide` needs that again too.
    So does one whose `encoder` was a function, or a folder that has moved.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> fit.save("model.sslprob")
        >>> sp.load("model.sslprob").classes.tolist()
        ['a', 'b']
    """
    return load_with_id_column(Path(path), model and with_guide(model, guide), encoder)[0]  # type: ignore[arg-type]


def load_with_id_column(
    path: Path, model: Programs, encoder: encoders.EncoderName | None = None
) -> tuple[Fitted, str | None]:
    given = _as_list(model)
    builders = {record.saved_as: record for record in RECORDS}
    builders["MixedFit"] = lambda **stored: effects.restored(stored, given)
    builders["Pretrained"] = functools.cache(lambda **stored: encoders.restored(stored, encoder))
    fit, id_column = archive.read(path, builders | {"Fit": lambda **stored: restored(stored, given)})
    used = {type(fit.specification), *(type(part.fit.model) for part in fit.parts)}
    if all(archive.is_record(part.fit.model) for part in fit.parts) and not used.issuperset(map(type, given)):
        warn(
            f"{path} holds a fit of the built-in model {fit.specification!r}, so the model that you named is not used."
        )
    if encoder is not None and not isinstance(fit.features.base, EmbeddedFeatures):
        warn(f"{path} holds a fit without an encoder, so the encoder that you named is not used.")
    return fit, id_column


def _as_list(programs: Programs) -> list[Any]:
    if isinstance(programs, Mapping):
        return list(programs.values())
    if isinstance(programs, list | tuple):
        return list(programs)
    return [] if programs is None else [programs]
