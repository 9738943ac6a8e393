"""Each runner loads a model's folder with a library, and gives a function from items to vectors of length 1."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ssl_prob.features.pretrained.hub import ONNX_WEIGHTS
from ssl_prob.features.pretrained.settings import LENGTH, json_in

Embed = Callable[[list[Any]], np.ndarray]
Offsets = Sequence[tuple[int, int]]  # of each token in its text

SPARE = 8  # tokens of a passage, for the marks at its ends and for a word that is cut in two
POOLINGS = {"mean": lambda z: z.mean(0), "cls": lambda z: z[0], "max": lambda z: z.max(0)}
_UNUSED = re.compile("pooler|mask_token|num_batches_tracked")  # weights that no vector depends on


def onnx(folder: Path, prefix: str = "", pooling: str = "mean", length: int = LENGTH) -> Embed:
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    options = onnxruntime.SessionOptions()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / ONNX_WEIGHTS, options, ["CPUExecutionProvider"])

    # One passage at a time: 8-bit scales are set for a whole batch, so a vector would depend on its neighbours.
    def of_passage(passage: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(prefix + passage).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        outputs = session.run(None, {entry.name: given[entry.name] for entry in session.get_inputs()})
        return POOLINGS[pooling](outputs[0][0])

    def of_passages(passages: list[str]) -> np.ndarray:
        with ThreadPoolExecutor(joblib.cpu_count()) as threads:
            return np.array(list(threads.map(of_passage, passages)))

    def offsets(text: str) -> Offsets:
        return tokenizer.encode(text, add_special_tokens=False).offsets

    return _in_passages(of_passages, offsets, min(LENGTH, length), prefix)


def sentences(folder: Path, prefix: str = "") -> Embed:
    """Pooled as the model's own settings say."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), local_files_only=True, trust_remote_code=False)
    if (network := getattr(model[0], "auto_model", None)) is not None:
        modules = json_in(folder, "modules.json")
        # The library does not tell which weights it found, so they are read a second time.
        _load(type(network), folder / modules[0]["path"] if modules else folder, config=network.config)
        if len(model.tokenizer) <= len(model.tokenizer.all_special_tokens) + 1:
            raise ValueError("its tokenizer's files are missing, so it knows no word")
    prompt = prefix or model.prompts.get(model.default_prompt_name or "") or ""

    def offsets(text: str) -> Offsets:
        found = model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return found["offset_mapping"]

    def of_passages(passages: list[str]) -> np.ndarray:
        return np.asarray(model.encode(passages, prompt=prompt or None, show_progress_bar=False))

    return _in_passages(of_passages, offsets, min(LENGTH, model.max_seq_length or LENGTH), prompt)


def images(folder: Path) -> Embed:
    """The model's pooled output; or its first token, where the pooling layer has no trained weights."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    model, missing = _load(AutoModel, folder, use_safetensors=True)
    model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    untrained = any("pooler" in key for key in missing)
    beside_text = "text_config" in json_in(folder, "config.json")  # such as CLIP

    def embed(pictures: list[Any]) -> np.ndarray:
        pixels = processor(pictures, return_tensors="pt")["pixel_values"]
        with torch.inference_mode():
            output = (model.vision_model if beside_text else model)(pixel_values=pixels.to(model.device, model.dtype))
        pooled = None if untrained else output.get("pooler_output")
        return _unit((output.last_hidden_state[:, 0] if pooled is None else pooled).flatten(1).float().cpu().numpy())

    return embed


def _load(kind: Any, folder: Path, **options: Any) -> tuple[Any, list[str]]:
    """A network, and the unused weights that its files lack. The library would fill in any others at random."""
    network, loading = kind.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False, output_loading_info=True, **options
    )
    missing = sorted(loading["missing_keys"])
    if needed := [key for key in missing if not _UNUSED.search(key)]:
        raise ValueError(f"its weights do not match its layers: {len(needed)} are missing, such as {needed[0]}")
    # The weights of a head are rightly left over, but not those of one more layer.
    layers = tuple({_unnumbered(key) for key in network.state_dict() if _unnumbered(key) != key})
    if extra := sorted(key for key in loading["unexpected_keys"] if _unnumbered(key).endswith(layers)):
        raise ValueError(f"its weights do not match its layers: {len(extra)} have no layer, such as {extra[0]}")
    return network, missing


def _unnumbered(key: str) -> str:
    return re.sub(r"\.\d+\.", ".#.", key)


def passages_of(text: str, offsets: Offsets, most: int) -> list[str]:
    """The whole text, in equally long parts of at most `most` tokens."""
    count = -(-len(offsets) // most)
    cuts = [0, *(offsets[len(offsets) * i // count][0] for i in range(1, count)), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


def _in_passages(of_passages: Embed, offsets: Callable[[str], Offsets], length: int, prefix: str) -> Embed:
    """The model reads `length` tokens, and `of_passages` spends some of them on the `prefix`."""
    most = max(length - SPARE - len(offsets(prefix)), 1)

    def embed(items: list[Any]) -> np.ndarray:
        texts = [str(item).encode(errors="replace").decode() for item in items]  # a tokenizer refuses half a character
        parts = [passages_of(text, offsets(text), most) for text in texts]
        vectors = _unit(of_passages([passage for own in parts for passage in own]))
        return _unit(np.add.reduceat(vectors, np.cumsum([0, *map(len, parts[:-1])])))

    return embed


def _unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)).astype(np.float32)


RUNNERS: dict[str, Callable[..., Embed]] = {"onnx": onnx, "sentences": sentences, "images": images}
