"""Whatever ends a run, the next one carries on and gives what an undisturbed run gives."""

import os
import random
import resource
import signal
import time

import pytest

from processes import EXAMPLES, SHARD, ended, gone, until


def carries_on(project, undisturbed, monkeypatch):
    """Gives the number of examples that the next run certifies."""
    before = len(project.told("certify"))
    monkeypatch.setenv("TRAIL", str(project.trail))
    assert project.rerun().exit_code == 0
    assert project.outcome() == undisturbed.outcome()
    assert not list(project.out.glob("records/demo/shards/*.parquet"))
    return len(project.told("certify")) - before


def test_the_suite_is_worth_comparing(undisturbed):
    rows = undisturbed.rows("--examples", method="telling")
    assert len({row["certified_radius"] for row in rows}) > EXAMPLES / 2
    assert any(row["attacked_radius"] for row in rows)
    assert len(undisturbed.told("certify")) == EXAMPLES and undisturbed.told("train")


def test_runs_killed_at_random_moments(telling, undisturbed, monkeypatch):
    chance = random.Random(0)
    for step, more in (("train", 3), ("certify", 3), ("certify", 4)):
        wanted = len(telling.told(step)) + more
        with telling.started() as run:
            until(lambda: len(telling.told(step)) >= wanted or run.poll() is not None)  # noqa: B023
            time.sleep(chance.uniform(0, 0.02))
            run.kill()
    carries_on(telling, undisturbed, monkeypatch)
    assert len(telling.told("certify")) <= EXAMPLES + 3 * SHARD


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_workers_end_with_their_run(telling, undisturbed, monkeypatch, how):
    with telling.started("--workers", 2, hold_at=8) as run:
        # A terminal sends Ctrl-C to all of them.
        (os.killpg if how == signal.SIGINT else os.kill)(run.pid, how)
        status, said = ended(run)
        until(lambda: all(map(gone, telling.told("certify"))), 20)
    if how == signal.SIGINT:
        assert status == 130 and "run again" in said and "Traceback" not in said
    assert carries_on(telling, undisturbed, monkeypatch) <= EXAMPLES - 8 + 2 * SHARD


def test_a_killed_worker_is_replaced(telling, undisturbed):
    with telling.started("--workers", 2, hold_at=random.Random(1).randint(3, 9)) as run:
        os.kill(telling.told("certify")[-1], signal.SIGKILL)
        telling.hold.unlink()
        status, said = ended(run)
    assert status == 0 and "A worker died" in said
    assert telling.outcome() == undisturbed.outcome()
    assert len(telling.told("certify")) <= EXAMPLES + SHARD
    for step in ("prepare", "train"):
        assert len(telling.told(step)) == len(undisturbed.told(step)), "once for all workers"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_and_a_damaged_shard(telling, undisturbed, monkeypatch):
    with telling.started(hold_at=7) as run:
        # Writes now stop short and then fail, as when the last block has been taken.
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (2000, 2000))
        telling.hold.unlink()
        status, said = ended(run)
    assert status == 2 and "If the disk is full" in said and "Traceback" not in said
    shards = list(telling.out.glob("records/demo/shards/*"))
    assert len(shards) == 3
    shards[0].write_bytes(shards[0].read_bytes()[:-20])
    assert carries_on(telling, undisturbed, monkeypatch) == EXAMPLES - 2 * SHARD


def test_two_runs_into_one_folder(telling, undisturbed):
    with (
        telling.started(hold_at=3) as first,
        telling.started("--shard-size", 5, hold_at=4) as other,
    ):
        telling.hold.unlink()
        assert ended(first)[0] == ended(other)[0] == 0
    assert len(set(telling.told("certify"))) == 2 and len(set(telling.told("train"))) == 1
    assert telling.outcome() == undisturbed.outcome()
    assert "telling" in telling.page()


def test_a_job_that_hangs_or_crashes_fails_alone(project, monkeypatch):
    listed = project.plugin("""
        import os, time

        @register("stuck")
        class Stuck(ExactRidge):
            def fit(self, train):
                time.sleep(600)

        @register("loading")
        class Loading(ExactRidge):
            def prepare(self, inputs):
                class Rows(list): ...  # only a forked process can use a class of this function
                loader = torch.utils.data.DataLoader(Rows(inputs.x), 99, num_workers=1)
                return super().prepare(replace(inputs, x=next(iter(loader))))

        @register("crashing")
        class Crashing(ExactRidge):
            def fit(self, train):
                os.kill(os.getpid(), 9)
    """)
    methods = "{kind: stuck}", "{kind: exact_ridge}"
    assert project.run(*methods, plugins=listed, time_limit=4).exit_code == 1
    stuck, healthy = (record.verdict for record in project.results().records)
    assert "time limit of 4 s" in stuck.message and healthy.status == "ok"

    monkeypatch.delenv("HARNESS_ISOLATE")
    result = project.run("{kind: crashing}", "{kind: loading}", plugins=listed)
    crashing, healthy = (record.verdict for record in project.results().records)
    assert result.exit_code == 1 and "A worker died in crashing" in result.stderr
    assert "died 3 times" in crashing.message and healthy.status == "ok"
