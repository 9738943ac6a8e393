"""`ssl-prob label` as a person uses it: the real command, Chromium, and the keyboard."""

import re
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from browsing import Server, chromium, press, shown
from labeling import Job, read_csv
from PIL import Image

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")]
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=\"document.title='ran'\"> <b>bold</b>"
ENCODER = """
import numpy as np
from PIL import Image

def colour(paths):
    return np.array([np.asarray(Image.open(path), float).mean((0, 1)) for path in paths])
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a tab. No tab may fail in a script, or fetch anything from elsewhere."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))

    def tab(url):
        (page := context.new_page()).goto(url)
        return page

    yield tab
    context.close()
    assert not faults


def serving(job, *options):
    job.table.to_csv(job.path, index=False)
    return Server(*job.arguments[1:], "--no-browser", *options)


def test_a_table_with_undo_reload_a_second_tab_and_a_kill(tmp_path, visit):
    job, keys = Job(tmp_path), {"cat": "1", "dog": "2"}
    with serving(job, "--goal", "count", "--by", "Ann") as server:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{24}/", server.url)
        tab = visit(server.url)
        expect(tab.locator("#row dt")).to_have_text(["size", "mass"])
        ids = [press(tab, keys[job.truth[shown(tab)]]) for _ in range(4)]
        wrong = press(tab, "1" if job.truth[shown(tab)] == "dog" else "2")
        tab.reload()
        waiting = press(tab, "u")
        assert shown(tab) == wrong
        ids.append(press(tab, keys[job.truth[wrong]]))
        assert press(tab, "s") == waiting

        other = visit(server.url)
        assert shown(other) == shown(tab)
        other.route("**/state?*", lambda route: None)  # it does not learn of the next answer in time
        ids.append(press(tab, keys[right := job.truth[shown(tab)]]))
        other.keyboard.press("1" if right == "dog" else "2")
        expect(other.get_by_role("alert").first).to_contain_text("another tab")
        other.close()

        server.process.kill()
        unsaved = shown(tab)
        tab.keyboard.press("1")
        expect(tab.locator("#alerts")).to_contain_text("has stopped")
        assert shown(tab) == unsaved
    with serving(job, "--by", "Ann") as server:
        tab.goto(server.url)
        expect(tab.locator("#labeled")).to_have_text("18 of 120 rows labeled")
        press(tab, "u")
        assert press(tab, keys[right]) == ids[-1]
        expect(tab.locator("#goal")).to_contain_text("with 90% confidence")
        expect(tab.locator("#verdict")).to_contain_text("Not yet")
        tab.keyboard.press("g")
        expect(tab.locator("#guess")).to_contain_text("stays hidden")  # a count draws every row
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 0
    stored = read_csv(job.out / "labels.csv").query("source == 'sheet'")
    assert stored[["tag", "pet", "answered by"]].values.tolist() == [[id_, job.truth[id_], "Ann"] for id_ in ids]
    advice = job.advise()
    assert (advice["goal"], advice["labeled"], advice["skipped"], advice["drawn"]) == ("count", 18, 1, 6)


def test_documents_in_a_narrow_window_from_no_classes_to_predictions(tmp_path, visit):
    rng, words = np.random.default_rng(0), {"food": ["לחם", "גבינה", "זיתים"], "<i>sea": ["ספינה", "גלים", "עוגן"]}
    truth = {str(i): name for i, name in enumerate([*words] * 30)}
    texts = [f"{' '.join(rng.choice(words[name], 6))} {MARKUP} {'x' * 90}" for name in truth.values()]
    pd.DataFrame({"id": list(truth), "text": texts, "topic": ""}).to_csv(path := tmp_path / "notes.csv", index=False)
    with Server(path, "--label", "topic", "--text", "text", "--model", "multinomial", "--no-browser") as server:
        tab = visit(server.url)
        tab.set_viewport_size({"width": 340, "height": 640})
        expect(tab.locator(".document:dir(rtl)")).to_contain_text(MARKUP)
        for i, name in enumerate(words, 1):
            tab.keyboard.press("n")
            tab.keyboard.type(f"{name}\n")
            expect(tab.get_by_role("button", name=name, exact=True)).to_have_attribute("aria-keyshortcuts", str(i))
        ids = [press(tab, "1" if truth[shown(tab)] == "food" else "2") for _ in range(13)]
        ids.append(press(tab, "2" if truth[shown(tab)] == "food" else "1"))  # a slip
        server.caught_up()

        tab.keyboard.press("d")
        expect(tab.get_by_role("button", name=f"Review row {ids[-1]}")).to_be_focused()
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("heading", name=f"Correct row {ids[-1]}")).to_be_visible()
        tab.keyboard.press("1" if truth[ids[-1]] == "food" else "2")
        expect(tab.locator("#doubts-view")).to_contain_text("No label is in doubt")

        tab.keyboard.press("a")
        expect(tab.locator("#answers-view li")).to_have_count(14)
        tab.keyboard.press("/")
        tab.keyboard.type(ids[0] + " no such words")
        expect(tab.locator("#answers-view li")).to_have_count(0)
        tab.keyboard.press("Escape")

        server.caught_up()
        tab.keyboard.press("p")
        tab.get_by_role("combobox", name="Prediction").select_option("food")
        expect(tab.locator("#download")).to_have_attribute("href", re.compile("name=food"))
        tab.get_by_role("button", name="Why?").first.press("Enter")
        expect(tab.locator(".effects dt").first).to_have_text(re.compile("|".join(words["food"])))
        expect(tab.locator(".similar .chip")).to_have_text(["food"] * 3)
        with tab.expect_download() as download:
            tab.get_by_role("link", name="Download CSV").press("Enter")
        assert set(read_csv(download.value.path())["id"]) == {id_ for id_ in truth if truth[id_] == "food"} - set(ids)
        for key in "lad":
            assert tab.evaluate("document.documentElement.scrollWidth") <= 340
            tab.keyboard.press(key)
        assert tab.title() == "Label notes.csv" and not tab.locator("main :is(img, b)").count()


def test_a_folder_of_images_with_many_classes(tmp_path, visit):
    rng, truth = np.random.default_rng(0), {f"{i} #.png": ("red", "blue")[i % 2] for i in range(30)}
    (photos := tmp_path / "photos").mkdir()
    for name, colour in truth.items():
        Image.new(
            "RGB", (40, 30), tuple(rng.integers(50, size=3) + 200 * np.equal([0, 1, 2], 2 * (colour == "blue")))
        ).save(photos / name)
    (tmp_path / "own.py").write_text(ENCODER)
    classes = [f"--class={name}" for name in ("blue", "red", "dark red", "0", *(f"grey {i}" for i in range(9)))]
    with Server(
        photos, "--encoder", f"{tmp_path}/own.py:colour", "--model", "logistic", "--no-browser", *classes
    ) as server:
        tab = visit(server.url)
        expect(tab.get_by_role("img", name=f"The image of row {shown(tab)}")).to_have_js_property("naturalWidth", 40)
        for name, key in (("0", "0"), ("blue", "1")):  # a digit is its own key
            expect(tab.get_by_role("button", name=name, exact=True)).to_have_attribute("aria-keyshortcuts", key)
        tab.keyboard.press("/")
        ids = [press(tab, *truth[shown(tab)][:3], "Enter") for _ in range(12)]  # the box keeps the focus
        tab.keyboard.press("Escape")
        server.caught_up()
        tab.keyboard.press("p")
        first = tab.locator("#predictions-view li").first
        first.get_by_role("button", name="Why?").click()
        expect(first.locator(".similar .chip").first).to_have_text(first.locator(".chip").first.inner_text())
        expect(first.locator(".similar img").first).to_have_js_property("naturalWidth", 40)
    assert dict(read_csv(tmp_path / "photos_advice" / "labels.csv").values[:, :2]) == {id_: truth[id_] for id_ in ids}


def test_tags_toggle(tmp_path, visit):
    job = Job(tmp_path, classes=("cat", "dog;loud"))
    with serving(job, "--tags", ";") as server:
        tab = visit(server.url)
        expect(tab.locator("#choices button")).to_have_text(["cat", "dog", "loud"])
        for key in "1231":
            tab.keyboard.press(key)
        expect(tab.get_by_role("button", pressed=True)).to_have_text(["dog", "loud"])
        both, none = press(tab, "Enter"), press(tab, "Enter")
        tab.keyboard.press("n")
        tab.keyboard.type("old\n")
        expect(tab.get_by_role("button", pressed=True)).to_have_text(["old"])
        new = press(tab, "1", "Enter")

        tab.keyboard.press("a")
        tab.get_by_role("button", name=f"Change row {both}").press("Enter")
        expect(tab.get_by_role("button", pressed=True)).to_have_text(["dog", "loud"])
        tab.keyboard.press("3")
        tab.keyboard.press("Enter")
        expect(tab.locator("#answers-view li").first.locator(".chip")).to_have_text(["dog"])
        assert "It finds" in server.caught_up()["progress"]["answer"]["short"]
        server.process.terminate()
        assert server.process.wait() == 0
    assert [job.labels()[id_] for id_ in (both, none, new)] == ["dog", "none;?old", "cat;old"]
