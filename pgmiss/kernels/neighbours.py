"""Exact K nearest neighbours, for numbers and categories.

Donors are sorted into the leaves of a k-d tree, one SIMD tile a leaf. Queries that fall in one
leaf search together: one vector test tells which of them could gain from a leaf, and only those
scan it. Memory is linear in rows. A query's answer, ties included, depends on the donors alone:
not on the other queries, nor on the threads.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from pgmiss.core.panel import Singles
from pgmiss.kernels import simd
from pgmiss.kernels.runtime import kernel, parallel_map, subroutine, thread_count
from pgmiss.kernels.simd import LANES, SORTED_LANES, add_square, below, load, splat, subtract

Rows = NDArray[np.int32]

# A candidate is one int64, the distance's bits above the donor's row, so that it sorts by distance.
_NO_DONOR = (0x7F800000 << 32) | 0xFFFFFFFF


class Index(NamedTuple):
    """Donors, ready to search."""

    tiles: Singles  # (leaves, axes + 1, LANES); the last row holds the donors' ranks
    rows: Rows  # (leaves * LANES,) the donor in each lane
    boxes: Singles  # (leaves, 2, axes + 1) each leaf's least and greatest values
    split_axis: Rows  # (leaves,) for the split just before each leaf
    split_value: Singles
    steps: Singles  # (categories,) the distance between two levels, for each of the last axes


def build_index(
    donors: Singles, steps: Singles | None = None, ranks: Singles | None = None
) -> Index:
    """Index `donors` (rows, axes).

    The last `len(steps)` axes are categories: they hold codes at least `steps[d]` apart, and add
    `steps[d] ** 2` to the distance where they differ. `ranks` are whole numbers; see `search`.
    """
    steps = np.zeros(0, np.float32) if steps is None else steps
    ranks = np.zeros(len(donors), np.float32) if ranks is None else ranks
    leaves, axes = -(-len(donors) // LANES), donors.shape[1]
    # Spare lanes have an infinite rank, which no query accepts.
    tiles = np.full((leaves, axes + 1, LANES), np.inf, np.float32)
    boxes = np.full((leaves, 2, axes + 1), [[np.inf], [-np.inf]], np.float32)
    splits = np.zeros(leaves, np.int32), np.zeros(leaves, np.float32)
    index = Index(tiles, np.arange(leaves * LANES, dtype=np.int32), boxes, *splits, steps)
    _build(index, np.ascontiguousarray(donors), ranks)
    return index


def search(
    index: Index,
    queries: Singles,
    k: int,
    *,
    skip: Rows | None = None,
    ranks: Singles | None = None,
) -> tuple[Rows, Singles]:
    """Each query's `k` nearest donors and their squared distances, nearest first.

    Query i never gets donor `skip[i]`, nor a donor whose rank is above `ranks[i]`. Where fewer
    than `k` are left, the rest are -1 at an infinite distance.
    """
    queries = np.ascontiguousarray(queries)
    count = len(queries)
    skip = np.full(count, -1, np.int32) if skip is None else skip
    limits = np.full(count, np.inf, np.float32) if ranks is None else ranks + np.float32(0.5)
    found, distances = np.empty((count, k), np.int32), np.empty((count, k), np.float32)
    order, blocks = _group_by_leaf(index, queries)
    parts = min(len(blocks), 2 * thread_count())

    def run(part: int) -> None:
        mine = np.ascontiguousarray(blocks[part::parts])
        _search_blocks(index, queries, skip, limits, order, mine, found, distances.view(np.int32))

    parallel_map(run, range(parts))
    return found, distances


@subroutine
def _widest_axis(donors: Singles, rows: Rows, steps: Singles) -> int:
    """The axis on which a sample of pairs of these donors differ most."""
    numbers, half = donors.shape[1] - len(steps), len(rows) // 2
    widest, most_spread = 0, np.float32(0)
    for axis in range(donors.shape[1]):
        reach = steps[axis - numbers] if axis >= numbers else np.float32(np.inf)
        spread = np.float32(0)
        for at in range(0, half, 1 + half // LANES):
            spread += min(abs(donors[rows[at], axis] - donors[rows[at + half], axis]), reach) ** 2
        if spread > most_spread:
            widest, most_spread = axis, spread
    return widest


@subroutine
def _partition(keys: Singles, rows: Rows, nth: int) -> None:
    """Hoare's selection: reorder both arrays so that `keys[nth]` is in its sorted place."""
    first, last = 0, len(keys) - 1
    while first < last:
        pivot, left, right = keys[nth], first, last
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                rows[left], rows[right] = rows[right], rows[left]
                left, right = left + 1, right - 1
        if right < nth:
            first = left
        if nth < left:
            last = right


@kernel
def _build(index: Index, donors: Singles, ranks: Singles) -> None:
    """Fill in `index`, by splitting the donors at the median of their widest axis."""
    tiles, rows, boxes, split_axis, split_value, steps = index
    count, axes = donors.shape
    keys = np.zeros(count, np.float32)
    pending = [(0, len(tiles))]
    while pending:
        first, end = pending.pop()
        if end - first < 2:
            continue
        middle, stop = (first + end) // 2, min(end * LANES, count)
        axis = _widest_axis(donors, rows[first * LANES : stop], steps)
        for at in range(first * LANES, stop):
            keys[at] = donors[rows[at], axis]
        _partition(keys[first * LANES : stop], rows[first * LANES : stop], (middle - first) * LANES)
        split_axis[middle], split_value[middle] = axis, keys[middle * LANES]
        pending.append((first, middle))
        pending.append((middle, end))

    for at in range(count):
        leaf = at // LANES
        for axis in range(axes + 1):
            value = donors[rows[at], axis] if axis < axes else ranks[rows[at]]
            tiles[leaf, axis, at % LANES] = value
            boxes[leaf, 0, axis] = min(boxes[leaf, 0, axis], value)
            boxes[leaf, 1, axis] = max(boxes[leaf, 1, axis], value)


@kernel
def _group_by_leaf(index: Index, queries: Singles) -> tuple[Rows, Rows]:
    """The queries in leaf order, and (leaf, start, stop) for each block of at most LANES."""
    leaves = len(index.tiles)
    homes, ends = np.empty(len(queries), np.int32), np.zeros(leaves + 2, np.int32)
    for query in range(len(queries)):
        first, end = 0, leaves
        while end - first > 1:
            middle = (first + end) // 2
            left = queries[query, index.split_axis[middle]] < index.split_value[middle]
            first, end = (first, middle) if left else (middle, end)
        homes[query] = first
        ends[first + 2] += 1
    for leaf in range(leaves + 1):
        ends[leaf + 1] += ends[leaf]
    order = np.empty(len(queries), np.int32)
    for query in range(len(queries)):
        order[ends[homes[query] + 1]] = query
        ends[homes[query] + 1] += 1
    blocks, count = np.empty((leaves + 1 + len(queries) // LANES, 3), np.int32), 0
    for leaf in range(leaves + 1):
        for start in range(ends[leaf], ends[leaf + 1], LANES):
            blocks[count, 0], blocks[count, 1] = leaf, start
            blocks[count, 2] = min(start + LANES, ends[leaf + 1])
            count += 1
    return order, blocks[:count]


@kernel
def _search_blocks(
    index: Index,
    queries: Singles,
    skip: Rows,
    limits: Singles,
    order: Rows,
    blocks: Rows,
    found: Rows,
    distance_bits: Rows,
) -> None:
    # One function, because a call that passes arrays costs as much as scanning a leaf.
    tiles, rows, boxes, _, _, steps = index
    leaves, axes, k = len(tiles), queries.shape[1], found.shape[1]
    numbers = axes - len(steps)
    padded = (k + SORTED_LANES - 1) // SORTED_LANES * SORTED_LANES
    best = np.zeros((LANES, padded + 1), np.int64)  # column 0 stays below every candidate
    block = np.zeros((axes + 1, LANES), np.float32)
    worst, scanned = np.zeros(LANES, np.float32), np.zeros(LANES, np.float32)
    worst_bits, scanned_bits = worst.view(np.int32), scanned.view(np.int32)

    for number in range(len(blocks)):
        home, start, stop = blocks[number, 0], blocks[number, 1], blocks[number, 2]
        best[:, 1:] = _NO_DONOR
        worst[:] = 0
        for lane in range(stop - start):
            worst[lane] = np.inf
            block[axes, lane] = limits[order[start + lane]]
            for axis in range(axes):
                block[axis, lane] = queries[order[start + lane], axis]

        # Outward from the home leaf, so that `worst` tightens early.
        for step in range(1, 2 * leaves):
            leaf = home + (step // 2 if step % 2 else -(step // 2))
            if leaf < 0 or leaf >= leaves:
                continue
            bound: Any = splat(0)
            for axis in range(axes):
                at = load(block, axis * LANES)
                low, high = splat(boxes[leaf, 0, axis]), splat(boxes[leaf, 1, axis])
                gap = subtract(at, simd.clip(at, low, high))
                if axis >= numbers:
                    reach = steps[axis - numbers]
                    gap = simd.clip(gap, splat(-reach), splat(reach))
                bound = add_square(bound, gap)
            reachable = below(bound, load(worst, 0))
            reachable &= below(splat(boxes[leaf, 0, axes]), load(block, axes * LANES))

            tile = leaf * (axes + 1) * LANES
            while reachable:
                lane = trailing_zeros(reachable)
                reachable &= reachable - 1
                total: Any = splat(0)
                for axis in range(numbers):
                    gap = subtract(load(tiles, tile + axis * LANES), splat(block[axis, lane]))
                    total = add_square(total, gap)
                for axis in range(numbers, axes):
                    gap = subtract(load(tiles, tile + axis * LANES), splat(block[axis, lane]))
                    reach = steps[axis - numbers]
                    total = add_square(total, simd.clip(gap, splat(-reach), splat(reach)))
                nearer = below(total, splat(worst[lane]))
                if not nearer:
                    continue
                nearer &= below(load(tiles, tile + axes * LANES), splat(block[axes, lane]))
                simd.store(scanned, 0, total)
                skipped = skip[order[start + lane]]
                while nearer:
                    position = trailing_zeros(nearer)
                    nearer &= nearer - 1
                    row = rows[leaf * LANES + position]
                    if row != skipped:
                        key = (np.int64(scanned_bits[position]) << 32) | row
                        for offset in range(padded - SORTED_LANES, -1, -SORTED_LANES):
                            simd.insert_sorted(best, lane * (padded + 1) + 1 + offset, key)
                worst_bits[lane] = best[lane, k] >> 32

        for lane in range(stop - start):
            for place in range(k):
                found[order[start + lane], place] = np.int32(best[lane, place + 1])
                distance_bits[order[start + lane], place] = best[lane, place + 1] >> 32
