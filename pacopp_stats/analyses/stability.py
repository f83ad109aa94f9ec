"""How much the limits depend on the split."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import cast

import numpy as np
import pandas as pd

from pacopp_stats.analyses.shared import (
    NO_LIMITS,
    checked_fit,
    fitted,
    limits_record,
    progress,
    sentence,
)
from pacopp_stats.common.arguments import as_list, as_seed
from pacopp_stats.common.arrays import thinned
from pacopp_stats.common.findings import Findings, Refusal, announce_refusal
from pacopp_stats.common.rounding import number
from pacopp_stats.diagnostics.audience import audience_fields
from pacopp_stats.errors import PacoppError, counted
from pacopp_stats.pipeline.learning import learnt
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.vet import vet_weights
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import Learnt
from pacopp_stats.reporting.canvas import GREY, Axes, plain
from pacopp_stats.reporting.ranges import draw_limits
from pacopp_stats.reporting.render.blocks import Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.result import PacoppResult

_FOLLOWED_CASES = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Printable):
    """The limits that other splits of the same log give.

    Attributes
    ----------
    movement : float
        The range of one case's limit over the informative splits, as a median over cases.
    """

    movement: float
    _splits: pd.DataFrame
    _fit: Fit

    def tidy(self) -> pd.DataFrame:
        """A row per `seed`: the median limits and width, and the `problem` if it was refused."""
        return self._splits.copy()

    @property
    def _methods(self) -> str:
        splits = counted(len(self._splits), "random split")
        return f"To see how much the limits owe to the split, we repeated the fit on {splits}."

    def summary(self) -> Document:
        """The spread of the typical limits."""
        splits, shown = self._splits, self._fit.options.side.shown
        spread = splits[shown].quantile([0, 0.5, 1], interpolation="lower").T
        spread.columns = ["Least", "Median", "Most"]
        spread.insert(0, "Typical", [name.capitalize() for name in shown])
        spread["This fit"] = pd.Series(limits_record(self._fit))[shown].astype(float)
        refused = splits[splits["problem"] != ""]
        notes = []
        if np.isfinite(self.movement):
            moves = f"A typical case's limit moves by up to {number(self.movement)} between splits."
            notes.append(Note(moves))
        if short := int((~splits["informative"]).sum()) - len(refused):
            text = f"In {counted(short, 'split')}, some or all limits were the whole range."
            notes.append(Note(text, alert=True))
        for seed, problem in refused[["seed", "problem"]].head(1).to_numpy():
            text = f"The fit was refused in {counted(len(refused), 'split')}. With seed {seed}: "
            notes.append(Note(text + sentence(problem), alert=True))
        caution = Note(
            "The promise holds for a split chosen before its limits are seen. Choosing the best "
            "of these voids it."
        )
        log = self._fit.log
        what = f"{log.reader.reward_name} {log.scenario(self._fit.weighting.asked)}"
        title = f"Limits for {what}, over {counted(len(splits), 'split')}"
        whom = Fields("population", tuple(audience_fields(self._fit)))
        return Document(title, (whom, Table("spread", spread), *notes, caution))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each split's typical limits, against the fit's own."""
        splits, ends = self._splits, ["lower", "upper"]
        ax = draw_limits(ax, splits["seed"], splits[ends])
        for end in filter(np.isfinite, pd.Series(limits_record(self._fit))[ends]):
            ax.axvline(end, color=GREY, linestyle="--", linewidth=1)
        ax.set(xlabel=plain(self._fit.log.reader.reward_name), ylabel="seed")
        ax.set_title("Typical limits for each split (dashed: this fit)")
        return ax


def stability(fit: PacoppResult, seeds: int | Iterable[int] = 20) -> Stability:
    """Repeat a fit on other splits, to see how much its limits owe to chance.

    Choosing the best of these splits voids the promise.

    Parameters
    ----------
    fit : PacoppResult
    seeds : int or iterable of int
        How many seeds to try, counting up from the fit's own; or the seeds themselves.

    Returns
    -------
    Stability

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> from pacopp_stats.analyses import stability
    >>> log = simulate("trial")
    >>> fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    >>> stability(fit, seeds=3).tidy()["seed"].tolist()
    [0, 1, 2]
    """
    own = checked_fit(fit, "stability")
    rows = own.log.rows
    cases = rows.source.take(rows.columns.position[thinned(len(rows), _FOLLOWED_CASES)])
    records, limits = [], []
    for seed in progress(_checked_seeds(seeds, own.options.seed), "splits"):
        refit = _refit(own, seed)
        if isinstance(refit, str):
            records.append({"seed": seed, **NO_LIMITS, "problem": refit})
            continue
        records.append({"seed": seed, **limits_record(refit), "problem": ""})
        if records[-1]["informative"]:
            limits.append(refit.predictor.predict(cases)[list(own.options.side.ends)].to_numpy())
        del refit  # It would otherwise be held while the next is made.
    moves = np.ptp(limits, axis=0) if len(limits) > 1 else np.array([[np.nan]])
    # An end that never moves, as at a horizon, would hide how far the other does.
    movement = float(np.median(moves[:, moves.any(axis=0)] if moves.any() else moves))
    return Stability(movement, pd.DataFrame(records), own)


def _refit(fit: Fit, seed: int) -> Fit | str:
    """The fit on this seed's split, or why it has none."""
    asked, frame = fit.weighting.asked, fit.log.rows.source
    request = replace(fit.log.pinned, options=replace(fit.options, seed=seed))
    try:
        if isinstance(asked, Learnt) and fit.log.split.withheld:
            # The split decides what is learnt, so each learns afresh.
            request = learnt(replace(request, asked=(asked.source,)), frame)
            (asked,) = request.asked
        elif fit.log.split.withheld:
            # Another policy of a comparison was learnt, and would hold the split where it is.
            request = replace(request, asked=(asked,))
        log = prepare(request, frame, announce_refusal)
        weighting = weigh(log, asked)
        vetted = Findings.gather(vet_weights(log, weighting))
        refit, found = fitted(log, weighting, vetted, fit.compared)
    except PacoppError as error:  # What was learnt, or a user's model, failed on this split.
        return str(error)
    return refit or cast(Refusal, found.refusal).message


def _checked_seeds(seeds: object, first: int) -> list[int]:
    if isinstance(seeds, Integral):
        seeds = range(first, first + int(seeds))
    listed = [as_seed(seed) for seed in as_list(seeds)]
    if len(set(listed)) < 2:
        raise PacoppError(
            "seeds gives fewer than two splits, so there is no spread to see. Give a count such "
            "as 20, or a list of different seeds."
        )
    return listed
