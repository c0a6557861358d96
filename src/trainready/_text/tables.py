"""Tables for terminals and spreadsheets, in which users' text stays text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainready._text.phrases import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Stream rows to `path`. Text that would run as a formula gets a leading apostrophe; None is an empty cell."""
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        # Quoting all text keeps a cell whole where the spreadsheet also splits at semicolons or tabs.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        writer.writerows([inert_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def inert_text(cell: str) -> str:
    """A cell that already looks guarded is guarded again, so that taking one apostrophe off always gives it back."""
    bare = cell.lstrip("'")
    return f"'{cell}" if bare.startswith(_FORMULA_STARTS) or bare[:1].isspace() else cell


def typed_text(cell: str) -> str:
    """Without the spaces around it, and without the apostrophe that `inert_text` gave it."""
    cell = cell.strip()
    return cell[1:] if cell == inert_text(cell[1:]) else cell


def text_table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """`right` are the columns to align right. Control characters in a cell are shown, not obeyed."""
    cells = [[printable(cell, keep="") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    lines = (zip(aligners, row, widths, strict=True) for row in cells)
    return "\n".join("  ".join(align(cell, width) for align, cell, width in line).rstrip() for line in lines)
