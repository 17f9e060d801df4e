"""A run's files and folders on S3."""

import hashlib
import json
import logging
import signal
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from threading import Event, Thread
from typing import Self

from filelock import FileLock
from platformdirs import user_cache_path

from protositex.errors import UserError
from protositex.places import LOCK, Place
from protositex.shortages import room_for
from protositex.storage import remove_folder, whole_folder
from tracking import s3

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_BEATS = 4.0
MISSED_BEATS = 5
SECONDS_BETWEEN_UPLOADS = 30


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
                for cut_short in folder.parent.glob(f".{folder.name}.*"):
                    remove_folder(cut_short)
                with whole_folder(folder) as partial:
                    s3.download(self.uri, partial)
        return folder

    @contextmanager
    def writing(self, last: str | None = None) -> Iterator[Path]:
        with self._temporary() as path:
            yield path
            if last and self.exists():
                # The old one stays for as long as the upload, which is the slow part, can fail.
                s3.remove(partial := f"{self.uri}.partial")
                s3.upload(path, partial)
                s3.move(partial, self.uri, last)
            else:
                s3.upload(path, self.uri, last)

    @contextmanager
    def appending(self) -> Iterator[Path]:
        with self._temporary() as path:
            s3.download(self.uri, path) if self.exists() else path.touch()

            def upload() -> None:
                s3.put(self.uri, path.read_bytes())

            try:
                with _repeating(upload, SECONDS_BETWEEN_UPLOADS):
                    yield path
            finally:
                # The reason for stopping matters more than a store that has gone too.
                with suppress(UserError):
                    upload()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """S3 has no locks. The holder keeps rewriting an object, and a dead one stops doing so."""
        lock, holder = s3.join(self.uri, LOCK), uuid.uuid4().bytes
        if not s3.put_if_unchanged(lock, holder, self._tag_once_still(lock)):
            raise self.in_use()
        lost = Event()

        def beat() -> None:
            if lost.is_set():
                return
            if s3.object_tag(lock) and s3.get(lock).startswith(holder):
                s3.put(lock, holder + uuid.uuid4().bytes)
                return
            lost.set()
            logger.error("Another run took %s over while this one was out of touch.", self)
            signal.raise_signal(signal.SIGTERM)

        try:
            with _repeating(beat, SECONDS_BETWEEN_BEATS):
                yield
        finally:
            if not lost.is_set():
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
        with room_for(f"in {gettempdir()}"), TemporaryDirectory(prefix="protositex-") as folder:
            yield Path(folder) / self.name


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Acts in the background until the block ends, whether or not the store answers."""
    ended = Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            with suppress(UserError):
                action()

    thread = Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
