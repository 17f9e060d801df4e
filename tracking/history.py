"""What has happened to a registered model, and the way back to an earlier champion."""

from typing import Any

from protositex.errors import UserError
from tracking import ledger
from tracking.ledger import Decision, Ledger
from tracking.registry import all_versions, connect, reaching_registry

BLANK = dict.fromkeys(["entry", "time", "action", "version", "previous", "by", "reason"])


def history(name: str) -> dict[str, Any]:
    """The version that the alias names, and every event, oldest first. Writes nothing."""
    client = connect()
    seen = ledger.read(client, name)
    with reaching_registry():
        versions = all_versions(client, name)
    events = [
        BLANK
        | {
            "time": ledger.time_of(one),
            "action": "registered",
            "version": int(one.version),
            "by": one.tags.get(ledger.BY_TAG),
            "reason": one.description or "",
            "run_id": one.run_id or None,
        }
        for one in versions
    ]
    events += [
        {
            "entry": entry.number,
            "time": entry.time,
            "action": "overtaken" if entry.overtaken else entry.decision.action,
            "version": entry.decision.version,
            "previous": entry.previous,
            "by": entry.decision.by,
            "reason": entry.decision.reason,
            "comparison": entry.decision.comparison,
        }
        for entry in seen.entries
    ]
    events.sort(key=lambda event: str(event["time"]))
    return {
        "name": name,
        "champion": seen.alias,
        "pending": seen.champion if seen.champion != seen.alias else None,
        "events": _with_moves_by_hand(events, seen.champion),
    }


def _with_moves_by_hand(events: list[dict[str, Any]], now: int | None) -> list[dict[str, Any]]:
    """MLflow does not log its aliases, but the next change says which champion it found."""
    told: list[dict[str, Any]] = []
    champion = None

    def notice(found: int | None) -> None:
        if found != champion:
            told.append(BLANK | {"action": "moved by hand", "version": found, "previous": champion})

    for event in events:
        if event["action"] in ("promoted", "rolled back"):
            notice(event["previous"])
            champion = event["version"]
        told.append(event)
    notice(now)
    return told


def rollback(
    name: str, to: int | None = None, by: str | None = None, reason: str = ""
) -> dict[str, Any]:
    """Gives the alias back to an earlier champion: by default, the one before this one."""
    client = connect()
    seen = ledger.read(client, name)
    pending = seen.pending
    if pending and pending.decision.action == "rolled back" and to in (None, seen.champion):
        # Run again after an interruption, it must not go back a second step.
        ledger.apply(client, seen)
        return {"name": name, "champion": seen.champion, "previous": pending.previous}
    with reaching_registry():
        undeleted = {int(one.version) for one in all_versions(client, name)}
    earlier = [version for version in _earlier_champions(seen) if version in undeleted]
    if not earlier:
        raise UserError(f"{name} has no earlier champion to go back to.")
    if to is not None and to not in earlier:
        raise UserError(
            f"version {to} is not one of the champions before this one, which are {earlier}. "
            "Name one of those, or use `protositex registry promote`."
        )
    version = earlier[-1] if to is None else to
    decision = Decision("rolled back", version, by or ledger.whoami(), reason)
    ledger.change_champion(client, seen, decision)
    return {"name": name, "champion": version, "previous": seen.champion}


def _earlier_champions(seen: Ledger) -> list[int]:
    """Oldest first. A champion that was rolled back is not returned to."""
    line: list[int] = []

    def arrive_at(version: int | None, going_back: bool = True) -> None:
        if version is None:
            return
        if going_back and version in line:
            del line[line.index(version) :]
        line[:] = [*(one for one in line if one != version), version]

    for entry in seen.changes:
        arrive_at(entry.previous)
        arrive_at(entry.decision.version, entry.decision.action == "rolled back")
    arrive_at(seen.champion)
    return [version for version in line if version != seen.champion]
