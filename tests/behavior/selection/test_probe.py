from dataclasses import replace

import numpy as np

from pacopp_stats.behavior.selection.probe import Event, Probe
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.sampling.units import INDEPENDENT


def probe(happened, x):
    event = Event("1", happened, np.full(len(x), 0.5))
    return Probe.of((Covariate("x", x),), event, np.arange(len(x)), INDEPENDENT)


def test_a_doubt_in_a_long_logs_sample_counts_only_if_other_rows_bear_it_out():
    rng = np.random.default_rng(0)
    x, even = np.linspace(0, 1, 200_000), rng.random(200_000) < 0.5
    sample = probe(even, x).rows
    # In a tenth of the sample, make events 5.8 standard errors too few: suspicious, but not clear.
    inside = sample[2_000:6_000]
    fluke = even.copy()
    fluke[inside] = np.arange(4_000) * 0.4541 % 1 < 0.4541
    assert replace(probe(fluke, x), second=None).suspicion > 0
    assert probe(fluke, x).suspicion < 0
    real = np.where((x > 0.05) & (x < 0.15), rng.random(len(x)) < 0.43, even)
    assert probe(real, x).suspicion > 0
