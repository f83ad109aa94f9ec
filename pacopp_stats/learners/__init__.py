"""Learners: from weighted training rows to a band of rewards."""

from pacopp_stats.learners.band import Band, Learner, Pieces, QuantileBand, Training
from pacopp_stats.learners.choice import LEARNERS, resolve_learner
from pacopp_stats.learners.linear import LinearQuantiles

__all__ = [
    "LEARNERS",
    "Band",
    "Learner",
    "LinearQuantiles",
    "Pieces",
    "QuantileBand",
    "Training",
    "resolve_learner",
]
