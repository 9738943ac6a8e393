"""A work folder's events, in one SQLite file."""

import errno
import hashlib
import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssl_prob.app.dataset.reading import LOG
from ssl_prob.loop import events
from ssl_prob.loop.history import History, history_of

FORMAT = 3
# The topics of the records. They say what has been written or shown, and decide no label.
CELLS = "cells"  # by id: the row as it was shown
QUERIED = "queried"  # by id: the label that a sheet showed with the row
PLACES = "places"  # by id: the path and the digest of a folder's file
WRITTEN = "written"  # by file: the digest of what was last written there, or read from a sheet that could not be moved
LAST = "last"  # "input": its digest; "labels": the number of events that labels.csv shows
RUN = "run"  # the last one's "model", "used" columns, and "paths" of its input: from the folder, and in full
EXPORTS = "exports"  # by the digest of each: its name
LISTS = "lists"  # by person: the filters of the page's lists, and how far each was read
Records = Mapping[str, Mapping[str, Any]]

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, event TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS records (topic TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (topic, key));
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Log:
    """Open it only while the folder is locked. The file is made by the first `commit`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.history = History()
        self.records: dict[str, dict[str, Any]] = defaultdict(dict)
        self._path = folder / LOG
        self._hash = hashlib.sha256()
        self._turn = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        if self._path.exists():
            self._read()

    @property
    def digest(self) -> str:
        """Of all the events."""
        return self._hash.hexdigest()

    def commit(self, history: History | None = None, records: Records | None = None) -> None:
        """Go on to a later history. All is on disk when this returns; if it raises, nothing has changed."""
        with self._turn:
            history = history or self.history
            n_before = len(self.history.events)
            lines = [json.dumps(events.to_record(event)) for event in history.events[n_before:]]
            changes = [
                (topic, key, value)
                for topic, values in (records or {}).items()
                for key, value in values.items()
                if self.records[topic].get(key) != value
            ]
            if lines or changes:
                self._write(
                    list(enumerate(lines, n_before + 1)), [(*key, json.dumps(value)) for *key, value in changes]
                )
            self.history = history
            self._hash.update("".join(lines).encode())
            for topic, key, value in changes:
                self.records[topic][key] = value

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(self._path, check_same_thread=False)
            connection.execute(
                "PRAGMA secure_delete = ON"
            )  # the cells of a column that is ignored later leave no trace
            [version] = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                connection.close()
                raise NotImplementedError
            if not version:
                connection.executescript(_SCHEMA)
            self._connection = connection
        return self._connection

    def _write(self, lines: list[tuple[int, str]], records: list[tuple[str, ...]]) -> None:
        try:
            with self._connected() as connection:
                connection.executemany("INSERT INTO events VALUES (?, ?)", lines)
                connection.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", records)
        except sqlite3.Error as error:
            raise OSError(errno.EIO, str(error).capitalize(), str(self._path)) from None

    def _read(self) -> None:
        try:
            connection = self._connected()
            lines = [line for (line,) in connection.execute("SELECT event FROM events ORDER BY number")]
            self.history = history_of(list(map(events.from_record, json.loads(f"[{','.join(lines)}]"))))
            for topic, key, value in connection.execute("SELECT topic, key, value FROM records"):
                self.records[topic][key] = json.loads(value)
        except NotImplementedError:
            raise ValueError(f"{self.folder} was written by a newer ssl-prob. Upgrade to go on with it.") from None
        except sqlite3.OperationalError as error:
            raise OSError(errno.EIO, str(error).capitalize(), str(self._path)) from None
        except (sqlite3.Error, ValueError, LookupError, TypeError):
            raise ValueError(
                f"{self._path} is damaged. Put back a copy of it, if you have one. Otherwise delete it and run again "
                "with all your options: the labels in labels.csv are kept, but not the '?' answers, the "
                "disagreements, or how the rows were drawn."
            ) from None
        self._hash.update("".join(lines).encode())
