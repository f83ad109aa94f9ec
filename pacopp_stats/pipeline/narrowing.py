"""Leaving out the regions that the log cannot speak for.

Any region keeps the promise if it is chosen before the calibration rows are seen. So where the
chances are stated, only training rows are read. A fitted model has read every row's action already,
and then its regions may too. No reward is ever read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pacopp_stats.behavior.selection.outlining import outline
from pacopp_stats.behavior.selection.rules import Box, Condition
from pacopp_stats.calibration.terms import Scored
from pacopp_stats.checks.fellows import find_blackouts
from pacopp_stats.checks.positivity import too_many_terms, untried_shares
from pacopp_stats.common.arrays import BoolArray, FloatArray, thinned
from pacopp_stats.common.findings import announce_refusal
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.columns import as_covariate
from pacopp_stats.errors import DataError, OverlapError, listing
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.shortfall import units_estimated, units_wanted
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import Policy
from pacopp_stats.prediction.domain import LEAST_SHARE, Domain
from pacopp_stats.prediction.regions import Outline
from pacopp_stats.study.log import PreparedLog, Request
from pacopp_stats.study.population import Supported
from pacopp_stats.weights.caps import Cap, as_expected, cap_weights
from pacopp_stats.weights.ratios import Ratios

# How a log is made ready again, for a narrower domain and on the same split.
type Again = Callable[[Request], PreparedLog]
# Up to the first weight a case is never thin, and beyond the last it is in a hole.
_CAPS = np.geomspace(1, 10_000, 41)
_THIN = 10.0
# The multiples of the best cut that are tried in turn. One above 1 is kept only if it is enough.
_CUTS = (4, 2, 1, 1, 0.6, 0.4)
_FEWEST_THIN = 30  # Fewer thin rows may be noise.
# A fitted model's hole is left out from this share of epsilon, and so many missing followers.
_FITTED_HOLE, _FEWEST_MISSING = 0.1, 7
# Where that can only be foretold, a narrower log must have so many times the rows that it needs.
_SPARE = 1.3
_GLANCED_ROWS, _READ_ROWS = 4_000, 20_000
# Leaving a case of either kind outside a region is so many times worse than taking in another.
_HOLE_MISSED, _THIN_MISSED = 5.0, 1.5


def narrowed(
    log: PreparedLog, asked: Policy, again: Again | None = None, compared: int = 1
) -> tuple[PreparedLog, Weighting]:
    """The log without its holes, and without its thin places if they would cost every limit."""
    weighting, options = weigh(log, asked), log.options
    wanted = isinstance(options.population, Supported)
    if not (wanted or options.method.narrows):
        return log, weighting
    again, level = again or _on_same_split(log), options.delta / compared
    for find in _frame_needs, _action_needs:
        needs = find(log, weighting)
        # A model that is fitted again may show more of a hole than the first did.
        for step in ("thin", "hole") if wanted else ("hole", "hole", "thin"):
            if needs is None:
                break
            if step == "hole":
                found = _without_hole(log, weighting, needs, again)
            else:
                found = _without_thin(log, weighting, needs, find, again, level)
            if found:
                log, weighting = found
                needs = find(log, weighting)
    found = _without_blackouts(log, weighting, again) if weighting.logger.basis else None
    return found or (log, weighting)


def _without_blackouts(
    log: PreparedLog, weighting: Weighting, again: Again
) -> tuple[PreparedLog, Weighting] | None:
    """The log less scattered values of a number, which no short rule could outline."""
    name, rows = next(find_blackouts(log, weighting.plain), ("", None))
    if name not in log.features.predicting:
        return None
    context = as_covariate(name, log.rows.frame[name])
    values, barred = np.unique(context.values), np.unique(context.values[rows])
    edges = np.concatenate([[-np.inf], values[:-1] / 2 + values[1:] / 2, [np.inf]]).tolist()
    parts = tuple(Box((Condition(0, *edges[at : at + 2]),)) for at in values.searchsorted(barred))
    words = f"{name} is one of {listing(map(context.show, barred), most=8, quote=False)}"
    domain = _less(log, Outline(log.reader.schema.select([name]), parts, words))
    domain = replace(domain, rough=True)
    return _within(log, weighting.asked, domain, again) if domain.share >= LEAST_SHARE else None


def _without_hole(
    log: PreparedLog, weighting: Weighting, needs: _Needs, again: Again
) -> tuple[PreparedLog, Weighting] | None:
    """The log less its hole, if that can be outlined and enough is left."""
    domain = _left_out(log, weighting, needs, needs.hole, _HOLE_MISSED)
    if not domain or domain.share < LEAST_SHARE:
        return None
    first, *others = domain.left_out[-1].parts
    plain = isinstance(first, Box) and len(first.conditions) == 1 and not others
    rough = domain.rough or (weighting.ratios.estimated and not plain)
    return _within(log, weighting.asked, replace(domain, rough=rough), again)


def _without_thin(
    log: PreparedLog,
    weighting: Weighting,
    needs: _Needs,
    find: _Finder,
    again: Again,
    delta: float,
) -> tuple[PreparedLog, Weighting] | None:
    """The log less its thin cases; or less as few as it takes for finite limits."""
    wanted, thin = isinstance(log.options.population, Supported), needs.thin(1)
    slight = needs.share(thin) < log.options.epsilon / 2 or thin.mean() * needs.size < _FEWEST_THIN
    before = 0 if wanted or slight else _hopeless(log, weighting, delta)
    if before <= _too_small(log, delta).sum():
        before = 0
    first = log
    for cut in (1,) if wanted else _CUTS if before else ():
        if not (domain := _left_out(log, weighting, needs, needs.thin(cut), _THIN_MISSED)):
            continue
        if domain.share < LEAST_SHARE and (cut < 1 or log is not first):
            break
        if domain.share < LEAST_SHARE:
            raise OverlapError(
                f"the log can speak for only {percent(domain.share)} of cases under this policy: "
                f"it has too few that followed it where {domain.regions}. Choose a policy nearer "
                "to the log, or name the cases that you mean with population=."
            )
        if not (found := _within(log, weighting.asked, domain, again)):
            break
        # Too few rows are no reason to speak for fewer cases.
        if wanted or _hopeless(*found, delta, _SPARE) < before:
            return found
        if cut <= 1:
            log, weighting = found
            if (left := find(log, weighting)) is None:
                break
            needs = left
    return None


def _within(
    log: PreparedLog, asked: Policy, domain: Domain, again: Again
) -> tuple[PreparedLog, Weighting] | None:
    """Nothing if too few rows would be left, which is no fault in what the user gave."""
    try:
        log = again(replace(log.request, domain=domain))
    except DataError:
        return None
    return log, weigh(log, asked)


def together(log: PreparedLog, domains: Sequence[Domain]) -> Domain:
    """What is left of the log's domain once all of these have left out their regions."""
    regions = {region.parts: region for each in domains for region in each.left_out}
    return _with_share(
        log,
        replace(
            log.request.domain,
            left_out=tuple(regions.values()),
            rough=any(each.rough for each in domains),
        ),
    )


def restricted(log: PreparedLog, domain: Domain) -> PreparedLog:
    return _on_same_split(log)(replace(log.request, domain=domain))


def _on_same_split(log: PreparedLog) -> Again:
    frame = log.rows.source
    calibrating = np.zeros(len(frame), dtype=bool)
    calibrating[log.rows.columns.position] = log.split.calibrating
    return lambda request: prepare(request, frame, announce_refusal, calibrating)


@dataclass(frozen=True, eq=False)
class _Needs:
    """Some cases, the share of the population that each is, and the weight that each would need."""

    frame: pd.DataFrame
    mass: FloatArray
    need: FloatArray
    hole: BoolArray
    size: float  # how many rows they stand for
    # A case is thin if a follower would weigh over `_THIN`, once multiplied by this.
    boost: FloatArray | float = 1.0

    def share(self, marked: BoolArray) -> float:
        return float(self.mass @ marked / (self.mass.sum() or 1))

    def thin(self, cut: float) -> BoolArray:
        """The cases without which the rest are worth most, or beyond a multiple of that cut."""
        order = np.argsort(self.need)
        need, mass = self.need[order], self.mass[order]
        with np.errstate(invalid="ignore", divide="ignore"):
            worth = np.nan_to_num(mass.cumsum() ** 2 / (mass**2 * need).cumsum())
        raised = self.need / cut
        return (raised > need[worth.argmax()]) & (raised * self.boost > _THIN * (1 + 1e-9))


type _Finder = Callable[[PreparedLog, Weighting], _Needs | None]


def _frame_needs(log: PreparedLog, weighting: Weighting) -> _Needs | None:
    """The cases of a population that is another frame."""
    if (cases := log.target_cases) is None:
        return None
    unlike = np.isinf(cases.need)
    hole = unlike & (unlike.mean() >= _FITTED_HOLE * log.options.epsilon)
    return _Needs(cases.rows.frame, np.ones(len(hole)), cases.need, hole, len(hole))


def _action_needs(log: PreparedLog, weighting: Weighting) -> _Needs | None:
    """The log's own cases, if any may be thin."""
    split, ratios, epsilon = log.split, weighting.per_case(log.rows), log.options.epsilon
    bounded = not ratios.opaque and (ratios.ceiling or np.inf) <= _THIN
    if bounded or ratios.untried or ratios.target is None or too_many_terms(log):
        return None
    fitted = bool(weighting.logger.basis) or ratios.estimated
    every = split.positions(split.checked) if fitted else split.training
    glanced = ratios.take(every[thinned(len(every), _GLANCED_ROWS)])
    plain = weighting.ratios.population is None and not ratios.opaque
    if plain and not _beyond(glanced, np.array([_THIN]), epsilon).any():
        return None
    rows = every[thinned(len(every), _READ_ROWS)]
    some, mass = ratios.take(rows), log.by_row(weighting.ratios.sizes + np.zeros(len(ratios)))[rows]
    need = np.append(_CAPS, np.inf)[_beyond(some, _CAPS, epsilon).sum(axis=0)]
    # A stated chance is a hole only if it is 0, but a fitted one seldom is.
    hole = np.isinf(need) if fitted else some.excess([1e300])[0] > epsilon
    if (
        weighting.logger.smooth
        and (never := untried_shares(log, weighting.plain)[rows] > epsilon).mean() >= epsilon
        # A few rows scattered beside the model's own hole would only spoil its outline.
        and (never & ~hole).sum() > hole.sum() / 4
    ):
        hole |= never  # A smooth model blurs it, but the fit would be refused for it.
    if ratios.opaque:
        # Where an action is barred, the others' propensities leave no room for it.
        (weights,) = cap_weights(some, [Cap(5 * max(float(np.quantile(some.weight, 0.99)), 1))])
        hole = (some.weight == 0) & (weights.excess > 1 - epsilon)
        hole &= not weighting.logger.traits.floored
    # A survey's heavy rows are no sign of poor overlap.
    boost = 1.0 if log.options.weights is not None else np.maximum(mass, 1)
    needs = _Needs(
        log.rows.frame.take(rows), mass, np.where(hole, np.inf, need), hole, len(ratios), boost
    )
    followers = hole.mean() * len(every) * np.mean(some.weight > 0)
    slight = needs.share(hole) < _FITTED_HOLE * epsilon or followers < _FEWEST_MISSING
    return replace(needs, hole=hole & False) if slight and (fitted or ratios.opaque) else needs


def _beyond(ratios: Ratios, caps: FloatArray, epsilon: float) -> BoolArray:
    """For each cap and row, whether it cuts off more of the target than may be missed."""
    return ratios.excess(caps.tolist()) > epsilon


def _left_out(
    log: PreparedLog, weighting: Weighting, needs: _Needs, marked: BoolArray, missed: float
) -> Domain | None:
    """The domain without the marked cases, if the formula's contexts can describe them."""
    if not needs.share(marked):
        return None
    if not log.request.domain.narrows and any(weighting.asked.findings(log.rows)):
        return None  # A slip in the policy is named, and not answered around.
    names = log.features.predicting
    contexts = tuple(as_covariate(name, needs.frame[name]) for name in names)
    if not (parts := outline(contexts, marked, missed)):
        return None
    words = ", or where ".join(part.words(contexts) for part in parts)
    return _less(log, Outline(log.reader.schema.select(names), parts, words))


def _less(log: PreparedLog, region: Outline) -> Domain:
    """The log's domain without one more region."""
    domain = log.request.domain
    return _with_share(log, replace(domain, left_out=(*domain.left_out, region)))


def _with_share(log: PreparedLog, domain: Domain) -> Domain:
    """The domain, with the share of the population that it keeps."""
    rows, mass = log.members()
    excluded = domain.excludes(rows.source)
    kept = 1.0 if excluded is None else np.average(~excluded[rows.columns.position], weights=mass)
    # A region that others already cover goes without saying.
    regions = list(domain.left_out)
    inside = [region.holds(rows.source) for region in regions] if len(regions) > 1 else []
    for place in np.argsort([each.sum() for each in inside]).tolist():
        others = [inside[k] for k, each in enumerate(regions) if k != place and each.words]
        if inside[place].any() and others and np.any(others, axis=0)[inside[place]].all():
            regions[place] = replace(regions[place], words="")
    domain = replace(domain, left_out=tuple(regions))
    return replace(domain, share=log.request.domain.share * float(kept))


def _hopeless(log: PreparedLog, weighting: Weighting, delta: float, spare: float = 1) -> int:
    """In how many groups the limits are set to be infinite, even if no reward is missed."""
    split, options, count = log.split, log.options, 0
    level = delta / len(split.grouping)
    groups = zip(split.by_group(calibrating=False), split.by_group(calibrating=True), strict=True)
    small = _too_small(log, delta)
    for cap, (training, calibration), lost in zip(weighting.caps, groups, small, strict=True):
        if lost:
            continue
        size = split.sampling.take(calibration).count(len(calibration)) * log.stands_for
        read = bool(weighting.logger.basis) and not log.partitioned
        rows = calibration if read else training
        ratios, units = weighting.ratios.take(rows), split.sampling.take(rows)
        scores = np.where(np.isnan(log.rows.reward[rows]), np.inf, 0)
        if not (read or scores.any()):
            ratios = as_expected(ratios, units)
            scores = np.zeros(len(ratios))
        scored = Scored(rows, scores, cap_weights(ratios, [cap])[0], units)
        if read:
            count += scored.evidence(options.epsilon).p_value(0) > level
        else:
            count += units_estimated(scored, ratios, options, level) * spare > size
    return count + int(small.sum())


def _too_small(log: PreparedLog, delta: float) -> BoolArray:
    """The groups that would have too few calibration rows even if all had equal weight."""
    split, groups = log.split, len(log.split.grouping)
    sizes = np.bincount(split.group[split.calibrating], minlength=groups) * log.stands_for
    return sizes < units_wanted(log.options, delta / groups)
