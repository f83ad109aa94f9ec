"""From two distributions over actions to weights, their excess and their cap: arrays only."""

from pacopp_stats.weights.caps import (
    Cap,
    Weights,
    candidate_caps,
    cap_weights,
    choose_cap,
    representative,
)
from pacopp_stats.weights.ratios import Ratios, density_ratio, policy_ceiling

__all__ = [
    "Cap",
    "Ratios",
    "Weights",
    "candidate_caps",
    "cap_weights",
    "choose_cap",
    "density_ratio",
    "policy_ceiling",
    "representative",
]
