"""Where the evidence runs out, among several decisions in a row."""

import numpy as np
import pandas as pd

from pacopp_stats.factors.chain import Weighting, compose
from pacopp_stats.factors.stages import LaterStep
from pacopp_stats.sampling.units import effective_size
from pacopp_stats.study.log import PreparedLog


def stage_table(log: PreparedLog, weighting: Weighting) -> pd.DataFrame:
    """What the whole log is worth after each step that changes the weights."""
    steps = [each for each in weighting.chain if isinstance(each, LaterStep)]
    first = len(weighting.chain) - len(steps)
    names, sizes = [log.rows.action.name], [len(log.rows)]
    for own, stage in ((each.passage.log, each.passage.stage) for each in steps):
        names.append(own.rows.action.name if stage else f"{own.reader.reward_name} recorded")
        sizes.append(len(own.rows))
    records = []
    for count, (name, size) in enumerate(zip(names, sizes, strict=True)):
        weight = compose(weighting.chain[: first + count], log.rows)[1].weight
        worth = effective_size(log.split.sampling.means(weight))
        records.append((name, size, np.count_nonzero(weight), worth, log.by_row(weight).max()))
    return pd.DataFrame(
        records, columns=["step", "rows", "weighted_rows", "effective_size", "top_weight"]
    )
