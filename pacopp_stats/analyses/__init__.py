"""Questions that come before and after a fit: plan it, compare it, and stress it."""

from pacopp_stats.analyses.comparison import Comparison, compare
from pacopp_stats.analyses.confounding import Sensitivity, sensitivity
from pacopp_stats.analyses.distribution import RewardDistribution, reward_distribution
from pacopp_stats.analyses.planning import RequiredRows, required_rows
from pacopp_stats.analyses.splits import Stability, stability
from pacopp_stats.analyses.support import Overlap, overlap
from pacopp_stats.analyses.value import PolicyValue, policy_value

__all__ = [
    "Comparison",
    "Overlap",
    "PolicyValue",
    "RequiredRows",
    "RewardDistribution",
    "Sensitivity",
    "Stability",
    "compare",
    "overlap",
    "policy_value",
    "required_rows",
    "reward_distribution",
    "sensitivity",
    "stability",
]
