"""Fills a template, and puts its styles and script inside it under a strict security policy."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

# As many as base.css has. Labels beyond them share a colour, and are told apart by name.
COLOURS = 10
DECIMALS = 4


def render(template: str, assets: str, **values: Any) -> str:
    """The policy names the styles and the script by hash, so nothing else can run or load."""
    css, js = _asset("base.css") + _asset(f"{assets}.css"), _asset(f"{assets}.js")
    policy = (
        f"default-src 'none'; style-src '{_digest(css)}'; script-src '{_digest(js)}'; "
        "base-uri 'none'; form-action 'none'"
    )
    page = _environment().get_template(template)
    return page.render(policy=policy, css=Markup(css), js=Markup(js), **values)


def colours_of(labels: Sequence[str]) -> dict[str, str]:
    """The class that colours each label, the same on every page of a model."""
    return {label: f"colour-{number % COLOURS}" for number, label in enumerate(labels)}


def cut_at(text: str, bounds: Sequence[tuple[int, int]]) -> tuple[list[str], dict[int, int]]:
    """The text in pieces, and the piece that begins at each offset.

    No script could cut it, since offsets count code points and JavaScript counts otherwise.
    """
    cuts = sorted({0, len(text), *(edge for own in bounds for edge in own)})
    pieces = [text[start:end] for start, end in pairwise(cuts)]
    return pieces, {start: number for number, start in enumerate(cuts)}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("protositex.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {
        "percent": lambda share: f"{100 * share:.0f}%",
        "points": lambda share: f"{100 * share:.1f}",
        "number": lambda count: f"{count:,}",
        "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    }
    return environment


@cache
def _asset(name: str) -> str:
    return (files("protositex.reports") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
