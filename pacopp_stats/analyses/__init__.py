"""Questions that come before and after a fit: plan it, compare it, and stress it."""

from pacopp_stats.analyses.best import Best
from pacopp_stats.analyses.compare import Comparison, compare
from pacopp_stats.analyses.overlap import Overlap, overlap
from pacopp_stats.analyses.policy_value import PolicyValue, policy_value
from pacopp_stats.analyses.required_rows import RequiredRows, required_rows
from pacopp_stats.analyses.reward_distribution import RewardDistribution, reward_distribution
from pacopp_stats.analyses.sensitivity import Sensitivity, sensitivity
from pacopp_stats.analyses.stability import Stability, stability

__all__ = [
    "Best",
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
