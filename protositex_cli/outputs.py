"""Chooses among the formats in which a command can write."""

from pathlib import Path

from protositex.errors import UserError


def output_suffix(out: Path | str, *suffixes: str) -> str:
    suffix = Path(out).suffix.lower()
    if suffix not in suffixes:
        raise UserError(
            f"--out must be a file whose name ends in {' or '.join(suffixes)}, and {out} is not."
        )
    return suffix
