"""Which cases a fit speaks for: those that meet a condition, less any regions left out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.common.findings import Caution
from pacopp_stats.data.columns import Schema
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import DataError, PacoppError, PolicyError, counted
from pacopp_stats.policies.expressions import conjuncts, is_arithmetic
from pacopp_stats.policies.values import Value, columns_read, describe, require, truths
from pacopp_stats.prediction.regions import Outline

# With less than this share of the population left, the answer is to another question.
LEAST_SHARE = 0.1


@contextmanager
def reading(option: str) -> Iterator[None]:
    """An option's value is worked out as a policy's is, but its faults are the option's own."""
    try:
        yield
    except PolicyError as error:
        message = str(error).replace("gives no distribution over actions", "has no value")
        message = message.replace("the policy's value", "the value").replace("the policy", option)
        remedy = "only a condition in text, such as 'treat == 1', may read the action"
        raise DataError(
            message.replace("a policy sees neither action nor reward", remedy)
        ) from error


def meets(condition: Value, rows: Rows) -> BoolArray:
    with reading("population"):
        result, role = truths(condition, rows), f"population ({describe(condition)})"
        require((result == 0) | (result == 1), result, role, "true or false", rows)
    return np.broadcast_to(result == 1, len(rows))


@dataclass(frozen=True, eq=False)
class Criterion:
    """A condition on what is known of a case before its action."""

    condition: Value
    schema: Schema
    hidden: tuple[str, ...] = ()

    def fails(self, frame: pd.DataFrame, *, if_blank: bool = False) -> BoolArray:
        """Whether each row fails any part of it. A part whose columns the frame lacks is passed."""
        failing, names, text = np.zeros(len(frame), dtype=bool), self.schema.kinds, self.condition
        for part in (
            conjuncts(text, names) if isinstance(text, str) and text not in names else [text]
        ):
            read = columns_read(part, names)
            if all(name in frame for name in read):
                columns, fails = self.schema.read(frame, read), np.full(len(frame), if_blank)
                if len(columns.position):
                    fails[columns.position] = ~meets(
                        part, Rows.undecided(frame, columns, self.hidden)
                    )
                failing |= fails
        return failing

    def require_row_by_row(self, frame: pd.DataFrame) -> None:
        """A condition that reads other rows would pick other cases from each new batch."""
        failing = self.fails(frame)
        for rows in np.flatnonzero(failing)[:50], np.flatnonzero(~failing)[:50]:
            if len(rows) and (self.fails(frame.take(rows)) != failing[rows]).any():
                raise DataError(
                    f"population ({describe(self.condition)}) gives a row another answer among "
                    "other rows, as a column's mean would, so it says nothing of a new case. Work "
                    "such values out beforehand, and write them into the condition."
                )

    @property
    def portable(self) -> bool:
        names, text = self.schema.kinds, self.condition
        return isinstance(text, str) and (text in names or is_arithmetic(text, names))


@dataclass(frozen=True, eq=False)
class Domain:
    """`share` is the part of the population asked for that the regions leave."""

    criterion: Criterion | None = None
    left_out: tuple[Outline, ...] = ()
    share: float = 1.0
    # Whether a model placed the edge of a hole, so that slivers of it may remain unseen.
    rough: bool = False

    @property
    def narrows(self) -> bool:
        return bool(self.criterion or self.left_out)

    @property
    def regions(self) -> str:
        return ", or where ".join(region.words for region in self.left_out if region.words)

    def excludes(self, frame: pd.DataFrame, *, if_blank: bool = False) -> BoolArray | None:
        """The rows that it does not speak for; None if it speaks for any."""
        found = [self.criterion.fails(frame, if_blank=if_blank)] if self.criterion else []
        found += [region.holds(frame) for region in self.left_out]
        return np.logical_or.reduce(found) if found else None

    def caution(self, count: int) -> Caution:
        reasons = [f"that fail {describe(self.criterion.condition)}"] if self.criterion else []
        reasons += [f"where {self.regions}"] if self.left_out else []
        return Caution(
            f"the fit does not speak for cases {', or '.join(reasons)}, so the limits are the "
            f"whole reward range in {counted(count, 'row')}. supports() says which."
        )

    def to_json(self) -> dict[str, Any]:
        condition = None
        if criterion := self.criterion:
            if not criterion.portable:
                raise PacoppError(
                    f"the population ({describe(criterion.condition)}) cannot be saved, since "
                    "loading it would have to run code. Write it with columns, constants, "
                    "arithmetic and comparisons, or add it to the data as a column; or use pickle."
                )
            condition = {"text": criterion.condition, "columns": criterion.schema.to_json()}
        regions = [region.to_json() for region in self.left_out]
        return {"condition": condition, "left_out": regions, "share": self.share}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Domain:
        criterion = None
        if (condition := saved["condition"]) is not None:
            criterion = Criterion(condition["text"], Schema.from_json(condition["columns"]))
            if not criterion.portable:
                raise ValueError("its population is more than arithmetic on columns")
        regions = tuple(map(Outline.from_json, saved["left_out"]))
        return cls(criterion, regions, float(saved["share"]))
