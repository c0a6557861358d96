"""Prints tables and findings in which the user's text stays text."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TextIO

from trainready._findings import Finding
from trainready._text.phrases import printable


def print_table(title: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Whole numbers get separators, and go to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=None, show_header=any(heading), header_style="dim", padding=(0, 0, 0, 2))
    for index, name in enumerate(heading):
        is_number = all(isinstance(row[index], int) for row in rows)
        table.add_column(name, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell), keep="")) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(Text(f"\n{printable(title)}", style="bold"))
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_findings(findings: Sequence[Finding], arguments: Namespace | None = None) -> None:
    """`arguments` are those of a command that takes DATA and --set, which each choice then repeats."""
    offering = [finding for finding in findings if arguments and (finding.choices or finding.stops)]
    if plain := [finding for finding in findings if finding not in offering]:
        print_table("Notes", ("", ""), ((note.severity, f"{note.message} {note.remedy}") for note in plain))
    if arguments and offering:
        print()
        print_choices(offering, arguments, sys.stdout)


def print_choices(findings: Sequence[Finding], arguments: Namespace, file: TextIO) -> None:
    from trainready._engine.commands import program, stop_text
    from trainready._engine.records import Launcher
    from trainready._settings.assignments import parse_assignments

    settings = {"data": getattr(arguments, "data", None), **parse_assignments(getattr(arguments, "set", ()))}
    print(stop_text(findings, Launcher(program=[program("trainready"), arguments.command]), settings), file=file)
