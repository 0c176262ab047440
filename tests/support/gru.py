"""Data and small networks for the tests of multimodal_gru, on the CPU and on a GPU."""

import numpy as np
import pandas as pd
import torch

import pgmiss
from pgmiss.kernels import windows as kernel
from pgmiss.networks import grus
from pgmiss.networks.training import Trainer, in_batches

GRU = "multimodal_gru"


def diary(subjects=30, days=90, seed=0):
    """`slow` drifts about each subject's own level, and `twin` shares `fast`'s noise."""
    random, shape = np.random.default_rng(seed), (subjects, days)
    drift, noise = random.normal(size=shape), random.normal(size=shape)
    for day in range(1, days):
        drift[:, day] = 0.9 * drift[:, day - 1] + 0.436 * drift[:, day]
    columns = {
        "id": np.repeat(np.arange(subjects), days),
        "day": np.tile(np.arange(days), subjects),
        "slow": 50 + 3 * random.normal(size=(subjects, 1)) + drift,
        "fast": noise,
        "twin": noise + 0.3 * random.normal(size=shape),
    }
    return pd.DataFrame({name: each.ravel() for name, each in columns.items()})


def error(truth, name, hidden, method=GRU, **options):
    holed = truth.assign(**{name: truth[name].mask(hidden)})
    filled = pgmiss.impute(holed, subject="id", time="day", method=method, **options)
    return np.sqrt(((filled[name] - truth[name])[hidden] ** 2).mean())


def some(frame, share=0.2):
    return np.random.default_rng(1).random(len(frame)) < share


def started(count, channels=2, hidden=5):
    starts = [grus.initial(channels, hidden, np.random.default_rng(at)) for at in range(count)]
    return {name: np.stack([each[name] for each in starts]) for name in starts[0]}


def trained(which, device="cpu", steps=400):
    """GRU 0 has something to learn, with half of its targets missing. GRU 1 has only noise."""
    torch.manual_seed(0)
    windows, targets = torch.rand(2, kernel.FIELDS, 2, 1024), 3 * torch.randn(2, 3, 2, 1024)
    targets += windows[:, None, kernel.RECENT]
    targets[0] = torch.where(targets[0] > 0, 2 * windows[0, :3], torch.nan)
    data = grus.examples(windows[which].to(device), targets[which].to(device))
    weights = {name: each[which] for name, each in started(2).items()}
    batches = [in_batches(each[..., :512], 128) for each in data]
    return Trainer(weights, grus.loss(None), batches, 0.01).run([d[..., 512:] for d in data], steps)
