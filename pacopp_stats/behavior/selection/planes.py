"""Finding slabs and wedges of the contexts, at any angle, in which an event is too rare.

A thin slab gives a network no slope to follow until one of its hinges nearly lies along it. But the
residuals' Fourier transform is large all along the slab's normal, and that can be climbed from far
off: first with long waves, whose peak is broad, and then with shorter ones.

A network is judged on rows that it did not see, so it learns from half of the events. With a few
hundred, that is too few to place a hole among ten contexts. The search for a wedge reads all the
rows, and pays for that by a threshold instead. It can afford to, since a wedge has few parameters:
it is the overlap of two half-spaces, and so may be a half-space, a slab, or the fat end of a curve.
A thin slab needs a search of its own, in `slabs.py`.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.selection.network import Encoding, balanced
from pacopp_stats.behavior.selection.slabs import emptiest_slab, random_slopes
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.common.arrays import Array, BoolArray, FloatArray, Matrix, take_lines

# In radians for each standard deviation, at each step of the climb.
_WAVE_NUMBERS = (2, 2, 2.5, 2.5, 3, 3, 4, 4, 5, 6, 8, 10)
# So many waves start, and this share survives each step. The survivors get more rows.
_WAVES, _SURVIVING, _CELLS = 64, 0.83, 400_000
# The first step's length, in radians too, and each later one's share of the last.
_STRIDE, _SLOWING = 1.3, 0.87
_SHARES = np.geomspace(0.02, 0.2, 10)  # of the rows, that a slab may hold
# Inside a hole, the event is taken to be so many times rarer than the model says.
HOLE_RARER = 20
# So many wedges start. After each third of the steps, the worse half is dropped.
_STARTS, _STEPS = 32, 39
_MOST_ROWS, _MOST_INPUTS = 5_000, 25  # which bound its time
# The best of the wedges, by their rough gain, that are measured with the model refitted.
_MEASURED = 3
# The gain in log likelihood that is clear, and what each input adds to it. In simulations of a
# right model, the mean gain was at most 3.9 for each input, less 2, and its sd 2 to 4.5; for a
# half-space, it was 1.7 for each input.
_CLEAR_GAIN, _WEDGE_GAIN, _HALF_SPACE_GAIN = 5.0, 4.4, 2.6
# For a slab it was at most 3.7 for each input, plus 3, and its sd 1 to 5 up to ten inputs.
_CLEAR_SLAB, _SLAB_GAIN = 10.0, 3.9


@dataclass(frozen=True, eq=False)
class Slab:
    """The rows whose distance from a plane, in standard deviations, is at most `half_width`."""

    plane: Array  # the slopes, and then the constant
    half_width: float

    def holds(self, z: Array) -> BoolArray:
        return np.abs(self.plane @ z) <= self.half_width

    def scaled(self) -> Array:
        """The plane, made to be ±1 at the edges, but not too steep for a network to start from."""
        return self.plane / max(self.half_width, 0.04)


def find_slab(z: Array, residuals: Array) -> Slab:
    """The slab that lacks most, which may be by chance. The last line of `z` is all ones."""
    # The order and the starts are arbitrary, so they are the same whatever the fit's seed.
    rng = np.random.default_rng(zlib.crc32(b"waves"))
    rows = rng.permutation(len(residuals))[: _CELLS // 10]
    z, residuals = take_lines(z[:-1], rows), residuals[rows].astype(z.dtype)
    whiten = _sphering(z)
    normal = whiten[0] if len(z) == 1 else _loudest_direction(whiten @ z, residuals, rng) @ whiten
    order = np.argsort(along := normal @ z)
    sums, runs = np.cumulative_sum(residuals[order], dtype=float, include_initial=True), []
    for width in (max(int(share * len(order)), 1) for share in _SHARES):
        lacks = (sums[:-width] - sums[width:]) / np.sqrt(width)
        runs.append((lacks.max(), *along[order[lacks.argmax() + np.array([0, width - 1])]]))
    _, low, high = max(runs)
    return Slab(np.append(normal, -(low + high) / 2), float(high - low) / 2)


def _sphering(z: Array) -> Array:
    """Climbs are fastest among uncorrelated contexts. Any that nearly repeat others are muted."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z)))
    return ((axes / np.sqrt(variances + 0.05)) @ axes.T).astype(z.dtype)


def _loudest_direction(z: Array, residuals: Array, rng: np.random.Generator) -> Array:
    """The direction along which the residuals' Fourier transform is largest."""
    waves = random_slopes(z, (_WAVES,), rng)
    weighted = (z * residuals).T
    for step, number in enumerate(_WAVE_NUMBERS):
        some = slice(_CELLS // len(waves))
        waves /= np.linalg.norm(waves, axis=1, keepdims=True)
        phases = (number * waves) @ z[:, some]
        cos, sin = np.cos(phases), np.sin(phases)
        real, imaginary = cos @ residuals[some], sin @ residuals[some]
        climb = imaginary[:, None] * (cos @ weighted[some]) - real[:, None] * (sin @ weighted[some])
        climb -= waves * np.vecdot(climb, waves)[:, None]
        climb /= np.linalg.norm(climb, axis=1, keepdims=True) + 1e-9
        kept = np.argsort(-(real**2) - imaginary**2)[: int(_SURVIVING * len(waves))]
        loudest = waves[kept[0]]
        waves = (waves + _STRIDE * _SLOWING**step / number * climb)[kept]
    return loudest


@dataclass(frozen=True, eq=False)
class Wedge(AddedTerm):
    """1 on the far side of both planes and 0 elsewhere, as one more term of a model."""

    encoding: Encoding
    planes: Array  # a line for each: the slopes, and then the constant
    name: str

    def columns(self, contexts: Covariates) -> Matrix:
        depth = self.encoding.apply(lambda z: (self.planes @ z).min(axis=0), contexts)
        return (depth[None] > 0).astype(float)

    def words(self, contexts: Covariates) -> str:
        return self.name


def find_wedge(
    contexts: Covariates, happened: BoolArray, chance: FloatArray, name: str, *, slab: bool = False
) -> Wedge | None:
    """The emptiest wedge, or only `slab`, if it is emptier than a right model would leave any."""
    encoding = Encoding.of(contexts)
    inputs = len(encoding.kept)
    if inputs > _MOST_INPUTS:
        return None
    rows, logit = balanced(happened, chance, _MOST_ROWS)
    contexts, happened = take_covariates(contexts, rows), happened[rows]
    found = [*_slab_seen(replace(encoding, bent=False), contexts, happened, logit, name)]
    found += () if slab else _wedges_seen(encoding, contexts, happened, logit, name)
    return max(found, key=lambda each: each[0], default=(0, None))[1]


def _wedges_seen(
    encoding: Encoding, contexts: Covariates, happened: BoolArray, logit: FloatArray, name: str
) -> Iterator[tuple[float, Wedge]]:
    """The half-spaces and wedges that are clear, each with the gain that it has to spare."""
    z, (middle, worth) = encoding(contexts), emptiness(happened, logit)
    sphere = _sphere(z)
    white, lack = sphere @ z, (middle - happened).astype(z.dtype)
    # A half-space has half of a wedge's parameters, so it needs less gain to be clear.
    for starts, per_input in (_half_spaces, _HALF_SPACE_GAIN), (_wedges, _WEDGE_GAIN):
        planes = _climb(white, lack, starts(white, lack)) @ sphere
        depths = (planes @ z).min(axis=0)
        # Each is then widened or narrowed, to hold the deepest rows that gain most.
        order = np.argsort(-depths, axis=1)
        gains = worth[order].cumsum(axis=1)[:, :-1]
        clear = _CLEAR_GAIN + per_input * (len(z) - 1)
        best = np.argsort(-gains.max(axis=1))[:_MEASURED]
        ends = gains[best].argmax(axis=1) + np.array([[0], [1]])
        edges = depths[best, order[best, ends]].mean(axis=0)
        found = gains_of_holes(z, happened, logit, depths[best] > edges[:, None])
        for each, edge, gain in zip(best, edges, found, strict=True):
            if gain > clear:
                planes[:, each, -1] -= edge
                yield gain - clear, Wedge(encoding, planes[:, each], name)


def _slab_seen(
    encoding: Encoding, contexts: Covariates, happened: BoolArray, logit: FloatArray, name: str
) -> Iterator[tuple[float, Wedge]]:
    """Likewise for a slab, which is too thin to be followed round a bend in the scores."""
    z, (middle, worth) = encoding(contexts), emptiness(happened, logit)
    sphere = _sphere(z)
    white, clear = sphere @ z, _CLEAR_SLAB + _SLAB_GAIN * (len(z) - 1)
    plane = emptiest_slab(white, (middle - happened).astype(z.dtype), worth)
    if (gain := gains_of_holes(z, happened, logit, np.abs(plane[None] @ white) < 1)[0]) > clear:
        sides = np.array([plane, -plane]) @ sphere
        sides[:, -1] += 1
        yield gain - clear, Wedge(encoding, sides, name)


def _sphere(z: Array) -> Array:
    """The sphering of all lines but the last, which is all ones."""
    sphere = np.eye(len(z), dtype=z.dtype)
    sphere[:-1, :-1] = _sphering(z[:-1])
    return sphere


def emptiness(happened: BoolArray, logit: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each row's chance, and the log likelihood that it would gain from lying in a hole.

    The model's slopes have already bent towards any hole, so they are trusted by half.
    """
    middle = special.expit((logit + special.logit(happened.mean())) / 2)
    emptied = log_likelihoods(happened, middle / HOLE_RARER)
    return middle, emptied - log_likelihoods(happened, middle)


def gains_of_holes(
    z: Array, happened: BoolArray, logit: FloatArray, holes: BoolArray
) -> FloatArray:
    """The log likelihood that the model would gain from each line's hole, once refitted around it.

    The refit is one Newton step in the model's scale and slopes.
    """
    x, chance = np.vstack((z, logit)), special.expit(logit)

    def refitted(kept: BoolArray | bool) -> float:
        score, variances = x @ (kept * (happened - chance)), kept * chance * (1 - chance)
        return score @ np.linalg.solve((x * variances) @ x.T + np.eye(len(x)), score) / 2

    emptied = log_likelihoods(happened, emptiness(happened, logit)[0] / HOLE_RARER)
    inside = holes @ (emptied - log_likelihoods(happened, chance))
    return inside + [refitted(~hole) for hole in holes] - refitted(True)


def log_likelihoods(happened: BoolArray, chance: FloatArray) -> FloatArray:
    return np.log(np.where(happened, chance, 1 - chance))


def _half_spaces(z: Array, lack: Array) -> Array:
    """Single planes, far out along the lack's slope, and either way along its steepest curve."""
    slope, valley = z[:-1] @ lack, np.linalg.eigh((z[:-1] * lack) @ z[:-1].T)[1][:, -1]
    normals = np.array([slope / (np.linalg.norm(slope) or 1), valley, -valley]).repeat(2, axis=0)
    return np.column_stack([normals, [-0.7, -1.4] * 3]).astype(z.dtype)[None]


def _wedges(z: Array, lack: Array) -> Array:
    """Random wedges, and two along the directions in which the lack curves most."""
    planes = random_slopes(z, (2, _STARTS), np.random.default_rng(zlib.crc32(b"wedges")))
    planes /= np.linalg.norm(planes[..., :-1], axis=-1, keepdims=True)
    planes[..., -1] = -0.3
    axes = np.linalg.eigh((z[:-1] * lack) @ z[:-1].T)[1].T
    ridge, valley = axes[0], axes[-1]
    saddle = np.array([valley + ridge, valley - ridge]) / np.sqrt(2)
    planes[:, -2, :-1], planes[:, -1, :-1] = saddle, -saddle
    return planes


def _climb(z: Array, lack: Array, planes: Array) -> Array:
    """Planes, or pairs, that hold a large lack, by gradient ascent on edges that grow sharper."""
    velocity = np.zeros_like(planes)
    for step in range(_STEPS):
        done = step / _STEPS
        # Twice the share of a row on the far side of each plane. In place, which halves the time.
        sides = (-2 * 6**done * planes).reshape(-1, len(z)) @ z
        np.exp(sides.clip(-20, 20, out=sides), out=sides)
        sides += 1
        sides = np.divide(2, sides, out=sides).reshape(*planes.shape[:2], -1)
        # A blurred edge takes in events that a sharp one will not, so at first they cost less.
        held = sides.prod(axis=0)
        held *= np.where(lack < 0, (1 + 1.5 * done) * lack, lack)
        np.subtract(2, sides, out=sides)
        sides *= held
        gradient = (sides.reshape(-1, len(lack)) @ z.T).reshape(planes.shape)
        normals = planes[..., :-1]
        gradient[..., :-1] -= normals * np.vecdot(gradient[..., :-1], normals)[..., None]
        gradient /= np.linalg.norm(gradient, axis=-1, keepdims=True) + 1e-9
        velocity = 0.6 * velocity + gradient
        planes += 0.25 * 0.08**done * velocity
        planes /= np.linalg.norm(planes[..., :-1], axis=-1, keepdims=True)
        if step in (_STEPS // 3, 2 * _STEPS // 3):
            kept = np.argsort(-held.sum(axis=1))[: len(held) // 2]
            planes, velocity = planes[:, kept], velocity[:, kept]
    return planes
