"""Places: the files and folders that a run shares with its workers, on a disk or in a store."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

from filelock import FileLock, Timeout

from protositex import storage
from protositex.errors import UserError

LOCK = ".lock"


class Place(ABC):
    """Its text form is the path or the URI that a user would write."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def children(self) -> list[Self]:
        """What is in the folder, sorted by name. Nothing, if there is no such folder."""

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[Path]:
        """Gives the content as a path on this machine, until the block ends."""

    @abstractmethod
    def cached(self) -> Path:
        """The same for content that many runs read, which stays on this machine."""

    @abstractmethod
    def writing(self, last: str | None = None) -> AbstractContextManager[Path]:
        """Gives a path to write. `last` names the file by which a folder counts as whole."""

    @abstractmethod
    def appending(self) -> AbstractContextManager[Path]:
        """Gives a file to add to, which is kept however the block ends."""

    @abstractmethod
    def claimed(self) -> AbstractContextManager[None]:
        """Holds the folder for one run at a time."""

    @property
    def name(self) -> str:
        return Path(str(self)).name

    def read_json(self) -> Any:
        with self.reading() as path:
            return storage.read_json(path)

    def write_json(self, value: Any) -> None:
        with self.writing() as path:
            storage.write_json(path, value)

    def in_use(self) -> UserError:
        return UserError(f"another run is using {self}. Wait for it, or change --out.")


def check_apart(out: Place, source: Place) -> None:
    """Refuses an output that is its source, is within it, or holds it."""
    target, origin = PurePath(str(out)), PurePath(str(source))
    if target.is_relative_to(origin) or origin.is_relative_to(target):
        raise UserError(f"--out {out} would write over, or into, {source}. Choose another.")


@dataclass(frozen=True)
class DiskPlace(Place):
    path: Path

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        # Workers run in another directory.
        return cls(Path(location).resolve())

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    def exists(self) -> bool:
        return self.path.exists()

    def children(self) -> list[Self]:
        return [self / name for name in sorted(path.name for path in self.path.glob("*"))]

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)

    def reading(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def cached(self) -> Path:
        return self.path

    def writing(self, last: str | None = None) -> AbstractContextManager[Path]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return nullcontext(self.path)

    def appending(self) -> AbstractContextManager[Path]:
        return self.writing()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise self.in_use() from None
        except OSError as error:
            raise UserError(f"cannot write to {self}: {error.strerror}. Change --out.") from None
        try:
            yield
        finally:
            lock.release()
