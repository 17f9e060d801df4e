"""Names a full disk or a lack of memory, which each library reports in a way of its own."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from protositex.errors import UserError

# Arrow, safetensors and the tokenizers pass on the system's words, in errors of other types.
NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
NO_GPU_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
NO_HOST_MEMORY = (os.strerror(errno.ENOMEM), "DefaultCPUAllocator", "std::bad_alloc")


@contextmanager
def room_for(place: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if cause := _quoted(error, NO_ROOM):
            raise UserError(
                f"cannot write {place}: {cause.lower()}. Make room, and run the command again."
            ) from error
        raise


@contextmanager
def enough_memory(on_gpu: str, on_host: str) -> Iterator[None]:
    """Takes the remedy for each kind."""
    try:
        yield
    except Exception as error:
        if _quoted(error, NO_GPU_MEMORY):
            raise UserError(f"a GPU ran out of memory. {on_gpu}") from error
        if isinstance(error, MemoryError) or _quoted(error, NO_HOST_MEMORY):
            raise UserError(f"the machine ran out of memory. {on_host}") from error
        raise


def _quoted(error: Exception, phrases: tuple[str, ...]) -> str | None:
    if isinstance(error, UserError):
        return None
    return next((phrase for phrase in phrases if phrase in str(error)), None)
