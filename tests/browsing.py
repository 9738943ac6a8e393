"""A person at the page: `ssl-prob label` in a process of its own, and Chromium."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request

# As in a terminal. A shell that starts the tests in the background makes every process under it ignore Ctrl-C.
HEEDING = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
COMMAND = [sys.executable, "-c", f"{HEEDING}; from ssl_prob.app.cli import app; app()"]
PATIENCE = 240  # seconds; nothing here tests speed
# For `settle`, in every tab.
WATCH = """for (const on of ["keydown", "click"])
    addEventListener(on, (event) => self.lastInput = Math.max(performance.now(), event.timeStamp), true)"""


class Server:
    def __init__(self, *arguments, **options):
        command = [*COMMAND, "label", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.url = self.process.stdout.readline().strip()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def state(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}state") as reply:
            return json.load(reply)

    def caught_up(self):
        """The state, once the model has been fitted to every answer."""
        for _ in range(10 * PATIENCE):
            if not (state := self.state())["fitting"]:
                assert not state["problems"]
                return state
            time.sleep(0.1)
        raise TimeoutError("The model never caught up.")


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


def shown(tab):
    return tab.inner_text("#row-title bdi")


def settle(tab):
    """Until the next key or click cannot pass for a bounce of the last. It goes by the page's own clock."""
    tab.wait_for_function("() => performance.now() - (window.lastInput ?? -1000) > 200")


def tap(tab, key):
    settle(tab)
    tab.keyboard.press(key)


def press(tab, *keys):
    """The last key answers. Returns the id of its row, once the page has moved on."""
    id_ = shown(tab)
    for key in keys:
        tap(tab, key)
    moved_on(tab, id_)
    return id_


def moved_on(tab, id_):
    tab.wait_for_function("id => document.querySelector('#row-title bdi')?.textContent !== id", arg=id_)


def work(progress, order):
    """For a worker, whose process imports this file."""
    progress(f"at {order}")
    return os._exit(1) if order == "die" else int(order)
