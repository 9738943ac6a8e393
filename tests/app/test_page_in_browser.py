"""`ssl-prob label` as a person uses it: Chromium, and the real command wherever its process matters."""

import re
import shutil
import signal
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import rispy
from PIL import Image

from ssl_prob.estimation.stopping import LEAST_RARE
from tests.app.test_groups import monthly
from tests.app.test_guesses import guessed
from tests.app.test_numbers import weighed
from tests.browsing import PATIENCE, WATCH, Server, chromium, moved_on, press, settle, shown, tap
from tests.labeling import Job, answers_in, history_in, read_csv
from tests.serving import opened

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
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    own = ("http://127.0.0.1:", "blob:http://127.0.0.1:")
    context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    context.add_init_script(WATCH)

    def tab(url):
        page = context.new_page()
        page.goto(url)
        expect(page.locator("#label-view")).to_be_visible()
        return page

    yield tab
    context.close()
    assert not faults


def serving(job, *options):
    job.table.to_csv(job.path, index=False)
    return Server(*job.arguments[1:], "--no-browser", *options)


@contextmanager
def visited(visit, job, **options):
    """A tab, and its server in this process."""
    with opened(job, **options) as page, page.listening() as url:
        tab = visit(url)
        yield page, tab
        tab.close()


def go(tab, key, view):
    tap(tab, key)
    expect(tab.locator(f"#{view}-view:not([aria-busy])")).to_be_visible()


def click(tab, name, role="button"):
    settle(tab)
    tab.get_by_role(role, name=name, exact=True).click()


def accept(tab, name=None):
    """The open dialog, with this name in its box."""
    if name:
        tab.locator("dialog input").fill(name)
    settle(tab)
    tab.locator("#dialog-accept").click()
    expect(tab.locator("dialog")).to_be_hidden()


def export(tab, folder, rows=None, suffix=None):
    click(tab, "Export")
    for name, value in (("Rows", rows), ("Format", suffix)):
        if value:
            tab.locator("dialog").get_by_role("combobox", name=name).select_option(value)
    with tab.expect_download() as download:
        accept(tab)
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def name_classes(tab, *names):
    expect(tab.get_by_role("textbox", name="Which")).to_be_focused()
    tab.keyboard.type("\n".join(names))
    click(tab, "Start labeling")
    expect(tab.locator("#choices button")).to_have_text(list(names))


def test_a_review_from_ris_to_ris(tmp_path, visit):
    rng = np.random.default_rng(0)
    words = {"include": ["trial", "placebo", "dose", "patients"], "exclude": ["soil", "rain", "crop", "yield"]}
    truth = {str(i): "exclude" if i % 3 else "include" for i in range(1, 31)}
    references = [
        {"type_of_reference": "JOUR", "title": f"Paper {id_}", "abstract": " ".join(rng.choice(words[name], 8))}
        | {"authors": ["Øst, A."], "doi": f"10.1/{id_}"}
        for id_, name in truth.items()
    ]
    (path := tmp_path / "search.ris").write_text(rispy.dumps(references), "utf-8")
    with Server(path, "--goal", "find", "--positive", "include", "--model", "multinomial", "--no-browser") as server:
        tab = visit(server.url)
        tab.get_by_role("textbox", name="Which other classes").fill("exclude")
        click(tab, "Start labeling")
        expect(tab.locator("#choices button")).to_have_text(["include", "exclude"])
        expect(tab.locator(".document").first).to_have_text(f"Paper {shown(tab)}")
        tap(tab, "t")
        tab.keyboard.type("full text is missing\n")
        ids = [press(tab, "1" if truth[shown(tab)] == "include" else "2") for _ in range(22)]
        server.caught_up()
        expect(tab.locator("#fitting")).to_have_text("The figures are up to date.")
        everything = rispy.loads(export(tab, tmp_path).read_text("utf-8-sig"))

        go(tab, "a", "answers")
        tab.get_by_role("combobox", name="Answer").select_option("include")
        finds = [id_ for id_ in truth if id_ in ids and truth[id_] == "include"]
        expect(tab.locator("#answers-view li")).to_have_count(len(finds))
        found = rispy.loads(export(tab, tmp_path).read_text("utf-8-sig"))
    assert [each["title"] for each in found] == [f"Paper {id_}" for id_ in finds]
    for id_, before, after in zip(truth, references, everything, strict=True):
        assert before.items() <= after.items()
        assert (f"ssl-prob label: {truth[id_]}" in after.get("keywords", [])) == (id_ in ids)
        assert ("full text is missing" in str(after.get("notes"))) == (id_ == ids[0])


def test_a_table_from_no_labels_to_an_export(tmp_path, visit):
    """With a double click, a rename, a split and a restart on the way."""
    kinds = np.array(["cat", "dog", "fox"])[np.arange(450) % 3]
    size = np.arange(450) % 3 * 10 + np.random.default_rng(0).normal(size=450)
    truth = {str(i): str(kind) for i, kind in enumerate(kinds, 1)}
    pd.DataFrame({"id": list(truth), "size": size.round(3)}).to_csv(path := tmp_path / "pets.csv", index=False)
    arguments = [path, "--model", "gaussian", "--goal", "count", "--no-browser"]
    with Server(*arguments) as server:
        tab = visit(server.url)
        name_classes(tab, "other", "cta")
        first = shown(tab)
        settle(tab)
        tab.get_by_role("button", name="cta" if truth[first] == "cat" else "other").dblclick()
        moved_on(tab, first)
        early = [first, *(press(tab, "2" if truth[shown(tab)] == "cat" else "1") for _ in range(8))]
        assert server.state()["labeled"] == 9

        go(tab, "c", "classes")
        click(tab, "Rename cta")
        accept(tab, "cat")
        expect(tab.locator("#last")).to_have_text("Saved: you renamed 'cta' to 'cat'.")
        go(tab, "l", "label")
        tap(tab, "n")
        tab.get_by_role("combobox", name="Was it part of another class").select_option("other")
        accept(tab, "fox")
        expect(tab.locator("#last")).to_have_text("Saved: you split 'fox' off 'other'.")
        go(tab, "c", "classes")
        click(tab, "Rename other")
        accept(tab, "dog")
    with Server(*arguments) as server:
        tab.goto(server.url)
        keys = {"dog": "1", "cat": "2", "fox": "3"}
        for name, key in keys.items():
            expect(tab.get_by_role("button", name=name, exact=True)).to_have_attribute("aria-keyshortcuts", key)
        late = [press(tab, keys[truth[shown(tab)]]) for _ in range(24)]
        assert {id_ for id_ in early if truth[id_] != "cat"} <= set(late)  # they were drawn, so they are asked again
        server.caught_up()
        expect(tab.locator("#fitting")).to_have_text("The figures are up to date.")
        expect(tab.locator("#counts dt")).to_have_text(list(keys))
        with tab.context.expect_page() as report:
            click(tab, "Report", "link")
        expect(report.value.locator("#classes tr")).to_have_count(4)
        expect(report.value.locator("#answers")).to_have_css("display", "grid")
        tab.bring_to_front()
        table = read_csv(export(tab, tmp_path))
        workbook = pd.read_excel(export(tab, tmp_path, suffix=".xlsx"), engine="openpyxl")
    assert table[["id", "size"]].equals(read_csv(path)) and len(workbook) == 450
    filled = table.query("label != ''")
    assert filled["label"].equals(filled["id"].map(truth)) and len(filled) > len({*early, *late})
    assert set(table.query("label == ''")["label_source"]) <= {"awaits answer"}
    assert set(table["id"][table["label_source"] == table["label_source"][int(first) - 1]]) == {*early, *late}


def test_a_bounce_or_a_double_click_is_one_act(tmp_path, visit):
    """The second press comes once the next row is there, but carries the time of a bounce."""
    with visited(visit, job := Job(tmp_path)) as (page, tab):
        device = tab.context.new_cdp_session(tab)

        def hit(key, at):
            for kind in ("keyDown", "keyUp"):
                device.send("Input.dispatchKeyEvent", {"type": kind, "key": key, "timestamp": at})

        ids = []
        for first, second in ("11", "12", "ss", "uu"):
            settle(tab)
            ids.append(shown(tab))
            hit(first, at := time.time())
            moved_on(tab, ids[-1])
            hit(second, at + 0.149)
        expect(tab.locator("#last")).to_have_text(f"Undone: you skipped row {ids[2]}.")
        settle(tab)
        tab.get_by_role("button", name="dog").hover()
        for count in (1, 2):
            tab.mouse.down(click_count=count)
            tab.mouse.up(click_count=count)
            moved_on(tab, ids[2])
            settle(tab)
        last = press(tab, "1")
        assert not page.state["skipped"]
    assert answers_in(history_in(job.out)) == {ids[0]: "cat", ids[1]: "cat", ids[2]: "dog", last: "cat"}


def test_groups_have_a_view_with_a_chart_and_a_table(tmp_path, visit):
    job, _ = monthly(tmp_path, labeled=120)
    with visited(visit, job, group="seen", first_labels="random", positive="dog") as (page, tab):
        page.refit()
        expect(tab.get_by_role("link", name="Groups")).to_be_visible()
        go(tab, "b", "groups")
        expect(tab.locator("#groups-answer")).to_contain_text("From 2024-02 to 2024-03, the share of 'dog'")
        expect(tab.locator("#groups-figures tbody th")).to_have_text(["2024-01", "2024-02", "2024-03"])
        heights = [circle.bounding_box()["y"] for circle in tab.locator("#groups-figures circle").all()]
        assert heights[2] < min(heights[:2])


def test_a_search_among_77_classes(tmp_path, visit):
    names = [*(f"topic {i}" for i in range(73)), "card_arrival", "change_pin", "pin_blocked", "spinning"]
    with visited(visit, job := Job(tmp_path, labeled=0), classes=names) as (_, tab):
        choices = tab.locator("#choices button")

        def search(text):
            tap(tab, "/")
            expect(tab.get_by_role("searchbox")).to_be_focused()
            tab.keyboard.type(text)

        search("pin")
        expect(choices).to_have_text(["pin_blocked", "change_pin", "spinning"])
        expect(tab.locator("#choices [data-key]")).to_have_count(0)
        tap(tab, "Escape")
        expect(tab.locator("#choices [data-key='2']")).to_have_text("topic 1")
        given = {press(tab, "2"): "topic 1"}
        search("pin")
        given[press(tab, "ArrowDown", "ArrowDown", "ArrowUp", "Enter")] = "change_pin"
        search("topic 5")
        undone = press(tab, "Enter")
        press(tab, "u")
        assert shown(tab) == undone
        search("card arrival")
        given[press(tab, "Enter")] = "card_arrival"
    assert answers_in(history_in(job.out)) == given


def test_an_opened_row_and_a_lists_place_outlast_back_reload_and_restart(tmp_path, visit):
    job = Job(tmp_path, labeled=250, rows=300)

    def is_in_place(tab, id_):
        expect(tab.get_by_role("combobox", name="Label or prediction")).to_have_value("dog")
        expect(tab.get_by_role("combobox", name="Order")).to_have_value("")
        expect(tab.get_by_role("link", name=f"Change row {id_}")).to_be_focused()
        expect(tab.get_by_role("link", name=f"Change row {id_}")).to_be_in_viewport()

    with visited(visit, job) as (page, tab):
        go(tab, "p", "predictions")
        tab.get_by_role("combobox", name="Label or prediction").select_option("dog")
        tab.get_by_role("combobox", name="Order").select_option("")
        expect(tab.locator("#predictions-view .count")).to_contain_text("125 rows")
        click(tab, "Show more")
        click(tab, "Change row 00261", "link")
        expect(tab.locator("#row-title")).to_contain_text("Row 00261")
        tab.go_back()
        is_in_place(tab, "00261")
        with tab.expect_response("**/places"):
            tap(tab, "Enter")
        tab.reload()
        expect(tab.locator("#row-title")).to_contain_text("Row 00261")
        tap(tab, "1")
        is_in_place(tab, "00263")
        tab.go_back()
        expect(tab.locator("#row-title")).to_have_text("Row 00261 · so far: cat")
        assert answers_in(history_in(job.out)) == {"00261": "cat"}
    with visited(visit, job) as (page, tab):
        go(tab, "p", "predictions")
        is_in_place(tab, "00263")

        go(tab, "l", "label")
        skipped = press(tab, "s")
        click(tab, "Revisit 1 skipped row", "link")
        expect(tab.locator("#answers-view li")).to_have_count(1)
        click(tab, f"Change row {skipped}", "link")
        expect(tab.locator("#row-title")).to_contain_text("skipped")
        tap(tab, "2")
        expect(tab.locator("#answers-view .count")).to_have_text("No answers here.")
        assert page.state["skipped"] == 0


@pytest.mark.parametrize(
    ("width", "height", "n_words", "topic"),
    [(1280, 800, 20, "a question about the charge for transfer number"), (1920, 1080, 400, "topic")],
)
def test_the_text_and_eight_classes_are_all_seen(tmp_path, visit, width, height, n_words, topic):
    job = Job(tmp_path, labeled=0, rows=8)
    job.table = job.table[["tag", "pet"]].assign(text=[f"{i} {'letters ' * n_words}" for i in range(8)])
    classes = [f"{topic} {i}" for i in range(8)]
    with visited(visit, job, classes=classes, text=["text"]) as (_, tab):
        tab.set_viewport_size({"width": width, "height": height})
        for part in (*tab.locator("#choices button").all(), tab.locator(".document"), tab.locator("#undo")):
            expect(part).to_be_in_viewport(ratio=1)
        assert tab.locator("#choices button").count() == 8


def test_lists_follow_the_model_and_a_prediction_can_be_corrected(tmp_path, visit):
    job = Job(tmp_path, labeled=40, apart=6.0)
    with visited(visit, job) as (page, tab):
        go(tab, "d", "doubts")
        expect(tab.locator("#doubts-view .count")).to_contain_text("Not checked yet")
        page.refit()
        expect(tab.locator("#doubts-view .count")).to_have_text("No label is in doubt.")

        go(tab, "p", "predictions")
        tab.get_by_role("combobox", name="Rows").select_option("unlabeled")
        tab.get_by_role("combobox", name="Order").select_option("unsure")
        for _ in range(2):
            ids = page.ids("predictions", only="unlabeled", order="unsure")[:50]
            expect(tab.locator("#predictions-view li > .summary bdi")).to_have_text([f"Row {id_}" for id_ in ids])
            click(tab, f"Label row {ids[-1]}", "link")
            expect(tab.locator("#row-title")).to_contain_text(ids[-1])
            tap(tab, "1" if job.truth[ids[-1]] == "dog" else "2")
            expect(tab.locator("#predictions-view:not([aria-busy])")).to_be_visible()
            page.refit()
        assert page.ids("predictions", only="unlabeled", order="unsure")[:49] != ids[:49]


def test_tags_are_merged_and_removed_with_undo(tmp_path, visit):
    with visited(visit, Job(tmp_path, classes=("cat", "dog;loud")), tags=";") as (_, tab):
        click(tab, "Tags", "link")
        names = tab.locator("#class-table tbody bdi")
        click(tab, "Merge loud")
        tab.get_by_role("combobox", name="Into").select_option("dog")
        accept(tab)
        click(tab, "Remove cat")
        accept(tab)
        click(tab, "Split dog")
        tab.locator("dialog input").fill("a;b")
        click(tab, "Split")
        expect(tab.locator("#dialog-problem")).to_contain_text("cannot hold")
        accept(tab, "wolf")
        expect(names).to_have_text(["wolf", "dog"])
        for left in (["dog"], ["cat", "dog"], ["cat", "dog", "loud"]):
            tap(tab, "u")
            expect(names).to_have_text(left)
        expect(tab.locator("#last")).to_have_text("Undone: you merged 'loud' into 'dog'.")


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
        tap(other, "1" if right == "dog" else "2")
        expect(other.get_by_role("alert").first).to_contain_text("another tab")
        other.close()

        server.process.kill()
        unsaved = shown(tab)
        tap(tab, "1")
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
        assert server.process.wait(PATIENCE) == 0
    stored = read_csv(job.out / "labels.csv").query("source == 'sheet'")
    assert stored[["tag", "pet", "answered by"]].values.tolist() == [[id_, job.truth[id_], "Ann"] for id_ in ids]
    advice = job.advise()
    assert (advice["goal"], advice["labeled"], advice["skipped"], advice["drawn"]) == ("count", 18, 1, 6)


def test_documents_in_a_narrow_window_from_no_classes_to_predictions(tmp_path, visit):
    rng, words = np.random.default_rng(0), {"food": ["לחם", "גבינה", "זיתים"], "<i>sea": ["ספינה", "גלים", "עוגן"]}
    truth = {str(i): name for i, name in enumerate([*words] * 48)}
    texts = [f"{' '.join(rng.choice(words[name], 6))} {MARKUP} {'x' * 90}" for name in truth.values()]
    pd.DataFrame({"id": list(truth), "text": texts, "topic": ""}).to_csv(path := tmp_path / "notes.csv", index=False)
    with Server(path, "--label", "topic", "--text", "text", "--model", "multinomial", "--no-browser") as server:
        tab = visit(server.url)
        tab.set_viewport_size({"width": 340, "height": 640})
        expect(tab.locator(".document:dir(rtl)")).to_contain_text(MARKUP)
        name_classes(tab, *words)
        ids = []
        # Which rows come depends on when refits end, and a class's first few labels are never doubted.
        while min(sum(truth[id_] == name for id_ in ids) for name in words) <= LEAST_RARE:
            ids.append(press(tab, "1" if truth[shown(tab)] == "food" else "2"))
        ids.append(press(tab, "2" if truth[shown(tab)] == "food" else "1"))  # a slip
        server.caught_up()

        tab.keyboard.press("d")
        expect(tab.get_by_role("link", name=f"Review row {ids[-1]}")).to_be_focused()
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("heading", name=f"Row {ids[-1]}")).to_be_visible()
        tap(tab, "1" if truth[ids[-1]] == "food" else "2")
        expect(tab.locator("#doubts-view")).to_contain_text("No label is in doubt")

        go(tab, "a", "answers")
        expect(tab.locator("#answers-view li")).to_have_count(len(ids))
        tab.keyboard.press("/")
        tab.keyboard.type(ids[0] + " no such words")
        expect(tab.locator("#answers-view li")).to_have_count(0)
        tab.keyboard.press("Escape")

        server.caught_up()
        expect(tab.locator("#fitting")).to_have_text("The figures are up to date.")
        go(tab, "p", "predictions")
        tab.get_by_role("combobox", name="Label or prediction").select_option("food")
        tab.get_by_role("combobox", name="Rows").select_option("unlabeled")
        expect(tab.locator("#predictions-view:not([aria-busy])")).to_be_visible()
        n_listed = tab.locator("#predictions-view li").count()
        tab.get_by_role("button", name="Why?").first.press("Enter")
        expect(tab.locator(".effects dt").first).to_have_text(re.compile("|".join(words["food"])))
        expect(tab.locator(".similar .chip")).to_have_text(["food"] * 3)
        cut = read_csv(export(tab, tmp_path))["id"]
        assert len(cut) == n_listed > 10 and set(cut) <= {id_ for id_ in truth if truth[id_] == "food"} - set(ids)
        for view in ("label", "answers", "doubts", "classes", "predictions"):
            go(tab, view[0], view)
            assert tab.evaluate("document.documentElement.scrollWidth") <= 340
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
        ids = [press(tab, "1" if truth[shown(tab)] == "blue" else "2") for _ in range(12)]
        server.caught_up()
        expect(tab.locator("#fitting")).to_have_text("The figures are up to date.")
        go(tab, "p", "predictions")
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
        accept(tab, "old")
        expect(tab.get_by_role("button", pressed=True)).to_have_text(["old"])
        new = press(tab, "1", "Enter")

        go(tab, "a", "answers")
        click(tab, f"Change row {both}", "link")
        expect(tab.get_by_role("button", pressed=True)).to_have_text(["dog", "loud"])
        tap(tab, "3")
        tap(tab, "Enter")
        expect(tab.locator("#answers-view li").first.locator(".chip")).to_have_text(["dog"])
        assert "It finds" in server.caught_up()["progress"]["answer"]["short"]
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert [job.labels()[id_] for id_ in (both, none, new)] == ["dog", "none;?old", "cat;old"]


def type_number(tab, text):
    expect(tab.locator("#number")).to_be_focused()
    tab.keyboard.type(text)
    tap(tab, "Enter")


def test_numbers_from_no_labels_to_an_export(tmp_path, visit):
    """With a word, a slip, a far number that is meant, a skip, an undo and a correction on the way."""
    job = weighed(tmp_path, labeled=0, rows=150)
    job.table = job.table.drop(columns="pet")
    with visited(visit, job, model="auto") as (page, tab):
        click(tab, "My labels are numbers")
        expect(tab.locator("#classes-link")).to_be_hidden()
        given = {}
        for _ in range(6):
            id_ = shown(tab)
            type_number(tab, given.setdefault(id_, job.truth[id_]))
            moved_on(tab, id_)

        far = shown(tab)
        type_number(tab, "5o")
        expect(tab.locator("#alerts")).to_contain_text("'5o' has the unit 'o'")
        expect(tab.locator("#number")).to_have_value("5o")
        tab.locator("#number").fill("")
        type_number(tab, "5300")
        expect(tab.locator("dialog")).to_contain_text("5300 lies far outside the other labels")
        tap(tab, "Enter")  # from habit
        expect(tab.locator("dialog")).to_be_hidden()
        assert shown(tab) == far and answers_in(history_in(job.out)) == given
        type_number(tab, "530")
        accept(tab)
        moved_on(tab, far)
        assert answers_in(history_in(job.out)) == given | {far: "530"}

        expect(tab.locator("#number")).to_be_focused()
        skipped = press(tab, "s")
        tap(tab, "u")
        expect(tab.locator("#row-title bdi")).to_have_text(skipped)
        go(tab, "a", "answers")
        click(tab, f"Change row {far}", "link")
        expect(tab.locator("#number")).to_have_value("530")
        type_number(tab, given.setdefault(far, job.truth[far]))
        expect(tab.locator("#answers-view .chip").first).to_have_text(job.truth[far])

        given |= {id_: job.truth[id_] for id_ in page.answer(25)}
        page.refit()
        expect(tab.locator("#goal strong")).to_contain_text("Typically off by")
        go(tab, "p", "predictions")
        tab.get_by_role("combobox", name="Order").select_option("highest")
        tab.get_by_role("combobox", name="Rows").select_option("unlabeled")
        expect(tab.locator("#predictions-view li").first).to_contain_text("90% interval")
        done = read_csv(export(tab, tmp_path, rows="all")).set_index("tag")
    assert done.query("label_source == 'answer'")["pet"].to_dict() == given
    predicted = done.query("label_source == 'model'")[["label_low", "pet", "label_high"]].astype(float)
    truth = predicted.index.map(job.truth).astype(float)
    assert len(predicted) > 100 and (np.diff(predicted) > 0).all() and np.abs(predicted["pet"] - truth).mean() < 4


def test_guesses_lead_the_page_and_are_never_shown(tmp_path, visit):
    job = guessed(tmp_path, rows=200)
    job.table = job.table.rename(columns={"llm": MARKUP})
    with visited(visit, job, model="auto", guesses=[MARKUP], goal="count") as (page, tab):
        expect(tab.locator("#choices button")).to_have_text(["cat", "dog"])
        expect(tab.locator("#cells dt")).to_have_text(["size", "mass"])
        page.refit()
        expect(tab.locator("aside > :first-child")).to_contain_text("Nothing is verified")
        tap(tab, "g")
        expect(tab.locator("#guess")).to_contain_text("stays hidden")

        go(tab, "c", "classes")
        click(tab, "Describe dog")
        accept(tab, MARKUP)
        go(tab, "l", "label")
        expect(tab.locator("#choices small")).to_have_text(MARKUP)
        press(tab, "1" if job.truth[shown(tab)] == "cat" else "2")
        page.answer(40)
        page.refit()
        expect(tab.locator("#comparison")).to_contain_text("With your 41 labels")
        click(tab, "What each column gets wrong", "link")
        expect(tab.locator("#trust-view tbody th")).to_have_text(MARKUP)
        expect(tab.locator("#trust-view")).to_contain_text("add --twice")
        assert tab.title() != "ran"
