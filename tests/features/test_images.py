"""Images keep what tells them apart, whatever their depth and format."""

import importlib.util
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ssl_prob as sp
from ssl_prob.features.pretrained import model as encoders
from ssl_prob.features.pretrained import runners, store
from ssl_prob.features.pretrained.images import open_image, scale_of
from ssl_prob.storage.images import unreadable_images

PATTERN = np.random.default_rng(0).random((20, 20))
LOGISTIC = sp.models.logistic()


@pytest.fixture
def grey_level(tmp_path, monkeypatch):
    """A model for images whose vector is their mean grey level."""
    (folder := tmp_path / "model").mkdir()
    (folder / "model.safetensors").write_bytes(b"")
    (folder / "preprocessor_config.json").write_text("{}")
    monkeypatch.setattr(encoders.hub, "require_extra", lambda *_: None)
    monkeypatch.setitem(runners.RUNNERS, "images", lambda _: lambda images: np.float32([[np.mean(i)] for i in images]))
    monkeypatch.setenv(store.VARIABLE, str(tmp_path))
    return encoders.pretrained(folder)


def files(folder, *arrays):
    paths = [folder / f"{array.sum()}.tif" for array in arrays]
    for array, path in zip(arrays, paths, strict=True):
        Image.fromarray(array).save(path)
    return paths


def vectors(fit, items):
    return fit.features.embedding(items)[:, 0]


@pytest.mark.parametrize(("dtype", "unit"), [(np.uint16, 4000), (np.float32, 1e-3), (np.float32, 3), (np.int32, -500)])
@pytest.mark.parametrize("form", ["files", "pictures", "arrays"])
def test_a_dark_and_a_bright_image_stay_apart(grey_level, tmp_path, dtype, unit, form):
    arrays = [(unit * level * PATTERN).astype(dtype) for level in (0.1, 1.0, 0.2, 0.9)]
    items = {"files": files(tmp_path, *arrays), "pictures": list(map(Image.fromarray, arrays)), "arrays": arrays}[form]
    sp.fit(LOGISTIC, items, ["dark", "bright", None, None], encoder=grey_level).save(tmp_path / "fit")
    fit = sp.load(tmp_path / "fit")
    [(low, high)] = fit.features.embedding.scales
    alone = [vectors(fit, [item])[0] for item in items]
    np.testing.assert_allclose(alone, [255 * (array.mean() - low) / (high - low) for array in arrays], atol=0.5)
    assert np.ptp(alone) > 80 and fit.predict(items[2:]).tolist() == ["dark", "bright"]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9, -1e9])
def test_one_bad_pixel_changes_one_pixel(value):
    clean = 4000 * PATTERN
    spoiled = clean.copy()
    spoiled[3, 3] = value
    scale = scale_of([clean, spoiled])
    assert scale == scale_of([clean])
    assert np.any(np.asarray(open_image(spoiled, scale)) != np.asarray(open_image(clean, scale)), axis=2).sum() == 1


def test_arrays_in_the_usual_ranges_are_not_stretched():
    assert scale_of([0.7 * PATTERN]) == (0, 1)
    assert scale_of([PATTERN, 200 * PATTERN]) == (0, 255)
    assert scale_of([np.uint8(200 * PATTERN), PATTERN > 0.5]) == ()


def test_kept_vectors_do_not_mix_scales(grey_level, tmp_path):
    shared, dim, bright = files(tmp_path, *(np.uint16(level * PATTERN) for level in (1000, 2040, 32700)))
    first, second = (sp.fit(LOGISTIC, [shared, other], [0, 1], encoder=grey_level) for other in (dim, bright))
    grey_level.memory.clear()
    assert vectors(first, [shared]) == pytest.approx(16 * vectors(second, [shared]), rel=0.02)


def test_an_image_on_another_scale_is_refused(grey_level):
    eight_bit = sp.fit(LOGISTIC, [np.uint8(level * PATTERN) for level in (50, 250)], [0, 1], encoder=grey_level)
    assert eight_bit.predict([PATTERN, 50 * PATTERN]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="fitted on 8-bit images"):
        eight_bit.predict([np.uint16(4000 * PATTERN)])
    with pytest.raises(ValueError, match="far outside 0 to 1"):
        sp.fit(LOGISTIC, [0.2 * PATTERN, PATTERN], [0, 1], encoder=grey_level).predict([255 * PATTERN])


def test_a_model_that_was_saved_without_a_scale_stretches_each_image(grey_level, tmp_path):
    paths = files(tmp_path, np.uint16([[0, 30, 60]]), np.uint16([[0, 30000, 60000]]))
    embedding = sp.fit(LOGISTIC, paths, [0, 1], encoder=grey_level).features.embedding
    np.testing.assert_allclose(replace(embedding, scales=())(paths), (0 + 127 + 255) / 3)


def test_an_image_is_opened_as_a_person_sees_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.new("RGB", (8, 4)).save(tmp_path / "phone.jpg", exif=exif)
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    with Image.open(tmp_path / "phone.jpg") as picture:
        assert open_image(tmp_path / "phone.jpg").size == open_image(picture).size == (4, 8)
        assert picture.size == (8, 4)
    assert open_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)


def test_heic_is_read(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), "red")).save(tmp_path / "phone.heic")
    assert scale_of([tmp_path / "phone.heic"]) == ()
    assert not unreadable_images(pd.Series([str(tmp_path / "phone.heic")]))
    np.testing.assert_allclose(open_image(tmp_path / "phone.heic"), np.full((32, 64, 3), [255, 0, 0]), atol=4)


def test_heic_names_the_package_that_it_needs(tmp_path, monkeypatch):
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install pillow-heif"):
        open_image(tmp_path / "phone.HEIC")
