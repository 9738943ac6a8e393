"""A damaged image is found before the encoder meets it, and a sound one is decoded once."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ssl_prob.features.pretrained.images import open_image
from ssl_prob.storage.images import unreadable_images


def picture(path, **options):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)).save(path, **options)
    return str(path)


def opens(path):
    try:
        open_image(path)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("jpg", {}), ("jpg", {"progressive": True}), ("png", {}), ("gif", {}), ("bmp", {}), ("webp", {})],
)
def test_a_file_cut_short_is_found_just_when_the_encoder_would_fail(tmp_path, suffix, options):
    whole = tmp_path / f"whole.{suffix}"
    paths = {"whole": picture(whole, **options)}
    for share in (0.01, 0.5, 0.95, 0.999):
        cut = tmp_path / f"{share}.{suffix}"
        cut.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
        paths[share] = str(cut)
    found = unreadable_images(pd.Series(paths))
    assert set(found) == {id_ for id_, path in paths.items() if not opens(path)} >= {0.01, 0.5, 0.95}


def test_each_cause_is_given(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "phone.heic").write_text("a format of its own")
    names = ["empty.jpg", "page.jpg", "phone.heic", "gone.jpg"]
    paths = pd.Series({name: str(tmp_path / name) for name in names} | {"blank": "", "gap": None})
    found = unreadable_images(paths)
    assert list(found) == names and "empty" in found["empty.jpg"] and "not an image" in found["page.jpg"]
    assert "No such file" in found["gone.jpg"]
    assert set(found) - set(unreadable_images(paths, own_decoder=True)) == {"phone.heic"}


def test_a_sound_image_is_decoded_again_only_when_it_changes(tmp_path, monkeypatch):
    path = tmp_path / "a.jpg"
    paths = pd.Series({"a": picture(path)})
    opened = []
    original = Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or original(file))
    for _ in range(2):
        assert unreadable_images(paths, tmp_path / "record") == {}
    assert len(opened) == 1
    assert unreadable_images(paths, tmp_path / "no folder" / "record") == {}
    path.write_bytes(path.read_bytes()[:2000])
    assert "truncated" in unreadable_images(paths, tmp_path / "record")["a"]
