// The recurrence of many GRUs and its gradient on a GPU. `grus.recur` has the same in torch.
// A block is a few examples of one GRU, and a thread is one example's value of one of SIZE units.
// The gates come in the order reset, keep, candidate.

constexpr int MOST_EXAMPLES = 1024 / SIZE;

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Where this thread's value is, in an array of shape (steps, GRUs, parts * SIZE, examples).
__device__ long long place(int step, int part = 0, int parts = 1) {
    const long long row = ((1LL * step * gridDim.y + blockIdx.y) * parts + part) * SIZE + threadIdx.y;
    return (row * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
}

// `inputs` is the gates' share of each step's values. For `backward`, `hiddens` gets the state
// before each step, and `gates` the three gates and then the state's share of the candidate.
extern "C" __global__ void __launch_bounds__(1024) forward(
    const float* inputs, const float* weight, const float* bias, const float* first,
    float* last, float* gates, float* hiddens, int steps
) {
    __shared__ float all_hidden[SIZE][MOST_EXAMPLES];
    const int unit = threadIdx.y, example = threadIdx.x, row = blockIdx.y * 3 * SIZE + unit;
    float hidden = first[place(0)];
    for (int step = 0; step < steps; step++) {
        float given[3], sums[3];
        for (int gate = 0; gate < 3; gate++)
            given[gate] = inputs[place(step, gate, 3)], sums[gate] = bias[row + gate * SIZE];
        all_hidden[unit][example] = hiddens[place(step)] = hidden;
        __syncthreads();
#pragma unroll 8
        for (int other = 0; other < SIZE; other++)
            for (int gate = 0; gate < 3; gate++)
                sums[gate] += weight[(row + gate * SIZE) * SIZE + other] * all_hidden[other][example];
        __syncthreads();
        const float reset = gates[place(step, 0, 4)] = sigmoid(given[0] + sums[0]);
        const float keep = gates[place(step, 1, 4)] = sigmoid(given[1] + sums[1]);
        const float candidate = gates[place(step, 2, 4)] = tanhf(given[2] + reset * sums[2]);
        gates[place(step, 3, 4)] = sums[2];
        hidden = candidate + keep * (hidden - candidate);
    }
    last[place(0)] = hidden;
}

// From the loss's slope by the last state, those by `inputs`, by the state's share of each gate,
// and by the first state.
extern "C" __global__ void __launch_bounds__(1024) backward(
    const float* by_last, const float* weight, const float* gates, const float* hiddens,
    float* by_inputs, float* by_sums, float* by_first, int steps
) {
    __shared__ float all_by_sum[3 * SIZE][MOST_EXAMPLES];
    const int unit = threadIdx.y, example = threadIdx.x;
    float by_hidden = by_last[place(0)];
    for (int step = steps - 1; step >= 0; step--) {
        const float reset = gates[place(step, 0, 4)], keep = gates[place(step, 1, 4)];
        const float candidate = gates[place(step, 2, 4)], remembered = gates[place(step, 3, 4)];
        const float by_candidate = by_hidden * (1 - keep) * (1 - candidate * candidate);
        const float by_gate[3] = {
            by_candidate * remembered * reset * (1 - reset),
            by_hidden * (hiddens[place(step)] - candidate) * keep * (1 - keep),
            by_candidate,
        };
        for (int gate = 0; gate < 3; gate++) {
            by_inputs[place(step, gate, 3)] = by_gate[gate];
            all_by_sum[gate * SIZE + unit][example] = by_sums[place(step, gate, 3)] =
                gate == 2 ? by_gate[gate] * reset : by_gate[gate];
        }
        __syncthreads();
        by_hidden *= keep;
#pragma unroll 8
        for (int row = 0; row < 3 * SIZE; row++)
            by_hidden += weight[(blockIdx.y * 3 * SIZE + row) * SIZE + unit] * all_by_sum[row][example];
        __syncthreads();
    }
    by_first[place(0)] = by_hidden;
}
