"""Questions for an LLM, in which data stays data, and the reading of its answers."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Message = dict[str, str]

# Servers read `<|im_end|>`, `</s>` or `[INST]` as the end of a turn, even inside a message.
CONTROL_TOKEN_START = re.compile(r"<|\[(?=/?[A-Z_]+\])")


class Unusable(Exception):
    """An answer that is not what was asked for. The message never quotes it."""


@dataclass(frozen=True)
class Question[Answer]:
    messages: list[Message]
    properties: Mapping[str, Any]
    """The JSON Schema of each field of the answer."""
    read: Callable[[dict[str, Any]], Answer]
    """Checks the fields, since not every server enforces a schema. Raises `Unusable`."""

    def response_format(self) -> dict[str, Any]:
        schema = {
            "type": "object",
            "properties": self.properties,
            "required": list(self.properties),
            "additionalProperties": False,
        }
        return {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": schema},
        }


def opening(instructions: str, examples: Iterable[tuple[Any, Any]]) -> list[Message]:
    """The messages that all of a run's questions start with, so that a server can cache them."""
    messages = [{"role": "system", "content": instructions}]
    for question, answer in examples:
        messages += [data_message("user", question), data_message("assistant", answer)]
    return messages


def data_message(role: str, data: Any) -> Message:
    """Users' text and labels reach a prompt only here, as strings within JSON."""
    content = json.dumps(data, ensure_ascii=False)
    content = CONTROL_TOKEN_START.sub(lambda match: f"\\u{ord(match.group()):04x}", content)
    return {"role": role, "content": content}


def find_object(content: str) -> dict[str, Any]:
    """The JSON object in an answer, without the thoughts or the code fence around it."""
    content = content.rpartition("</think>")[2]
    try:
        found: dict[str, Any] = json.loads(content[content.index("{") : content.rindex("}") + 1])
    except ValueError, RecursionError:
        raise Unusable("the answer was not a JSON object") from None
    return found
