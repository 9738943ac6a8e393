"""A pretrained model's files, from the Hugging Face hub or a folder. Neither code nor pickles are fetched."""

import hashlib
import importlib.util
from pathlib import Path

from ssl_prob.errors import EncoderError
from ssl_prob.features.pretrained.items import file_key
from ssl_prob.features.pretrained.settings import json_in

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
                raise EncoderError(_why_not_downloaded(name, error)) from None
        else:
            if not offline or any(folder.glob(weights)):
                break
    return folder


def _why_not_downloaded(name: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    cause = error.__cause__ if isinstance(error.__cause__, RepositoryNotFoundError) else error
    if isinstance(cause, GatedRepoError):
        return (
            f"The encoder {name!r} is gated: its owner must grant access. Ask for that on its page of the Hugging Face "
            "hub, and then log in with `hf auth login` or set HF_TOKEN."
        )
    if isinstance(cause, RepositoryNotFoundError):
        return (
            f"The encoder {name!r} is not a folder here, and the Hugging Face hub shows no model of that name. Check "
            "the name. If the model is private, log in with `hf auth login` or set HF_TOKEN."
        )
    if isinstance(cause, RevisionNotFoundError):
        return f"The encoder {name!r} has no such revision on the Hugging Face hub. Check what follows the @."
    return (
        f"The encoder {name!r} is not a folder here, and could not be downloaded from the Hugging Face hub "
        f"({' '.join(str(error).split())[:200]}). Check its name and the network. Without a network, "
        "download it elsewhere and give its folder as the encoder."
    )


def runner_for(folder: Path, name: str) -> str:
    """The name of the runner that suits these files."""
    if (folder / ONNX_WEIGHTS).exists() and not any(folder.glob("*.safetensors")):
        if _is_for_images(folder):
            raise EncoderError(
                f"The encoder {name!r} reads images, and such a model needs its weights as .safetensors."
            )
        return "onnx"
    if not any(folder.rglob("*.safetensors")):
        raise EncoderError(
            f"The encoder {name!r} has no weights as .safetensors. Other formats can hold code, so they are not "
            "opened. Choose another model, or load it yourself and pass a function as the encoder."
        )
    modules = json_in(folder, "modules.json")
    if not all(module["type"].startswith("sentence_transformers.") for module in modules):
        raise EncoderError(
            f"The encoder {name!r} brings its own code, which is never run. If you trust it, load it yourself and "
            "pass a function as the encoder."
        )
    if not _is_for_images(folder):
        return "sentences"
    if "pretrained_cfg" in json_in(folder, "config.json"):
        if not importlib.util.find_spec("timm"):
            raise EncoderError(f"The encoder {name!r} is a timm model for images. Install that: pip install timm")
    elif not (folder / "preprocessor_config.json").exists():
        raise EncoderError(
            f"The encoder {name!r} reads images, but lacks the preprocessor_config.json that says how to prepare them. "
            "Put that file in its folder."
        )
    return "images"


def _is_for_images(folder: Path) -> bool:
    config = json_in(folder, "config.json")
    return (folder / "preprocessor_config.json").exists() or "pretrained_cfg" in config or "num_channels" in config


def digest_of(folder: Path, runner: str) -> str:
    """Of the files that decide the vectors, so that a copy of a model is known as the same one."""
    weights = [ONNX_WEIGHTS] if runner == "onnx" else ["*.safetensors", "*/*.safetensors"]
    patterns = [*weights, "modules.json", "tokenizer.json", "*config.json", "*_*/config.json"]
    files = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    return hashlib.sha256(b"".join(map(file_key, files))).hexdigest()[:40]
