"""An epoch of the LSTM, beside the same net as a plain padded PyTorch loop. Needs no database."""

import numpy as np
import torch
from torch import nn

from benchmarks import diaries
from benchmarks.common import present, table, timed
from pgmiss.networks import lstm as net
from pgmiss.networks.training import on_threads
from pgmiss.outcome_pipeline import prepare
from pgmiss.predictors.lstm import Lstm
from pgmiss.predictors.target import Target

PADDINGS = ("minimal", "partial", "complete")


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


def plain_epoch(inputs, cases, batch, device):
    """Each batch of subjects is padded to its own longest."""
    sizes = np.diff(cases.inputs.starts).tolist()
    series, labels = (
        torch.tensor(each, dtype=torch.float32, device=device).split(sizes)
        for each in (inputs, cases.labels)
    )
    model = Plain(inputs.shape[1]).to(device)
    optimiser = torch.optim.Adam(model.parameters())

    def epoch():
        for picks in torch.randperm(len(sizes)).split(batch):
            x = nn.utils.rnn.pad_sequence([series[at] for at in picks])
            y = nn.utils.rnn.pad_sequence([labels[at] for at in picks], padding_value=-1)
            loss = nn.functional.binary_cross_entropy_with_logits(model(x)[y >= 0], y[y >= 0])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.item()

    return timed(epoch)[0]


def our_epoch(cases, **options):
    """The seconds of one epoch on one thread, and the net's inputs."""
    model, everything = Lstm(0, **options), np.ones(len(cases), bool)
    model.fit_inputs(cases, everything)
    inputs, random = model.inputs(cases), np.random.default_rng(0)
    lesson = net.Lesson(inputs, cases.labels, cases.weights, 2, torch.device(model.device))
    counted = ~np.isnan(cases.labels)
    trainer, steps = lesson.trainer(
        model.stream(cases, counted, random), counted, np.zeros(1), random
    )
    trainer.advance(2)
    # Reading the weights waits for a GPU.
    [(seconds, _)] = on_threads(timed, [lambda: (trainer.advance(steps), trainer.weights())])
    return seconds, inputs


def main():
    target = Target("condition", "6", dated=True)
    cases = prepare(diaries.as_panel(diaries.paper_cohort()), target, "lstm", {}).table.cases
    print(f"{len(cases):,} entries; the longest subject has {np.diff(cases.inputs.starts).max()}.")
    rows = []
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        ours, inputs = our_epoch(cases, device=device)
        for batch in (64, 673):
            theirs = plain_epoch(inputs, cases, batch, device)
            rows.append(
                {
                    "Device": device,
                    "Epoch, s": ours,
                    "Plain loop's batch": batch,
                    "Its epoch, s": theirs,
                    "Times faster": theirs / ours,
                }
            )
    table(rows)
    sets = {"made-up cohort": cases}
    for title, path, read, target in (
        ("SoccerMon", diaries.SOCCER, diaries.soccer, Target("readiness", "7")),
        ("COVID diary", diaries.COVID, diaries.covid, Target("Q3", "2")),
    ):
        if present(path):
            sets[title] = prepare(diaries.as_panel(read()), target, "lstm", {}).table.cases
    table(
        {"Seconds an epoch": title}
        | {way: our_epoch(each, padding=way, device="cpu")[0] for way in PADDINGS}
        for title, each in sets.items()
    )
