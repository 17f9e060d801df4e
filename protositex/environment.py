"""Sets environment variables for a while, for a library or a child process to read."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

TRUST_REMOTE_CODE = "PROTOSITEX_TRUST_REMOTE_CODE"


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def trusting_remote_code(allowed: bool) -> AbstractContextManager[None]:
    """Lets encoders run code of their own. This is no setting, so no file can grant it."""
    return environment({TRUST_REMOTE_CODE: "1"} if allowed else {})


def remote_code_is_trusted() -> bool:
    return os.environ.get(TRUST_REMOTE_CODE) == "1"
