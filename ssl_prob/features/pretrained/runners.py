"""Each runner loads a model's folder with a library, and gives a function from items to vectors of length 1."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ssl_prob.features.pretrained.hub import ONNX_WEIGHTS
from ssl_prob.features.pretrained.items import open_image

Embed = Callable[[list[Any]], np.ndarray]
Offsets = Sequence[tuple[int, int]]  # of each token in its text

PASSAGE = 248  # tokens. Sentence models are trained on short texts, and longer ones cost more for each token.


def onnx(folder: Path) -> Embed:
    """The mean of the tokens' vectors."""
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer, options = Tokenizer.from_file(str(folder / "tokenizer.json")), onnxruntime.SessionOptions()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / ONNX_WEIGHTS, options, ["CPUExecutionProvider"])

    # One passage at a time: 8-bit scales are set for a whole batch, so a vector would depend on its neighbours.
    def of_passage(passage: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(passage).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, {entry.name: given[entry.name] for entry in session.get_inputs()})[0][0].mean(0)

    def of_passages(passages: list[str]) -> np.ndarray:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return np.array(list(threads.map(of_passage, passages)))

    return _in_passages(of_passages, lambda text: tokenizer.encode(text, add_special_tokens=False).offsets, PASSAGE)


def sentences(folder: Path) -> Embed:
    """Pooled as the model's own settings say."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), local_files_only=True, trust_remote_code=False)

    def offsets(text: str) -> Offsets:
        found = model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return found["offset_mapping"]

    def of_passages(passages: list[str]) -> np.ndarray:
        return np.asarray(model.encode(passages, show_progress_bar=False))

    # A few tokens are left for the marks at the ends, and for a word that is cut in two.
    return _in_passages(of_passages, offsets, min(PASSAGE, (model.max_seq_length or PASSAGE) - 8))


def images(folder: Path) -> Embed:
    """The model's pooled output; or its first token, where the pooling layer has no trained weights."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    processor = AutoImageProcessor.from_pretrained(folder, **options)
    model, loading = AutoModel.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **options)
    model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    untrained = any("pooler" in key for key in loading["missing_keys"])
    beside_text = "text_config" in json.loads((folder / "config.json").read_bytes())  # such as CLIP

    def embed(items: list[Any]) -> np.ndarray:
        pixels = processor([open_image(item) for item in items], return_tensors="pt")["pixel_values"]
        with torch.inference_mode():
            output = (model.vision_model if beside_text else model)(pixel_values=pixels.to(model.device, model.dtype))
        pooled = None if untrained else output.get("pooler_output")
        return _unit((output.last_hidden_state[:, 0] if pooled is None else pooled).flatten(1).float().cpu().numpy())

    return embed


def passages_of(text: str, offsets: Offsets, most: int) -> list[str]:
    """The whole text, in equally long parts of at most `most` tokens."""
    count = -(-len(offsets) // most)
    cuts = [0, *(offsets[len(offsets) * i // count][0] for i in range(1, count)), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


def _in_passages(of_passages: Embed, offsets: Callable[[str], Offsets], most: int) -> Embed:
    def embed(items: list[Any]) -> np.ndarray:
        texts = [str(item).encode(errors="replace").decode() for item in items]  # a tokenizer refuses half a character
        parts = [passages_of(text, offsets(text), most) for text in texts]
        vectors = _unit(of_passages([passage for own in parts for passage in own]))
        return _unit(np.add.reduceat(vectors, np.cumsum([0, *map(len, parts[:-1])])))

    return embed


def _unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)).astype(np.float32)


RUNNERS = {"onnx": onnx, "sentences": sentences, "images": images}
