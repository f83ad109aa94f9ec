"""What `pacopp` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from pacopp_stats import saving
from pacopp_stats.common.arguments import as_list
from pacopp_stats.common.pickling import PicklesCode
from pacopp_stats.data.frames import as_frame, is_partitioned
from pacopp_stats.diagnostics import evaluation, tables
from pacopp_stats.diagnostics.guarantee import Guarantee, guarantee
from pacopp_stats.diagnostics.rows import augment, recommend
from pacopp_stats.monitoring.monitor import Monitor, start_monitor
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.policies import Policy
from pacopp_stats.prediction.serving import PacoppPredictor
from pacopp_stats.reporting import plots
from pacopp_stats.reporting.canvas import Axes
from pacopp_stats.reporting.files import PathLike, write_atomically
from pacopp_stats.reporting.render.document import Document
from pacopp_stats.reporting.report import report
from pacopp_stats.reporting.summary import Diagnostics, brief, diagnose, summarize


@dataclass(frozen=True, eq=False, repr=False)
class PacoppResult(PicklesCode):
    """Calibrated prediction limits for one target policy.

    It is immutable. It can be pickled, lambdas and all, and the pickle holds the log.

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> log = simulate("trial")
    >>> fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    >>> fit.guarantee.kind, fit.informative, fit.nobs
    ('known', True, 2000)
    """

    _fit: Fit

    @property
    def epsilon(self) -> float:
        """The share of rewards that the limits may miss."""
        return self._fit.options.epsilon

    @property
    def delta(self) -> float:
        """The chance, over logs, that they miss more."""
        return self._fit.options.delta

    @property
    def method(self) -> str:
        """The method's name."""
        return self._fit.options.method.name

    @property
    def policy(self) -> Policy:
        """The target. For `Learn` it is what was learnt, which another fit can safely be given."""
        return self._fit.weighting.asked

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.totals.used

    @property
    def informative(self) -> bool:
        """Whether every threshold is finite."""
        return bool(np.isfinite(self._fit.thresholds).all())

    @property
    def guarantee(self) -> Guarantee:
        """The promise and its assumptions."""
        return guarantee(self._fit)

    @property
    def threshold(self) -> float | pd.Series:
        """How far calibration moved each limit out: a float, or with `by` a Series."""
        return self._fit.grouping.labelled(self._fit.thresholds, "threshold")

    @property
    def calibration(self) -> pd.DataFrame:
        """A row per group: size, effective_size, misses, p_value, threshold, cap and excess."""
        return tables.calibration_table(self._fit)

    @property
    def diagnostics(self) -> Diagnostics:
        """Printable, with the frames `rows`, `weights`, `balance` and `checks`."""
        return diagnose(self._fit)

    @property
    def predictor(self) -> PacoppPredictor:
        """`predict`, `predict_sets` and `supports` without the log, to pickle and serve."""
        return PacoppPredictor(self._fit.predictor)

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The `lower` and `upper` limit of each row of `data`, by default the log.

        Only the contexts and the `by` column are needed. A row that lacks one gets NaN. A level
        or group that the log never had gets the whole reward range and a warning, and so does a
        case that the fit does not speak for.
        """
        return self._fit.predictor.predict(self._or_log(data))

    def predict_sets(self, data: Any = None) -> pd.DataFrame:
        """As `predict`, with a row for each piece where ``learner="density"`` leaves gaps."""
        return self._fit.predictor.predict_sets(self._or_log(data))

    def supports(self, data: Any = None) -> pd.Series:
        """Whether the fit speaks for each row of `data`, by default the log.

        It does not for a case outside its population or in a region that it left out, nor for one
        that lacks a context or has a level that the log never had.
        """
        return self._fit.predictor.supports(self._or_log(data))

    def recommend(self, data: Any = None) -> pd.Series:
        """The target's action for each row of `data`, by default the log.

        The target must involve no chance. A row that lacks a column which it reads gets NA.
        """
        log, policy, data = self._fit.log, self._fit.weighting.policy, self._or_log(data)
        if is_partitioned(data):
            example = recommend(log, policy, log.rows.source.iloc[:0])
            return data.map_partitions(
                lambda part: recommend(log, policy, as_frame(part)), meta=example
            )
        return recommend(log, policy, data if data is log.rows.source else as_frame(data))

    def critical_values(self, deltas: float | Iterable[float] | None = None) -> pd.DataFrame:
        """The paper's exact binomial rule on this fit's rejection sample.

        A row for each delta and group gives the sample's `size` (M), the `critical_value` (k),
        the `rank` M - k, the `binomial_threshold` at that rank, and this method's `threshold`.
        By default the deltas are the fit's own and the paper's.
        """
        if deltas is None:
            deltas = sorted({0.5, 0.25, 0.1, 0.05, 0.01, self.delta}, reverse=True)
        return tables.critical_values(self._fit, as_list(deltas))

    def evaluate(
        self, data: Any, *, by: str | None = None, on_policy: bool = False
    ) -> pd.DataFrame:
        """The `coverage` under the target in a fresh log, its 95% interval, and the mean `width`.

        Parameters
        ----------
        data
            Rows that the fit has not seen. The behaviour policy is checked on them: a model is
            fitted afresh if need be, and a stated policy that they contradict is refused.
        by
            A column, for a row per group.
        on_policy
            Whether the target itself chose these rows' actions. They then need no action
            column, and those that lack the reward are left out.
        """
        return evaluation.evaluate(self._fit, data, by, on_policy)

    def monitor(self, *, on_policy: bool = False) -> Monitor:
        """A watch on new batches, which alarms if the limits come to miss more than epsilon.

        Parameters
        ----------
        on_policy
            Whether the target itself chooses the new actions. If not, rows are weighted, and the
            behaviour policy must be the one that the fit was given.
        """
        return start_monitor(self._fit, on_policy)

    def summary(self) -> Document:
        """The finding, its assumptions and its checks, as text, Markdown, HTML or LaTeX."""
        return summarize(self._fit)

    def tidy(self) -> pd.DataFrame:
        """A row per coefficient of the band and the behaviour model: model, term, estimate."""
        return tables.coefficients(self._fit)

    def glance(self) -> pd.DataFrame:
        """One row for the fit. With `by`, the threshold and p-value are the largest."""
        return tables.glance(self._fit)

    def augment(self) -> pd.DataFrame:
        """The log with `part`, `weight`, `score`, `lower`, `upper` and `covered` added.

        `covered` is NA outside the calibration rows that carry weight. A column of the log that
        has one of these names is kept, with `_data` after it.
        """
        fit = self._fit
        return augment(fit.predictor, fit.log, fit.weighting, fit.counted)

    def plot(
        self,
        kind: Literal["intervals", "calibration", "weights", "balance", "time"] = "intervals",
        x: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the fit with matplotlib, and return the axes.

        Parameters
        ----------
        kind
            The limits over the logged rewards; the share missed at each threshold; the weights
            and their cap; the contexts' balance before and after weighting; or, under ``time=``,
            the coverage by period.
        x
            For ``"intervals"``, the context to draw against. By default it is the first.
        ax
            Where to draw. By default, a new figure.
        """
        return plots.plot(self._fit, kind, x, ax)

    def report(self, path: PathLike, include: Any = ()) -> None:
        """Write one offline HTML file, which holds no rows of the log as text.

        Parameters
        ----------
        path
            The file, which is replaced if it exists.
        include
            Analyses to add with their plots, such as ``[policy_value(fit), stability(fit)]``.
        """
        write_atomically(path, report(self._fit, include))

    def save(self, path: PathLike) -> None:
        """Write the limits and the summary, but not the log, as JSON that `load` reads.

        A fit that needs code to predict, such as a forest or a function of one's own in the
        formula, is refused. Pickle can store any fit.
        """
        saving.save(self._fit, path)

    def _or_log(self, data: object) -> Any:
        return self._fit.log.rows.source if data is None else data

    def __repr__(self) -> str:
        return brief(self._fit)

    def _repr_html_(self) -> str:
        return self.summary().as_html()
