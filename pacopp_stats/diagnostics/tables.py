"""A fit's numbers, as frames."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pacopp_stats.arrays import FloatArray, take_rows, thinned
from pacopp_stats.calibration import Evidence, critical_value, find_threshold
from pacopp_stats.diagnostics.guarantee import guarantee_kind
from pacopp_stats.errors import checked_share
from pacopp_stats.learners import LinearQuantiles
from pacopp_stats.model import Fit, Study
from pacopp_stats.predictor import hull, widths
from pacopp_stats.tally import Tally


def calibration_table(fit: Fit) -> pd.DataFrame:
    return fit.by_group(
        [
            {
                "size": each.size,
                "effective_size": each.effective_size,
                "misses": each.found.misses,
                "p_value": each.found.p_value,
                "threshold": each.found.threshold,
                "cap": each.cap.value,
                "excess": each.excess,
            }
            for each in fit.calibrations
        ]
    )


def sample_size(sample: Evidence) -> int:
    return len(sample.scores) if sample.count is None else int(sample.count.sum())


def critical_values(fit: Fit, deltas: Iterable[float]) -> pd.DataFrame:
    """Each delta is shared among the groups, and among compared policies, as the fit's own was."""
    options, share, records = fit.options, fit.delta / fit.options.delta, []
    for delta in (checked_share("delta", delta) for delta in deltas):
        risk = fit.delta if delta == options.delta else delta * share
        for group, each in zip(fit.study.split.groups, fit.calibrations, strict=True):
            size = sample_size(each.sample)
            allowed = critical_value(size, options.epsilon, risk)
            records.append(
                {
                    **({} if options.by is None else {"group": group}),
                    "delta": delta,
                    "size": size,
                    "critical_value": allowed,
                    "rank": size - allowed,
                    "binomial_threshold": find_threshold(each.sample, risk).threshold,
                    "threshold": options.method.threshold(
                        each.evidence, options.epsilon, risk
                    ).threshold,
                }
            )
    return pd.DataFrame(records)


def band_coefficients(fit: Fit) -> dict[str, FloatArray]:
    """Each side's coefficients, if the band is linear."""
    quantiles = getattr(fit.scorer.band, "quantiles", None)
    return quantiles.coefficients() if isinstance(quantiles, LinearQuantiles) else {}


def coefficients(fit: Fit) -> pd.DataFrame:
    study = fit.study
    models = {
        side: (study.reader.design.names, each) for side, each in band_coefficients(fit).items()
    }
    if study.logger is not None:
        models |= {f"behavior: {name}": each for name, each in study.logger.coefficients().items()}
    records = [
        (model, term, float(estimate))
        for model, (terms, estimates) in models.items()
        for term, estimate in zip(terms, estimates, strict=True)
    ]
    return pd.DataFrame(records, columns=["model", "term", "estimate"]).astype({"estimate": float})


def typical_limits(fit: Fit) -> pd.DataFrame:
    """The median limits and width over the log's contexts: overall, then in each group."""
    split = fit.study.split
    rows = np.arange(len(split.group))[thinned(len(split.group), 50_000)]
    pieces = fit.predictor.sets(
        take_rows(fit.study.rows.x, rows), fit.thresholds[split.group[rows]]
    )
    lower, upper = hull(pieces, len(rows))
    limits = pd.DataFrame({"lower": lower, "upper": upper, "width": widths(pieces, len(rows))})
    # The lower median is a value that some row has: whole where limits are, and never inf - inf.
    overall = limits.quantile([0.5], interpolation="lower").set_axis([-1])
    if fit.options.by is None:
        return overall
    groups = limits.groupby(split.group[rows]).quantile(0.5, interpolation="lower")
    return pd.concat([overall, groups.reindex(range(len(split.groups)))])


def glance(fit: Fit) -> pd.DataFrame:
    options, table, typical = fit.options, calibration_table(fit), typical_limits(fit).iloc[0]
    record = {
        "nobs": fit.tally.used,
        "epsilon": options.epsilon,
        "delta": options.delta,
        "method": options.method.name,
        "guarantee": guarantee_kind(fit),
        "informative": bool(np.isfinite(fit.thresholds).all()),
        "size": table["size"].sum(),
        "effective_size": table["effective_size"].sum(),
        "misses": table["misses"].sum(),
        "p_value": table["p_value"].max(),
        "threshold": table["threshold"].max(),
        **{f"median_{name}": value for name, value in typical.items()},
    }
    return pd.DataFrame([record])


def row_counts(tally: Tally, reward: str) -> pd.DataFrame:
    """Where each row went. Counts that begin with "lacking" overlap the others."""
    counts = tally.rows
    dropped = counts["given"] - counts["blank"] - tally.used
    records = [(part, counts[part]) for part in ("training", "calibration")]
    records += [("dropped", dropped), ("blank", counts["blank"])]
    records += [(f"lacking {name}, dropped", count) for name, count in tally.missing.most_common()]
    records += [(f"lacking {reward}, kept", counts["unrewarded"])]
    shown = [record for place, record in enumerate(records) if place < 3 or record[1]]
    return pd.DataFrame(shown, columns=["part", "rows"])


def weight_table(study: Study, tally: Tally) -> pd.DataFrame:
    """The weights of all rows, and then of each action's."""
    labels = study.rows.labels
    sums = np.column_stack([tally.by_action.sum(axis=1), tally.by_action])[:, : len(labels) + 1]
    rows, weighted, total, squares, target, whole = sums
    top = np.append(tally.top_weights.max(), tally.top_weights)[: len(rows)]
    return pd.DataFrame(
        {
            "action": pd.Series(["(all)", *labels], dtype=object),
            "effective_size": total**2 / np.where(squares, squares, 1),
            "rows": rows.astype(int),
            "weighted_rows": weighted.astype(int),
            "mean_weight": total / np.maximum(rows, 1),
            "top_weight": top,
            "logged_share": rows / rows[0],
            "target_share": target / (whole[0] or 1),
        }
    )


def balance_table(study: Study, tally: Tally) -> pd.DataFrame:
    """How far the rows that follow the target are from the whole log, in standard deviations."""
    contexts = study.features.contexts(study.rows)
    names = [
        context.name if context.levels is None else f"{context.name} = {level}"
        for context in contexts
        for level in context.levels or [None]
    ]
    # One level of two says all that the other does.
    shown = [
        len(c.levels or ()) != 2 or place == 1
        for c in contexts
        for place in range(len(c.levels or [None]))
    ]
    with np.errstate(all="ignore"):
        mean, before, after, square = tally.moments[:, 1:] / tally.moments[:, :1]
        sd = np.sqrt(square - mean**2)
        gaps = np.where(sd > 0, (np.array([before, after]) - mean) / sd, 0)
    table = pd.DataFrame(
        {"context": pd.Series(names, dtype=str), "before": gaps[0], "after": gaps[1]}
    )
    return table[np.array(shown, dtype=bool)].reset_index(drop=True)
