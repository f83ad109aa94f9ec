"""The end of a study, at which all who are left are censored.

If the time of entry is a context, it tells each row's last possible time exactly. G then falls from
its full height to 0 in one step, which no Cox model can follow. So follow-up is taken to stop just
before that time, and only the earlier censorings are modelled.
"""

from dataclasses import dataclass

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates
from pacopp_stats.common.arrays import BoolArray, FloatArray, thinned

# It takes so many censorings on one line to show a closing date, and this share of them all.
_FEWEST, _LEAST_SHARE = 15, 0.15
# They lie within this share of the times' range, so many times denser than just before.
_BAND, _DENSER = 0.07, 3
_MOST_BEYOND = 0.003  # of all rows, for slips in the dates
# Lines are drawn through so many pairs of censorings, and judged on so many rows.
_LINES, _ROWS = 150, 2_000


@dataclass(frozen=True)
class Closing:
    """A time that is linear in one context."""

    index: int
    name: str
    intercept: float
    slope: float

    def times(self, contexts: Covariates) -> FloatArray:
        return (self.intercept + self.slope * contexts[self.index].values).clip(0)


def find_closing(
    contexts: Covariates, time: FloatArray, censored: BoolArray, rng: np.random.Generator
) -> Closing | None:
    """The line along which most censorings lie, and beyond which next to no row was followed."""
    rows = thinned(
        len(time), max(_ROWS, min(len(time) * 200 // max(int(censored.sum()), 1), 10 * _ROWS))
    )
    time, lost = time[rows], np.flatnonzero(censored[rows])
    if len(lost) < _FEWEST:
        return None
    band, most, best = _BAND * np.ptp(time), max(_FEWEST, _LEAST_SHARE * len(lost)), None
    first, second = rng.choice(lost, (2, _LINES))
    for index, context in enumerate(contexts):
        if context.levels is not None:
            continue
        entry = context.values[rows]
        run = entry[second] - entry[first]
        slopes = np.divide(time[second] - time[first], run, out=np.zeros(_LINES), where=run != 0)
        intercepts = time[first] - slopes * entry[first]
        early = intercepts[:, None] + slopes[:, None] * entry[lost] - time[lost]
        near, before = ((np.abs(early - at) < band).sum(axis=1) for at in (0, 2 * band))
        # A closing date that is the same for all is one more step of Kaplan and Meier's curve.
        likely = (
            (near > most) & (near > _DENSER * before) & (np.abs(slopes) * np.ptp(entry) > 4 * band)
        )
        loss = np.minimum(np.abs(early), band).sum(axis=1)
        for k in sorted(np.flatnonzero(likely), key=lambda k: loss[k]):
            if np.mean(time > intercepts[k] + slopes[k] * entry + band) <= _MOST_BEYOND:
                margin = 1.2 * np.quantile(early[k][np.abs(early[k]) < band], 0.9) + 1e-6 * band
                most, best = (
                    near[k],
                    Closing(index, context.name, intercepts[k] - margin, slopes[k]),
                )
                break
    return best
