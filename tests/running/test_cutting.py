"""However the work is cut up, the numbers are the same."""

import os
import shutil
import subprocess

import pytest
import torch

from harness.running.request import Request
from processes import EXAMPLES, SHARD
from support import blocks, harness


@pytest.mark.parametrize("size", [1, 5])
def test_shards_of_any_size(telling, undisturbed, size):
    assert telling.rerun("--shard-size", size).exit_code == 0
    assert telling.outcome() == undisturbed.outcome()


def test_label_flips_in_shards_on_two_workers(project):
    listed = project.plugin('register("mine")(type("Mine", (KnnVote,), {"__module__": __name__}))')
    methods = "{kind: smoothed_ridge}", "{kind: mine, k: 5}"
    sampled = "{kind: sampled_label_smoothing, samples: 40, audit: {examples: 1}}"
    project.run(*methods, sampled, plugins=listed)
    alone = project.rows("--examples"), project.rows()
    shutil.rmtree(project.out)
    assert project.rerun("--workers", 2, "--shard-size", 5).exit_code == 0
    assert (project.rows("--examples"), project.rows()) == alone


@pytest.mark.parametrize("parts", [(0, 1, 2), (3, 1, 2)], ids=["from 0", "from 1"])
def test_the_parts_of_a_job_array(telling, undisturbed, monkeypatch, parts):
    monkeypatch.setenv("TRAIL", str(telling.trail))
    for done, part in enumerate(parts, start=1):
        result = telling.rerun("--shard", f"{part}/3")
        assert result.exit_code == 0 and ("wait for other parts" in result.stderr) == (done < 3)
        assert len(telling.told("certify")) == done * EXAMPLES / 3
    assert telling.outcome() == undisturbed.outcome()
    assert len(telling.told("train")) == len(undisturbed.told("train"))


def test_shards_of_a_network_that_was_trained_again_are_not_mixed_in(telling, monkeypatch):
    monkeypatch.setenv("TRAIL", str(telling.trail))
    telling.rerun("--shard", "0/2")
    shutil.rmtree(telling.folder / "cache")
    with monkeypatch.context() as patch:  # another machine's rounding
        patch.setattr(torch, "randn_like", torch.rand_like)
        telling.rerun()
    assert len(telling.told("certify")) == EXAMPLES / 2 + EXAMPLES


def test_a_dry_run_tells_and_does_nothing(telling, monkeypatch):
    monkeypatch.setenv("TRAIL", str(telling.trail))
    said = telling.rerun("--dry-run").stdout
    assert f"to run 6 of its {EXAMPLES // SHARD} shards" in said and "2 to run, 0 cached" in said
    assert not telling.out.exists() and not telling.trail.read_text()
    telling.rerun("--shard", "0/2")
    before = telling.snapshot()
    said = telling.rerun("--dry-run").stdout
    assert "to run 3 of its 6 shards" in said and "1 to run, 1 cached" in said
    assert telling.snapshot() == before


def test_a_dry_run_names_downloads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = "features.0={kind: pretrained, model: facebook/dinov2-small}"
    said = harness("run", "cifar_labelflip", "--dry-run", "--set", pixels).stdout
    assert "Would download CIFAR-10\nWould download the model facebook/dinov2-small" in said
    assert "logistic_regression, seed 0" in said and not list(tmp_path.iterdir())


def test_a_fit_cannot_leave_tf32_on(project):
    listed = project.plugin("""
        @register("hasty", certifies=[LabelFlips])
        class Hasty(ExactRidge):
            def fit(self, train):
                torch.set_float32_matmul_precision("high")
                torch.backends.cudnn.allow_tf32 = True
                model = super().fit(train)
                certify = model.certify

                def checked(x, threat):
                    assert torch.get_float32_matmul_precision() == "highest"
                    assert not torch.backends.cudnn.allow_tf32
                    return certify(x, threat)

                model.certify = checked
                return model
    """)
    assert project.run("{kind: hasty}", plugins=listed).exit_code == 0


def test_new_weights_at_the_same_path_are_new_work(halfspace):
    halfspace.run(audit="{examples: 0}")
    before = halfspace.column("certified_radius")
    assert "0 to run" in halfspace.rerun().stderr
    halfspace.save_weights(halfspace.normal, halfspace.offset + 0.05)
    assert "1 to run" in halfspace.rerun().stderr
    assert (halfspace.column("certified_radius") != before).any()


@pytest.mark.parametrize(
    "flags", [("--shard", "4/3"), ("--shard", "1"), ("--workers", "0"), ("--time-limit", "-1")]
)
def test_bad_flags(project, flags):
    result = project.run(flags=flags)
    assert result.exit_code == 2 and flags[0] in result.stderr and not project.out.exists()


@pytest.mark.parametrize("tasks", [[3, 7], [0, 4, 8, 12], range(1, 17)], ids=str)
def test_the_manual_s_sbatch_file_under_other_arrays(tasks):
    [script] = [text for text in blocks("docs/clusters.md", "bash") if "#SBATCH" in text]
    parts = []
    for task in tasks:
        slurm = {"SLURM_ARRAY_TASK_ID": str(task), "SLURM_ARRAY_TASK_COUNT": str(len(tasks))}
        command = ["bash", "-c", f'harness() {{ echo "${{@: -1}}"; }}\n{script}']
        shard = subprocess.check_output(command, env=os.environ | slurm, text=True).strip()
        parts.append(Request("suite", shard=shard).part)
    assert parts == [(task, 16) for task in tasks]
