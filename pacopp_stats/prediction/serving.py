"""What a service needs of a fit: its limits, and nothing of its log."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from pacopp_stats.common.pickling import PicklesCode
from pacopp_stats.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class PacoppPredictor(PicklesCode):
    """A fit's limits without its log or its policy. It pickles, whatever the learner."""

    _predictor: Predictor

    def predict(self, data: Any) -> pd.DataFrame:
        """The `lower` and `upper` limit of each row, exactly as the fit gives them."""
        return self._predictor.predict(data)

    def predict_sets(self, data: Any) -> pd.DataFrame:
        """As `predict`, with a row for each piece where ``learner="density"`` leaves gaps."""
        return self._predictor.predict_sets(data)

    def supports(self, data: Any) -> pd.Series:
        """Whether the fit speaks for each row."""
        return self._predictor.supports(data)

    def __repr__(self) -> str:
        return f"<PacoppPredictor that reads {list(self._predictor.schema.kinds)}>"
