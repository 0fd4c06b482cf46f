"""What a run does about GPUs, memory, other workers' models, downloads and progress."""

import re

import pytest
import torch

from harness import Model
from harness.contracts.trial import Trial
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.utils import progress
from harness.utils.hardware import full_precision
from simulated_cuda import simulated_cuda
from support import THREAT, blobs, training_data

MAIN_ROWS = [
    *("{kind: matched_vote}", "{kind: spectral_vote, k: 9}", "{kind: smoothed_ridge}"),
    *("{kind: partition_vote, parts: 5}", "{kind: logistic_regression}"),
]


def test_the_chosen_gpu_is_made_current_and_deterministic(project):
    plugins = project.plugin("""
        @register("careless")
        class Careless(ExactRidge):
            def fit(self, train):
                return super().fit(replace(train, y=train.y + torch.zeros_like(train.y).cuda()))
        """)
    with simulated_cuda() as gpu:
        result = project.run("{kind: careless}", plugins=plugins, flags=["--device", "cuda:1"])
    assert result.exit_code == 0 and gpu.deterministic


def test_the_simulated_gpu_refuses_what_cuda_refuses():
    with simulated_cuda():
        x = torch.ones(2, device="cuda:0")
        for mistake in (x.numpy, lambda: x + torch.ones(2), lambda: x + x.to("cuda:1")):
            with pytest.raises((RuntimeError, TypeError), match=r"NumPy|two devices"):
                mistake()


def test_an_audited_example_seldom_waits_for_the_gpu(project):
    def waits(examples):
        with simulated_cuda() as gpu:
            project.run(*MAIN_ROWS, audit=f"{{examples: {examples}}}", flags=["--device", "cuda:0"])
        assert project.results().stand
        return gpu.waits.total()

    few, more = waits(2), waits(6)
    assert 0 < (more - few) / 4 / len(MAIN_ROWS) < 70


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="since torch 2.9")
def test_the_newer_switches_of_tf32_are_reset_too():
    backends = torch.backends
    kernels = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.conv
    for owner in (backends, backends.cudnn, *kernels):
        owner.fp32_precision = "tf32"
    full_precision()
    assert {kernel.fp32_precision for kernel in kernels} <= {"ieee", "none"}


def test_any_model_s_batch_is_halved_when_memory_runs_out():
    x, y = blobs(30)
    trial = Trial(ExactRidge(), training_data(ExactRidge(), x, y, 3), x, certifies=True)
    whole = trial.fit()

    class Small(Model):
        def fitting(self, x):
            if len(x) > 4:
                raise torch.OutOfMemoryError
            return x

        def predict(self, x):
            return whole.predict(self.fitting(x))

        def certify(self, x, threat):
            return whole.certify(self.fitting(x), threat)

    assert trial.predict(Small(), x).equal(whole.predict(x))
    assert (
        trial.certify(Small(), x, THREAT).radius.tolist()
        == whole.certify(x, THREAT).radius.tolist()
    )


def test_shards_of_another_model_are_not_joined(project, monkeypatch):
    plugins = project.plugin("""
        import os

        @register("moody", certifies=[LabelFlips])
        class Moody(ExactRidge):
            def fit(self, train):
                return super().fit(replace(train, y=(train.y + int(os.environ["SHIFT"])) % 3))
        """)
    project.write("{kind: moody}", plugins=plugins, audit="{examples: 0}")
    for shift, part in ((1, "0/2"), (0, "1/2")):
        monkeypatch.setenv("SHIFT", str(shift))
        assert "wait for other parts" in project.rerun("--shard-size", 6, "--shard", part).stderr
    project.rerun("--shard-size", 6)
    assert project.rows(budget=0)[0]["certified"] > 0.8


def test_a_login_node_downloads_and_computes_nothing(project, monkeypatch):
    fetched = []
    monkeypatch.setattr("harness.data.arrays.Arrays.downloads", lambda _: ["the data"])
    monkeypatch.setattr("harness.data.arrays.require_file", lambda path, *_: fetched.append(path))
    result = project.run(features="[{kind: normalize}]", flags=["--download-only"])
    assert result.stdout == "Downloaded the data.\n" and fetched
    assert not project.out.exists() and not (project.folder / "cache" / "features").exists()


def test_a_log_file_gets_a_worker_s_progress_and_the_time_left(project, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.2)
    plugins = project.plugin("""
        import time

        @register("slow")
        class Slow(ExactRidge):
            def prepare(self, inputs):
                for _ in track(range(8), "thinking"):
                    time.sleep(0.5)
                return super().prepare(inputs)
        """)
    said = project.run("{kind: slow}", plugins=plugins, flags=["--isolate"]).stderr
    assert re.search(r"shards 0/1 \| thinking [1-7]/8, 0:00:\d\d left", said)
    assert not progress.bars.tasks
