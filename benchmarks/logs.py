"""Synthetic logs for the timing benchmarks."""

import numpy as np
import pandas as pd
from scipy import special


def synthetic(rows, *, numbers=8, actions=3, text=True, seed=0):
    """A log with a softmax logger, a Gaussian `dose`, and the terms of its contexts."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({f"x{i}": rng.standard_normal(rows) for i in range(numbers)})
    if text:
        data["region"] = (
            pd.Series(["north", "south", "east", "west"]).take(rng.integers(4, size=rows)).array
        )
    terms = " + ".join(data)
    x0, x1 = data["x0"].to_numpy(), data["x1"].to_numpy()
    slopes = np.linspace(-0.5, 0.5, actions)[:, None]
    chances = special.softmax(slopes * x0 + np.roll(slopes, 1) * x1 / 2, axis=0)
    action = (rng.random(rows) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    data["a"] = action
    data["y"] = x0 + x1 / 2 + action / actions + (1 + abs(x1) / 2) * rng.standard_normal(rows)
    extra = {"p": chances[action, np.arange(rows)], "dose": x0 / 2 + rng.standard_normal(rows)}
    return data, terms, pd.DataFrame(extra)
