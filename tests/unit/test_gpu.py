"""Training on a GPU. The first half needs none: other devices and threads stand in for it."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pgmiss
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from pgmiss.kernels.lstm import BEGINS, CONTINUES, MASKED
from pgmiss.kernels.runtime import parallel_map
from pgmiss.networks import gpu, lstm, self_test
from pgmiss.networks.lstm_layers import UNITS, layerwise, wavefront
from pgmiss.networks.training import Trainer
from pgmiss.prediction.predictors.lstm import Lstm
from pgmiss.prediction.training_set import prepare
from tests.support.data import KEYS, panel_of
from tests.support.environment import PGMISS
from tests.support.gru import GRU, diary, error, some, trained
from tests.support.predictors import GOOD, area, fitted, surveys

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
# Torch tells the first from plain "cpu", and it works. The second holds no values, so it fails.
SOUND, BROKEN = torch.device("cpu", 0), torch.device("meta")
TRIALS = [self_test.of_grus, self_test.of_lstm]


@pytest.mark.parametrize("steps", [1, 9])
def test_all_layers_at_once_give_the_outputs_state_and_gradients_of_one_at_a_time(steps):
    random, results = np.random.default_rng(0), []
    start = lstm._initial(random, 5, np.zeros(1))
    inputs, slopes = (torch.tensor(random.normal(size=(steps, n, 7))) for n in (5, 16))
    marks = torch.tensor(random.choice([CONTINUES, CONTINUES, BEGINS, MASKED], (steps, 7))).byte()
    kept = torch.tensor((random.random((2, steps, UNITS, 7)) > 0.4) / 0.6)
    first = torch.tensor(random.normal(size=(2, UNITS, 7)))
    for layers in (layerwise, wavefront):
        weights = {
            k: torch.tensor(v).double().requires_grad_()
            for k, v in start.items()
            if "head" not in k
        }
        made = layers(weights, inputs, marks, state := first.clone(), kept)
        results.append([made, state, *torch.autograd.grad(made, list(weights.values()), slopes)])
    for expected, found in zip(*results, strict=True):
        assert_allclose(found.detach(), expected.detach(), atol=1e-5)


@pytest.fixture
def stand_in(monkeypatch):
    """Makes a device the GPU that is found, for data of any size."""
    monkeypatch.setattr("pgmiss.imputation.methods.multimodal_gru._MIN_GPU_CELLS", 0)
    monkeypatch.setattr("pgmiss.prediction.predictors.lstm._FEWEST_GPU_ROWS", 0)
    monkeypatch.setattr(gpu, "_difference", cache(self_test.difference))
    gpu._log_once.cache_clear()
    return lambda device: monkeypatch.setattr(gpu, "_find_gpu", lambda: device)


def where(device):
    return {"where": np.array([str(device)])}


def small_gru(**options):
    return Model.fit(panel_of(diary(4, 20)), GRU, FillPolicy(), {"max_steps": 5} | options)


@pytest.mark.parametrize(
    ("choice", "large", "found", "used"),
    [
        ("auto", True, SOUND, "cuda"),
        ("auto", False, SOUND, "cpu"),
        ("auto", True, None, "cpu"),
        ("cuda", False, SOUND, "cuda"),
        ("cpu", True, BROKEN, "cpu"),
    ],
)
def test_the_device_follows_the_choice_and_the_size(stand_in, choice, large, found, used):
    stand_in(found)
    state = gpu.fit_on(choice, where, self_test.of_grus, large)
    assert gpu.summary(state) == {"device": used}
    assert state["where"] == [str(SOUND) if used == "cuda" else "cpu"]


def test_auto_does_not_even_look_for_a_gpu_on_small_data(monkeypatch):
    monkeypatch.setattr(gpu, "_find_gpu", lambda: pytest.fail("it looked"))
    assert small_gru().summary()["device"] == "cpu"
    assert fitted(surveys(10), "lstm", epochs=1).model.summary()["device"] == "cpu"


@pytest.mark.parametrize(("found", "why"), [(None, "finds no GPU"), (BROKEN, "self-test failed")])
def test_cuda_is_refused_where_it_cannot_be_used(stand_in, found, why):
    stand_in(found)
    with pytest.raises(pgmiss.InputError, match=f"{why}.*Use 'auto' or 'cpu'"):
        small_gru(device="cuda")


@pytest.mark.parametrize("trial", TRIALS)
@pytest.mark.parametrize("wrong", [0.9, np.nan])
def test_a_device_that_trains_differently_is_not_used(stand_in, trial, wrong):
    def faulty(device):
        for net, trainer, held_out in trial(device):
            trainer._rate *= wrong if device == SOUND else 1
            yield net, trainer, held_out

    stand_in(SOUND)
    state = gpu.fit_on("auto", where, faulty, True)
    assert state["where"] == ["cpu"]
    assert "differed from the CPU's" in gpu.summary(state)["gpu_fault"]


def test_after_a_failure_midway_the_cpu_starts_afresh(stand_in, monkeypatch):
    def run(trainer, *given):
        if next(calls) == 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.\nAdvice.")
        return whole(trainer, *given)

    expected, whole, calls = small_gru(device="cpu"), Trainer.run, itertools.count()
    stand_in(SOUND)
    monkeypatch.setattr(Trainer, "run", run)
    model = Model.from_bytes(small_gru().to_bytes())
    fault = "Training failed on the GPU (OutOfMemoryError: CUDA out of memory)."
    assert model.summary() == expected.summary() | {"gpu_fault": fault}
    for name, array in expected.method.state.items():
        assert_array_equal(model.method.state[name], array)


def test_the_lstm_starts_afresh_too_and_its_later_nets_stay_on_the_cpu(stand_in, monkeypatch):
    def advance(trainer, steps):
        if next(calls) == 2:
            raise torch.OutOfMemoryError
        whole(trainer, steps)

    def state():
        model = Lstm(0, missingness="fcs", imputations=2, epochs=2)
        model.fit(table, labelled, ~labelled)
        return model.state

    table = prepare(surveys(10), GOOD, "lstm", {}).table
    labelled = table.entries.labelled
    # The first two calls are the trial's.
    expected, whole, calls = state(), Trainer.advance, itertools.count()
    stand_in(SOUND)
    monkeypatch.setattr(Trainer, "advance", advance)
    found = state()
    assert found.pop("gpu_fault").tobytes().startswith(b"Training failed")
    np.testing.assert_equal(found, expected)


def test_a_gpu_that_was_busy_for_its_trial_is_tried_again(stand_in):
    def trial(device):
        if not next(calls):
            raise torch.OutOfMemoryError
        return self_test.of_grus(device)

    calls = itertools.count()
    stand_in(SOUND)
    used = [gpu.summary(gpu.fit_on("auto", where, trial, True))["device"] for _ in range(2)]
    assert used == ["cpu", "cuda"]


def test_fits_take_turns_and_never_wait_for_the_pool(stand_in, monkeypatch):
    def fit(device):
        inside.append(threading.get_ident())
        time.sleep(0.05)
        alone = parallel_map(lambda _: threading.get_ident(), "ab") == inside * 2
        inside.pop()
        return {"alone": alone}

    def fold(_=None):
        return gpu.fit_on("auto", fit, self_test.of_grus, True)["alone"]

    inside = []
    stand_in(SOUND)
    monkeypatch.setenv("PGMISS_THREADS", "2")
    with ThreadPoolExecutor(1) as users_thread:
        own = users_thread.submit(fold)
        assert [*parallel_map(fold, range(4)), own.result()] == [True] * 5


def test_train_says_why_the_gpu_was_not_used(stand_in, db, visits, caplog):
    stand_in(BROKEN)
    dataset = db.load("clinic", visits, **KEYS, outcome="glucose", horizon="next")
    outcome = dataset.train(GRU, max_steps=1, predictor="lstm", predictor_options={"epochs": 1})
    summaries = dataset.models()["summary"].map(json.loads)
    assert [each["device"] for each in summaries] == ["cpu", "cpu"]
    for each in summaries:
        assert each["gpu_fault"].startswith("The self-test failed on the GPU")
        assert each["gpu_fault"] in outcome.message
        assert caplog.text.count(each["gpu_fault"]) == 1


def test_a_model_from_a_gpu_can_be_replaced_where_there_is_none(stand_in):
    stand_in(SOUND)
    incumbent = small_gru(device="cuda")
    stand_in(None)
    for method, options in ((GRU, {"max_steps": 5, "device": "cpu"}), ("linear", {})):
        assert imputer_training.train(
            panel_of(diary(4, 20)), method, FillPolicy(), options, incumbent
        ).verdict


@needs_gpu
@pytest.mark.parametrize("trial", TRIALS)
def test_a_sound_gpu_passes_its_trial_with_room_to_spare(trial, monkeypatch):
    monkeypatch.setattr(self_test, "_TOLERANCE", self_test._TOLERANCE / 10)
    assert self_test.difference(trial, torch.device("cuda")) is None


@needs_gpu
def test_captured_steps_are_the_cpus():
    on_cpu, on_gpu = (trained([0], each, steps=60)[0] for each in ("cpu", "cuda"))
    for name, weights in on_cpu.items():
        assert_allclose(on_gpu[name], weights, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"variant": "SD", "estimate": "median"},
        {"groups": [["slow", "fast"]], "hidden": 64, "direction": "past"},
    ],
)
def test_the_grus_fill_as_well_as_the_cpus(options):
    truth = diary()
    on_cpu, on_gpu = (
        error(truth, "slow", some(truth), device=each, **options) for each in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.02)


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"padding": "partial"}, {"missingness": "fcs"}])
def test_the_lstms_folds_score_as_the_cpus(options):
    on_cpu, on_gpu = (fitted(surveys(), "lstm", device=each, **options) for each in ("cpu", "cuda"))
    assert on_gpu.model.summary()["device"] == "cuda"
    assert area(on_gpu, "lstm") == pytest.approx(area(on_cpu, "lstm"), abs=0.01)


@needs_gpu
def test_a_seed_gives_one_model_on_any_number_of_threads(monkeypatch):
    saved, config = [], (GRU, FillPolicy(forecast_step=1), {"device": "cuda", "variant": "S"})
    for threads in ("1", "6"):
        monkeypatch.setenv("PGMISS_THREADS", threads)
        models = (
            Model.fit(panel_of(diary()), *config),
            fitted(surveys(), "lstm", device="cuda").model,
        )
        saved.append([each.to_bytes() for each in models])
    assert saved[0] == saved[1]


def in_new_process(code):
    """For what cannot be undone within a process. `code` can use this file's names."""
    prelude = f"import sys; sys.path[:0] = {sys.path!r}; from tests.unit.test_gpu import *\n"
    done = subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_gpu
@pytest.mark.parametrize(
    ("setting", "fast"),
    [("allow_tf32", True), ("fp32_precision", "tf32")],
)
def test_the_programs_own_precision_changes_nothing_and_is_kept(setting, fast):
    in_new_process(f"""
expected = small_gru(device="cuda").to_bytes()
torch.backends.cuda.matmul.{setting} = {fast!r}
with torch.autocast("cuda"):
    assert small_gru(device="cuda").to_bytes() == expected
assert torch.backends.cuda.matmul.{setting} == {fast!r}
""")


@needs_gpu
def test_a_full_gpu_is_skipped_and_later_used_again():
    in_new_process("""
pgmiss.imputation.methods.multimodal_gru._MIN_GPU_CELLS = 0
assert small_gru().summary()["device"] == "cuda"
whole = torch.cuda.get_device_properties(0).total_memory
torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / whole)
assert "out of memory" in small_gru(hidden=256).summary()["gpu_fault"]
torch.cuda.set_per_process_memory_fraction(1.0)
assert small_gru().summary()["device"] == "cuda"
""")


@needs_gpu
def test_an_error_within_a_capture_leaves_the_gpu_usable():
    def fit(device):
        def loss(weights, batch):
            # Reading a value waits for the GPU, which a capture forbids.
            return weights["w"].sum(1) * batch[0].item(), batch[0]

        data = [torch.ones(1, 1, device=device)]
        Trainer({"w": np.ones((1, 1))}, loss, data, 0.1).advance(9)
        return {}

    assert (
        "Training failed"
        in gpu.summary(gpu.fit_on("auto", fit, self_test.of_grus, True))["gpu_fault"]
    )
    assert small_gru(device="cuda").summary()["device"] == "cuda"


@needs_gpu
def test_after_a_fault_that_ends_all_cuda_work_the_cpu_trains():
    in_new_process("""
def fit(device):
    # Torch's own bounds check, after which it refuses every call on the GPU.
    if device.type == "cuda":
        torch.ones(1, device=device)[torch.tensor([5], device=device)].item()
    return {}

assert "Training failed" in gpu.summary(gpu.fit_on("auto", fit, self_test.of_grus, True))["gpu_fault"]
pgmiss.imputation.methods.multimodal_gru._MIN_GPU_CELLS = pgmiss.prediction.predictors.lstm._FEWEST_GPU_ROWS = 0
for model in (small_gru(), fitted(surveys(10), "lstm", epochs=1).model):
    assert model.summary()["device"] == "cpu"
    assert "failed on the GPU" in model.summary()["gpu_fault"]
""")


@pytest.fixture(params=["worker", "dask"])
def worker_options(request):
    if request.param == "worker":
        yield []
        return
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        yield ["--cluster", cluster.scheduler_address]


@needs_gpu
def test_a_workers_models_give_the_same_results_with_no_gpu(db, url, start, worker_options):
    frame = pgmiss.make_surveys(40, 5, entries=30).rename(columns={"athlete": "id", "date": "day"})
    dataset = db.load(
        "diary", frame, **KEYS | {"kind": "surveys"}, outcome="condition", threshold=6
    )
    job = dataset.queue_train(
        GRU, device="cuda", predictor="lstm", predictor_options={"device": "cuda"}
    )
    assert start("--drain", *worker_options).wait() == 0
    assert "Published predictor" in db.wait(job)
    assert [json.loads(each)["device"] for each in dataset.models()["summary"]] == ["cuda", "cuda"]
    before = dataset.imputed(), dataset.predicted()
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PGMISS_DATABASE_URL": url}
    again = [*PGMISS, "rollback", "diary", str(dataset.status()["model_id"])]
    done = subprocess.run(again, env=environment, capture_output=True, text=True)
    assert "of 40 subjects" in done.stdout, done.stderr
    assert f"Predicted for {len(before[1]):,} rows" in done.stdout
    for old, new in zip(before, (dataset.imputed(), dataset.predicted()), strict=True):
        pd.testing.assert_frame_equal(old, new, check_exact=True)
