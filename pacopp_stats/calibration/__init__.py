"""Critical values, Gaffke's test, and the threshold that passes it. Arrays only."""

from pacopp_stats.calibration.binomial import critical_table, critical_value
from pacopp_stats.calibration.gaffke import mean_lower_bound, p_value
from pacopp_stats.calibration.scores import calibrate
from pacopp_stats.calibration.threshold import Evidence, Threshold, find_threshold

__all__ = [
    "Evidence",
    "Threshold",
    "calibrate",
    "critical_table",
    "critical_value",
    "find_threshold",
    "mean_lower_bound",
    "p_value",
]
