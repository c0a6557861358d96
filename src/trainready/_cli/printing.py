"""Prints tables and findings in which the user's text stays text."""

from collections.abc import Iterable, Sequence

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


def print_findings(findings: Sequence[Finding]) -> None:
    if findings:
        print_table("Notes", ("", ""), ((note.severity, f"{note.message} {note.remedy}") for note in findings))
