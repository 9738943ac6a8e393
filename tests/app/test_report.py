import shutil

import pytest

from tests.labeling import Job

MARKUP = "<b>bold</b> & <script>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("report"), labeled=40, classes=("<i>cat</i>", "{{ dog }}"))
    job.table["<u>empty</u>"] = ""
    job.advise(8)
    job.table["<u>remark</u>"] = MARKUP  # as a new column it is shown, but not learned from
    job.advice = job.advise(8)
    return job


def test_users_text_is_escaped(job):
    page = (job.out / "report.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;cat" in page and not any(tag in page for tag in ("<script", "<i>cat", "<u>", "<b>bold", "http:"))


def in_order(text, *phrases):
    places = [" ".join(text.split()).index(phrase) for phrase in phrases]
    return places == sorted(places)


def test_the_answer_comes_first_and_the_promise_last(job):
    terminal = job.run("--next", 8).stdout
    for text in (terminal, (job.out / "report.html").read_text(encoding="utf-8")):
        assert in_order(text, "% by guessing", "Precision", "Go on", "rows help?", "Details", "were exactly right")


def test_a_routine_note_is_no_warning(tmp_path):
    job = Job(tmp_path, labeled=0)
    job.table["blank"] = ""
    job.table.loc[:2, "pet"] = "a;b"
    advice = job.advise()
    assert advice["routine"] == ["Column 'blank' is empty; it is left out."] and len(advice["warnings"]) == 2
    for text in (job.run("--next", 4).stdout, (job.out / "report.html").read_text(encoding="utf-8")):
        assert in_order(text, "Warnings", "several classes", "Details", "is empty")


@pytest.mark.slow
def test_a_search_lists_its_finds(tmp_path):
    job = Job(tmp_path, labeled=4)
    job.advise(4, "--goal", "find", "--positive", "dog")
    found = (job.out / "report.html").read_text(encoding="utf-8").split('id="found"')[1].split("</section>")[0]
    assert [id_ for id_ in job.truth if f"<td>{id_}</td>" in found] == ["00101", "00103"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_the_page_in_a_browser(job):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, complaints = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address := (job.out / "report.html").as_uri())
        assert requests == [address] and not complaints and page.title() == "Labeling advice for pets.csv"
        sections = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
        assert [name for name in sections if name][:3] == ["answers", "warnings", "accept"]
        goal, step = page.locator("#answers article").all_inner_texts()
        assert "by guessing" in goal and "Precision" in goal and "Go on: label 8 rows" in step
        assert "exactly right" not in page.inner_text("body")
        page.click("summary")
        assert "exactly right" in page.inner_text("#promise")
        assert sorted(page.locator("#map .chosen").all_text_contents()) == sorted(job.advice["batch"]["ids"])
        assert MARKUP in page.inner_text("#batch") and "'<u>empty</u>' is empty" in page.inner_text("#notes")
        for width in (1200, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
