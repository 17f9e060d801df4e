"""The history of a model's champion, which also decides between two changes made at once.

MLflow cannot move an alias only if it still points where it did. But it numbers the versions of
a model in one order for everybody, and creates each with its tags in one transaction. So every
decision is first written as a version of the companion model `NAME.history`, and names the
change that it follows. Of those that follow the same change, only the first counts. The alias
then copies the ledger. Nothing is ever locked, so a crash leaves nothing to unlock.
"""

import getpass
import json
import os
import socket
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from protositex.errors import UserError
from tracking.registry import (
    CHAMPION,
    all_versions,
    ensure_registered,
    reaching_registry,
    registered_model,
)

FORMAT_VERSION = 1
SUFFIX = ".history"
BY_TAG = "protositex.by"
ENTRY_TAG = "protositex.entry"
APPLIED_TAG = "protositex.applied"
# A comparison of many labels outgrows one tag.
TAG_LENGTH = 50_000


@dataclass(frozen=True)
class Decision:
    action: Literal["promoted", "rolled back", "refused"]
    version: int
    by: str
    reason: str
    comparison: dict[str, Any] | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """By which its author knows it, even if a retried request wrote it twice."""


@dataclass(frozen=True)
class Entry:
    decision: Decision
    number: int
    time: str
    previous: int | None
    """The champion that its author saw."""
    alias: int | None
    """Where the alias pointed then: elsewhere, if the change before was unfinished."""
    overtaken: bool
    """Another change came first, so this one does not count."""
    applied: bool


@dataclass(frozen=True)
class Ledger:
    """As it stood when it was read."""

    name: str
    created: int
    """Tells the model from an earlier one of its name that was deleted."""
    entries: list[Entry]
    alias: int | None

    @property
    def changes(self) -> list[Entry]:
        return [e for e in self.entries if e.decision.action != "refused" and not e.overtaken]

    @property
    def last_change(self) -> int:
        return max((entry.number for entry in self.changes), default=0)

    @property
    def pending(self) -> Entry | None:
        """The last change, if it has not been seen through to the alias."""
        for entry in self.changes[-1:]:
            expected = entry.alias, entry.previous, entry.decision.version
            if not entry.applied and self.alias in expected:
                return entry
        return None

    @property
    def champion(self) -> int | None:
        """An alias that somebody moved by hand is respected."""
        return self.pending.decision.version if self.pending else self.alias


def read(client: MlflowClient, name: str) -> Ledger:
    # The entries come first: if the alias is newer than they are, what is built on them loses.
    with reaching_registry():
        records = all_versions(client, name + SUFFIX)
    model = registered_model(client, name)
    entries: dict[str, Entry] = {}
    last_change = 0
    for record in records:
        parts = sorted(key for key in record.tags if key.startswith(ENTRY_TAG))
        stored = json.loads("".join(record.tags[key] for key in parts) or "{}")
        if stored.get("format_version", 1) > FORMAT_VERSION:
            raise UserError(f"the history of {name} is from a newer ProtoSiTex. Upgrade to use it.")
        if stored.get("created") != model.creation_timestamp:
            continue
        decision, number = Decision(**stored["decision"]), int(record.version)
        if decision.token in entries:
            continue
        changes = decision.action != "refused"
        overtaken = changes and stored["follows"] < last_change
        if changes and not overtaken:
            last_change = number
        entries[decision.token] = Entry(
            decision,
            number,
            time_of(record),
            stored["previous"],
            stored["alias"],
            overtaken,
            applied=APPLIED_TAG in record.tags,
        )
    alias = model.aliases.get(CHAMPION)
    return Ledger(name, model.creation_timestamp, list(entries.values()), alias and int(alias))


def append(client: MlflowClient, seen: Ledger, decision: Decision) -> None:
    """Writes a decision that was made in view of `seen`."""
    stored = json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "created": seen.created,
            "follows": seen.last_change,
            "previous": seen.champion,
            "alias": seen.alias,
            "decision": asdict(decision),
        }
    )
    tags = {
        f"{ENTRY_TAG}.{part:04d}": stored[start : start + TAG_LENGTH]
        for part, start in enumerate(range(0, len(stored), TAG_LENGTH))
    }
    about = f"Decisions on the {CHAMPION} of {seen.name}. Read by `protositex registry history`."
    with reaching_registry():
        ensure_registered(client, seen.name + SUFFIX, about)
        client.create_model_version(
            seen.name + SUFFIX,
            f"models:/{seen.name}/{decision.version}",
            tags=tags,
            description=f"{decision.action}: version {decision.version}",
        )


def change_champion(client: MlflowClient, seen: Ledger, decision: Decision) -> None:
    """Moves the alias, unless the champion has changed since `seen` was read."""
    now = read(client, seen.name)
    moved_by_hand = now.last_change == seen.last_change and now.champion != seen.champion
    if not moved_by_hand:
        append(client, seen, decision)
        now = apply(client, read(client, seen.name))
    own = [entry for entry in now.changes if entry.decision.token == decision.token]
    if not any(entry.applied or entry.number < now.last_change for entry in own):
        raise UserError(
            f"the {CHAMPION} of {seen.name} was changed meanwhile, and is now version "
            f"{now.champion}, so version {decision.version} was not put in its place. See "
            f"`protositex registry history {seen.name}`, and run the command again if it still "
            "applies."
        )


def apply(client: MlflowClient, ledger: Ledger) -> Ledger:
    """Brings the alias up to date with the ledger, whoever wrote the last change."""
    entry = ledger.pending
    while entry:
        with reaching_registry():
            name, version = ledger.name, str(entry.decision.version)
            _set(client.set_registered_model_alias, name, CHAMPION, version)
            _set(client.set_model_version_tag, name + SUFFIX, str(entry.number), APPLIED_TAG, "1")
        ledger = read(client, ledger.name)
        # A slow write may have landed on top of a later change, which must then be put back.
        entry = ledger.changes[-1] if ledger.last_change > entry.number else None
    return ledger


def _set(setter: Callable[..., None], *arguments: str) -> None:
    """If two clients create one alias or tag at once, MLflow fails one. Then it is an update."""
    try:
        setter(*arguments)
    except MlflowException:
        setter(*arguments)


def whoami() -> str:
    user = os.environ.get("MLFLOW_TRACKING_USERNAME")
    try:
        return user or f"{getpass.getuser()}@{socket.gethostname()}"
    except OSError:
        # Containers often run under a number that has no name.
        return f"{os.getuid()}@{socket.gethostname()}"


def time_of(record: ModelVersion) -> str:
    """By the registry's clock."""
    moment = datetime.fromtimestamp(record.creation_timestamp / 1000, UTC)
    return moment.isoformat(timespec="milliseconds")
