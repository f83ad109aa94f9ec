"""What a blank at a later stage means, in someone whose reward was recorded.

It may be that no decision was due, as for a responder or someone who died. Or the record may be
lost, and the person is then handled as one who left. The two give different answers, so whatever
the log does not settle is refused.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pacopp_stats.behavior.selection.outlining import outline
from pacopp_stats.checks.misfit import TOLERANCE
from pacopp_stats.checks.outcomes import clear_sums, residual_lines
from pacopp_stats.common.arrays import BoolArray, FloatArray
from pacopp_stats.data.columns import as_covariate, read_columns
from pacopp_stats.errors import DataError, counted
from pacopp_stats.study.log import PreparedLog, Request

# A rule says who had no decision if it is right for this share of the rows, both ways round.
_EXACT = 0.95
# More blank actions than this share, in people who were followed on, are no slips of the pen.
_MOST_UNEXPLAINED = 0.05
_REMEDY = (
    "If no decision was due, as after a response or a death, add a column that says so to that "
    "stage's contexts. Only if the records were lost at random, blank the reward too."
)


def _known(request: Request, frame: pd.DataFrame, name: str) -> BoolArray:
    known = np.zeros(len(frame), dtype=bool)
    known[read_columns(frame, {name: request.roles[name]}).position] = True
    return known


def find_undecided(
    request: Request, frame: pd.DataFrame, recorded: BoolArray
) -> tuple[BoolArray, str]:
    """The rows in which no decision was due, if the history says which; and that in words."""
    action, undecided, words = request.formula.action, np.zeros(len(frame), dtype=bool), ""
    blank = ~_known(request, frame, action)
    if not (followed := blank & recorded).any():
        return undecided, words
    # A stage's measurements may be taken only where it has a decision to make.
    names = request.formula.contexts.columns
    names = tuple(name for name in names if _known(request, frame, name)[followed].mean() >= _EXACT)
    columns = read_columns(frame, {name: request.roles[name] for name in names})
    contexts, rows = (
        tuple(as_covariate(name, columns.frame[name]) for name in names),
        columns.position,
    )
    if parts := outline(contexts, marked := followed[rows], 1):
        inside = np.any([part.holds(contexts) for part in parts], axis=0)
        if blank[rows][inside].mean() >= _EXACT:
            undecided[rows] = (blank[rows] & inside) | (marked & (inside[marked].mean() >= _EXACT))
            words = ", or where ".join(part.words(contexts) for part in parts)
    left = int(np.count_nonzero(followed & ~undecided))
    if left > _MOST_UNEXPLAINED * len(frame) and request.formula.reward is not None:
        raise DataError(
            f"{action} is blank in {counted(left, 'row')} whose {request.formula.reward.text} was "
            f"recorded, and the contexts do not say which. {_REMEDY}"
        )
    return undecided, words


def with_stand_ins(request: Request, frame: pd.DataFrame, undecided: BoolArray) -> pd.DataFrame:
    """Those without a decision stay in, whatever was not measured for it."""
    for name in request.roles.keys() - set(request.optional) if undecided.any() else ():
        if (known := _known(request, frame, name)).any() and (gap := undecided & ~known).any():
            frame = frame.assign(**{name: frame[name].mask(gap, frame[name].iloc[known.argmax()])})
    return frame


def no_action(action: pd.Series) -> object:
    """What later steps read where none was due."""
    return min(float(action.min()) - 1, 0) if action.dtype == float else "none"


def refuse_unlike_leavers(staying: PreparedLog, reward: FloatArray, name: str) -> None:
    """Some who seem to have left have a reward, and it shows whether they left at random."""
    known, gone = np.flatnonzero(~np.isnan(reward)), np.isnan(staying.rows.reward)
    if not (left := gone[known]).any() or left.all() or not np.ptp(reward[known]):
        return
    rows, units = (
        replace(staying.rows, reward=reward).take(known),
        staying.split.sampling.take(known),
    )
    lines = residual_lines(rows, units)
    parts = units.sums((left - left.mean()) * (lines - lines.mean(axis=1, keepdims=True)))
    if clear_sums(parts).max() > TOLERANCE * staying.options.epsilon * len(known):
        raise DataError(
            f"{staying.reader.reward_name} is blank or incomplete in "
            f"{counted(int(left.sum()), 'row')} whose {name} was recorded, and that differs "
            "clearly from like people's. So the others cannot stand in for them. Fill in the "
            f"stage's contexts, or leave out those that no policy needs. {_REMEDY}"
        )
