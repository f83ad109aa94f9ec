"""A small network that learns where an event is rarer than a model says.

It is the general learner behind both the check of a behaviour model and its repair, so it must
not depend on the axes. Its correction to the model's log odds is

    a·z − ramp(b·z + c·z² + Σₖ vₖ·|wₖ·z|)

for standardised contexts z, where the ramp and the absolute value have their corners rounded.
Inside the ramp, the sum can outline a half-space, a wedge, a slab, a ball or a box at any angle.
Outside that outline the ramp is flat, so the correction adds no noise where the model is right.
A plain tanh layer has no such flat, and blurs the edge of a curved hole. A group lasso drops the
contexts that play no part.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special
lazy from scipy.optimize import minimize

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.selection.terms import AddedTerm, Step
from pacopp_stats.common.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    blocks,
    take_lines,
    thinned,
)
from pacopp_stats.data.covariates import Covariate

Singles = NDArray[np.float32]

_HINGES = 6  # The terms of the sum. Each |w·z| can give a box two of its sides.
# A label enters through its commonest levels. The check also looks at every level on its own.
_MOST_LEVELS = 12
# Against a log likelihood summed over rows. The lasso grows as the noise does, with their root.
_RIDGE, _LASSO = 0.1, 0.045
# Rows in a short fit and in a sharp one, and rows times inputs, which bound its time.
_MOST_ROWS = (8_000, 20_000)
_MOST_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Encoding:
    """Contexts as lines of standard scores, with a last line of ones."""

    levels: tuple[IntArray | None, ...]
    means: FloatArray
    sds: FloatArray
    kept: IntArray  # the lines that are given
    bent: bool = True

    @classmethod
    def of(cls, contexts: Covariates) -> Encoding:
        levels = tuple(map(_commonest, contexts))
        lines = _lines(contexts, levels)
        means, sds = lines.mean(axis=1), lines.std(axis=1)
        return cls(levels, means, sds, np.flatnonzero(sds > 1e-12 * np.abs(means)))

    def only(self, inputs: IntArray) -> Encoding:
        return replace(self, kept=self.kept[inputs])

    def __call__(self, contexts: Covariates) -> Singles:
        lines = _lines(contexts, self.levels)[self.kept] - self.means[self.kept, None]
        scores = np.ones((len(lines) + 1, lines.shape[1]), np.float32)
        scores[:-1] = (lines / self.sds[self.kept, None]).clip(-1e6, 1e6)
        if self.bent:  # Nearly the identity within three standard units, and logarithmic beyond.
            size = np.abs(scores[:-1]) / 3  # NumPy's own arcsinh takes six times as long.
            scores[:-1] = np.copysign(3 * np.log(size + np.sqrt(size**2 + 1)), scores[:-1])
        return scores

    def apply(self, function: Callable[[Singles], Singles], contexts: Covariates) -> FloatArray:
        """A number for each row from its scores, which are never all held at once."""
        found = np.empty(len(contexts[0].values))
        for rows in blocks(len(found), len(self.means)):
            found[rows] = function(self(take_covariates(contexts, rows)))
        return found


def _commonest(context: Covariate) -> IntArray | None:
    """The commonest levels, with ties in order of appearance so that no label's name matters."""
    if context.levels is None:
        return None
    seen, first, counts = np.unique(context.values, return_index=True, return_counts=True)
    return seen[np.lexsort((first, -counts))][: 1 if len(seen) <= 2 else _MOST_LEVELS]


def _lines(contexts: Covariates, levels: tuple[IntArray | None, ...]) -> Matrix:
    pairs = zip(contexts, levels, strict=False)
    lines = [each.values if own is None else each.values == own[:, None] for each, own in pairs]
    return np.vstack(lines, dtype=float)


class DipNetwork:
    """The weights, as views of one vector that the optimiser moves."""

    def __init__(self, inputs: int) -> None:
        self.flat = np.zeros((_HINGES + 3) * inputs + _HINGES, np.float32)
        # A line for each w, then b, c and a. The last column holds the constants.
        self.slopes = self.flat[:-_HINGES].reshape(-1, inputs)
        self.outer = self.flat[-_HINGES:]

    @property
    def use(self) -> Singles:
        """How far each input moves what is inside the ramp."""
        scales = np.append(np.abs(self.outer), [1, 1])
        return np.linalg.norm(scales[:, None] * self.slopes[:-1, :-1], axis=0)

    def _forward(self, z: Singles, squares: Singles) -> tuple[Singles, ...]:
        linear = self.slopes @ z
        folded = np.square(linear[:_HINGES])
        folded += 0.25
        np.sqrt(folded, out=folded)
        inside = self.outer @ folded - self.outer.sum() + linear[-3] + self.slopes[-2] @ squares
        return linear, folded, inside, np.sqrt(inside**2 + 1)

    def parts(self, z: Singles) -> tuple[Singles, Singles]:
        """The linear part of the correction, and the dip that the ramp gives."""
        linear, _, inside, size = self._forward(z, z**2 - 1)
        return linear[-1], -(inside + size) / 2

    def loss(
        self, z: Singles, squares: Singles, sides: Singles, offset: Singles, penalty: float
    ) -> tuple[float, FloatArray]:
        """The penalised negative log likelihood, and its gradient. `sides` is -1 for an event."""
        linear, folded, inside, size = self._forward(z, squares)
        logit = offset + linear[-1] - (inside + size) / 2
        against = logit * sides  # the log odds against what happened
        odds = np.exp(against.clip(-30, 30))
        total = 1 + odds
        loss = np.log(total).sum() + (against - 30).clip(0, np.inf).sum()
        residual = sides * odds / total
        through_ramp = residual * (inside / size + 1) / -2
        linear[:_HINGES] /= folded
        linear[:_HINGES] *= through_ramp
        linear[-3], linear[-1] = through_ramp, residual
        slopes = (z @ linear.T).T
        slopes[:_HINGES] *= self.outer[:, None]
        slopes[-2] = squares @ through_ramp

        # Each context's weights inside the ramp are one group. The 0.01 rounds the lasso's corner.
        grouped = self.slopes[:-1, :-1]
        lasso, ridge = penalty * _LASSO * len(logit) ** 0.5, penalty * _RIDGE
        norms = np.sqrt((grouped**2).sum(axis=0) + 0.01)
        slopes[:-1, :-1] += lasso * grouped / norms
        cost = lasso * norms.sum() + ridge * (self.flat @ self.flat) / 2
        gradient = np.append(slopes, folded @ through_ramp - through_ramp.sum()) + ridge * self.flat
        return float(loss) + float(cost), gradient.astype(float)


def fit_dip(
    z: Singles,
    happened: BoolArray,
    chance: FloatArray,
    *,
    sharp: bool = False,
    slab: Singles | None = None,
) -> DipNetwork:
    """One short run of L-BFGS, which shows a dip; or the best of three long ones, made `sharp`."""
    most = max(min(_MOST_ROWS[sharp], _MOST_CELLS // len(z)), 1000)
    rows, offset = balanced(happened, chance, most)
    z, network = take_lines(z, rows), DipNetwork(len(z))
    data = z, z**2 - 1, 1 - 2 * happened[rows].astype(np.float32), offset.astype(np.float32)

    def descend(start: FloatArray, penalty: float, steps: int) -> tuple[float, FloatArray]:
        def loss(flat: FloatArray) -> tuple[float, FloatArray]:
            network.flat[:] = flat
            return network.loss(*data, penalty)

        found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": steps})
        return found.fun, found.x

    # The starts are arbitrary, so they are the same whatever the fit's seed.
    slabs = [slab, slab, None] if sharp else [slab]
    starts = (_start(len(z), each, np.random.default_rng(seed)) for seed, each in enumerate(slabs))
    runs = [descend(start, 1.0, 120 if sharp else 50) for start in starts]
    best = min(runs, key=lambda run: run[0])[1]
    # The penalties blur an edge, so they are eased once its place is known.
    network.flat[:] = descend(best, 0.1, 100)[1] if sharp else best
    return network


def _start(inputs: int, slab: Singles | None, rng: np.random.Generator) -> FloatArray:
    """A shallow random dip, or a deep one along the slab in which |slab·z| <= 1."""
    start = DipNetwork(inputs)
    start.slopes[:_HINGES] = rng.normal(size=(_HINGES, inputs)) / np.sqrt(inputs)
    start.slopes[-3, -1] = -2
    start.outer[:] = rng.normal(size=_HINGES) / 5
    if slab is not None:
        start.slopes[0], start.outer[0] = slab / 2, -6
    return start.flat.astype(float)


def balanced(
    happened: BoolArray, chance: FloatArray, most: int
) -> tuple[IntArray | slice, FloatArray]:
    """At most so many rows, sparing the rarer outcome, and the log odds among those kept."""
    logit = special.logit(chance.clip(1e-6, 1 - 1e-6))
    if len(happened) <= most:
        return slice(None), logit
    parts = [np.flatnonzero(happened), np.flatnonzero(~happened)]
    quota = most - min(most // 2, *map(len, parts))
    kept = [part[thinned(len(part), quota)] for part in parts]
    rates = [(len(some) + 1) / (len(part) + 1) for some, part in zip(kept, parts, strict=True)]
    rows = np.sort(np.concatenate(kept))
    return rows, logit[rows] + float(np.log(rates[0] / rates[1]))


@dataclass(frozen=True, eq=False)
class Dip:
    """A fitted network's dip, and a step where it is deepest, as one more term of a model."""

    encoding: Encoding
    network: DipNetwork
    edge: float
    name: str

    @classmethod
    def of(
        cls, encoding: Encoding, network: DipNetwork, z: Singles, happened: BoolArray, name: str
    ) -> Dip:
        order = np.argsort(dip := network.parts(z)[1])
        # The step takes in the rows where events are under a quarter as common as overall.
        lack = np.cumsum(happened.mean() - 4 * happened[order])
        return cls(encoding, network, float(dip[order[lack.argmax()]]), name)

    def columns(self, contexts: Covariates) -> Matrix:
        dip = self.encoding.apply(lambda z: self.network.parts(z)[1], contexts)
        return np.array([np.maximum(dip, self.edge), dip <= self.edge])

    def words(self, contexts: Covariates) -> str:
        return self.name

    def names(self, contexts: Covariates) -> list[str]:
        return [self.name, f"step({self.name})"]


def is_patchwork(terms: Iterable[AddedTerm]) -> bool:
    """Whether they hold a network or several steps. One step may be the whole of a guideline."""
    return sum(2 * isinstance(term, Dip) + isinstance(term, Step) for term in terms) > 1
