"""Exports the tables of a report as CSV and LaTeX."""

import csv
import io
import re

from simshift.analysis.report.parts import Table
from simshift.analysis.results import as_text

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " ",
}
_NUMBER = re.compile(r"-[\d,.e+-]+%?( \[[\d,.e+%-]+ to [\d,.e+%-]+\])?")


def as_csv(table: Table) -> bytes:
    """Return a table as CSV. Text that a spreadsheet would treat as a formula is escaped."""
    text = io.StringIO()
    rows = [table.columns, *table.rows]
    csv.writer(text).writerows([cell if _NUMBER.fullmatch(cell) else as_text(cell) for cell in row] for row in rows)
    return text.getvalue().encode(errors="replace")


def as_latex(table: Table) -> bytes:
    """Return a table as a `tabular` for the package booktabs."""
    head, *rows = (
        " & ".join("".join(_LATEX.get(character, character) for character in cell) for cell in row) + r" \\"
        for row in (table.columns, *table.rows)
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}"
    lines = [f"% {table.caption}", begin, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines).encode(errors="replace")
