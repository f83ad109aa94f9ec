"""A region as a cut on one score, which is linear or quadratic in the contexts."""

from dataclasses import dataclass

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates
from pacopp_stats.common.arrays import BoolArray, FloatArray
from pacopp_stats.common.rounding import number
from pacopp_stats.errors import listing

# What a term multiplies: each context's place, and the level that it stands for if it has levels.
type Factors = tuple[tuple[int, int | None], ...]
# A longer score is described, not spelt out.
_MOST_SHOWN = 6


def term_values(term: Factors, contexts: Covariates, centres: tuple[float, ...]) -> FloatArray:
    product = np.ones(len(contexts[0].values))
    for index, level in term:
        values = contexts[index].values
        product *= values - centres[index] if level is None else values == level
    return product


@dataclass(frozen=True)
class Cut:
    """The rows whose score is above `edge`. Numbers are measured from their `centres`."""

    terms: tuple[Factors, ...]  # the weightiest first
    slopes: tuple[float, ...]
    centres: tuple[float, ...]
    edge: float

    def scores(self, contexts: Covariates) -> FloatArray:
        total = np.zeros(len(contexts[0].values))
        with np.errstate(over="ignore", invalid="ignore"):
            for slope, term in zip(self.slopes, self.terms, strict=True):
                total += slope * term_values(term, contexts, self.centres)
        return total

    def holds(self, contexts: Covariates) -> BoolArray:
        return self.scores(contexts) > self.edge

    def words(self, contexts: Covariates) -> str:
        used = [contexts[index] for term in self.terms for index, _ in term]
        curved = len(used) > len(self.terms)
        if curved or len(used) > _MOST_SHOWN or any(each.dated for each in used):
            names = listing(dict.fromkeys(each.name for each in used), most=5, quote=False)
            return f"a {'curved' if curved else 'linear'} score of {names} is high"
        text, edge, unit = "", self.edge, self.slopes[0]
        for slope, ((index, level),), each in zip(self.slopes, self.terms, used, strict=True):
            edge += slope * self.centres[index] * (level is None)
            name = each.name if level is None else f"[{each.name} is {each.show(level)}]"
            sign = "+" if slope / unit > 0 else "-"
            text += f" {sign} {number(abs(slope / unit))}*{name}" if text else name
        return f"{text} {'>' if unit > 0 else '<'} {number(edge / unit)}"
