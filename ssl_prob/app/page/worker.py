"""A second process for slow work. In a thread it would hold the interpreter, and the next row would wait."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tqdm import tqdm

_SPAWN = multiprocessing.get_context("spawn")  # a fork would inherit the threads' locks, and that of the work folder


class _Step(NamedTuple):
    text: str


class Worker:
    """Stands for `work`, which runs in a process that starts at the first call and begins with `prepare`.

    Before its own arguments, `work` gets a function with which to say what `step` it is at.
    """

    def __init__(self, prepare: Callable[[], None], work: Callable[..., Any]) -> None:
        self._prepare, self._work = prepare, work
        self._process: Any = None
        self._turn, self._closed = threading.Lock(), False
        self.step = ""

    def __call__(self, *arguments: Any) -> Any:
        """Any failure is a ValueError. A process that has died is replaced at the next call."""
        with self._turn:
            if self._closed:
                raise ValueError("The command is stopping.")
            try:
                if not (self._process and self._process.is_alive()):
                    self._start()
                self.step = ""
                self._pipe.send(arguments)
                while isinstance(result := self._pipe.recv(), _Step):
                    self.step = result.text
            except (EOFError, OSError):
                self._stop()
                raise ValueError("The process that runs the model was stopped, perhaps for lack of memory.") from None
        if isinstance(result, ValueError):
            raise result
        return result

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()

    def _start(self) -> None:
        self._pipe, theirs = _SPAWN.Pipe()
        with theirs:
            process = _SPAWN.Process(target=_serve, args=(theirs, self._prepare), daemon=True)
            process.start()
        self._process = process
        self._pipe.send(self._work)  # not an argument, whose imports would come before `prepare`


def _serve(pipe: Any, prepare: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.stdout = sys.stderr  # a user's program may print
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, whose leak would be reported when this is killed
    if hasattr(os, "nice"):  # the page and the browser come first
        os.nice(10)
    prepare()
    with suppress(EOFError, BrokenPipeError):
        work = pipe.recv()
        while True:
            pipe.send(_outcome(work, (lambda text: pipe.send(_Step(text)), *pipe.recv())))


def _outcome(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return work(*arguments)
    except (ValueError, OSError, MemoryError) as error:
        return ValueError(str(error) or "There is not enough memory. Use fewer rows or columns.")
    except Exception as error:  # a fault of ours must not stop the labeling
        traceback.print_exc()
        return ValueError(f"{type(error).__name__}: {error} (the terminal has more).")


def _end_with_parent() -> None:
    """Or a killed server would leave a fit that writes to the work folder without holding its lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
