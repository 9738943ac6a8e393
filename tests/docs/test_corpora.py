"""The studies import, and their loaders and arithmetic are right on tiny archives made here."""

import hashlib
import io
import tarfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib import import_module
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import mutual_info_score

import ssl_prob as sp
from ssl_prob.estimation.measures import break_even

ROOT = Path(__file__).parents[2]


@pytest.fixture
def study(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr("inference.studies.corpora.CACHE", tmp_path / "cache")
    return lambda name: import_module(f"inference.studies.{name}")


@pytest.mark.parametrize("script", sorted(ROOT.glob("inference/*/*.py")), ids=lambda path: path.stem)
@pytest.mark.extras
def test_a_script_imports_and_is_in_the_manual(script, study):
    source = script.read_text(encoding="utf-8")
    for package in ("skactiveml", "mlxtend"):
        if package in source:
            pytest.importorskip(package)
    import_module(f"inference.{script.parent.name}.{script.stem}")
    if "__main__" in source:
        assert f"| `{script.stem}` |" in (ROOT / "docs" / "results" / "running.md").read_text(encoding="utf-8")


def archive(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode("latin-1")))
    return path


def test_newsgroups_drop_headers_and_take_no_word_from_the_test_posts(study, tmp_path):
    files = {
        "20news-bydate-train/sci.space/1": "Newsgroups: space space\r\n\r\nThe orbit, the ORBIT of a café",
        "20news-bydate-test/rec.autos/2": "Subject: x\n\nwheel wheel orbit",
    }
    archive(tmp_path / "20news-bydate.tar.gz", files)
    corpus = study("corpora").newsgroups(tmp_path)
    assert corpus.words.tolist() == ["orbit"]
    assert corpus.counts.toarray().tolist() == [[1], [2]]
    assert (corpus.labels.tolist(), corpus.part.tolist()) == (["rec.autos", "sci.space"], ["test", "train"])


def test_reuters_keeps_the_modapte_stories_even_without_a_topic(study, tmp_path):
    story = '<REUTERS TOPICS="{}" LEWISSPLIT="{}" NEWID="1"><TOPICS>{}</TOPICS><TEXT TYPE="BRIEF">{}</TEXT></REUTERS>\n'
    stories = [
        ("YES", "TRAIN", "<D>corn</D><D>grain</D>", "<TITLE>maize</TITLE> &lt;maize> the the"),
        ("NO", "TRAIN", "<D>earn</D>", "left out"),
        ("YES", "NOT-USED", "<D>earn</D>", "left out"),
        ("YES", "TEST", "", "maize"),
    ]
    path = archive(tmp_path / "r.tar.gz", {"reut2-000.sgm": "".join(story.format(*s) for s in stories)})
    corpora = study("corpora")
    corpus = corpora.reuters(path, stems=False)
    assert corpus.counts.toarray().tolist() == [[2], [1]]
    assert [np.array(corpora.TOP_TEN)[row].tolist() for row in corpus.labels] == [["corn", "grain"], []]


def test_webkb_keeps_four_classes_and_a_changed_archive_is_read_again(study, tmp_path):
    page = "Server: CERN\n\n<b class=x>room 414, room 415</b>"
    files = {"webkb/course/texas/a": page, "webkb/staff/texas/b": page}
    corpus = study("corpora").webkb(archive(tmp_path / "w.tar.gz", files))
    assert (corpus.words.tolist(), corpus.part.tolist()) == (["3 digits", "room"], ["texas"])
    files["webkb/student/misc/c"] = page
    assert len(study("corpora").webkb(archive(tmp_path / "w.tar.gz", files)).texts) == 2


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as served:
        Thread(target=served.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}"
        served.shutdown()


def test_a_download_must_match_its_checksum(study, tmp_path, server):
    corpora, path = study("corpora"), archive(tmp_path / "served.tar.gz", {"a": "b"})
    source = corpora.Source("copy.tar.gz", f"{server}/{path.name}", "0" * 64)
    with pytest.raises(SystemExit, match="checksum"):
        corpora.locate(source, None)
    found = corpora.locate(source._replace(sha256=hashlib.sha256(path.read_bytes()).hexdigest()), None)
    assert found.read_bytes() == path.read_bytes()


def test_a_wrong_archive_is_named(study, tmp_path):
    corpora = study("corpora")
    with pytest.raises(SystemExit, match="not a tar archive"):
        corpora.webkb(tmp_path)
    path = archive(tmp_path / "other.tar.gz", {"a": np.random.default_rng(0).bytes(50_000).decode("latin-1")})
    with pytest.raises(SystemExit, match="no document of this corpus"):
        corpora.webkb(path)
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(SystemExit, match="damaged"):
        corpora.webkb(path)


def test_break_even_shares_out_ties():
    assert break_even([1, 0, 1, 0], [4, 3, 2, 1]) == 50
    assert break_even([1, 1, 0, 0, 0], [np.inf, 1, 1, 1, 1]) == 62.5


def test_informative_words_have_the_highest_mutual_information(study):
    rng = np.random.default_rng(0)
    counts, labels = rng.poisson(0.7, (200, 30)), rng.integers(3, size=200)
    expected = np.argsort([mutual_info_score(labels, column > 0) for column in counts.T])[-5:]
    assert study("bag_of_words").informative_words(csr_array(counts), labels, 5).tolist() == sorted(expected)


def test_leave_one_out_without_unlabeled_pages_is_refitting(study):
    from sklearn.naive_bayes import MultinomialNB

    rng = np.random.default_rng(0)
    x, labels = rng.poisson(2.0, (24, 6)).astype(float), np.arange(24) % 3
    right = []
    for i in range(24):
        rest = np.arange(24) != i
        peer = MultinomialNB(class_prior=(np.bincount(labels[rest]) + 1) / 26).fit(x[rest], labels[rest])
        right.append(peer.predict(x[[i]])[0] == labels[i])
    assert study("webkb").leave_one_out(sp.fit(sp.models.multinomial(), x, labels), x, labels, x, 0.0) == np.mean(right)


@pytest.mark.slow
def test_the_stopping_study_finds_its_forecast_when_labeled_rows_are_copies(study):
    suite, labels = study("table_suite"), np.arange(600) % 2
    x = np.random.default_rng(0).normal(size=(600, 2)) + labels[:, None]
    split = suite.split(suite.Table(pd.DataFrame(x), labels), 0)
    first, second = split.labeled[split.truth[split.labeled] == 0][:2]
    split.X.iloc[second] = split.X.iloc[first]
    assert 0 <= study("stopping").one_run(sp.models.logistic(), split, 0)["forecast gain"] < 0.1
