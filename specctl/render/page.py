"""A page of headings, lines and tables, shown in a terminal, as Markdown or in the report.

Everything on it is text: nothing from a recipe or a model is ever read as markup.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import click

from specctl.common.findings import Finding
from specctl.common.text import one_line, printable

COLOURS = {
    **dict.fromkeys(("error", "failed", "mismatch", "slower", "differs", "worse"), "red"),
    **dict.fromkeys(("missed", "regressed"), "red"),
    **dict.fromkeys(("warning", "inconclusive", "interrupted"), "yellow"),
    **dict.fromkeys(("identical", "faster", "reproduced", "finished", "agrees", "met"), "green"),
    **dict.fromkeys(("same", "ties", "near-ties", "safe"), "green"),
    "note": "cyan",
}
_WIDTH = 100
_NUMERIC = re.compile(r"[-+]?[\d.,]+[x%]?|-")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    best_row: int | None = None

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str]], best_row: int | None = None) -> "Table":
        return cls(list(columns), list(zip(*columns.values(), strict=True)), best_row)

    def is_numeric(self, column: int) -> bool:
        return all(_NUMERIC.fullmatch(row[column] or "-") for row in self.rows)

    def fitted(self, width: int) -> "list[Table]":
        """It loses its empty columns. If it is too wide, its headings take two lines, and then it
        is split into tables that each repeat the first column.

        A table that holds sentences is not split, since its cells can be folded.
        """
        filled = range(len(self.columns))
        table = self._only([at for at in filled if any(r[at] not in ("", "-") for r in self.rows)])
        if max(table._widths(), default=width) > width / 2 or len(table._groups(width)) == 1:
            return [table]
        table = replace(table, columns=list(map(_in_two_lines, table.columns)))
        while len(table._groups(width - 1)) == len(table._groups(width)) and width > 1:
            width -= 1  # so that no part is left with a single column
        first, *others = map(table._only, table._groups(width))
        return [first, *(part._without_blank_rows() for part in others)]

    def _without_blank_rows(self) -> "Table":
        kept = [row for row in self.rows if any(row[1:])]
        return replace(self, rows=kept) if self.best_row is None else self

    def _widths(self) -> list[int]:
        headings = [max(heading.split("\n"), key=len) for heading in self.columns]
        return [max(map(len, cells)) + 2 for cells in zip(headings, *self.rows, strict=True)]

    def _groups(self, width: int) -> list[list[int]]:
        widths, groups = self._widths(), [[0]]
        for at in range(1, len(widths)):
            if groups[-1] != [0] and sum(widths[one] for one in (*groups[-1], at)) > width + 2:
                groups.append([0])
            groups[-1].append(at)
        return groups

    def _only(self, kept: Sequence[int]) -> "Table":
        rows = [[one_line(row[at]) for at in kept] for row in self.rows]
        return Table([self.columns[at] for at in kept], rows, self.best_row)


@dataclass
class Page:
    blocks: list[Heading | Table | Finding | str] = field(default_factory=list)

    def heading(self, text: str) -> None:
        self.blocks.append(Heading(text))

    def line(self, text: str = "") -> None:
        self.blocks.append(text)

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.blocks += [Table(columns, rows)] if rows else []

    def findings(self, findings: Sequence[Finding]) -> None:
        self.blocks += findings

    def show(self, err: bool = False) -> None:
        width = min(shutil.get_terminal_size().columns, _WIDTH) if sys.stdout.isatty() else _WIDTH
        for place, block in enumerate(self.blocks):
            if isinstance(block, Table):
                say("\n\n".join(_table_text(part, width) for part in block.fitted(width)), err)
            elif isinstance(block, Heading):
                say(("\n" if place else "") + click.style(printable(block.text), bold=True), err)
            else:
                say(_finding_text(block) if isinstance(block, Finding) else printable(block), err)

    def markdown(self) -> str:
        return "\n\n".join(filter(None, map(_markdown, self.blocks))) + "\n"


def say(text: str, err: bool = False) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def _finding_text(found: Finding) -> str:
    place = "".join(f"{part}:" for part in (found.file, found.line) if part)
    kind = click.style("waived" if found.waived else found.severity, fg=COLOURS[found.severity])
    lines = [f"{printable(place)} {kind} [{found.code}] {printable(found.message)}".lstrip()]
    if found.excerpt and found.severity != "note":
        lines.append(click.style(f"    | {printable(found.excerpt)}", dim=True))
    if found.fix:
        lines.append(f"    {printable(found.fix)}")
    return "\n".join(lines)


def _in_two_lines(heading: str) -> str:
    spaces = [at for at, character in enumerate(heading) if character == " "]
    at = min(spaces, key=lambda at: max(at, len(heading) - 1 - at), default=0)
    return f"{heading[:at]}\n{heading[at + 1 :]}" if at else heading


def _table_text(table: Table, width: int) -> str:
    """Sentences are folded only on a terminal, so that a program can search the output."""
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    grid = RichTable(box=None, pad_edge=False, header_style="dim")
    for at, column in enumerate(table.columns):
        grid.add_column(
            column, justify="right" if table.is_numeric(at) else "left", overflow="fold"
        )
    for at, row in enumerate(table.rows):
        cells = (Text(cell, style=COLOURS.get(cell, "")) for cell in row)
        grid.add_row(*cells, style="bold" if at == table.best_row else None)
    console = Console(width=width if sys.stdout.isatty() else 1000, highlight=False)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _markdown(block: Heading | Table | Finding | str) -> str:
    if isinstance(block, Heading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, Finding):
        return f"- **{block.severity}** {_escaped(f'{block.code}: {block.message}')}"
    if isinstance(block, str):
        return _escaped(block)
    (block,) = block.fitted(sys.maxsize)
    rule = ["---:" if block.is_numeric(at) else "---" for at in range(len(block.columns))]
    rows = [[*map(_escaped, block.columns)], rule, *([*map(_escaped, row)] for row in block.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_\[\]|#!~$@]|^>)", r"\\\1", text)
