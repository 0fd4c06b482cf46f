"""Two Ray nodes on loopback, each with a cache of its own."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import psutil
import pytest

from processes import EXAMPLES, SHARD, ended, until

pytest.importorskip("ray", reason="needs the extra 'ray'")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux")

# Ray would replace 127.0.0.1 by the machine's outward address.
NODES = {"head": "127.0.0.2", "second": "127.0.0.3"}


@pytest.fixture
def cluster(telling, monkeypatch):
    """Starts a cluster. Yields its address, and the process of the second node."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # A head that finds this file does not ask the cloud providers' addresses where it is running.
    (telling.folder / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(telling.folder))
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or they starve beside other tests
    with ExitStack() as stack:
        sockets = stack.enter_context(TemporaryDirectory())  # their paths must be short
        monkeypatch.setenv("RAY_TMPDIR", sockets)

        def node(name, *flags):
            log = telling.folder / f"{name}.log"
            command = [
                sys.executable,
                "-u",
                "-m",
                "ray.scripts.scripts",
                "start",
                "--block",
                *flags,
            ]
            command += [f"--node-ip-address={NODES[name]}", "--num-cpus=1", "--num-gpus=0"]
            command += ["--object-store-memory=80000000", "--dashboard-agent-listen-port=0"]
            own = {"HARNESS_CACHE_DIR": str(telling.folder / name)}
            output = stack.enter_context(log.open("w"))
            process = psutil.Popen(
                command, env=telling.environment(3) | own, stdout=output, stderr=subprocess.STDOUT
            )
            stack.callback(kill, process)
            until(lambda: "runtime started" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            return process

        node("head", "--head", f"--port={port}", "--include-dashboard=false")
        address = f"{NODES['head']}:{port}"
        yield address, node("second", f"--address={address}")


def processes(node):
    return [node, *node.children(recursive=True)] if node.poll() is None else []


def kill(node):
    for process in processes(node):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    node.wait()


@pytest.mark.parametrize("fate", ["survives", "is killed"])
def test_a_cluster_gives_the_results_of_a_local_run(telling, undisturbed, cluster, fate):
    address, second = cluster
    with telling.started("--ray", address, hold_at=3) as run:
        # One node stands still in a shard, so the other must have taken the next.
        until(lambda: len(set(telling.told("certify"))) == 2)
        assert {process.pid for process in processes(second)} & set(telling.told("certify"))
        if fate == "is killed":
            kill(second)
        telling.hold.unlink()
        status, said = ended(run)
    assert status == 0 and ("A worker died" in said) == (fate == "is killed"), said
    assert telling.outcome() == undisturbed.outcome()
    assert len(telling.told("certify")) <= EXAMPLES + SHARD * (fate == "is killed")
    for step in ("prepare", "train"):
        assert len(telling.told(step)) == len(undisturbed.told(step)), "once for all nodes"
    for node in NODES:
        shipped = {
            name for *_, names in os.walk(telling.folder / node / "shipped") for name in names
        }
        assert shipped >= {"plugin.py", "linear.pt"}


@pytest.mark.parametrize(
    ("node", "needs", "workers"),
    [
        ({"CPU": 3.0}, {"CPU": 2}, 1),
        ({"CPU": 16.0}, {"CPU": 1, "GPU": 1}, 0),
        ({"CPU": 16.0, "GPU": 2.0}, {"CPU": 1, "GPU": 0.4}, 4),
        ({"CPU": 64.0, "GPU": 3.0}, {"CPU": 1, "GPU": 0.1}, 30),
        ({"CPU": 2.0, "GPU": 8.0}, {"CPU": 1, "GPU": 1}, 2),
    ],
)
def test_a_worker_lies_on_one_node_and_one_gpu(node, needs, workers):
    from harness.running.cluster import workers_on

    assert workers_on(node, needs) == workers
