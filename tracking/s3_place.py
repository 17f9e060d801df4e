"""A run's files and folders on S3."""

import hashlib
import json
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Self

from filelock import FileLock
from platformdirs import user_cache_path

from protositex.errors import UserError
from protositex.places import LOCK, Place
from protositex.storage import whole_folder
from tracking import s3

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_BEATS = 4.0
MISSED_BEATS = 5


@dataclass(frozen=True)
class S3Place(Place):
    uri: str

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Self:
        return type(self)(s3.join(self.uri, name))

    def exists(self) -> bool:
        return bool(s3.object_tag(self.uri) or s3.list_objects(self.uri))

    def children(self) -> list[Self]:
        return [
            self / name for name in sorted({k.split("/")[0] for k in s3.list_objects(self.uri)})
        ]

    def remove(self) -> None:
        s3.remove(self.uri)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        with self._temporary() as path:
            yield s3.download(self.uri, path)

    def cached(self) -> Path:
        content = json.dumps(s3.list_objects(self.uri), sort_keys=True)
        folder = user_cache_path("protositex") / hashlib.sha256(content.encode()).hexdigest()[:32]
        # The workers of one node download it once between them.
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with whole_folder(folder) as partial:
                    s3.download(self.uri, partial)
        return folder

    @contextmanager
    def writing(self, last: str | None = None) -> Iterator[Path]:
        with self._temporary() as path:
            yield path
            if last:
                (self / last).remove()
                self.remove()
            s3.upload(path, self.uri, last)

    @contextmanager
    def appending(self) -> Iterator[Path]:
        with self._temporary() as path:
            s3.download(self.uri, path) if self.exists() else path.touch()
            try:
                yield path
            finally:
                # The reason for stopping matters more than a store that has gone too.
                with suppress(UserError):
                    s3.upload(path, self.uri)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """S3 has no locks. The holder keeps rewriting an object, and a dead one stops doing so."""
        lock = s3.join(self.uri, LOCK)
        if not s3.put_if_unchanged(lock, uuid.uuid4().bytes, self._tag_once_still(lock)):
            raise self.in_use()
        released = Event()

        def beat() -> None:
            while not released.wait(SECONDS_BETWEEN_BEATS):
                with suppress(UserError):
                    s3.put(lock, uuid.uuid4().bytes)

        heart = Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()
            with suppress(UserError):
                s3.remove(lock)

    def _tag_once_still(self, lock: str) -> str | None:
        tag = s3.object_tag(lock)
        if tag is None:
            return None
        logger.info("Checking that the run that last used %s has ended.", self)
        for _ in range(MISSED_BEATS):
            time.sleep(SECONDS_BETWEEN_BEATS)
            if (now := s3.object_tag(lock)) is None:
                return None
            if now != tag:
                raise self.in_use()
        return tag

    @contextmanager
    def _temporary(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="protositex-") as folder:
            yield Path(folder) / self.name
