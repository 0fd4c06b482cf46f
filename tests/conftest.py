import gc
import os
import socket
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

from harness.audit.per_example import checks
from harness.contracts.kinds import Kind
from harness.utils.plugins import load_installed
from processes import Telling
from support import Grouped, Halfspace, Latent, Project, Shifted

REAL_DATA = os.environ.get("HARNESS_DATA_DIR")

os.environ["HARNESS_ISOLATE"] = "0"  # or each test of a plugin would start a process

if "PYTEST_XDIST_WORKER" in os.environ:  # there is one for each core already
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    torch.set_num_threads(1)


def own_kinds(patch):
    load_installed()
    for family in Kind.families:
        patch.setattr(family, "kinds", dict(family.kinds))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all of torch's modules


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own cache and registry, none of the user's data, and only loopback."""
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("HARNESS_DATA_DIR", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    own_kinds(monkeypatch)
    # Searches that would use all their time on a sound method. `test_hunt.py` gives them more.
    monkeypatch.setattr(checks, "VARIETY", (100, 1.0))
    monkeypatch.setattr(checks, "PROBLEMS", 2)
    monkeypatch.setattr(checks, "ON_THE_BOARD", (20, 1.0))
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **options):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def real_data(monkeypatch):
    """Gives the path of a real file in HARNESS_DATA_DIR, or skips the test."""

    def find(name):
        if not REAL_DATA or not (Path(REAL_DATA) / name).exists():
            pytest.skip(f"needs {name} in HARNESS_DATA_DIR")
        monkeypatch.setenv("HARNESS_DATA_DIR", REAL_DATA)
        return Path(REAL_DATA).resolve() / name

    return find


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def halfspace(tmp_path):
    return Halfspace(tmp_path)


@pytest.fixture
def grouped(tmp_path):
    return Grouped(tmp_path)


@pytest.fixture
def latent(tmp_path):
    return Latent(tmp_path)


@pytest.fixture
def shifted(tmp_path):
    return Shifted(tmp_path)


@pytest.fixture
def telling(tmp_path):
    return Telling(tmp_path)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """That suite, run in this process, in one piece and from an empty cache."""
    project = Telling(tmp_path_factory.mktemp("undisturbed"))
    with pytest.MonkeyPatch.context() as patch:
        own_kinds(patch)
        patch.setenv("HARNESS_CACHE_DIR", str(project.folder / "cache"))
        patch.setenv("TRAIL", str(project.trail))
        assert project.rerun("--shard-size", 1000).exit_code == 0
    return project
