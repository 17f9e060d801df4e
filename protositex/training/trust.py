"""Signatures that tell this user's own checkpoints from any other, since pickles run code."""

import hashlib
import hmac
import json
import os
import secrets
from typing import Any

from filelock import FileLock

from protositex.errors import UserError
from protositex.storage import data_folder


def signing_key() -> bytes:
    """The user's secret, made on first use and readable by nobody else."""
    path = data_folder() / "checkpoint.key"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            with os.fdopen(descriptor, "r+b") as file:
                if not (key := file.read()):
                    file.write(key := secrets.token_bytes(32))
    except OSError as error:
        raise UserError(
            f"cannot keep the key that signs checkpoints in {path.parent}: {error.strerror}. "
            "Point XDG_DATA_HOME at a folder that you can write to."
        ) from None
    return key


def sign(content: Any, key: bytes) -> str:
    return hmac.new(key, json.dumps(content, sort_keys=True).encode(), hashlib.sha256).hexdigest()
