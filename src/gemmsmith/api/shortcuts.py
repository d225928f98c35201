"""The shortcuts that calls have left, by their operands' shapes and the keywords that a shortcut does not look at."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from gemmsmith.api.quantized import Affine
from gemmsmith.api.route import Route, find_route
from gemmsmith.api.shortcut_source import Call, Shortcut, make_shortcut

_MOST_KEYS = 1024
_MOST_FOR_A_KEY = 16


class _Entry:
    __slots__ = ("made", "reaches", "shortcuts")

    def __init__(self) -> None:
        self.reaches: dict[object, int] = {}  # the greatest that has been tried
        self.made: dict[object, Shortcut] = {}
        self.shortcuts: tuple[Shortcut, ...] = ()


known: dict[object, _Entry] = {}
plans: WeakSet[Any] = WeakSet()  # those that hold a shortcut


def forget_calls() -> None:
    """Make each call choose its kernels afresh, in plans too."""
    find_route.cache_clear()
    known.clear()
    for plan in list(plans):
        plan._shortcut = None


def _key(a: Any, b: Any, keywords: tuple[object, ...]) -> object:
    return (a._data if isinstance(a, Affine) else a).shape, (b._data if isinstance(b, Affine) else b).shape, keywords


def find(a: Any, b: Any, keywords: tuple[object, ...]) -> tuple[Shortcut, ...]:
    """`keywords` are out_dtype, device, config and accumulator."""
    try:
        return known[_key(a, b, keywords)].shortcuts
    except (AttributeError, KeyError, RuntimeError, TypeError):  # the general path says what is wrong
        return ()


def add(route: Route, call: Call, keywords: tuple[object, ...]) -> None:
    if len(known) >= _MOST_KEYS:
        known.clear()
    entry = known.setdefault(_key(call.a, call.b, keywords), _Entry())
    reach = call.parameters[0].reach * call.parameters[1].reach
    types = (type(x._data if isinstance(x, Affine) else x) for x in (call.a, call.b, call.bias, call.out))
    variant = route, route.least_reach(reach), *types
    if reach > entry.reaches.get(variant, 0):
        if len(entry.reaches) >= _MOST_FOR_A_KEY:  # or a call would try them all
            entry.reaches, entry.made = {}, {}
        entry.reaches[variant] = reach
        if shortcut := make_shortcut(route, call):
            entry.made[variant] = shortcut
            entry.shortcuts = tuple(entry.made.values())[::-1]
