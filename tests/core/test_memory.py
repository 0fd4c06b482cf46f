"""Data that is too large for memory gives the same results from files, or a quick refusal."""

import resource
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from harness import map_rows
from harness.data import Dataset
from harness.utils import mapped, memory
from harness.utils.cache import cached

STREAMING = "{kind: exact_ridge}", "{kind: knn_vote, k: 9}", "{kind: partition_vote, parts: 7}"


@pytest.fixture
def shrink_memory(monkeypatch):
    """Gives a function after which anything over 100 bytes is mapped, in blocks of 35 values."""

    def shrink():
        monkeypatch.setattr(mapped, "memory_limit", lambda: 100 * mapped.SHARE)
        monkeypatch.setattr(mapped, "BLOCK", 35)

    return shrink


@pytest.mark.parametrize("order", "CF")
def test_mapped_data_gives_the_same_certificates(project, shrink_memory, monkeypatch, order):
    project.save(x_train=np.asarray(project.arrays["x_train"], ">f2", order))
    keys = {"features": "[{kind: normalize}, {kind: pca, components: 3}]"}
    assert project.run(*STREAMING, **keys).exit_code == 0
    expected = project.rows("--examples")
    shrink_memory()
    project.out = project.folder / "mapped"
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(project.folder / "other cache"))
    workers = ["--workers", 2] if order == "C" else []  # they are sent the open files
    assert project.run(*STREAMING, flags=workers, **keys).exit_code == 0
    assert project.rows("--examples") == expected
    data = Dataset.model_validate({"kind": "arrays", "path": project.folder / "data.npz"}).load()
    assert mapped.descriptor_of(data.train.x) and mapped.descriptor_of(
        data.train[data.train.y > 0].x
    )


def test_images_are_decoded_into_a_file(tmp_path, shrink_memory):
    pixels = np.random.default_rng(0).integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        (folder := tmp_path / "images" / str(number // 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    shrink_memory()
    for _ in ("decoded", "cached"):
        x = Dataset.model_validate({"kind": "images", "path": tmp_path / "images"}).load().test.x
        assert mapped.descriptor_of(x) and np.array_equal(x.permute(0, 2, 3, 1), pixels)


def test_a_large_cache_entry_is_a_safetensors_file_and_is_made_again_if_cut(
    tmp_path, shrink_memory
):
    shrink_memory()
    tensors = {"mask": torch.ones(3).bool(), "x": torch.rand(9, 7).T, "one": torch.tensor(2.0)}
    tensors |= {"none": torch.ones(0, 2).double(), "y": torch.rand(1, 5)[:, 0]}
    first = cached("large", "key", lambda: tensors)
    [path] = tmp_path.glob("cache/large/*.safetensors")
    for found in (first, cached("large", "key", dict), load_file(path)):
        assert all(found[name].equal(tensor) for name, tensor in tensors.items())
    path.write_bytes(path.read_bytes()[:-8])
    assert cached("large", "key", lambda: tensors)["x"].equal(tensors["x"])


def test_a_temporary_file_is_closed_with_its_tensor(shrink_memory):
    shrink_memory()
    doubled = map_rows(lambda rows: 2 * rows, x := torch.rand(50, 3))
    address = doubled.data_ptr()
    assert doubled.equal(2 * x) and address in mapped._descriptors
    del doubled
    assert address not in mapped._descriptors


def test_a_method_that_does_not_stream_is_refused_before_any_job(project, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 8 * project.arrays["x_train"].nbytes)
    result = project.run(
        "{kind: exact_ridge}", "{kind: partition_vote, parts: 2, base: {kind: erm}}"
    )
    assert result.exit_code == 2 and "partition_vote on" in result.stderr
    assert "streams: " in result.stderr and not list(project.out.rglob("*.parquet"))
    assert project.run(*STREAMING).exit_code == 0


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "4096"}),
        ("0::/", {"memory.max": "4096"}),
        ("5:cpu:/a\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "4096"}),
    ],
    ids=["a parent's, as under Slurm", "a container's", "version 1"],
)
def test_a_cgroup_s_limit(tmp_path, listing, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(memory.cgroup_limits(tmp_path)) == [4096]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_process_s_limit():
    code = "from harness.utils.memory import memory_limit; print(memory_limit())"
    printed = subprocess.check_output(
        [sys.executable, "-c", code],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28)),
    )
    assert int(printed) == 2**28
