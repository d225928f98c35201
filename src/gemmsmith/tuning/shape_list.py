"""The shapes to tune, from Python or from a CSV file."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from gemmsmith.bench import Shape

LAYOUTS = ("NN", "NT", "NP", "TN", "TT", "TP")
USUAL_LAYOUTS = LAYOUTS[:3]

_COLUMNS = ("m", "n", "k", "batch")
_OPTIONS = ("dtype", "layout")
# "1.000" and "1,024" may mean one or a thousand.
_SIZE = re.compile(r"([1-9][0-9]*)(?:[.,]00?)?")
# First cells of rows that hold no shape: a comment, Excel's note of the delimiter, and a sum. Errors look like "#N/A".
_ASIDE = re.compile(r"#(\s.*)?|sep=.?|(grand )?totals?:?|sum:?", re.IGNORECASE)
_END = "# end of file"  # an aside, which an open quote swallows with the rows before it


def layout_of(shape: Shape) -> str:
    return shape.layout[0] + "P" if shape.constant_b else shape.layout


def expand(shapes: Any, layout: str | Sequence[str] | None) -> list[Shape]:
    """Each shape in each layout, once. A batch is followed by the one product that it becomes if it shares B."""
    layouts = USUAL_LAYOUTS if layout is None else [layout] if isinstance(layout, str) else list(layout)
    if not layouts or any(str(each).upper() not in LAYOUTS for each in layouts):
        raise ValueError(f"layout is {layout!r}; use one or more of {', '.join(LAYOUTS)}")
    found: list[Shape] = []
    for given in _items(shapes):
        shape = _shape(given)
        has_layout = isinstance(given, str) and ":" in given
        for each in (shape, replace(shape, batch=1, m=shape.batch * shape.m)):
            found += [_laid_out(each, name.upper()) for name in ([layout_of(shape)] if has_layout else layouts)]
    if not found:
        raise ValueError("there are no shapes to tune; give some, such as [(M, N, K)]")
    return list(dict.fromkeys(found))


def _laid_out(shape: Shape, layout: str) -> Shape:
    return replace(shape, layout=layout.replace("P", "N"), constant_b="P" in layout)


def _items(shapes: Any) -> Sequence[Any]:
    if isinstance(shapes, str | os.PathLike):
        return read_csv(Path(shapes))
    if not isinstance(shapes, Iterable):
        raise TypeError(f"shapes is {shapes!r}; pass (M, N, K) or (M, N, K, batch), a list of those, or a CSV's path")
    items = list(shapes)
    return [tuple(items)] if items and isinstance(items[0], Integral) else items


def _shape(given: Any) -> Shape:
    if isinstance(given, str):
        return Shape.parse(given)
    sizes = list(given) if isinstance(given, Iterable) else []
    if len(sizes) not in (3, 4) or not all(isinstance(x, Integral) and int(x) > 0 for x in sizes):
        raise ValueError(f"a shape is {given!r}; pass (M, N, K) or (M, N, K, batch), as whole numbers from 1")
    m, n, k, batch = map(int, (*sizes, 1)[:4])
    return Shape(batch, m, n, k)


def read_csv(path: Path) -> list[tuple[int, ...]]:
    """(M, N, K, batch) for each row. Raises ValueError at the first line that cannot be read."""
    try:
        text = path.read_text("utf-8-sig", errors="replace")  # only labels could be anything but ASCII
    except OSError as error:
        raise ValueError(f"cannot read the shapes in {path}: {error.strerror or error}") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    readings = [_rows(path, text, delimiter) for delimiter in ";\t,"]
    rows = max(readings, key=lambda rows: sum(len(cells) >= 3 for _, cells in rows))
    start = next((place + 1 for place, (_, cells) in enumerate(rows) if _is_header(cells)), 0)
    # Lines above a header are titles, unless they are rows of sizes.
    if any(sum(bool(_SIZE.fullmatch(cell)) for cell in cells) >= 3 for _, cells in rows[:start]):
        raise ValueError(f"{path}, line {rows[start - 1][0]}: the header comes after some shapes; move it to the top")
    names = _names(path, *rows[start - 1]) if start else list(_COLUMNS)
    shapes = [_sizes(f"{path}, line {line}", names, cells) for line, cells in rows[start:]]
    if not shapes:
        raise ValueError(f"{path} has no shapes; give each a row of M,N,K,batch")
    return shapes


def _rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """With their line numbers, and without blank rows, asides, or empty cells at the end."""
    rows: list[tuple[int, list[str]]] = []
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True)
    try:
        line = 0
        for row in reader:
            if row and row != [_END] and row[-1].endswith(_END):
                raise ValueError(f"{path}, line {line + 1}: a quote is never closed; close it, or remove it")
            line = reader.line_num
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and (not _ASIDE.fullmatch(cells[0]) or _is_header(cells)):
                rows.append((line, cells))
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
    return rows


def _name(cell: str) -> str:
    name = cell.lstrip("# ").lower()
    return "batch" if name == "b" or name.startswith("batch") else name


def _is_header(cells: list[str]) -> bool:
    return {"m", "n", "k"} <= set(map(_name, cells))


def _names(path: Path, line: int, header: list[str]) -> list[str]:
    names = list(map(_name, header))
    for name in names:
        if name in _COLUMNS and names.count(name) > 1:
            raise ValueError(f"{path}, line {line}: two columns are named {name}; keep one")
        if name in _OPTIONS:
            raise ValueError(f"{path}, line {line}: {name} cannot be a column; remove it, and give it as an option")
    return names


def _sizes(place: str, names: list[str], cells: list[str]) -> tuple[int, ...]:
    if len(cells) > len(names):
        raise ValueError(f"{place} has {len(cells)} cells, but the columns are {', '.join(names)}")
    row, sizes = dict(zip(names, cells, strict=False)), []
    for name in _COLUMNS:
        cell = row.get(name) or ("1" if name == "batch" else "")
        if not (match := _SIZE.fullmatch(cell)):
            found = repr(cell) if cell else "missing"
            raise ValueError(
                f"{place}: {name if name == 'batch' else name.upper()} is {found}; write rows of M,N,K,batch "
                "as whole numbers from 1, without thousands separators"
            )
        sizes.append(int(match[1]))
    return tuple(sizes)
