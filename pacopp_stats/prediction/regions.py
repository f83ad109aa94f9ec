"""A region of the contexts that can be printed and saved: some boxes, or a cut on one score."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.behavior.selection.rules import Box, Condition
from pacopp_stats.behavior.selection.scores import Cut, Factors
from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.data.columns import Schema, as_covariate


@dataclass(frozen=True, eq=False)
class Outline:
    """The cases that lie in any of some parts, whose contexts are the schema's in order."""

    schema: Schema
    parts: tuple[Box | Cut, ...]
    words: str

    def holds(self, frame: pd.DataFrame) -> BoolArray:
        """A row that lacks one of the contexts is not known to lie in it."""
        columns, inside = self.schema.read(frame), np.zeros(len(frame), dtype=bool)
        contexts = tuple(as_covariate(name, columns.frame[name]) for name in self.schema.kinds)
        inside[columns.position] = np.any([part.holds(contexts) for part in self.parts], axis=0)
        return inside

    def to_json(self) -> dict[str, Any]:
        parts = list(map(asdict, self.parts))
        return {"columns": self.schema.to_json(), "parts": parts, "words": self.words}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Outline:
        schema = Schema.from_json(saved["columns"])
        parts = tuple(_part(len(schema.kinds), **part) for part in saved["parts"])
        if not parts:
            raise ValueError("a region has no parts")
        return cls(schema, parts, str(saved["words"]))


def _part(count: int, conditions: Any = None, **cut: Any) -> Box | Cut:
    def place(index: int) -> int:
        return range(count).index(index)

    def condition(index: int, low: float, high: float, levels: Any) -> Condition:
        if not float(low) < float(high):
            raise ValueError("a region has an empty range")
        codes = None if levels is None else tuple(map(int, levels))
        return Condition(place(index), float(low), float(high), codes)

    def factors(saved: Any) -> Factors:
        return tuple((place(index), None if code is None else int(code)) for index, code in saved)

    if conditions:
        return Box(tuple(condition(**each) for each in conditions))
    slopes, centres = (tuple(map(float, cut[name])) for name in ("slopes", "centres"))
    terms, edge = tuple(map(factors, cut["terms"])), float(cut["edge"])
    whole = len(slopes) == len(terms) and len(centres) == count
    if not (whole and all(map(math.isfinite, (*slopes, *centres, edge)))):
        raise ValueError("a region's score does not have a finite number for each term")
    return Cut(terms, slopes, centres, edge)
