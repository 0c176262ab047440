"""One LSTM layer's recurrence and its gradient, with dropout on the cell's candidate update.

Arrays are (steps, units, lanes), and a lane is a run of rows. The gates come in the order input,
forget, output, candidate. `marks` (steps, lanes) says whether a step continues a subject's series,
begins one, or is masked and leaves the state as it is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmiss.kernels.runtime import kernel, subroutine

Reals = NDArray[Any]

CONTINUES, BEGINS, MASKED = 0, 1, 2
_HALF, _ONE, _EDGE = np.float32(0.5), np.float32(1), np.float32(4.97)
_ABOVE = (np.float32(378), np.float32(17325), np.float32(135135))
_BELOW = (np.float32(28), np.float32(3150), np.float32(62370), np.float32(135135))


@subroutine
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, which vectorises. It is within 0.0001."""
    x = min(max(x, -_EDGE), _EDGE)
    square = x * x
    above = ((square + _ABOVE[0]) * square + _ABOVE[1]) * square + _ABOVE[2]
    below = ((_BELOW[0] * square + _BELOW[1]) * square + _BELOW[2]) * square + _BELOW[3]
    return x * above / below


@subroutine
def _copy_lane(source: Reals, target: Reals, lane: int) -> None:
    for unit in range(len(source)):
        target[unit, lane] = source[unit, lane]


@kernel
def _begin(state: Reals, marks: Reals, fresh: Reals) -> None:
    """`fresh` becomes `state`, with zeros where a subject begins."""
    source, target = state.ravel(), fresh.ravel()
    for at in range(len(source)):
        target[at] = source[at]
    for lane in range(len(marks)):
        if marks[lane] == BEGINS:
            fresh[:, lane] = 0


@kernel
def forward(
    inputs: Reals, weight: Reals, kept: Reals, marks: Reals, hidden: Reals, cell: Reals
) -> tuple[Reals, Reals, Reals, Reals, Reals]:
    """Each step's output; then for `backward`, its gates, tanh of its cell, and the state before.

    `inputs` is the layer below times the input weights. `kept` is the candidate's dropout mask.
    `hidden` and `cell` are the state, which is updated in place.
    """
    assert inputs.shape[1] == 4 * len(hidden)
    gates = np.empty_like(inputs)
    outputs, squashed = np.empty_like(kept), np.empty_like(kept)
    hiddens, cells = np.empty_like(kept), np.empty_like(kept)
    size = hidden.size
    for step in range(len(inputs)):
        _begin(hidden, marks[step], hiddens[step])
        _begin(cell, marks[step], cells[step])
        np.dot(weight, hiddens[step], gates[step])
        gate, given = gates[step].ravel(), inputs[step].ravel()
        for at in range(3 * size):
            gate[at] = _HALF + _HALF * _tanh(_HALF * (gate[at] + given[at]))
        i, f, o, g = gate[:size], gate[size:], gate[2 * size :], gate[3 * size :]
        drive, share, old = given[3 * size :], kept[step].ravel(), cells[step].ravel()
        c, h, tanh_c = cell.ravel(), hidden.ravel(), squashed[step].ravel()
        for at in range(size):
            g[at] = _tanh(g[at] + drive[at])
        for at in range(size):
            c[at] = f[at] * old[at] + i[at] * g[at] * share[at]
        for at in range(size):
            tanh_c[at] = _tanh(c[at])
            h[at] = o[at] * tanh_c[at]
        for lane in range(marks.shape[1]):
            if marks[step, lane] == MASKED:
                _copy_lane(hiddens[step], hidden, lane)
                _copy_lane(cells[step], cell, lane)
        output = outputs[step].ravel()
        for at in range(size):
            output[at] = h[at]
    return outputs, gates, squashed, hiddens, cells


@kernel
def backward(
    d_outputs: Reals,
    weight: Reals,
    kept: Reals,
    marks: Reals,
    gates: Reals,
    squashed: Reals,
    cells: Reals,
) -> Reals:
    """The loss's gradient with respect to `inputs`, from `d_outputs`, that for the outputs."""
    d_inputs = np.empty_like(gates)
    d_hidden, d_cell = np.zeros_like(kept[0]), np.zeros_like(kept[0])
    earlier_hidden, earlier_cell = np.empty_like(d_hidden), np.empty_like(d_cell)
    size = d_hidden.size
    for step in range(len(gates) - 1, -1, -1):
        gate, d_gate = gates[step].ravel(), d_inputs[step].ravel()
        i, f, o, g = gate[:size], gate[size:], gate[2 * size :], gate[3 * size :]
        d_f, d_o, d_g = d_gate[size:], d_gate[2 * size :], d_gate[3 * size :]
        share, old, tanh_c = kept[step].ravel(), cells[step].ravel(), squashed[step].ravel()
        h, later, c = d_hidden.ravel(), d_cell.ravel(), earlier_cell.ravel()
        d_output = d_outputs[step].ravel()
        for at in range(size):
            h[at] += d_output[at]
        for at in range(size):
            c[at] = later[at] + h[at] * o[at] * (_ONE - tanh_c[at] * tanh_c[at])
        for at in range(size):
            d_o[at] = h[at] * tanh_c[at] * o[at] * (_ONE - o[at])
        for at in range(size):
            d_gate[at] = c[at] * g[at] * share[at] * i[at] * (_ONE - i[at])
        for at in range(size):
            d_g[at] = c[at] * i[at] * share[at] * (_ONE - g[at] * g[at])
        for at in range(size):
            d_f[at] = c[at] * old[at] * f[at] * (_ONE - f[at])
        for at in range(size):
            c[at] *= f[at]
        np.dot(weight.T, d_inputs[step], earlier_hidden)
        for lane in range(marks.shape[1]):
            if marks[step, lane] == MASKED:
                d_inputs[step, :, lane] = 0
                _copy_lane(d_hidden, earlier_hidden, lane)
                _copy_lane(d_cell, earlier_cell, lane)
        _begin(earlier_hidden, marks[step], d_hidden)
        _begin(earlier_cell, marks[step], d_cell)
    return d_inputs
