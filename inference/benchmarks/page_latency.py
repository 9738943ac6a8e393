"""Milliseconds from a key to the next row in `ssl-prob label`, with an answer every half second on 20,000 documents.

It runs the real command with "auto" in Chromium, which must be on PATH. The time is taken in the page, from the key
to the frame after the next row. Labeling starts with no label, before the first fit.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

TOPICS, WORDS, LENGTH, PACE = 5, 20_000, 150, 0.5
STOPWATCH = """() => {
    window.waits = [];
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
    const painted = () => setTimeout(() => waits.push(performance.now() - pressed));
    const observer = new MutationObserver(() => requestAnimationFrame(painted));
    observer.observe(document.getElementById("cells"), {childList: true});
}"""


def documents(n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Words follow Zipf's law, and a tenth of them come from the topic's own ranking."""
    rng = np.random.default_rng(0)
    truth, zipf = rng.integers(TOPICS, size=n), 1 / np.arange(1, WORDS + 1)
    ranks, own = (
        rng.choice(WORDS, (n, LENGTH), p=zipf / zipf.sum()),
        rng.permuted(np.tile(np.arange(WORDS), (TOPICS, 1)), axis=1),
    )
    words = np.where(rng.random(ranks.shape) < 0.1, own[truth[:, None], ranks], ranks)
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    return pd.DataFrame({"id": range(n), "text": texts, "topic": ""}), truth


def waits(tab: Page, truth: np.ndarray, answers: int) -> np.ndarray:
    tab.wait_for_selector("#row-title bdi")
    tab.evaluate(STOPWATCH)
    for i in range(answers):
        due = time.monotonic() + PACE
        tab.keyboard.press(str(truth[int(tab.inner_text("#row-title bdi"))]))
        tab.wait_for_function("n => waits.length > n", arg=i, polling=100)
        time.sleep(max(due - time.monotonic(), 0))
    return np.array(tab.evaluate("waits"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--answers", type=int, default=600)
    options = parser.parse_args()
    table, truth = documents(options.rows)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        table.to_csv(path := Path(folder, "documents.csv"), index=False)
        command = [sys.executable, "-c", "from ssl_prob.app.cli import app; app()", "label", str(path), "--no-browser"]
        command += ["--label=topic", "--text=text", *(f"--class={k}" for k in range(TOPICS))]
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                tab.goto(url := server.stdout.readline().strip(), timeout=0)
                times, state = waits(tab, truth, options.answers), tab.request.get(f"{url}state").json()
            finally:
                server.terminate()
    median, high = np.percentile(times, [50, 99])
    print(
        f"{state['labeled']:,} answers on {options.rows:,} documents, during {state['fits']} refits", *state["problems"]
    )
    print(f"median {median:.0f} ms, 99th percentile {high:.0f} ms, slowest {times.max():.0f} ms")
    print(f"{np.mean(times <= 100):.1%} within 100 ms")


if __name__ == "__main__":
    main()
