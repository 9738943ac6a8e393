"""Long work shows its progress, and stops on every thread when it is interrupted."""

import io
import itertools
import sys
import threading

import pytest

from ssl_prob.inference.solver import Step, solve
from ssl_prob.runtime import progress, threads


class Endless:
    def __init__(self):
        self.started = threading.Event()

    def init(self, params):
        self.started.set()
        return params, 0.0

    def step(self, state):
        return Step(state, 0.0)

    def params(self, state):
        return state


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("nested", [False, True])
def test_an_interrupt_stops_the_other_threads(monkeypatch, nested):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    solver, stopped = Endless(), threading.Event()

    def endless():
        try:
            return solve(solver, 0, 10**7)
        except KeyboardInterrupt:
            stopped.set()
            raise

    def interrupt():
        solver.started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.together(
            [interrupt, (lambda: threads.together([endless, int], "Inner")) if nested else endless], "Outer"
        )
    assert stopped.wait(60)
    assert threads.together([int, float], "Later") == [0, 0]


@pytest.mark.parametrize(("stream", "listener"), list(itertools.product([Terminal, io.StringIO], [None, print])))
def test_only_the_outermost_work_has_a_bar_and_only_in_a_terminal(monkeypatch, stream, listener):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "LONG", 0)
    with progress.reported_to(listener):
        threads.together([lambda: solve(Endless(), 0, 3)] * 2, "Outer")
    shown = sys.stderr.getvalue()
    assert "Fitting" not in shown and ("Outer" in shown) == (stream is Terminal and listener is None)


def test_short_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "LONG", 600)
    assert solve(Endless(), 0, 3).steps == 3 and not sys.stderr.getvalue().strip()


def test_blas_has_one_thread_until_the_last_holder_leaves():
    def counts():
        return {library["num_threads"] for library in threads._controller().select(user_api="blas").info()}

    with threads._controller().limit(limits=2, user_api="blas"):
        before, first, second = counts(), threads.one_blas_thread(), threads.one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
