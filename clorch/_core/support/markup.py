"""HTML for notebooks. It sets no colour, so it suits any theme."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], texts: int, footer: Iterable[str] = ()) -> str:
    """The first `texts` columns are aligned as text, and the rest as numbers. Every cell is escaped."""
    styles = ["left; white-space: pre-wrap"] * texts + ["right; white-space: nowrap"] * (len(headings) - texts)

    def row(tag: str, cells: Sequence[str], attributes: str = "") -> str:
        parts = (
            f'<{tag}{attributes} style="text-align: {style}">{html.escape(cell)}</{tag}>'
            for cell, style in zip(cells, styles, strict=False)
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    last = "".join(row("td", [line], f' colspan="{len(headings)}"') for line in footer)
    return f"<table><thead>{row('th', headings)}</thead><tbody>{body}</tbody><tfoot>{last}</tfoot></table>"
