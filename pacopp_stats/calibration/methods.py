"""The methods: what each does with the weights, how it picks the threshold, and its words.

References
----------
Wan, Li and Wu (2025), *PAC Off-Policy Prediction in Contextual Bandits*. Algorithm 1 is
`Rejection`, and COPP-RS is the baseline of its Section 4.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from pacopp_stats.calibration.terms import Scored, accepted
from pacopp_stats.calibration.threshold import Evidence, Threshold, find_threshold
from pacopp_stats.common.arrays import FloatArray, Selection
from pacopp_stats.common.findings import Caution, Refusal
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.errors import OverlapError
from pacopp_stats.sampling.split import Split
from pacopp_stats.sampling.units import Sampling
from pacopp_stats.weights.caps import Cap
from pacopp_stats.weights.ratios import Ratios


class Method:
    """The weighted method, which keeps every row and tests the mean of its terms.

    Notes
    -----
    The terms only fall as the threshold rises. So a threshold whose miscoverage is above ε can
    pass only if the largest such threshold does, which has a chance of at most δ.
    """

    name = "weighted"
    # Whether it is the paper's: it calibrates on its rejection sample alone, so it needs a bound on
    # the weights, and takes none but the action's.
    rejects = False
    # Whether the split may suit the log, and rows that the test has no use for may train.
    lends = True
    # Whether what the log cannot speak for is left out or counted as missed, and not refused.
    narrows = True
    learner = "pooled"  # by default
    # The kind of its guarantee, where that does not depend on how the weights are known.
    kind = ""
    trained_on = "weighted training rows"
    uses_binomial_rule = False
    test_name = "Gaffke's test on the weighted calibration rows"
    margin = " The margin below the allowed share guards against a lucky sample."

    def modelled(self, split: Split) -> Selection:
        """The rows that choose and fit a behaviour model.

        Every row's action helps: half of a small log can miss a region that the other half then
        calibrates on.
        """
        return split.as_promised(split.checked)

    def supremum(self, ratios: Ratios) -> float:
        """The paper's b, or infinity."""
        return ratios.exact_supremum() or math.inf

    def cap(self, supremum: float, choose: Callable[[], Cap]) -> Cap:
        return choose()

    def check(self, ratios: Ratios, supremum: float, cause: Callable[[], str]) -> Iterator[Refusal]:
        """Whether it can work with these weights and their bound."""
        yield from ()

    def training_weights(
        self, weight: FloatArray, supremum: float, rng: np.random.Generator
    ) -> FloatArray:
        return weight

    def kept(self, everyone: Scored, sample: Scored) -> Scored:
        """Whichever it calibrates on."""
        return everyone

    def threshold(self, evidence: Evidence, epsilon: float, delta: float) -> Threshold:
        # On a rejection sample the p-value is the binomial CDF, so this is the (M - k)-th score.
        return find_threshold(evidence, delta)

    def fewest_units(self, epsilon: float, delta: float) -> float:
        """How many of weight 1 give a finite threshold."""
        return math.log(delta) / math.log1p(-epsilon)

    def cautions(self, sampling: Sampling, miss_rate: float, epsilon: float) -> Iterator[Caution]:
        return sampling.cautions(miss_rate, epsilon)

    def promise(self, claim: str, delta: float) -> str:
        return f"With {percent(1 - delta)} confidence, at least {claim}"

    def coverage(self, epsilon: float, delta: float) -> str:
        return f"at least {percent(1 - epsilon)} of cases with {percent(1 - delta)} confidence"

    def weighing(self, caps: Sequence[Cap], kept: int, split: Split) -> Iterator[str]:
        """Sentences on what became of the weights."""
        if cutting := [cap.value for cap in caps if cap.value and not cap.complete]:
            at = split.grouping.phrase("a value for each group", otherwise=number(cutting[0]))
            yield (
                f"For the test below, weights were capped at {at}, chosen on the training rows, "
                "and the test allowed for the part cut off."
            )

    def rule(self, epsilon: float, level: float) -> str:
        return (
            f"the smallest at which {self.test_name} rejected, at level {number(level)}, the "
            f"hypothesis that more than {percent(epsilon)} of outcomes are missed"
        )

    def terms(self, sampling: Sampling) -> str:
        return sampling.words.terms

    def correction(self, delta: float, tests: int) -> str:
        return (
            f"The level of the test is δ = {number(delta)} divided among {tests:,} tests "
            "(Bonferroni's correction)."
        )


class InTime(Method):
    """The weighted method for rows in time. Its caps carry a stake, so the test is a bet."""

    # A band that had seen later rows would not be fixed before the logger learnt from them.
    lends = False
    test_name = "a betting test on the weighted calibration rows"

    def fewest_units(self, epsilon: float, delta: float) -> float:
        return 1.1 * super().fewest_units(epsilon, delta)


class Rejection(Method):
    """Algorithm 1: keep each row with chance w / b, so that those kept follow the target.

    Notes
    -----
    The misses among M such rows are binomial. If k is the most misses whose chance under a
    miscoverage of ε is at most δ, the threshold is the (M − k)-th smallest score.
    """

    name = "rejection"
    rejects = True
    lends = False
    narrows = False
    learner = "linear"
    trained_on = "training rows kept"
    uses_binomial_rule = True
    test_name = "the exact binomial test"

    def modelled(self, split: Split) -> Selection:
        return split.as_promised(split.checked if split.memorised else split.training)

    def supremum(self, ratios: Ratios) -> float:
        return ratios.supremum()

    def cap(self, supremum: float, choose: Callable[[], Cap]) -> Cap:
        # With no bound the fit is refused, but `overlap` still describes it.
        return Cap(supremum, complete=True) if math.isfinite(supremum) else choose()

    def check(self, ratios: Ratios, supremum: float, cause: Callable[[], str]) -> Iterator[Refusal]:
        if math.isinf(supremum):
            yield Refusal(
                OverlapError,
                f"method={self.name!r} needs a finite bound on the weights, and there is none: "
                f"{cause()}. Use method='weighted', which needs no bound.",
            )

    def training_weights(
        self, weight: FloatArray, supremum: float, rng: np.random.Generator
    ) -> FloatArray:
        return accepted(rng.random(len(weight)), weight, supremum).astype(float)

    def kept(self, everyone: Scored, sample: Scored) -> Scored:
        return sample

    def cautions(self, sampling: Sampling, miss_rate: float, epsilon: float) -> Iterator[Caution]:
        yield from ()

    def weighing(self, caps: Sequence[Cap], kept: int, split: Split) -> Iterator[str]:
        yield (
            "Rows were then kept with probability proportional to their weight (rejection "
            f"sampling), which left {kept:,} for calibration{split.sampling.words.thinning}."
        )

    def terms(self, sampling: Sampling) -> str:
        return ""


class Marginal(Rejection):
    """COPP-RS: split conformal prediction on the rejection sample, for average coverage only."""

    name = "copp-rs"
    kind = "average"
    margin = ""
    uses_binomial_rule = False

    def threshold(self, evidence: Evidence, epsilon: float, delta: float) -> Threshold:
        scores = np.append(np.sort(evidence.scores), np.inf)
        rank = math.ceil((1 - Fraction(str(epsilon))) * len(scores))
        threshold = float(scores[rank - 1])
        return Threshold(threshold, math.nan, int((~evidence.covered(threshold)).sum()))

    def fewest_units(self, epsilon: float, delta: float) -> float:
        return 1 / epsilon - 1

    def promise(self, claim: str, delta: float) -> str:
        return f"Average coverage only, so this one log may fall short. Over many logs, {claim}"

    def coverage(self, epsilon: float, delta: float) -> str:
        return f"{percent(1 - epsilon)} of cases on average over logs"

    def rule(self, epsilon: float, level: float) -> str:
        return f"the conformal {percent(1 - epsilon)} quantile of the calibration scores"

    def correction(self, delta: float, tests: int) -> str:
        return ""


METHODS = {method.name: method for method in (Method(), Rejection(), Marginal())}
