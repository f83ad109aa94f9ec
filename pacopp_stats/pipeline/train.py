"""The third stage: fit the band on the training rows."""

import math
from dataclasses import replace

import numpy as np

from pacopp_stats.common.arrays import FloatArray, take_rows, thinned
from pacopp_stats.factors.chain import Weighting, training_rewards
from pacopp_stats.learners.band import Band, Pool, Training
from pacopp_stats.pipeline.lending import POOL_ROWS
from pacopp_stats.pipeline.records import Scorer
from pacopp_stats.prediction.finish import Finish
from pacopp_stats.sampling.units import effective_size
from pacopp_stats.study.log import PreparedLog

# An end that must do all the missing is fitted to miss epsilon less so many standard errors: the
# margin for delta, and room for its own error, since any threshold would move the other end too.
_MARGIN_Z = 2.5


def train(log: PreparedLog, weighting: Weighting) -> Scorer:
    options, rows = log.options, log.rows
    rewarded = ~np.isnan(rows.reward)
    training = log.split.training[rewarded[log.split.training]]
    lent = weighting.lent[rewarded[weighting.lent]]
    finish = Finish.fit(rows.reward[np.append(training, lent)], log.reader.stored_range)
    reward = training_rewards(log, weighting.chain, np.append(training, lent))
    weight, rng = log.by_row(weighting.ratios.weight)[training], options.rng("training rows kept")
    weight = options.method.training_weights(weight, weighting.supremum, rng)
    # No one row may rule the band. Any band is valid, so this cap needs no excess.
    weight = np.minimum(weight, np.sqrt(len(training)))
    # Weights too small to matter would only cost the solver its precision.
    kept = weight > 1e-10 * weight.max(initial=0)
    followers, weight = training[kept], weight[kept]

    def pool() -> Pool:
        others = np.append(training[~kept], lent)
        others = others[thinned(len(others), POOL_ROWS)]
        both, weights = np.append(followers, others), np.pad(weight, (0, len(others)))
        sampling, action = log.split.sampling.take(both), rows.action.take(both)
        units = sampling.spread(np.arange(sampling.count(len(both))))
        plain = weighting.plain
        target = None if plain.as_taken or rows.many_labels else plain.take(both).target
        return Pool(take_rows(rows.x, both), reward[both], weights, action, units, target)

    x, y = take_rows(rows.x, followers), reward[followers]
    rng, table = options.rng("learner"), log.reader.design.table
    given = Training(x, y, weight, options.levels, rows.x, rng, table, pool)
    band = options.learner.fit(given)
    epsilon, calibrating = options.epsilon, len(rows) / len(log.split.training) - 1
    worth = calibrating * effective_size(weight)
    tail = epsilon - _MARGIN_Z * math.sqrt(epsilon * (1 - epsilon) / max(worth, 1))
    end, levels = "" if options.quantiles else _sealed_end(band, y), given.levels
    if end == "upper" and y.max() == log.reader.horizon:
        levels = epsilon, None  # The horizon bounds it, so the threshold need move only the other.
    elif end and options.learner.thrifty and tail > epsilon / 2:
        levels = (levels[0], 1 - tail) if end == "lower" else (tail, levels[1])
    if levels != given.levels:
        band = options.learner.fit(replace(given, levels=levels))
    return Scorer(band, finish, levels)


def _sealed_end(band: Band, y: FloatArray) -> str:
    """The one end of two that lies flat along the most extreme reward, such as a count of 0.

    It misses nothing, yet a negative threshold would lose the whole mass there. So calibration
    could never hand its half of epsilon to the other end, and the fit must.
    """
    sides = band.linear.coefficients() if band.linear and len(y) else {}
    if len(sides) < 2:
        return ""
    extremes = {"lower": y.min(), "upper": y.max()}
    flat = [end for end, side in sides.items() if side[0] == extremes[end] and not side[1:].any()]
    return flat[0] if len(flat) == 1 else ""
