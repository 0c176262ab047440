"""The cell updates of med_impute, one variable at a time. See `decay` for the terms."""

from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Mask
from pgmiss.kernels.decay import MIN_WEIGHT, DecayedColumn, sum_ahead, sum_buffer
from pgmiss.kernels.neighbours import Rows
from pgmiss.kernels.runtime import kernel

# A weighted median reads this many of the subject's rows on each side.
MEDIAN_WINDOW = 64


class Graph(NamedTuple):
    """The nearest-neighbour graph, in both directions."""

    slots: Rows  # (rows,) a row's position in `neighbours`; only rows with a gap have one
    neighbours: Rows  # (rows with a gap, K) donors, then -1
    chosen_starts: Rows  # (rows + 1,) where in `chosen_by` each row's part begins
    chosen_by: Rows  # the rows that have this one as a neighbour


@kernel
def link(row_count: int, rows: Rows, neighbours: Rows, reverse: bool) -> Graph:
    """The graph of `rows` and their `neighbours`. Only with `reverse` is `chosen_by` filled in,
    which needs the donors to be rows of the same panel."""
    slots, ends = np.full(row_count, -1, np.int32), np.zeros(row_count + 2, np.int32)
    for slot in range(len(rows)):
        slots[rows[slot]] = slot
    chosen_by = np.empty(neighbours.size if reverse else 0, np.int32)
    if reverse:
        for donor in neighbours.flat:
            if donor >= 0:
                ends[donor + 2] += 1
        for row in range(row_count):
            ends[row + 2] += ends[row + 1]
        for slot in range(len(rows)):
            for place in range(neighbours.shape[1]):
                donor = neighbours[slot, place]
                if donor >= 0:
                    chosen_by[ends[donor + 1]] = rows[slot]
                    ends[donor + 1] += 1
    return Graph(slots, neighbours, ends[:-1], chosen_by)


@kernel
def sweep(
    column: DecayedColumn,
    gaps: Mask,
    weight: Floats,
    alpha: float,
    graph: Graph,
    donors: Floats,
    confidence: Floats,
) -> float:
    """Set each gap in turn to the weighted mean or mode of its neighbours and its subject's rows,
    in place. Returns the total absolute change.

    `weight[j]` is how often the time term counts a pair of a gap's row and row j. In a joint fit,
    `donors` is the column's own values. `confidence` gets the winning level's share of the weight.
    A cell with no weight on it keeps its value.
    """
    values, decay, starts, levels, past = column
    slots, neighbours, chosen_starts, chosen_by = graph
    each = (1 - alpha) / neighbours.shape[1]
    ahead = sum_buffer(starts, levels)
    mass = ahead.shape[1] - 1
    behind, votes, moved = np.zeros(mass + 1), np.zeros(mass + 1), 0.0
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        if not past:
            sum_ahead(column, weight, first, end, ahead)
        for row in range(first, end):
            for channel in range(mass + 1):
                behind[channel] *= decay[row]
            if gaps[row]:
                for channel in range(mass + 1):
                    votes[channel] = alpha * (behind[channel] + ahead[row - first, channel])
                total, count = 0.0, chosen_starts[row + 1] - chosen_starts[row]
                for place in range(neighbours.shape[1]):
                    donor = neighbours[slots[row], place]
                    if donor < 0:
                        break
                    count += 1
                    if levels:
                        votes[int(donors[donor])] += each
                    else:
                        total += donors[donor]
                for edge in range(chosen_starts[row], chosen_starts[row + 1]):
                    if levels:
                        votes[int(donors[chosen_by[edge]])] += each
                    else:
                        total += donors[chosen_by[edge]]
                whole = votes[mass] + each * count
                if whole > MIN_WEIGHT and levels:
                    # A tie keeps the present level, so that the descent cannot cycle.
                    winner = int(values[row])
                    for level in range(levels):
                        if votes[level] > votes[winner]:
                            winner = level
                    moved += winner != values[row]
                    values[row], confidence[row] = winner, votes[winner] / whole
                elif whole > MIN_WEIGHT:
                    value = (votes[0] + each * total) / whole
                    moved += abs(value - values[row])
                    values[row] = value
            channel = int(values[row]) if levels else 0
            behind[channel] += weight[row] * (1 if levels else values[row])
            behind[mass] += weight[row]
    return moved


@kernel
def weighted_medians(
    column: DecayedColumn, gaps: Mask, weight: Floats, alpha: float, graph: Graph, donors: Floats
) -> Floats:
    """The values with each gap at the weighted median of its neighbours and its subject's rows.

    The median is estimated by the mean of the middle half of the weight. With a few heavy rows
    the plain one jumps between them, and has a larger typical error than the mean.
    """
    values, decay, k = column.values, column.decay, graph.neighbours.shape[1]
    pooled, weights = np.zeros(k + 2 * MEDIAN_WINDOW), np.zeros(k + 2 * MEDIAN_WINDOW)
    medians = values.copy()
    for row in range(len(gaps)):
        if not gaps[row]:
            continue
        count = 0
        for donor in graph.neighbours[graph.slots[row]]:
            if donor >= 0 and alpha < 1:
                pooled[count], weights[count] = donors[donor], (1 - alpha) / k
                count += 1
        for side in range(1 if column.past else 2):
            other, share = row, alpha
            for _ in range(MEDIAN_WINDOW):
                other += 1 if side else -1
                if other < 0 or other >= len(values):
                    break
                share *= decay[other if side else other + 1]
                if share == 0:
                    break
                pooled[count], weights[count] = values[other], share * weight[other]
                count += 1
        quarter, passed, total = weights[:count].sum() / 4, 0.0, 0.0
        for at in np.argsort(pooled[:count]):
            inside = min(passed + weights[at], 3 * quarter) - max(passed, quarter)
            total += max(inside, 0.0) * pooled[at]
            passed += weights[at]
        if quarter > MIN_WEIGHT:
            medians[row] = total / (2 * quarter)
    return medians
