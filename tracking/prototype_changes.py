"""How the prototypes of two models differ."""

from collections.abc import Sequence
from typing import Any

from protositex.explain.prototypes import Prototype


def prototype_changes(old: Sequence[Prototype], new: Sequence[Prototype]) -> dict[str, Any]:
    """Ids and vectors mean nothing across trainings, so prototypes are paired by exemplars.

    Exemplars are only counted: one that was removed from a model must not live on in its history.
    """
    texts = {id(one): {exemplar.text for exemplar in one.exemplars} for one in (*old, *new)}

    def likeness(first: Prototype, second: Prototype) -> float:
        own, other = texts[id(first)], texts[id(second)]
        return len(own & other) / len(own | other) if own | other else first.id == second.id

    removed, added = ({one.id: one for one in side} for side in (old, new))
    pairs = [(a, b) for a in old for b in new if a.label == b.label and likeness(a, b)]
    changed, unchanged = [], 0
    for before, after in sorted(pairs, key=lambda pair: -likeness(*pair)):
        if before.id not in removed or after.id not in added:
            continue
        del removed[before.id], added[after.id]
        if likeness(before, after) == 1 and before.name == after.name:
            unchanged += 1
            continue
        changed.append(
            {
                **_named(after),
                "was": _named(before),
                "exemplars_gained": len(texts[id(after)] - texts[id(before)]),
                "exemplars_lost": len(texts[id(before)] - texts[id(after)]),
            }
        )
    return {
        "added": [_named(one) for one in added.values()],
        "removed": [_named(one) for one in removed.values()],
        "changed": changed,
        "unchanged": unchanged,
    }


def _named(prototype: Prototype) -> dict[str, str]:
    return {"id": prototype.id, "name": prototype.name}
