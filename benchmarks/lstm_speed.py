"""An epoch of the LSTM, beside the same net as a plain padded PyTorch loop. Needs no database."""

from functools import partial
from itertools import pairwise, product, starmap

import numpy as np
import torch
from torch import nn

import pgmiss
from benchmarks import diaries
from benchmarks.common import present, table, timed
from benchmarks.gru_speed import DEVICES, in_new_process
from pgmiss.networks import lstm as net
from pgmiss.networks.training import WARM_UP_STEPS, on_threads
from pgmiss.prediction.predictors.lstm import Lstm
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare

PADDINGS = ("minimal", "partial", "complete")
TARGET = Target("condition", "6", dated=True)


class Plain(nn.Module):
    """`nn.LSTM` has no recurrent dropout, so the steps are a loop."""

    def __init__(self, features):
        super().__init__()
        sizes = zip((features, *net.SIZES), net.SIZES, strict=False)
        self.layers = nn.ModuleList(nn.Linear(below + size, 4 * size) for below, size in sizes)
        self.head = nn.Linear(net.SIZES[-1], 1)

    def forward(self, x):
        for layer in self.layers:
            hidden = cell = x.new_zeros(x.shape[1], layer.out_features // 4)
            outputs = []
            for step in x:
                i, f, o, g = layer(torch.cat([step, hidden], dim=1)).chunk(4, dim=1)
                update = nn.functional.dropout(g.tanh(), net.RECURRENT_DROPOUT)
                cell = f.sigmoid() * cell + i.sigmoid() * update
                hidden = o.sigmoid() * cell.tanh()
                outputs.append(hidden)
            x = nn.functional.dropout(torch.stack(outputs), net.DROPOUT)
        return self.head(x)[..., 0]


class Stock(nn.Module):
    """Another net, with no recurrent dropout, which can be torch's own fused layers."""

    def __init__(self, features):
        super().__init__()
        self.layers = nn.ModuleList(starmap(nn.LSTM, pairwise((features, *net.SIZES))))
        self.head = nn.Linear(net.SIZES[-1], 1)

    def forward(self, x):
        for layer in self.layers:
            x = nn.functional.dropout(layer(x)[0], net.DROPOUT)
        return self.head(x)[..., 0]


def plain_epoch(kind, inputs, entries, batch, device):
    """Each batch of subjects is padded to its own longest."""
    sizes = np.diff(entries.inputs.starts).tolist()
    series, labels = (
        torch.tensor(each, dtype=torch.float32, device=device).split(sizes)
        for each in (inputs, entries.labels)
    )
    model = kind(inputs.shape[1]).to(device)
    optimiser = torch.optim.Adam(model.parameters())

    def learn(batches):
        for picks in batches:
            x = nn.utils.rnn.pad_sequence([series[at] for at in picks])
            y = nn.utils.rnn.pad_sequence([labels[at] for at in picks], padding_value=-1)
            loss = nn.functional.binary_cross_entropy_with_logits(model(x)[y >= 0], y[y >= 0])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.item()

    batches = torch.randperm(len(sizes), generator=torch.manual_seed(0)).split(batch)
    learn(batches[:1])  # A GPU loads its kernels.
    return timed(partial(learn, batches))[0]


def our_epoch(entries, **options):
    """The seconds of one epoch on one thread, and the net's inputs."""
    model, everything = Lstm(0, **options), np.ones(len(entries), bool)
    model.fit_inputs(entries, everything)
    inputs, random = model.inputs(entries), np.random.default_rng(0)
    examples = net.TrainingData(
        inputs, entries.labels, entries.weights, "binary", torch.device(model.device)
    )
    counted = entries.labelled
    trainer, steps = examples.trainer(
        model.sequences(entries, counted, random), np.zeros(1), random
    )
    trainer.advance(WARM_UP_STEPS + 1)
    # Reading the weights waits for a GPU.
    trainer.weights()
    [(seconds, _)] = on_threads(timed, [lambda: (trainer.advance(steps), trainer.weights())])
    return seconds, inputs


def epochs(entries, device):
    ours, inputs = our_epoch(entries, device=device)
    for (title, kind), batch in product({"same net": Plain, "`nn.LSTM`": Stock}.items(), (64, 673)):
        theirs = plain_epoch(kind, inputs, entries, batch, device)
        yield {
            "Device": device,
            "Epoch, s": ours,
            "Loop": title,
            "Its batch": batch,
            "Its epoch, s": theirs,
            "Times faster": theirs / ours,
        }


def with_folds(subjects, device):
    frame = pgmiss.make_surveys(subjects, 65, entries=74, missing=0.7)
    panel = diaries.as_panel(frame.rename(columns={"athlete": "id"}))
    seconds, trained = timed(partial(train, prepare(panel, TARGET, "lstm", {"device": device})))
    areas = {(s.method, s.validation): s.value for s in trained.scores if s.metric == "auroc"}
    return {
        "Entries": len(frame),
        "Device": device,
        "Train, s": seconds,
        "AUROC": areas["lstm", "unseen subjects"],
    }


def main():
    entries = prepare(diaries.as_panel(diaries.paper_cohort()), TARGET, "lstm", {}).table.entries
    print(
        f"{len(entries):,} entries; the longest subject has {np.diff(entries.inputs.starts).max()}."
    )
    table(row for device in DEVICES for row in epochs(entries, device))
    table(in_new_process(with_folds, *each) for each in product((60, 600, 5970), DEVICES))
    sets = {"made-up cohort": entries}
    for title, path, read, target in (
        ("SoccerMon", diaries.SOCCER, diaries.soccer, Target("readiness", "7")),
        ("COVID diary", diaries.COVID, diaries.covid, Target("Q3", "2")),
    ):
        if present(path):
            sets[title] = prepare(diaries.as_panel(read()), target, "lstm", {}).table.entries
    table(
        {"Seconds an epoch": title}
        | {way: our_epoch(each, padding=way, device="cpu")[0] for way in PADDINGS}
        for title, each in sets.items()
    )
