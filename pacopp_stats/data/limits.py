"""The stated limits on a design, checked before anything large is allocated."""

from pacopp_stats.errors import DataError, FormulaError

# A fit solves dense systems as wide as the design, and every level takes a column.
MAX_COLUMNS = 1_000
MAX_LEVELS = 1_000
# With more actions than the first, no table of actions by rows is kept.
MAX_ACTIONS, MAX_ITEMS = 200, 1_000_000
# Where one is, rows times actions: 2 GB, of which a fit holds a few copies.
MAX_CHANCES = 250_000_000
# Rows times columns: 16 GB.
MAX_CELLS = 2_000_000_000
# Variables in one interaction. The work of choosing its contrasts doubles with each.
MAX_ORDER = 8
# Each stage's models read all that came before, so the work grows as the square of their number.
MAX_STAGES = 20
# Up to this many distinct values, a column could well be a list of labels.
FEW_VALUES = 20


def check_width(what: str, width: int) -> None:
    """Refuse more design columns than the limit."""
    if width > MAX_COLUMNS:
        raise FormulaError(
            f"{what} would need at least {width:,} design columns, and the limit is "
            f"{MAX_COLUMNS:,}. Use fewer terms, interactions, knots or levels."
        )


def check_cells(rows: int, width: int) -> None:
    """Refuse a matrix larger than the limit."""
    if width * rows > MAX_CELLS:
        raise DataError(
            f"{rows:,} rows by {width:,} design columns would take {8e-9 * width * rows:,.0f} GB, "
            f"and the limit is {8e-9 * MAX_CELLS:,.0f} GB. Use fewer terms or levels, or a "
            "random sample of the rows."
        )


def check_chances(rows: int, actions: int) -> None:
    """Refuse a table of each action's chance in each row that is larger than the limit."""
    if rows * actions > MAX_CHANCES:
        raise DataError(
            f"this needs a value for each of {actions:,} actions in each of {rows:,} rows, and the "
            f"limit is {MAX_CHANCES:,} in all. Merge actions, use a random sample of the rows, or "
            "give each policy's chance of the logged action with Logged."
        )


def too_many_levels(name: str, count: int, example: object) -> DataError:
    """The error for a context with too many labels to give each a coefficient."""
    return DataError(
        f"{name!r} has at least {count:,} different labels, such as {example!r}, so it looks like "
        f"an identifier. A context may have at most {MAX_LEVELS:,} labels, with two rows or more "
        "for each on average. Leave it out, merge its labels, or, if it marks dependent rows, "
        "pass it as cluster=."
    )
