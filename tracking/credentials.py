"""Finds passwords in URIs, and keeps them out of messages."""

import re
from collections.abc import Callable

# A URI's user and password, and its query, where databases take passwords too.
CREDENTIALS = re.compile(r"(?<=://)\S*@|\?\S*=\S*")


def holds_secret(text: str) -> bool:
    if text.startswith("s3://"):
        # An object's name may hold anything.
        return "@" in text.split("/")[2] or ":" in text.split("/")[2]
    return "://" in text and bool(CREDENTIALS.search(text))


def without_secrets(message: object) -> str:
    return re.sub(
        r"[\w+]+://\S+",
        lambda uri: CREDENTIALS.sub("", uri[0]) if holds_secret(uri[0]) else uri[0],
        str(message),
    )


def failure_of(call: Callable[[], object]) -> str | None:
    """What went wrong, in words that may be shown. Each store and tracker has errors of its own."""
    try:
        call()
    except Exception as error:
        return without_secrets(error) or type(error).__name__
    return None
