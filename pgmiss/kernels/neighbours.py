"""Exact K nearest neighbours, for numbers and categories.

Donors are sorted into the leaves of a k-d tree, one SIMD tile a leaf. Queries that fall in one
leaf search together: one vector test tells which of them could gain from a leaf, and only those
scan it. Memory is linear in rows. A query's answer, ties included, depends on the donors alone:
not on the other queries, nor on the threads.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmiss.kernels.runtime import kernel, parallel_map, thread_count
from pgmiss.kernels.simd import (
    LANES,
    SORTED_LANES,
    add_square,
    below,
    insert_sorted,
    least,
    load,
    lowest_bit,
    most,
    splat,
    store,
    subtract,
)

Points = NDArray[np.float32]
Rows = NDArray[np.int32]

# A candidate is one int64, the distance's bits above the donor's row, so that it sorts by distance.
_NOBODY = (0x7F800000 << 32) | 0xFFFFFFFF


class Index(NamedTuple):
    """Donors, ready to search."""

    tiles: Points  # (leaves, axes + 1, LANES); the last line holds the donors' ranks
    rows: Rows  # (leaves * LANES,) the donor in each lane
    boxes: Points  # (leaves, 2, axes + 1) each leaf's least and greatest values
    split_axis: Rows  # (leaves,) for the split just before each leaf
    split_value: Points
    steps: Points  # (categories,) the distance between two levels, for each of the last axes


def build_index(donors: Points, steps: Points | None = None, ranks: Points | None = None) -> Index:
    """Index `donors` (rows, axes).

    The last `len(steps)` axes are categories: they hold codes at least `steps[d]` apart, and add
    `steps[d] ** 2` to the distance where they differ. `ranks` are whole numbers; see `search`.
    """
    steps = np.zeros(0, np.float32) if steps is None else steps
    ranks = np.zeros(len(donors), np.float32) if ranks is None else ranks
    return Index(*_build(np.ascontiguousarray(donors), steps, ranks), steps)


def search(
    index: Index,
    queries: Points,
    k: int,
    *,
    skip: Rows | None = None,
    ranks: Points | None = None,
) -> tuple[Rows, Points]:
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


@kernel
def _widest_axis(donors: Points, rows: Rows, steps: Points) -> int:
    axes = donors.shape[1]
    spread = np.zeros(axes, np.float32)
    reach = np.full(axes, np.inf, np.float32)
    for category in range(len(steps)):
        reach[axes - len(steps) + category] = steps[category]
    half = len(rows) // 2
    for position in range(0, half, 1 + half // LANES):
        one, other = rows[position], rows[position + half]
        for axis in range(axes):
            spread[axis] += min(abs(donors[one, axis] - donors[other, axis]), reach[axis]) ** 2
    return int(spread.argmax())


@kernel
def _partition(keys: Points, rows: Rows, nth: int) -> None:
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
def _build(
    donors: Points, steps: Points, ranks: Points
) -> tuple[Points, Rows, Points, Rows, Points]:
    count, axes = donors.shape
    leaves = (count + LANES - 1) // LANES
    rows = np.arange(leaves * LANES).astype(np.int32)
    split_axis, split_value = np.zeros(leaves, np.int32), np.zeros(leaves, np.float32)
    keys = np.empty(count, np.float32)
    pending = [(0, leaves)]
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

    # Spare lanes have an infinite rank, which no query accepts.
    tiles = np.full((leaves, axes + 1, LANES), np.inf, np.float32)
    boxes = np.full((leaves, 2, axes + 1), np.inf, np.float32)
    boxes[:, 1] = -np.inf
    for at in range(count):
        leaf = at // LANES
        for axis in range(axes + 1):
            value = donors[rows[at], axis] if axis < axes else ranks[rows[at]]
            tiles[leaf, axis, at % LANES] = value
            boxes[leaf, 0, axis] = min(boxes[leaf, 0, axis], value)
            boxes[leaf, 1, axis] = max(boxes[leaf, 1, axis], value)
    return tiles, rows, boxes, split_axis, split_value


@kernel
def _group_by_leaf(index: Index, queries: Points) -> tuple[Rows, Rows]:
    """The queries in leaf order, and (leaf, start, stop) for each block of at most LANES."""
    leaves = len(index.tiles)
    homes, ends = np.empty(len(queries), np.int32), np.zeros(leaves + 2, np.int64)
    for query in range(len(queries)):
        first, end = 0, leaves
        while end - first > 1:
            middle = (first + end) // 2
            left = queries[query, index.split_axis[middle]] < index.split_value[middle]
            first, end = (first, middle) if left else (middle, end)
        homes[query] = first
        ends[first + 2] += 1
    ends = np.cumsum(ends)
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
    queries: Points,
    skip: Rows,
    limits: Points,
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
    worst, scanned = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    worst_bits, scanned_bits = worst.view(np.int32), scanned.view(np.int32)

    for number in range(len(blocks)):
        home, start, stop = blocks[number, 0], blocks[number, 1], blocks[number, 2]
        best[:, 1:] = _NOBODY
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
                inside = least(most(at, splat(boxes[leaf, 0, axis])), splat(boxes[leaf, 1, axis]))
                gap = subtract(at, inside)
                if axis >= numbers:
                    reach = steps[axis - numbers]
                    gap = least(most(gap, splat(-reach)), splat(reach))
                bound = add_square(bound, gap)
            hopeful = below(bound, load(worst, 0))
            hopeful &= below(splat(boxes[leaf, 0, axes]), load(block, axes * LANES))

            tile = leaf * (axes + 1) * LANES
            while hopeful:
                lane = lowest_bit(hopeful)
                hopeful &= hopeful - 1
                total: Any = splat(0)
                for axis in range(numbers):
                    gap = subtract(load(tiles, tile + axis * LANES), splat(block[axis, lane]))
                    total = add_square(total, gap)
                for axis in range(numbers, axes):
                    gap = subtract(load(tiles, tile + axis * LANES), splat(block[axis, lane]))
                    reach = steps[axis - numbers]
                    total = add_square(total, least(most(gap, splat(-reach)), splat(reach)))
                nearer = below(total, splat(worst[lane]))
                if not nearer:
                    continue
                nearer &= below(load(tiles, tile + axes * LANES), splat(block[axes, lane]))
                store(scanned, 0, total)
                skipped = skip[order[start + lane]]
                while nearer:
                    position = lowest_bit(nearer)
                    nearer &= nearer - 1
                    row = rows[leaf * LANES + position]
                    if row != skipped:
                        key = (np.int64(scanned_bits[position]) << 32) | row
                        for offset in range(padded - SORTED_LANES, -1, -SORTED_LANES):
                            insert_sorted(best, lane * (padded + 1) + 1 + offset, key)
                worst_bits[lane] = best[lane, k] >> 32

        for lane in range(stop - start):
            for place in range(k):
                found[order[start + lane], place] = np.int32(best[lane, place + 1])
                distance_bits[order[start + lane], place] = best[lane, place + 1] >> 32
