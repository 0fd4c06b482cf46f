import os
import socket
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

from harness.method import Method
from harness.plugins import load_installed
from support import Grouped, Halfspace, Latent, Project, Shifted

REAL_DATA = os.environ.get("HARNESS_DATA_DIR")

if "PYTEST_XDIST_WORKER" in os.environ:  # there is one for each core already
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own cache and registry, none of the user's data, and only loopback."""
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("HARNESS_DATA_DIR", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    load_installed()
    monkeypatch.setattr(Method, "kinds", dict(Method.kinds))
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
