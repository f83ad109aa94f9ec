"""Prediction intervals for rewards under a new policy, with a PAC guarantee."""

from pacopp_stats import datasets, paper
from pacopp_stats.analyses import (
    compare,
    overlap,
    policy_value,
    required_rows,
    reward_distribution,
    sensitivity,
    stability,
)
from pacopp_stats.behavior.specs import Pooled, Strata
from pacopp_stats.calibration.binomial import critical_table, critical_value
from pacopp_stats.calibration.scores import calibrate
from pacopp_stats.datasets.simulation import simulate
from pacopp_stats.errors import (
    BehaviorError,
    DataError,
    FormulaError,
    OverlapError,
    PacoppError,
    PacoppWarning,
    PolicyError,
)
from pacopp_stats.fit import pacopp
from pacopp_stats.learners.quantreg import solve_quantile
from pacopp_stats.policies import (
    Always,
    Continuous,
    Discrete,
    EpsilonGreedy,
    Gaussian,
    Learn,
    Logged,
    Policy,
    Rule,
    Shift,
    StatusQuo,
    Tilt,
    Uniform,
    Where,
)
from pacopp_stats.result import PacoppResult
from pacopp_stats.saving import load
from pacopp_stats.study.population import Supported
from pacopp_stats.version import __version__ as __version__

__all__ = [
    "Always",
    "BehaviorError",
    "Continuous",
    "DataError",
    "Discrete",
    "EpsilonGreedy",
    "FormulaError",
    "Gaussian",
    "Learn",
    "Logged",
    "OverlapError",
    "PacoppError",
    "PacoppResult",
    "PacoppWarning",
    "Policy",
    "PolicyError",
    "Pooled",
    "Rule",
    "Shift",
    "StatusQuo",
    "Strata",
    "Supported",
    "Tilt",
    "Uniform",
    "Where",
    "calibrate",
    "compare",
    "critical_table",
    "critical_value",
    "datasets",
    "load",
    "overlap",
    "pacopp",
    "paper",
    "policy_value",
    "required_rows",
    "reward_distribution",
    "sensitivity",
    "simulate",
    "solve_quantile",
    "stability",
]
