"""Keeps answers between runs, each under a hash of its request. No prompt or key is stored."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from protositex.errors import UserError
from protositex.llm.endpoint import Endpoint
from protositex.llm.questions import Question
from protositex.storage import data_folder


class Cache:
    def __init__(self, database: sqlite3.Connection, endpoint: Endpoint) -> None:
        self.database = database
        self.endpoint = endpoint

    def key(self, question: Question[Any]) -> str:
        asked = [self.endpoint.url, self.endpoint.llm, self.endpoint.temperature]
        request = json.dumps([*asked, question.messages, question.properties])
        return hashlib.sha256(request.encode()).hexdigest()

    def get(self, key: str) -> Any:
        row = self.database.execute("SELECT answer FROM answers WHERE key = ?", [key]).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, answer: Any) -> None:
        self.database.execute("REPLACE INTO answers VALUES (?, ?)", [key, json.dumps(answer)])


@contextmanager
def open_cache(endpoint: Endpoint) -> Iterator[Cache]:
    path = endpoint.cache or data_folder() / "llm-answers.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    # A summary can repeat training text.
    path.touch(mode=0o600)
    try:
        # With no transaction, each answer is on disk as soon as it is put.
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer)")
            yield Cache(database, endpoint)
    except sqlite3.Error as error:
        raise UserError(f"cannot use {path} as a cache ({error}). Name another --cache.") from None
