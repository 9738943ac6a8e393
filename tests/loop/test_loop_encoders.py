"""A Loop on texts and images, through an encoder."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ssl_prob as sp

pytestmark = pytest.mark.filterwarnings("ignore::ssl_prob.FitWarning")

N = 120
TRUTH = np.where(np.arange(N) % 5 == 0, "rare", "usual")
TEXTS = [f"case number{i}" for i in range(N)]  # the words say nothing, so only the vectors can tell the classes
VECTORS = dict(zip(TEXTS, np.random.default_rng(0).normal(size=(N, 4)) + 4 * (TRUTH == "rare")[:, None], strict=True))
FIRST = np.where(np.arange(N) < 10, TRUTH, None)


def lookup(texts):
    return [VECTORS[text] for text in texts]


def colour(images):
    return [np.asarray(image).mean((0, 1)) for image in images]


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["classify", "count"])
def test_each_text_is_embedded_once_over_all_rounds(goal):
    seen = []
    loop = sp.Loop(TEXTS, None, goal=goal, encoder=lambda texts: seen.extend(texts) or lookup(texts))
    for _ in range(3):
        rows = loop.ask(12)
        loop.tell(rows, TRUTH[rows])
    assert np.mean(loop.fit.predict(TEXTS) == TRUTH) > 0.95 and loop.status().accuracy.estimate > 0.8
    assert sorted(seen) == sorted(TEXTS)


@pytest.mark.parametrize("X", [TEXTS, pd.DataFrame({"text": TEXTS, "age": np.arange(N) % 7})], ids=["list", "frame"])
def test_a_search_ranks_by_the_vectors(X):
    loop = sp.Loop(X, FIRST, goal="find", positive="rare", encoder=lookup)
    assert (TRUTH[loop.ask(15)] == "rare").all()


def test_a_first_batch_is_spread_over_the_vectors():
    loop = sp.Loop(TEXTS, None, encoder=lambda texts: [np.eye(6)[TEXTS.index(text) % 6] for text in texts])
    assert len(set(loop.ask(9) % 6)) == 6


def test_a_function_must_be_given_again(tmp_path):
    loop = sp.Loop(TEXTS, FIRST, goal="find", positive="rare", encoder=lookup)
    loop.save(tmp_path / "loop.json")
    with pytest.raises(ValueError, match=r"function 'lookup'.*encoder=\.\.\."):
        sp.Loop.load(tmp_path / "loop.json", TEXTS)
    for other in (sp.Loop.load(tmp_path / "loop.json", TEXTS, encoder=lookup), pickle.loads(pickle.dumps(loop))):
        assert other.ask(5).tolist() == loop.ask(5).tolist()


def test_images_are_known_by_their_content(tmp_path):
    image = pytest.importorskip("PIL.Image")

    def images():
        return [image.new("RGB", (4 + i, 4), (40 * i, 0, 0)) for i in range(6)]

    def files(folder):
        (tmp_path / folder).mkdir()
        for i, each in enumerate(images()):
            each.save(tmp_path / folder / f"{i}.png")
        return sorted((tmp_path / folder).iterdir())

    arrays = [np.asarray(each) for each in images()]
    for before, now in ((images(), images()), (arrays, arrays), (files("old"), files("new"))):
        record = sp.Loop(before, None, encoder=colour).to_record()
        assert sp.Loop.from_record(now, record, encoder=colour).to_record() == record
        with pytest.raises(ValueError, match="in the same order"):
            sp.Loop.from_record(now[::-1], record, encoder=colour)


@pytest.mark.slow
def test_a_saved_loop_records_its_pretrained_model(tmp_path):
    texts = ["my card was stolen", "what is the exchange rate", "someone took my wallet", "how many euros to a dollar"]
    sp.Loop(texts, ["theft", "rates", None, None], goal="find", positive="theft", encoder="english").save(
        tmp_path / "a"
    )
    loop = sp.Loop.load(tmp_path / "a", texts)
    assert len(loop.to_record()["encoder"]["revision"]) == 40 and loop.ask(1).tolist() == [2]
