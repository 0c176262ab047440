"""Training the GRUs together, beside a loop of nn.GRU; on the CPU, and on a GPU if there is one.

It needs no database and no data.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np
import torch
from torch import nn

import pgmiss
from benchmarks.common import cohort, hide, table, timed
from pgmiss.kernels.windows import FIELDS
from pgmiss.networks import grus
from pgmiss.networks.training import Trainer, in_batches

_VARIABLES, _BATCH, _STEPS = 12, 128, 200
DEVICES = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)


def together(data, hidden):
    random = np.random.default_rng(0)
    starts = [grus.initial(1, hidden, random) for _ in range(_VARIABLES)]
    weights = {name: np.stack([each[name] for each in starts]) for name in starts[0]}
    Trainer(weights, grus.loss(None), data, 0.01).advance(_STEPS)


def one_by_one(data, hidden):
    """The same networks, batches and loss, as torch's documentation would have them written."""
    for at in range(_VARIABLES):
        steps = data[0][:, :, at, :2].transpose(-1, -2).contiguous()
        context, level, targets, known = (
            each[:, at].flatten(1, -2).transpose(1, 2).contiguous() for each in data[1:]
        )
        width = context.shape[-1]
        parts = [nn.Linear(width, hidden), nn.GRU(2, hidden), nn.Linear(hidden + width, 3)]
        first, gru, output = model = nn.ModuleList(parts).to(steps.device)
        optimiser = torch.optim.Adam(model.parameters(), 0.01, fused=True)
        for step in range(_STEPS):
            batch = step % len(steps)
            state = gru(steps[batch], torch.tanh(first(context[batch]))[None])[1][0]
            guesses = level[batch] + output(torch.cat([state, context[batch]], 1))
            loss = ((guesses - targets[batch]).square() * known[batch]).sum() / known[batch].sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


def batching(device, hidden):
    torch.manual_seed(0)
    windows, targets = (torch.rand(_VARIABLES, n, 1, 4096).to(device) for n in (FIELDS, 3))
    data = [in_batches(each, _BATCH) for each in grus.examples(windows, targets)]

    def seconds(train, threads):
        torch.set_num_threads(threads)
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        return timed(lambda: (train(data, hidden), wait()), 3)[0]

    # pgmiss gives each bank of GRUs one thread. The loop gets whichever suits it.
    ours = seconds(together, 1)
    loop = min(seconds(one_by_one, threads) for threads in ((1, 2) if device == "cpu" else (1,)))
    return {
        "Device": device,
        "Hidden": hidden,
        "Together, s": ours,
        "Loop of `nn.GRU`, s": loop,
        "Times faster": loop / ours,
    }


def in_new_process(function, subjects, device):
    """As a job is run, so that starting a GPU is part of the time. Loading Numba's code is not."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(function, 10, "cpu").result()
        return pool.submit(function, subjects, device).result()


def whole(subjects, device):
    truth, categorical = cohort(subjects, 20)
    holed = hide(truth, 0.2)
    options = {"method": "multimodal_gru", "options": {"device": device}}
    imputer = pgmiss.Imputer("id", "day", categorical=categorical, **options)
    fitting = timed(partial(imputer.fit, holed))[0]
    filling, filled = timed(partial(imputer.transform, holed))
    error = ((filled - truth) / truth.std()).drop(columns=categorical).where(holed.isna())
    return {
        "Rows": len(truth),
        "Device": device,
        "Fit, s": fitting,
        "Fill (CPU), s": filling,
        "RMSE": float(np.sqrt(np.nanmean(error**2))),
    }


def main():
    table(batching(device, hidden) for device in DEVICES for hidden in (8, 32))
    table(in_new_process(whole, *each) for each in product((500, 5000, 50_000), DEVICES))
