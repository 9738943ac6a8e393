"""A pretrained model's files, from the Hugging Face hub or a folder. Neither code nor pickles are fetched."""

import hashlib
import importlib.util
import json
from pathlib import Path

from ssl_prob.errors import EncoderError
from ssl_prob.features.pretrained.items import file_key

ONNX_WEIGHTS = "onnx/model_quantized.onnx"
_PACKAGES = {"text": ("huggingface_hub", "onnxruntime", "tokenizers"), "torch": ("PIL", "sentence_transformers")}


def require_extra(extra: str, name: str) -> None:
    if absent := [package for package in _PACKAGES[extra] if not importlib.util.find_spec(package)]:
        raise EncoderError(
            f"The encoder {name!r} needs the package {absent[0]}, which comes with the extra {extra!r}. "
            f'Install it: pip install "ssl-prob[{extra}]"'
        )


def downloaded(name: str, revision: str | None, onnx: bool) -> Path:
    """The folder of that revision, whose name is its commit. What was downloaded before needs no network."""
    from huggingface_hub import snapshot_download

    weights = ONNX_WEIGHTS if onnx else "*.safetensors"
    wanted = ["*.json", "*.txt", "*.model", weights]
    for offline in (True, False):
        try:
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=wanted, local_files_only=offline))
        except Exception as error:  # the hub's client passes on those of several HTTP libraries
            if not offline:
                raise EncoderError(
                    f"The encoder {name!r} is not a folder here, and could not be downloaded from the Hugging Face hub "
                    f"({' '.join(str(error).split())[:200]}). Check its name and the network. Without a network, "
                    "download it elsewhere and give its folder as the encoder."
                ) from None
        else:
            if not offline or any(folder.glob(weights)):
                break
    return folder


def runner_for(folder: Path, name: str) -> str:
    """The name of the runner that suits these files."""
    if (folder / ONNX_WEIGHTS).exists() and not any(folder.glob("*.safetensors")):
        return "onnx"
    if not any(folder.rglob("*.safetensors")):
        raise EncoderError(
            f"The encoder {name!r} has no weights as .safetensors. Other formats can hold code, so they are not "
            "opened. Choose another model, or load it yourself and pass a function as the encoder."
        )
    modules = json.loads((folder / "modules.json").read_bytes()) if (folder / "modules.json").exists() else []
    if not all(module["type"].startswith("sentence_transformers.") for module in modules):
        raise EncoderError(
            f"The encoder {name!r} brings its own code, which is never run. If you trust it, load it yourself and "
            "pass a function as the encoder."
        )
    return "images" if (folder / "preprocessor_config.json").exists() else "sentences"


def digest_of(folder: Path, runner: str) -> str:
    """Of the files that decide the vectors, so that a copy of a model is known as the same one."""
    weights = [ONNX_WEIGHTS] if runner == "onnx" else ["*.safetensors", "*/*.safetensors"]
    patterns = [*weights, "modules.json", "tokenizer.json", "*config.json", "*_*/config.json"]
    files = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    return hashlib.sha256(b"".join(map(file_key, files))).hexdigest()[:40]
