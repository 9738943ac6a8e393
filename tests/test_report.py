import shutil

import pytest
from labeling import Job

MARKUP = "<b>bold</b> & <script>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("report"), labeled=40, classes=("<i>cat</i>", "{{ dog }}"))
    job.table["<u>remark</u>"] = MARKUP
    job.table["<u>empty</u>"] = ""
    job.advice = job.advise(8, "--ignore", "<u>remark</u>")
    return job


def test_users_text_is_escaped(job):
    page = (job.out / "report.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;cat" in page and not any(tag in page for tag in ("<script", "<i>cat", "<u>", "<b>bold", "http:"))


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
        assert [name for name in sections if name][:6] == ["answers", "classes", "value", "curve", "map", "warnings"]
        assert page.locator("#answers article").count() == 3
        assert sorted(page.locator("#map .chosen").all_text_contents()) == sorted(job.advice["batch"]["ids"])
        assert MARKUP in page.inner_text("#batch") and "'<u>empty</u>' is empty" in page.inner_text("#warnings")
        for width in (1200, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
