"""The settings of an annotation, which are also the flags of its command."""

from pydantic import Field

from protositex.llm.endpoint import Settings


class Annotating(Settings):
    shots: int = Field(3, ge=0)
    """How many worked examples each request shows."""
    compare: int = Field(200, ge=0)
    """The most rows with gold spans to ask about, only to measure agreement."""
    replace_spans: bool = False
    """Ask about rows that have spans too, and move their gold spans to `given_spans`."""
    language: str = "en"
    """The language whose abbreviations the sentence splitter knows; use the same in training."""
