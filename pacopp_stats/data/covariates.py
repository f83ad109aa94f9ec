"""One context as a plain array, for the layers that search, check and describe regions."""

from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.common.arrays import Array, Selection


@dataclass(frozen=True, eq=False)
class Covariate:
    """A named column: numbers, days since 1970 if `dated`, or codes into `levels`."""

    name: str
    values: Array
    levels: tuple[object, ...] | None = None
    dated: bool = False

    def take(self, rows: Selection) -> Covariate:
        return replace(self, values=self.values[rows])

    def show(self, value: float) -> str:
        """One of the values, as the user would write it."""
        if self.levels is not None:
            return repr(self.levels[int(value)])
        if self.dated:
            return str(np.datetime64(round(value), "D"))
        # Three digits of what differs between rows, so that years and latitudes stay apart.
        spread = np.ptp(self.values[:: 1 + len(self.values) // 1000]) or abs(value) or 1
        digits = 3 + int(np.log10(np.clip(abs(value) / spread, 1, 1e12)))
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e21 else f"{value:.{digits}g}"
