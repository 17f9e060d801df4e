"""Where an LLM is, and which key may be sent there."""

import os
import re
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from protositex.errors import UserError

OPENAI_HOST = re.compile(r"(\w+\.)?api\.openai\.com")
LOOPBACK_HOST = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1")
EXAMPLE = "http://127.0.0.1:8080/v1"


class Settings(BaseModel):
    """Fields that double as flags, and whose mistakes are reported as a user's."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # The value is not quoted, since it might be a key in the wrong place.
            first = error.errors()[0]
            raise UserError(f"cannot use {first['loc'][0]}: {first['msg']}.") from None


class Endpoint(Settings):
    """A server that speaks OpenAI's chat completions. There is no default one."""

    endpoint: str | None = None
    """The server's base URL, such as http://127.0.0.1:8080/v1. Texts are sent there. Required."""
    llm: str | None = None
    """The name by which that server knows the model. Required."""
    key_variable: str | None = None
    """The environment variable with its key. Default: no key, but OPENAI_API_KEY for OpenAI."""
    concurrency: int = Field(4, ge=1, le=256)
    """How many requests run side by side."""
    requests_per_minute: float | None = Field(None, gt=0)
    """Spaces the requests out to this rate. Default: as fast as the server allows."""
    timeout: float = Field(120, gt=0, le=86_400)
    """Seconds to wait for an answer."""
    retries: int = Field(3, ge=0)
    """Further tries after a timeout, a server's error or an unusable answer."""
    temperature: float | Literal["none"] = 0
    """The sampling temperature, or `none` for a model that refuses to be given one."""
    cache: Path | None = None
    """The file that keeps answers. Default: llm-answers.sqlite in the user's data folder."""

    def model_post_init(self, _: Any) -> None:
        if not self.endpoint or not self.llm:
            raise UserError(
                "name the server that may read your texts, and its model, as in "
                f"--endpoint {EXAMPLE} --llm NAME. There is no default."
            )
        if re.search(r"[@?#]", self.endpoint):
            raise UserError(
                "--endpoint cannot hold a password or a query. Give the base URL alone, and pass "
                "a key with --key-variable."
            )
        if not _is_web_address(self.endpoint):
            raise UserError(f"--endpoint is not an http:// or https:// URL such as {EXAMPLE}.")
        self.read_key()

    @property
    def url(self) -> str:
        return str(self.endpoint).rstrip("/").removesuffix("/chat/completions")

    @property
    def is_openai(self) -> bool:
        parts = urlsplit(self.url)
        return parts.scheme == "https" and bool(OPENAI_HOST.fullmatch(parts.hostname or ""))

    @property
    def is_loopback(self) -> bool:
        return bool(LOOPBACK_HOST.fullmatch(urlsplit(self.url).hostname or ""))

    def read_key(self) -> str:
        """The key for this server, or "". One that the shell holds for another is never used."""
        variable = self.key_variable or ("OPENAI_API_KEY" if self.is_openai else None)
        if variable is None:
            return ""
        key = os.environ.get(variable, "").strip()
        # Someone who pastes the key itself after the flag must not see it printed.
        shown = "the variable that --key-variable names" if self.key_variable else variable
        if not key:
            raise UserError(
                f"{shown} is not set. Export the key in a variable, and pass that variable's name "
                "to --key-variable."
            )
        if not re.fullmatch(r"[!-~]+", key):
            raise UserError(f"{shown} holds spaces or other characters that no key has. Reset it.")
        return key


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and url.isprintable() and " " not in url
