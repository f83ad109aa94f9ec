"""Means under a target for rounded doses.

The weights are for doses that were spread, so they blur the target: half a step up counts as a
whole step for about half of the rows. A regression on the recorded doses has no need of that.
"""

from pacopp_stats.pipeline.records import Fit
from pacopp_stats.policies.distributions import Actions
from pacopp_stats.policies.mixtures import Recorded


def unspread_target(fit: Fit) -> Actions | None:
    """The doses that the rows would really get; None if the target's law is all there is to say."""
    rows, policy = fit.log.rows, fit.weighting.policy
    # Cases that were picked by their dose get a fresh one, and not their own moved.
    if rows.heaps is None or not policy.reads_logger or fit.log.request.action_condition:
        return None
    recorded = Recorded(rows.heaps.recorded(rows.action.values))
    return policy.actions(rows, lambda: recorded)
