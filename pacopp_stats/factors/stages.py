"""The factor for a step after the first action: a later action, or staying in the study.

The step has a log of its own, with its own chain. So every kind of behaviour, model and check works
there as it does for a single action, and this factor only carries the result to the first stage's
rows. It is good for those rows alone, and a fresh log has its steps prepared afresh.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pacopp_stats.behavior.loggers import LinearPredictor
from pacopp_stats.common.arrays import FloatArray, Matrix
from pacopp_stats.common.findings import Finding, Verdict
from pacopp_stats.data.rows import Rows
from pacopp_stats.factors.allowance import allowed_for
from pacopp_stats.factors.chain import Account, Factor, Weighting, compose
from pacopp_stats.study.log import Passage, PreparedLog
from pacopp_stats.study.totals import total_log
from pacopp_stats.weights.ratios import Ratios
from pacopp_stats.weights.stages import followed_by

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit


@dataclass(frozen=True, eq=False)
class LaterStep(Factor):
    """These come last in a chain, in the order of time."""

    passage: Passage
    weighting: Weighting

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        own = self.weighting.ratios
        after = followed_by(before, replace(own, markup=None), self.passage.rows)
        return allowed_for(after, own.markup is not None)

    def reached(
        self, log: PreparedLog, whole: Weighting
    ) -> Iterator[tuple[PreparedLog, Weighting]]:
        """Its log and weights, for the histories that the target leads to; or nothing if none."""
        before = compose(whole.chain[: whole.chain.index(self)], log.rows)[1]
        sizes = np.minimum(before.weight[self.passage.rows], np.sqrt(len(log.rows)))
        if sizes.any():
            own, sizes = self.weighting, sizes / sizes.mean()
            staying = self.passage.stage is None
            plain = own.plain.among(sizes) if staying else replace(own.plain, members=sizes)
            yield self.passage.log, replace(own, plain=plain, ratios=own.ratios.among(sizes))

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        for own, weights in self.reached(log, weighting):
            for found in weights.chain[-1].check(own, weights):
                if isinstance(found, Verdict):
                    found = found._replace(check=f"{found.check}, {own.rows.action.name}")
                yield found

    def explain(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        for own, weights in self.reached(log, weighting):
            yield from weights.chain[-1].explain(own, weights)

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Factor]]:
        own, places, weighting = self.passage.log.rows, self.passage.rows, self.weighting

        def columns(predictor: LinearPredictor[Factor], block: slice) -> Matrix:
            lines = np.zeros((predictor.width, block.stop - block.start))
            inside = slice(*places.searchsorted([block.start, block.stop]))
            lines[:, places[inside] - block.start] = predictor.columns(inside)
            return lines

        def nudge(predictor: LinearPredictor[Factor]) -> tuple[FloatArray, FloatArray, Factor]:
            lines = np.zeros((2, len(rows)))
            lines[0, places], lines[1, places], moved = predictor.nudge()
            nudged = replace(weighting, chain=(*weighting.chain[:-1], moved)).on(own)
            return lines[0], lines[1], replace(self, weighting=nudged)

        for each in weighting.chain[-1].predictors(own):
            yield replace(each, columns=partial(columns, each), nudge=partial(nudge, each))

    def account(self, fit: Fit) -> Account:
        log, weighting = self.passage.log, self.weighting
        weight, relative = weighting.ratios.weight, weighting.policy.relative
        totals = total_log(log, weighting.plain, weight, relative=relative)
        own = weighting.chain[-1].account(replace(fit, log=log, weighting=weighting, totals=totals))
        if self.passage.stage is None:
            return own
        action, spared = log.rows.action.name, self.passage.undecided
        form = weighting.logger.describe(action)
        return replace(
            own,
            sentence=own.sentence
            + f" No decision on {action} was due where {spared}." * bool(spared),
            verdicts=(),
            scope=((f"No {action}", f"Where {spared}, no decision was due."),) * bool(spared),
            models=((f"Behaviour, {action}", form),),
        )


def decisions(log: PreparedLog, weighting: Weighting) -> Iterator[tuple[PreparedLog, Weighting]]:
    """The log and weights of each action that the target changes, and of the first in any case."""
    yield log, weighting
    for factor in weighting.chain:
        if isinstance(factor, LaterStep) and factor.passage.stage is not None:
            yield from factor.reached(log, weighting)
