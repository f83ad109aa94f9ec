"""A document as 80 columns of text, to which only ASCII is added."""

import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table, visible
from pacopp_stats.reporting.render.layout import panels, spare_width, tabulated, widest

_PAGE, _GAP = 80, 2
_NARROWEST_LABEL, _WIDEST_LABEL = 17, 26
# An East Asian character takes two columns. With this character of no width after it, it
# also has a length of two, so textwrap and tabulate measure it rightly.
_FILLER = "\u2060"


def render(title: str, blocks: Sequence[Block]) -> str:
    """The title over the blocks, with rules between them."""
    labels = [visible(item[0]) for b in blocks if isinstance(b, Fields) for item in b.items]
    label_width = min(max(widest(labels, _width), _NARROWEST_LABEL), _WIDEST_LABEL)
    lines = _wrap(visible(title), _PAGE) if title else []
    for index, block in enumerate(blocks):
        if index == 0:
            lines.append("=" * _PAGE)
        else:
            both_notes = isinstance(block, Note) and isinstance(blocks[index - 1], Note)
            lines.append("" if both_notes else "-" * _PAGE)
        if isinstance(block, Fields):
            rows = [[visible(label), visible(prose)] for label, prose in block.items]
            lines += _grid(rows, [label_width, _PAGE - _GAP - label_width], ["left", "left"])
        elif isinstance(block, Table):
            lines += _table(block, label_width if labels else 0)
        else:
            mark = "! " if block.alert else ""
            lines += [mark + line for line in _wrap(visible(block.text), _PAGE - len(mark))]
    return "\n".join(line.replace(_FILLER, "").rstrip() for line in [*lines, "=" * _PAGE])


def _table(table: Table, label_width: int) -> list[str]:
    """A table's caption, panels and footer."""
    lines = _wrap(visible(table.caption), _PAGE) if table.caption else []
    for index, panel in enumerate(panels(table.columns(), _width, page=_PAGE, gap=_GAP)):
        columns = [column for column, _ in panel]
        widths = [width for _, width in panel]
        # Where there is room, the second column lines up with the prose of the fields.
        lacking = label_width - widths[0]
        if not columns[0].numeric and 0 < lacking <= spare_width(panel, page=_PAGE, gap=_GAP):
            widths[0] = label_width
        if index:
            lines.append("")
        rows = list(zip(*([column.header, *column.cells] for column in columns), strict=True))
        lines += _grid(rows, widths, [column.align for column in columns])
    return [*lines, table.footer] if table.footer else lines


def _grid(rows: Sequence[Sequence[str]], widths: list[int], align: list[str]) -> list[str]:
    """Rows of cells, wrapped to these widths."""
    # tabulate takes no widths, so a first line sets them and is then dropped.
    lines: list[Sequence[str]] = [["-" * width for width in widths]]
    for row in rows:
        lines += zip_longest(*map(_wrap, row, widths, strict=True), fillvalue="")
    return tabulated(lines, align, separator=" " * _GAP).split("\n")[1:]


def _wrap(text: str, width: int) -> list[str]:
    """Lines of at most this many columns, with fillers."""
    lines = []
    for paragraph in text.split("\n"):
        filled = _filled(paragraph)
        # A break may part a wide character from its filler, which costs a column.
        room = width - 1 if filled != paragraph and len(filled) > width else width
        lines += textwrap.wrap(filled, room, break_on_hyphens=False) or [""]
    return [_filled(line.replace(_FILLER, "")) for line in lines]


def _filled(text: str) -> str:
    """Text whose length is its width on a terminal."""
    return "".join(
        char + _FILLER if unicodedata.east_asian_width(char) in ("W", "F") else char
        for char in text
    )


def _width(text: str) -> int:
    """The columns that a line takes."""
    return len(_filled(text))
