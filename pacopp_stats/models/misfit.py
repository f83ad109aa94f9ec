"""The check of a logger against the log: do its weights give each region its due?

Within a region of contexts and a group of actions, the capped weights have a known expectation
if the logger is right. A gap there is coverage that some rewards could lose.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from pacopp_stats.actions import Actions
from pacopp_stats.arrays import Array, BoolArray, IntArray, Matrix, blocks, thinned
from pacopp_stats.contexts import Context
from pacopp_stats.models.inputs import Contexts, take_contexts
from pacopp_stats.models.rules import binned
from pacopp_stats.models.scan import Scan
from pacopp_stats.models.screen import Region, screen
from pacopp_stats.models.tallies import Tally

# The chance of a false alarm, shared between the fixed regions and the grown ones.
_LEVEL = 0.001
_SCREENED_ROWS = 30_000
_SHORT_LIST = 8
_GROWN = 2


@dataclass(frozen=True)
class Misfit:
    """The largest gap beyond chance, whether it is too large, and where it lies."""

    gap: float
    failed: bool
    where: str


@dataclass(frozen=True, eq=False)
class _Suspect:
    """A region and a group of actions, to be measured `among` some rows with a margin of z."""

    region: Region
    group: int
    among: BoolArray
    z: float


def find_misfit(
    contexts: Contexts,
    taken: Array,
    target: Actions,
    logger: Actions,
    cap: float,
    *,
    epsilon: float,
    training: BoolArray | None,
    unit: IntArray | None,
    action: Context,
) -> Misfit:
    """Look for a region in which the weighted actions are not what the logger implies.

    Every region is screened on a sample, and the most suspect are then measured on all rows.
    Regions that are grown from the `training` rows are measured on the others.

    Examples
    --------
    >>> from pacopp_stats.actions import Categorical
    >>> arm = Context("arm", (np.arange(4000) % 4 == 0).astype(int), levels=("a", "b"))
    >>> always, even = Categorical.constant(np.eye(2)[1]), Categorical.constant(np.full(2, 0.5))
    >>> options = dict(epsilon=0.1, training=None, unit=None, action=arm)
    >>> find_misfit((), arm.values, always, even, 2.0, **options).where
    "rows with arm = 'b' overall carry 50.0% of the weight, where 100.0% was expected"
    """
    size = len(taken)
    # A cap of 0 would hide everything, and one above the root of the rows only adds noise.
    tally = Tally.of(taken, target, logger, min(cap or 20.0, max(np.sqrt(size), 20.0)), action)
    if not tally.names:
        return Misfit(0.0, False, "")
    rows = thinned(size, _SCREENED_ROWS)
    gaps, variances, _ = tally.terms(rows)
    # Where few rows carry the weight, it takes more of them to show the same gap.
    if size > _SCREENED_ROWS and (noise := variances[0].mean() / 10) > 1.5:
        rows = thinned(size, int(_SCREENED_ROWS * min(noise, 30)))
        gaps, variances, _ = tally.terms(rows)
    sample = take_contexts(contexts, rows)
    sums, region = screen(sample, np.vstack((gaps, gaps**2, variances)))
    found, squares, modelled = np.split(sums, 3)
    errors = np.sqrt(np.maximum(np.maximum(squares, modelled), 1e-18))
    screened, z, everywhere = gaps.shape[1], _critical(found.size), np.ones(size, dtype=bool)
    # What would be left of each gap beyond chance, if all rows bore the sample out.
    hopes = (np.abs(found) - z * np.sqrt(screened / size) * errors) / screened
    best = np.unravel_index(np.argsort(-hopes, axis=None)[:_SHORT_LIST], hopes.shape)
    suspects = [
        _Suspect(region(int(place)), int(group), everywhere, z)
        for group, place in zip(*best, strict=True)
        if hopes[group, place] > (0 if screened == size else epsilon / 8)
    ]
    # Growing boxes costs more than the rest of a short fit, so there it waits for a hint.
    if contexts and (size >= 4000 or (np.abs(found) > 3.5 * errors).any()):
        if training is None or training.all() or not training.any():
            training = (np.arange(size) if unit is None else unit) % 2 == 0
        grown = _grown(sample, gaps, variances, training[rows], epsilon / 8)
        suspects += [_Suspect(box, group, ~training, _critical(_GROWN)) for box, group in grown]
    gap, where = _measure(contexts, tally, suspects, unit) if suspects else (0.0, "")
    return Misfit(gap, gap > epsilon / 4, where)


def _critical(tests: int) -> float:
    """Bonferroni's z for so many two-sided tests, at half of the level."""
    return float(-special.ndtri(_LEVEL / 4 / tests))


def _grown(
    contexts: Contexts, gaps: Matrix, variances: Matrix, training: BoolArray, least: float
) -> Iterator[tuple[Region, int]]:
    """Boxes in which the training rows' gaps stand out, each with its worst group of actions."""
    rows = np.flatnonzero(training)
    if not len(rows):
        return
    # The first few groups are the ones that hold most of the target's mass.
    contexts, gaps = take_contexts(contexts, rows), gaps[:4, rows]
    spread = np.maximum(variances[:4, rows], gaps**2).mean(axis=1, keepdims=True)
    centred = (gaps - gaps.mean(axis=1, keepdims=True)) / np.sqrt(spread + 1e-12)
    scan = Scan(contexts, binned(contexts), np.vstack((np.ones(len(rows)), centred)))
    for box in scan.boxes(depth=3)[:_GROWN]:
        means = np.abs(gaps @ box.holds(contexts)) / len(rows)
        if means.max() > least:
            yield Region(box.conditions), int(means.argmax())


def _measure(
    contexts: Contexts, tally: Tally, suspects: list[_Suspect], unit: IntArray | None
) -> tuple[float, str]:
    """The largest gap beyond chance among the suspects, measured on all their rows."""
    sums = np.zeros((len(suspects), 4))
    clusters = np.zeros((len(suspects), 0 if unit is None else int(unit.max()) + 1))
    for rows in blocks(len(tally.taken), 8):
        (gaps, variances, expected), part = tally.terms(rows), take_contexts(contexts, rows)
        for place, each in enumerate(suspects):
            inside = (each.region.holds(part) & each.among[rows]).astype(float)
            gap, due = gaps[each.group] * inside, expected[each.group] @ inside
            sums[place] += gap.sum(), due, gap @ gap, variances[each.group] @ inside
            if unit is not None:
                np.add.at(clusters[place], unit[rows], gap)
    found, due, squares, modelled = sums.T
    errors = np.sqrt(np.maximum(modelled, squares if unit is None else (clusters**2).sum(axis=1)))
    counts = np.array([np.count_nonzero(each.among) or 1 for each in suspects])
    beyond = (np.abs(found) - errors * [each.z for each in suspects]) / counts
    worst = int(beyond.argmax())
    if beyond[worst] <= 1e-9:
        return 0.0, ""
    carried, owed = (due + found)[worst] / counts[worst], due[worst] / counts[worst]
    return float(beyond[worst]), (
        f"{tally.names[suspects[worst].group]} {suspects[worst].region.words(contexts)} carry "
        f"{carried:.1%} of the weight, where {owed:.1%} was expected"
    )
