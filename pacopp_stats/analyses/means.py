"""Three estimates of the mean reward under a target, and when their intervals can be trusted.

With weights w, rewards R and a regression f, IPS is mean(w·R), the self-normalised estimate is
sum(w·R) / sum(w), and the doubly robust one is mean(f under the target + w·(R − f)). To first order
each one's error is a sum of independent parts, one for each unit, and these give its interval.

References
----------
Wan, Li and Wu (2025), Section 5, lists the sources of importance sampling and doubly robust
methods. R's ``geex`` builds sandwich estimators by numerical derivatives too, after Stefanski and
Boos (2002).
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pacopp_stats.analyses.cases import Cases, without_strays
from pacopp_stats.analyses.rounded import unspread_target
from pacopp_stats.behavior.loggers import STEP, LinearPredictor
from pacopp_stats.checks.outcomes import OutcomeRegression
from pacopp_stats.checks.positivity import locate_violation
from pacopp_stats.checks.weights import check_low_mean
from pacopp_stats.common.arrays import FloatArray, Matrix, blocks, thinned
from pacopp_stats.common.rounding import percent
from pacopp_stats.diagnostics.guarantee import most_assuming
from pacopp_stats.errors import counted
from pacopp_stats.factors.chain import Factor, compose
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.sampling.units import effective_size
from pacopp_stats.weights.ratios import Ratios
from pacopp_stats.weights.stages import in_turn, whole_excess

ESTIMATORS = ("ips", "snips", "dr")
# The fewest units, in effect, for which the normal approximation is used.
_FEWEST_UNITS = 20
# The most of the target that may be out of the log's sight, times the root of its effective size.
_MOST_UNSEEN = 0.25
# Hill's index, which estimates 1/a for a tail like x**-a. Past 0.5 the variance is infinite.
_HEAVIEST_TAIL = 0.7
# Beyond either, the correction for fitted weights is left out.
_MOST_COEFFICIENTS, _ROWS_PER_COEFFICIENT = 300, 5


@dataclass(frozen=True, eq=False)
class Means:
    """The estimates, and each unit's part in their errors."""

    estimates: FloatArray
    errors: Matrix  # estimators by units
    worth: float  # the effective number of units
    doubt: str  # why no interval would cover as often as it says, if none would
    # How far each estimate may be off for the few cases that the log cannot show.
    slack: FloatArray | float = 0.0
    thin: bool = False  # whether the doubt comes of cases that the log seldom saw follow the policy

    def __sub__(self, other: Means) -> Means:
        estimates, errors = self.estimates - other.estimates, self.errors - other.errors
        worth, doubt = min(self.worth, other.worth), self.doubt or other.doubt
        return Means(estimates, errors, worth, doubt, self.slack + other.slack)

    def intervals(self, alpha: float) -> Matrix:
        """Each estimate's two limits."""
        if self.doubt:
            return np.full((len(self.estimates), 2), np.nan)
        below, above = np.transpose([_margins(each, self.worth, alpha) for each in self.errors])
        return (self.estimates + np.array([below - self.slack, above + self.slack])).T


def _margins(errors: FloatArray, worth: float, alpha: float) -> FloatArray:
    """A t interval around 0, lengthened on the side that a skewed error would escape by."""
    if not errors.any():
        return np.zeros(2)
    largest = np.abs(errors).max()
    spread = largest * np.linalg.norm(errors / largest)
    scaled = errors / spread
    skew, tails = scaled**2 @ scaled, scaled**2 @ scaled**2 - 1 / len(scaled)
    # Satterthwaite: a variance that rests on a few large errors has few degrees of freedom.
    t = special.stdtrit(min(worth - 1, 2 / max(tails, 1e-300)), 1 - alpha / 2)
    # The Cornish-Fisher term of a studentised mean.
    lean = skew * (2 * special.ndtri(alpha / 2) ** 2 + 1) / 6
    return spread * math.sqrt(worth / (worth - 1)) * np.array([min(lean, 0) - t, max(lean, 0) + t])


def estimate_means(
    fit: Fit, cases: Cases, model: OutcomeRegression, *, bare: bool = False
) -> Means:
    """The IPS, self-normalised and doubly robust estimates; if `bare`, with no intervals."""
    log, policy, ratios = fit.log, fit.weighting.policy, fit.weighting.ratios
    cases = without_strays(fit, cases)
    if ratios.target is None:  # The target's other actions are unknown.
        model = OutcomeRegression.fit(log.rows, log.halves, reads_action=False)
    members = 1.0 if ratios.members is None else ratios.members
    shares, missing = cases.shares(), np.isnan(log.rows.reward)
    shares = shares / (np.sum(shares * members) or 1)
    reward, total = np.where(missing, 0, log.rows.reward), shares @ fit.weighting.weight
    mass = shares * fit.weighting.weight
    blind = mass[missing].any()
    units = cases.sampling.count(len(shares))
    if blind or not total:
        why = "nothing is assumed of the missing rewards" if blind else "no row follows the policy"
        return Means(np.full(3, np.nan), np.zeros((3, units)), 0.0, why)
    ratio = float(mass @ reward / total)

    unspread = unspread_target(fit)

    def predicted(ratios: Ratios) -> FloatArray:
        target = unspread or ratios.target
        return model.taken if target is None or ratios.as_taken else model.under(target)

    def lines(ratios: Ratios) -> Iterator[FloatArray]:
        weight = ratios.for_outcome(ratios.weight)
        yield weight * reward
        yield members * ratio + weight * (reward - ratio) / total
        yield members * predicted(ratios) + weight * (reward - model.taken)

    def parts(ratios: Ratios) -> Matrix:
        return shares * np.array(list(lines(ratios)))

    if bare:  # One line at a time, since a comparison already holds a fit for each policy.
        estimates = np.fromiter(map(shares.dot, lines(ratios)), float)
        return Means(estimates, np.zeros((3, 0)), 0.0, "none was asked for")
    errors = parts(ratios)
    estimates = errors.sum(axis=1)
    errors -= estimates[:, None] * (shares * members)
    worth = effective_size(cases.unit_means(fit.weighting.weight))
    unseen = _unseen(fit, cases)
    doubt = _doubt(fit, worth, unseen) or _wild(reward, mass, ratio)
    models = [] if doubt else [list(each.predictors(log.rows)) for each in fit.weighting.chain]
    spare = effective_size(log.by_row(fit.weighting.weight))
    count = sum(predictor.width for each in models for predictor in each)
    if count <= min(_MOST_COEFFICIENTS, spare / _ROWS_PER_COEFFICIENT):
        for place, predictors in enumerate(models):
            if predictors:
                errors += _correction(fit, place, predictors, parts)
        # Like any residuals, these are too small by the degrees of freedom that were fitted.
        errors *= math.sqrt(spare / (spare - count))
    elif policy.reads_logger:
        doubt = f"the policy is defined by a model whose {count:,} coefficients are too many"
    if ratios.uncapped is not None:
        weighted = parts(ratios) - parts(replace(ratios, uncapped=0 * ratios.uncapped))
        errors += sum(each.spared(log.rows, weighted) for each in fit.weighting.chain)
    errors = cases.sampling.sums(errors)
    if (frame := log.target_cases) is not None:
        # The frame is a sample too. Its cases' means vary about as the weighted log's do.
        each = np.sqrt(shares * members / len(frame.rows))
        errors = np.hstack([errors, each * (predicted(ratios) - estimates[[1, 1, 2], None])])
    # Allow for unseen rewards two sd from the mean. IPS also takes them all for 0.
    scale = np.abs(reward - ratio).max() or 1
    sd = scale * math.sqrt(mass @ ((reward - ratio) / scale) ** 2 / total)
    slack = (unseen + fit.weighting.unseen(log)) * (2 * sd + np.array([abs(ratio), 0, 0]))
    if log.rows.heaps is not None and not ratios.as_taken:
        # Only the doubly robust estimate undoes the spreading, so it measures the others' bias.
        slack += np.abs(estimates - estimates[2])
    thin = bool(doubt) and unseen * math.sqrt(worth) > _MOST_UNSEEN / 10
    return Means(estimates, errors, worth, doubt, slack, thin)


def _doubt(fit: Fit, worth: float, unseen: float) -> str:
    """Why the weights rule out a normal approximation, if they do."""
    log, weighting = fit.log, fit.weighting
    if weighting.flexible:
        remedy = "Leave behavior out to get one"
        return f"the error of a scikit-learn behaviour model is unknown. {remedy}"
    if strays := int(weighting.strays.sum()):
        return f"the estimates leave out {counted(strays, 'row')} whose weight is beyond belief"
    if misplaced := weighting.ratios.misplaced:
        return f"the behaviour model may misplace {percent(misplaced)} of the weight"
    if worth < _FEWEST_UNITS:
        words = log.split.sampling.words
        size, offer = counted(round(worth), words.unit), words.otherwise.removesuffix(".")
        return f"the log is worth only {size} for this policy{offer and '.' + offer}"
    if unseen * math.sqrt(worth) > _MOST_UNSEEN:
        if log.target_cases is not None:
            return (
                f"{percent(unseen)} of the population has too few like cases in the log that "
                "followed the policy. Leave its most unlike cases out of the frame to get one"
            )
        return f"{percent(unseen)} of the policy goes to actions that the log seldom or never tried"
    if any(check_low_mean(log, weighting.plain, everywhere=weighting.plain.opaque)):
        return "the weights average below 1, so the logger never did some of what the policy does"
    return ""


def _wild(reward: FloatArray, weight: FloatArray, mean: float) -> str:
    """Why the rewards rule it out, if they do."""
    reward, weight = reward[weight > 0], weight[weight > 0]
    if effective_size(weight * np.abs(reward - mean)) < _FEWEST_UNITS or not np.ptp(reward):
        return "the rewards that follow the policy vary in only a few rows, or in none"
    # Hill's index reads the whole tail, so it also warns in a log that lacks the largest rewards.
    sizes = np.abs(reward - np.median(reward))
    sizes = sizes[sizes > 0]
    count = min(int(3 * math.sqrt(len(sizes))), len(sizes) // 5) + 1
    tail = np.log(np.partition(sizes, -count)[-count:])
    if tail.mean() - tail[0] > _HEAVIEST_TAIL:
        return "the rewards have so heavy a tail that their variance cannot be estimated"
    return ""


def _unseen(fit: Fit, cases: Cases) -> float:
    """The target's mass that a log of this size meets too seldom to average over.

    It comes from the policies. The weights seen cannot tell: the logs that mislead are the very
    ones that happen to lack the large weights.
    """
    rows, ratios = np.flatnonzero(cases.chosen), fit.weighting.ratios
    cap = max(len(rows) / _FEWEST_UNITS, 1, ratios.most_population * ratios.as_taken)
    if ratios.opaque:
        excess = float(np.maximum(ratios.weight[rows] - cap, 0).mean())
        if not fit.log.rows.labels:
            return excess
        # The actions not taken are unknown one by one, but their chances add up to the rest.
        offered = fit.weighting.logger.chance_taken(fit.log.rows)[rows]
        wanted = fit.weighting.plain.weight[rows] * offered
        excess += float(np.mean(in_turn(ratios.take(rows), cap).excess)) if ratios.later else 0
        return max(excess, float(np.maximum(1 - wanted - cap * (1 - offered), 0).mean()))
    excess = float(whole_excess(ratios.take(rows[thinned(len(rows), 200_000)]), [cap]).mean())
    # A smooth model gives some chance to actions that were never tried.
    smoothed = fit.weighting.plain.trusted is None and not cases.words
    hole = locate_violation(fit.log, fit.weighting.plain).mass if smoothed else 0
    # Any log stops short of the farthest few doses.
    return max(excess, hole) if hole > 1 / cap else excess


def _correction(
    fit: Fit, place: int, model: list[LinearPredictor[Factor]], parts: Callable[[Ratios], Matrix]
) -> Matrix:
    """What each row adds to each estimate's error, by moving the fit of one factor's model.

    Treating fitted weights as known overstates the variance for a fixed target, often severalfold,
    and can understate it for Shift and Tilt. This is the sandwich estimator's correction. A row
    with the residual ψ moves the coefficients by J⁻¹ψ, where J sums residuals times scores, and so
    the estimate by D·J⁻¹ψ. The slopes D come from nudging each linear predictor and weighing again.
    """
    log, chain, base = fit.log, list(fit.weighting.chain), parts(fit.weighting.ratios)
    size, width = len(log.rows), sum(predictor.width for predictor in model)
    split = log.split
    fitted = split.as_promised() if model[0].counted else fit.options.method.modelled(split)
    used = np.bincount(split.positions(fitted), minlength=size)
    residuals, scores, slopes = [], [], []
    for predictor in model:
        residual, score, chain[place] = predictor.nudge()
        change = (parts(compose(chain, log.rows)[1]) - base) / STEP
        slopes.append(sum(change[:, b] @ predictor.columns(b).T for b in blocks(size, width)))
        residuals.append(residual * used)
        scores.append(score)

    def stacked(values: list[FloatArray], block: slice) -> Matrix:
        return np.vstack([p.columns(block) * v[block] for p, v in zip(model, values, strict=True)])

    jacobian = sum(stacked(residuals, b) @ stacked(scores, b).T for b in blocks(size, width))
    pull = np.hstack(slopes) @ np.linalg.pinv(jacobian, 1e-10)
    return np.hstack([pull @ stacked(residuals, block) for block in blocks(size, width)])


def estimate_all(
    fits: Mapping[Hashable, Fit], group: object, *, paired: bool
) -> tuple[Fit, Cases, dict[Hashable, Means]]:
    """The means of fits on one log, the rows that they are over, and a fit to speak for all."""
    first = most_assuming(fits.values())
    log = first.log
    cases, model = Cases.of(log, group), OutcomeRegression.fit(log.rows, log.halves)
    if paired and any(each.weighting.flexible for each in fits.values()):
        cases = cases.among(log.split.calibrating)
    return first, cases, {name: estimate_means(each, cases, model) for name, each in fits.items()}


def withheld(means: Mapping[Hashable, Means], fit: Fit, *, named: bool) -> Iterator[str]:
    """Why any interval is withheld, and what could be asked instead."""
    doubts = {name: each.doubt for name, each in means.items() if each.doubt}
    for name, doubt in doubts.items() if named else [*doubts.items()][:1]:
        yield f"No approximate interval{f' for {name!r}' * named}: {doubt}."
    if any(each.thin for each in means.values()) and fit.options.population is None:
        yield "For the cases that have good overlap, fit with population=Supported()."
    if doubts and not np.isfinite(fit.log.reader.reward_range).all():
        yield "Fit with both ends of reward_range for bounds that hold even so."
