"""How a model's folder says that its texts are to be read, in the files that sentence-transformers writes."""

import json
import re
from pathlib import Path
from typing import Any, TypeAlias

from ssl_prob.errors import EncoderError

Settings: TypeAlias = tuple[tuple[str, Any], ...]  # the keywords of a runner that are not at their defaults

LENGTH = 256  # tokens. Sentence models are trained on short texts, and longer ones cost more for each token.

# The E5 models are trained with a prefix, which only their model cards mention.
_E5_PREFIX = "query: "
_E5_NAME = re.compile(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", re.IGNORECASE)
_E5_CARD = b'Use "query: " prefix if you want to use embeddings as features'
_POOLING = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls", "pooling_mode_max_tokens": "max"}


def json_in(folder: Path, name: str) -> Any:
    """Empty if there is no such file."""
    path = folder / name
    return json.loads(path.read_bytes()) if path.exists() else {}


def settings_of(folder: Path, runner: str, name: str) -> Settings:
    if runner == "images":
        return ()
    prompts = json_in(folder, "config_sentence_transformers.json")
    prompt = prompts.get("prompts", {}).get(prompts.get("default_prompt_name")) or ""
    prefix = _E5_PREFIX if not prompt and _is_e5(folder) else ""
    if runner == "sentences":  # the library reads the rest
        return (("prefix", prefix),) if prefix else ()
    prefix = prompt or prefix
    found = {"prefix": prefix, "pooling": _pooling(folder, name, prefix), "length": _length(folder)}
    defaults = {"prefix": "", "pooling": "mean", "length": LENGTH}
    return tuple((key, value) for key, value in found.items() if value != defaults[key])


def _is_e5(folder: Path) -> bool:
    own = folder.parents[1].name if folder.parent.name == "snapshots" else folder.name  # as the hub's cache names it
    source = json_in(folder, "config.json").get("_name_or_path") or ""
    card = folder / "README.md"
    return any(map(_E5_NAME.search, (own, source))) or (card.exists() and _E5_CARD in card.read_bytes())


def _length(folder: Path) -> int:
    declared = json_in(folder, "sentence_bert_config.json").get("max_seq_length")
    declared = declared or json_in(folder, "tokenizer_config.json").get("model_max_length")
    positions = json_in(folder, "config.json").get("max_position_embeddings")
    return int(min(filter(None, [declared, positions, LENGTH])))


def _pooling(folder: Path, name: str, prefix: str) -> str:
    """Of an ONNX model, which is refused if it declares any step that its runner lacks."""
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in json_in(folder, "modules.json")}
    config = json_in(folder / paths.get("Pooling", "1_Pooling"), "config.json")
    flags = [_POOLING.get(key, key) for key, value in config.items() if key.startswith("pooling_mode_") and value]
    modes = config.get("pooling_mode") or flags or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    lacking = [f"a {kind} layer" for kind in paths if kind not in ("Transformer", "Pooling", "Normalize")]
    if mode not in _POOLING.values():
        lacking.append(f"the pooling {mode}")
    if prefix and not config.get("include_prompt", True):
        lacking.append("pooling without the prompt")
    if json_in(folder, "sentence_bert_config.json").get("do_lower_case"):
        lacking.append("do_lower_case")
    if lacking:
        raise EncoderError(
            f"The encoder {name!r} declares {lacking[0]}, which is not run with ONNX weights. Put its "
            'model.safetensors in the folder, and install the extra: pip install "ssl-prob[torch]"'
        )
    return mode
