// One LSTM layer's recurrence and its gradient on a GPU. kernels/lstm.py has the same for a CPU,
// and describes the arrays. A block is one lane, and a thread is one of its SIZE units.

enum Mark : unsigned char { GOES_ON, BEGINS, MASKED };

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Where this thread's value is, in an array of shape (steps, parts * SIZE, lanes).
__device__ long long place(int step, int part = 0, int parts = 1) {
    return ((1LL * step * parts + part) * SIZE + threadIdx.x) * gridDim.x + blockIdx.x;
}

extern "C" __global__ void forward(
    const float* inputs, const float* weight, const float* kept, const Mark* marks, float* state,
    float* outputs, float* gates, float* squashed, float* hiddens, float* cells, int steps
) {
    __shared__ float all_hidden[SIZE];
    const int unit = threadIdx.x;
    float own[4][SIZE];
    for (int gate = 0; gate < 4; gate++)
        for (int other = 0; other < SIZE; other++)
            own[gate][other] = weight[(gate * SIZE + unit) * SIZE + other];
    float hidden = state[place(0)], cell = state[place(1)];
    for (int step = 0; step < steps; step++) {
        const Mark mark = marks[step * gridDim.x + blockIdx.x];
        const float share = kept[place(step)];
        float sums[4];
        for (int gate = 0; gate < 4; gate++) sums[gate] = inputs[place(step, gate, 4)];
        if (mark == BEGINS) hidden = cell = 0;
        all_hidden[unit] = hiddens[place(step)] = hidden;
        cells[place(step)] = cell;
        __syncthreads();
        for (int other = 0; other < SIZE; other++)
            for (int gate = 0; gate < 4; gate++) sums[gate] += own[gate][other] * all_hidden[other];
        __syncthreads();
        const float i = gates[place(step, 0, 4)] = sigmoid(sums[0]);
        const float f = gates[place(step, 1, 4)] = sigmoid(sums[1]);
        const float o = gates[place(step, 2, 4)] = sigmoid(sums[2]);
        const float g = gates[place(step, 3, 4)] = tanhf(sums[3]);
        const float new_cell = f * cell + i * g * share;
        const float tanh_c = squashed[place(step)] = tanhf(new_cell);
        if (mark != MASKED) hidden = o * tanh_c, cell = new_cell;
        outputs[place(step)] = hidden;
    }
    state[place(0)] = hidden, state[place(1)] = cell;
}

extern "C" __global__ void backward(
    const float* slopes, const float* weight, const float* kept, const Mark* marks,
    const float* gates, const float* squashed, const float* cells, float* by_inputs, int steps
) {
    __shared__ float all_by_gate[4][SIZE];
    const int unit = threadIdx.x;
    float own[4][SIZE];
    for (int gate = 0; gate < 4; gate++)
        for (int other = 0; other < SIZE; other++)
            own[gate][other] = weight[(gate * SIZE + other) * SIZE + unit];
    float by_hidden = 0, by_cell = 0;
    for (int step = steps - 1; step >= 0; step--) {
        const Mark mark = marks[step * gridDim.x + blockIdx.x];
        const float i = gates[place(step, 0, 4)], f = gates[place(step, 1, 4)];
        const float o = gates[place(step, 2, 4)], g = gates[place(step, 3, 4)];
        const float share = kept[place(step)], tanh_c = squashed[place(step)];
        by_hidden += slopes[place(step)];
        const float by_new_cell = by_cell + by_hidden * o * (1 - tanh_c * tanh_c);
        const float by_gate[4] = {
            by_new_cell * g * share * i * (1 - i),
            by_new_cell * cells[place(step)] * f * (1 - f),
            by_hidden * tanh_c * o * (1 - o),
            by_new_cell * i * share * (1 - g * g),
        };
        for (int gate = 0; gate < 4; gate++)
            all_by_gate[gate][unit] = by_inputs[place(step, gate, 4)] =
                mark == MASKED ? 0 : by_gate[gate];
        __syncthreads();
        float sums[4] = {};
        for (int other = 0; other < SIZE; other++)
            for (int gate = 0; gate < 4; gate++)
                sums[gate] += own[gate][other] * all_by_gate[gate][other];
        __syncthreads();
        if (mark != MASKED)
            by_hidden = sums[0] + sums[1] + sums[2] + sums[3], by_cell = by_new_cell * f;
        if (mark == BEGINS) by_hidden = by_cell = 0;
    }
}
