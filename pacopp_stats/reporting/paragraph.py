"""A methods paragraph for a paper, in which every sentence follows from the fit."""

import math
from collections.abc import Hashable, Iterator, Mapping

from pacopp_stats.diagnostics.guarantee import guarantee
from pacopp_stats.errors import counted, listing
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.policies import Learnt
from pacopp_stats.reporting.summary import fitted_quantiles
from pacopp_stats.version import __version__


def methods_paragraph(fit: Fit, compared: Mapping[Hashable, Fit] | None = None) -> str:
    """For one fit; or for several on one split, of which it speaks for all."""
    fits = compared or {None: fit}
    parts = (_rows, _weights, _band, _threshold, _promise)
    sentences = [*_aim(fit, compared), *(each for part in parts for each in part(fit))]
    learnt = (each.weighting.asked for each in fits.values())
    if any(isinstance(each, Learnt) and each.source.how is None for each in learnt):
        sentences.append(
            "The learnt policy was the tree with the best doubly robust estimate of its mean on "
            "the training rows, with its size chosen by five-fold cross-validation there."
        )
    if len(fits) > 1:
        name = next(name for name, each in fits.items() if each is fit)
        sentences.append(
            f"The counts and caps here are those for {name!r}; each policy had its own."
        )
    return " ".join(filter(None, sentences))


def _aim(fit: Fit, compared: Mapping[Hashable, Fit] | None) -> Iterator[str]:
    side, limit = fit.options.side, fit.options.learner.limit(fit.options.side)
    limits = f"prediction {limit}s" if side.two_sided else f"{side.name} prediction limits"
    actions = [each.action for each in fit.log.request.formula.decisions]
    action = listing(actions or [fit.log.rows.action.name], most=20, quote=False)
    targets = f"a target policy for {action} ({fit.weighting.asked})"
    if compared:
        targets = f"each of these policies for {action} ({listing(compared, most=30)})"
    yield (
        f"We computed {limits} for {fit.log.reader.reward_name} under {targets} by off-policy "
        "split conformal prediction (after Wan, Li and Wu, 2025), with pacopp-stats "
        f"{__version__}."
    )


def _rows(fit: Fit) -> Iterator[str]:
    options, counts = fit.options, fit.totals.rows
    if dropped := fit.totals.dropped:
        lacking = listing(fit.totals.missing, quote=False)
        yield f"We excluded {counted(dropped, 'row')} with missing values in {lacking}."
    if outside := counts["outside"]:
        yield f"We set aside {counted(outside, 'row')} outside the population that is named below."
    if fit.log.request.domain.left_out:
        yield "Its limits were chosen for overlap, without reading any outcome."
    how = "by a fixed assignment" if options.masked else f"at random (seed {options.seed})"
    how = f"by {options.time}, earliest first," if options.time else how
    whole = fit.log.split.sampling.words.split
    lent = len(fit.weighting.lent)
    yield (
        f"The {fit.totals.used:,} rows were split {how}{whole} into {counts['training'] - lent:,} "
        f"for training and {counts['calibration'] + lent:,} for calibration."
    )
    if lent:
        yield (
            f"Of the latter, {lent:,} could not affect the test, since the target never takes "
            "their actions, and were used in training instead."
        )
    if fit.log.partitioned:
        yield (
            f"Any model of the log was fitted on a random sample of {len(fit.log.rows):,} rows, "
            "and calibration scores were rounded up to a grid."
        )


def _weights(fit: Fit) -> Iterator[str]:
    # Which rows can be used comes before what they weigh.
    yield from (account.sentence for account in reversed(fit.accounts))
    kept = sum(each.size for each in fit.calibrations)
    yield from fit.options.method.weighing(fit.weighting.caps, kept, fit.log.split)


def _band(fit: Fit) -> Iterator[str]:
    options, reader = fit.options, fit.log.reader
    contexts = listing(reader.design.columns, most=20, quote=False)
    reward = reader.reward_name + (f" given {contexts}" if contexts else "")
    fitted = fit.learner.fitted(fitted_quantiles(fit), reward)
    yield f"On the {options.method.trained_on}, we fitted {fitted}."


def _threshold(fit: Fit) -> Iterator[str]:
    options, method, grouping = fit.options, fit.options.method, fit.grouping
    rule = method.rule(options.epsilon, fit.level())
    yield f"{options.learner.threshold_use} a threshold τ, {rule}."
    yield method.terms(fit.log.split.sampling)
    yield grouping.phrase("Each of the {count} groups of {column} had its own threshold.")
    if (tests := len(grouping) * fit.compared) > 1:
        yield method.correction(options.delta, tests)
    if (gamma := fit.weighting.gamma) > 1:
        yield (
            "The test took the worst case under hidden confounding that changes the odds of an "
            f"action by a factor of up to {gamma:g}."
        )
    if short := fit.short:
        where = grouping.phrase(f" in {counted(len(short), 'group')}")
        yield f"No finite threshold was enough{where}, which leaves the whole range of outcomes."


def _promise(fit: Fit) -> Iterator[str]:
    if fit.scorer.finish.whole:
        yield "The limits were rounded inward to whole numbers."
    low, high = fit.log.reader.reward_range
    if math.isfinite(low) or math.isfinite(high):
        yield f"The limits were cut to the range from {low:.15g} to {high:.15g}."
    yield str(guarantee(fit))
