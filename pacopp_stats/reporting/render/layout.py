"""Columns fitted to a page, and set side by side."""

from collections.abc import Callable, Sequence

lazy import tabulate

from pacopp_stats.reporting.render.blocks import Column

Measure = Callable[[str], int]
Cells = Sequence[Sequence[str]]
Panel = list[tuple[Column, int]]

# Text is wrapped down to this width before a table is split.
_NARROWEST = 18


def panels(columns: Sequence[Column], measure: Measure, *, page: int, gap: int) -> list[Panel]:
    """Columns and their widths, in as many panels as the page needs, each led by the first."""
    first, *others = [(column, _least_width(column, measure)) for column in columns]
    packed = [[first]]
    for column, width in others:
        if width > spare_width(packed[-1], page=page, gap=gap) - gap:
            packed.append([first])
        packed[-1].append((column, width))
    return [_widened(panel, measure, spare_width(panel, page=page, gap=gap)) for panel in packed]


def spare_width(panel: Panel, *, page: int, gap: int) -> int:
    """What a panel leaves of the page's width."""
    return page - sum(width for _, width in panel) - gap * (len(panel) - 1)


def widest(texts: Sequence[str], measure: Measure) -> int:
    """The width of the longest line in any of the texts."""
    return max((measure(line) for text in texts for line in text.split("\n")), default=0)


def tabulated(rows: Cells, align: Sequence[str], *, style: str = "", separator: str = "") -> str:
    """Finished cells in a style of tabulate's, headed by the first row, or else just separated."""
    form = style or tabulate.simple_separated_format(separator)
    headers = "firstrow" if style else ()
    return str(tabulate.tabulate(rows, headers, form, colalign=align, disable_numparse=True))


def marked_up(columns: Sequence[Column], escape: Callable[[str], str], style: str) -> str:
    """A whole table, for a medium that does its own wrapping."""
    rows = zip(*([column.header, *column.cells] for column in columns), strict=True)
    escaped = [[escape(cell) for cell in row] for row in rows]
    return tabulated(escaped, [column.align for column in columns], style=style)


def _least_width(column: Column, measure: Measure) -> int:
    """The width below which a column is not squeezed. Numbers are never wrapped."""
    cells = widest(column.cells, measure)
    text = min(max(cells, widest(column.header.split(), measure), 1), _NARROWEST)
    return max(text, cells) if column.numeric else text


def _widened(panel: Panel, measure: Measure, spare: int) -> Panel:
    """The spare width shared among the columns that would wrap, narrowest first."""
    columns = [column for column, _ in panel]
    widths = [width for _, width in panel]
    wanted = [widest([column.header, *column.cells], measure) for column in columns]
    for _ in range(spare):
        wrapping = [index for index, width in enumerate(widths) if width < wanted[index]]
        if not wrapping:
            break
        widths[min(wrapping, key=widths.__getitem__)] += 1
    return list(zip(columns, widths, strict=True))
