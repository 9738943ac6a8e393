"""A model's folder gives the vectors that sentence-transformers gives, or is refused with the true cause."""

import importlib.util
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import ssl_prob as sp
from ssl_prob.features.pretrained import hub, store
from ssl_prob.features.pretrained import model as encoders

TEXTS = ["My dog keeps barking at night.", "The interest on my loan went up.", "Where can I withdraw some cash?"]
MINI_LM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def modules(*kinds):
    paths = ["", *(f"{i}_{kind}" for i, kind in enumerate(kinds, 1))]
    types = [f"sentence_transformers.models.{kind}" for kind in ("Transformer", *kinds)]
    return [{"idx": i, "name": str(i), "path": path, "type": types[i]} for i, path in enumerate(paths)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"modules.json": modules("Pooling", "Dense"), "2_Dense/model.safetensors": ""}, "a Dense layer"),
        ({"1_Pooling/config.json": {"pooling_mode_lasttoken": True}}, "lasttoken"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "mean"]}}, "cls and mean"),
        ({"preprocessor_config.json": {}}, "reads images"),
    ],
)
def test_what_onnx_cannot_run_is_refused(tmp_path, files, cause):
    with pytest.raises(ValueError, match=f"{cause}.*safetensors"):
        encoders.pretrained(write(tmp_path, {hub.ONNX_WEIGHTS: ""} | files))


@pytest.mark.parametrize(
    ("config", "cause"), [({"pretrained_cfg": {}}, "pip install timm"), ({"num_channels": 3}, "preprocessor_config")]
)
def test_a_model_for_images_is_not_taken_for_one_of_texts(tmp_path, monkeypatch, config, cause):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=cause):
        encoders.pretrained(write(tmp_path, {"model.safetensors": "", "config.json": config}))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("GatedRepoError", "is gated.*HF_TOKEN"),
        ("RepositoryNotFoundError", "no model of that name"),
        ("RevisionNotFoundError", "no such revision"),
    ],
)
def test_the_hubs_refusal_is_not_blamed_on_the_network(monkeypatch, error, cause):
    errors = pytest.importorskip("huggingface_hub.errors")

    def refuse(*args, **kwargs):
        raise getattr(errors, error)("refused", response=SimpleNamespace(headers={}, request=None))

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(ValueError, match=cause):
        encoders.pretrained("english")


@pytest.mark.parametrize(
    ("name", "prefixed"),
    [
        ("e5-small-v2", True),
        ("multilingual-e5-large", True),
        ("multilingual-e5-large-instruct", False),
        ("a0e5", False),
    ],
)
def test_which_models_get_the_prefix_of_e5(tmp_path, name, prefixed):
    found = encoders.pretrained(write(tmp_path / name, {"model.safetensors": ""}))
    assert dict(found.settings).get("prefix") == ("query: " if prefixed else None)
    assert encoders.restored(json.loads(json.dumps(found.to_record()))) == found


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("sentence_transformers")


def copy_of(name, folder):
    source = hub.downloaded(*encoders.NAMED.get(name, (name, None)), name == "english")
    return shutil.copytree(source, folder, copy_function=shutil.copyfile)


def reference(library, folder, texts, **options):
    return library.SentenceTransformer(str(folder)).encode(texts, normalize_embeddings=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("declared", ["cls_token", "max_tokens", "prompt"])
@pytest.mark.extras
def test_onnx_follows_what_its_folder_declares(library, tmp_path, declared):
    pooling = {"word_embedding_dimension": 384, "pooling_mode_mean_tokens": False, f"pooling_mode_{declared}": True}
    files = {"modules.json": modules("Pooling"), "1_Pooling/config.json": pooling}
    if declared == "prompt":
        files = {"config_sentence_transformers.json": {"prompts": {"own": "Topic: "}, "default_prompt_name": "own"}}
    expected = reference(library, write(copy_of(MINI_LM, tmp_path / "torch"), files), TEXTS)
    ours = encoders.pretrained(write(copy_of("english", tmp_path / "onnx"), files))(TEXTS)
    undeclared = encoders.pretrained("english")(TEXTS)
    assert np.sum(ours * expected, axis=1).min() > 0.97 > np.sum(undeclared * expected, axis=1).min()  # 8-bit weights
    np.testing.assert_allclose(encoders.pretrained(tmp_path / "torch")(TEXTS), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["english", MINI_LM])
@pytest.mark.extras
def test_a_text_beyond_the_declared_length_is_read_in_passages(library, tmp_path, name):
    halves = ["my dog keeps barking all through the night ", "the interest on my loan went up again"]  # 8 tokens each
    files = {"sentence_bert_config.json": {"max_seq_length": 16}}
    expected = reference(library, write(copy_of(MINI_LM, tmp_path / "torch"), files), halves).sum(0)
    [ours] = encoders.pretrained(write(copy_of(name, tmp_path / "own"), files))(["".join(halves)])
    assert ours @ expected / np.linalg.norm(expected) > 0.98


@pytest.mark.slow
@pytest.mark.extras
def test_e5_gets_its_prefix_unless_it_was_saved_without(library, tmp_path):
    folder = hub.downloaded(E5, None, False)
    with store.kept_in(tmp_path):
        e5 = encoders.pretrained(E5)
        np.testing.assert_allclose(e5(TEXTS), reference(library, folder, TEXTS, prompt="query: "), atol=1e-5)
        sp.fit(sp.models.logistic(), TEXTS, [0, 1, 1], encoder=e5).save(tmp_path / "fit")
        assert sp.load(tmp_path / "fit").features.embedding.model == e5
        early = {key: value for key, value in e5.to_record().items() if key != "settings"}
        np.testing.assert_allclose(encoders.restored(early, E5)(TEXTS), reference(library, folder, TEXTS), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("layers", [-1, 1])
@pytest.mark.parametrize(("name", "item"), [(MINI_LM, "a text"), ("image", np.zeros((8, 8), np.uint8))])
@pytest.mark.extras
def test_weights_that_do_not_match_the_layers_are_refused(library, tmp_path, name, item, layers):
    folder = copy_of(name, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["num_hidden_layers"] += layers
    with pytest.raises(ValueError, match="weights do not match its layers"):
        encoders.pretrained(write(folder, {"config.json": config}))([item])


@pytest.mark.slow
@pytest.mark.extras
def test_a_folder_without_its_vocabulary_is_refused(library, tmp_path):
    folder = copy_of(MINI_LM, tmp_path / "model")
    for name in ("tokenizer.json", "vocab.txt"):
        (folder / name).unlink()
    with pytest.raises(ValueError, match="cannot be loaded"):
        encoders.pretrained(folder)(TEXTS)


@pytest.mark.slow
@pytest.mark.extras
def test_a_timm_model_gives_timms_vectors(library):
    timm, image = pytest.importorskip("timm"), pytest.importorskip("PIL.Image")
    picture = image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 50, 3), np.uint8))
    name = "timm/resnet18.a1_in1k"
    network = timm.create_model(f"local-dir:{hub.downloaded(name, None, False)}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = network(transform(picture)[None]).detach().numpy()
    np.testing.assert_allclose(encoders.pretrained(name)([picture]), expected / np.linalg.norm(expected), atol=1e-5)
