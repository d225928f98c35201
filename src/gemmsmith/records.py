"""Config records as the named fields that the tuning file holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any


def fields_of(record: Any) -> dict[str, Any]:
    return {"kernel": type(record).__name__, **vars(record)}


def record_from(given: Mapping[str, Any], kinds: Iterable[type]) -> Any:
    """A field that is left out takes its default. Raises ValueError or TypeError for anything unknown."""
    rest = dict(given)
    name = rest.pop("kernel", None)
    for kind in kinds:
        if kind.__name__ == name:
            for field in fields(kind):
                if type(field.default) is bool and type(rest.get(field.name, False)) is not bool:
                    raise TypeError(f"{name}'s {field.name} is {rest[field.name]!r}; use true or false")
            return kind(**rest)
    raise ValueError(f"there is no kernel {name!r} on this device")
