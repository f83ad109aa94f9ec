"""Finding a thin slab, at any angle, in which an event all but never happens.

A slab shows only to a search that starts within some twenty degrees of it, and among ten contexts
few starts do. So hundreds start, thick and blurred, under a kernel that is cheap to sum.
Each step thins them and drops the worst.
"""

import zlib

import numpy as np

from pacopp_stats.common.arrays import Array, FloatArray

# So many start for each pair of inputs, up to a limit, and so many are left after the steps.
_STARTS_PER_PAIR, _MOST_STARTS, _LEFT, _STEPS = 20, 700, 8, 30
# The kernel's reach in standard deviations, at the first step and the last. Among few inputs some
# start is near enough for a shorter reach, in which a thin slab is not drowned.
_REACH_PER_INPUT, _WIDEST, _THINNEST = 0.1, 1.0, 0.08
_SHARP_STEPS = 20  # under edges that fit each slab
_CACHED_CELLS = 64_000


def random_slopes(z: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Signed squares of normal draws, so that each leans on a few contexts, as most rules do."""
    draws = rng.normal(size=(*shape, len(z))).astype(z.dtype)
    return draws * np.abs(draws)


def emptiest_slab(z: Array, lack: Array, worth: FloatArray) -> Array:
    """A plane that is ±1 at the slab's edges. `z` is sphered, and its last line is all ones."""
    count = int(np.clip(_STARTS_PER_PAIR * (len(z) - 1) ** 2, _LEFT, _MOST_STARTS))
    # The starts are arbitrary, so they are the same whatever the fit's seed.
    rng = np.random.default_rng(zlib.crc32(b"slabs"))
    planes = _unit(random_slopes(z, (count,), rng))
    planes[:, -1] = rng.uniform(-1, 1, count)
    velocity, widest = np.zeros_like(planes), min(_REACH_PER_INPUT * len(z), _WIDEST)
    for done in np.linspace(0, 1, _STEPS).tolist():
        reach = widest * (_THINNEST / widest) ** done
        # A blurred slab takes in events that a sharp one will not, so at first they cost less.
        held, slope = _kernel_sums(planes / reach, z, np.where(lack < 0, (1 + done) * lack, lack))
        slope[:, :-1] -= planes[:, :-1] * np.vecdot(slope[:, :-1], planes[:, :-1])[:, None]
        velocity = 0.3 * velocity + _direction(slope)
        kept = np.argsort(-held)[: round(count * (_LEFT / count) ** min(done + 0.12, 1))]
        planes, velocity = _unit(planes + 0.45 * reach * velocity)[kept], velocity[kept]
    # A slab that is still askew holds some events, so they cost half until it has been turned.
    planes, _ = _best_runs(planes, z, np.maximum(worth, worth / 2))
    planes, gains = _best_runs(_sharpened(planes, z, worth), z, worth)
    return planes[gains.argmax()]


def _sharpened(planes: Array, z: Array, worth: FloatArray) -> Array:
    """The slabs, turned and widened under ever sharper edges until they fill their holes."""
    velocity, worth = np.zeros_like(planes), worth.astype(z.dtype)
    for done in np.linspace(0, 1, _SHARP_STEPS).tolist():
        along = planes @ z
        edges = np.tanh(2 * 6**done * (1 - np.abs(along))) ** 2 - 1
        velocity = 0.6 * velocity + _direction((edges * np.sign(along) * worth) @ z.T)
        planes = planes + 0.2 * 0.1**done * velocity
    return planes


def _direction(slopes: Array) -> Array:
    return slopes / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-9)


def _unit(planes: Array) -> Array:
    return planes / np.linalg.norm(planes[:, :-1], axis=1, keepdims=True)


def _kernel_sums(planes: Array, z: Array, lack: Array) -> tuple[Array, Array]:
    """The sum of lack·(1 − t²)₊², for each plane's distances t, and the way in which it rises."""
    weighted, step = np.ascontiguousarray((z * lack).T), max(_CACHED_CELLS // len(lack), 1)
    sums, falls = np.empty(len(planes), z.dtype), np.empty_like(planes)
    for some in (slice(first, first + step) for first in range(0, len(planes), step)):
        along = planes[some] @ z
        kernel = np.square(along.clip(-1, 1, out=along))
        np.subtract(1, kernel, out=kernel)
        along *= kernel
        sums[some], falls[some] = kernel @ lack, along @ weighted
    # (1 − t²)² is (1 − t²) less t·t(1 − t²), whose sum the slopes already hold.
    return sums - np.vecdot(planes, falls), -falls


def _best_runs(planes: Array, z: Array, worth: FloatArray) -> tuple[Array, FloatArray]:
    """Along each plane, the slab whose rows are worth most; and that worth."""
    along = planes[:, :-1] @ z[:-1]
    order, each = np.argsort(along, axis=1), np.arange(len(planes))
    along = along[each[:, None], order]
    along = np.hstack([along[:, :1] - 1, along, along[:, -1:] + 1])
    # An edge lies midway between two values, so it cannot part rows that are tied.
    edges, parts = (along[:, 1:] + along[:, :-1]) / 2, np.diff(along, axis=1) > 1e-5
    sums = np.pad(worth[order].cumsum(axis=1), ((0, 0), (1, 0)))
    below = np.where(parts, sums, np.inf)
    gains = np.where(parts, sums, -np.inf)[:, 1:] - np.minimum.accumulate(below, axis=1)[:, :-1]
    last = gains.argmax(axis=1)
    first = np.where(np.arange(below.shape[1]) <= last[:, None], below, np.inf).argmin(axis=1)
    low, high = edges[each, first], edges[each, last + 1]
    slabs = np.column_stack([2 * planes[:, :-1], -(low + high)]) / (high - low)[:, None]
    return slabs, gains.max(axis=1)
