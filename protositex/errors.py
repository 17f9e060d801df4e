"""The error for what a user can put right."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A problem with the input or the settings. Its message names the place and the remedy."""


class Outage(UserError):
    """A server did not answer, and may do so on another try."""


def suggest_nearest(unknown: str, known: Iterable[str]) -> str:
    """A sentence that names the valid word closest to a misspelt one."""
    nearest = difflib.get_close_matches(unknown, list(known), n=1, cutoff=0)
    return f"Did you mean {nearest[0]!r}?"
