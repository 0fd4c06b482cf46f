"""`harness run` as a process of its own, on a suite that tells what it is doing."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from support import Halfspace

# A trained network and sampled votes: every random stream is in play. Where TRAIL is set, it notes
# each step there, and a worker that finds its turn in TRAIL.hold waits until that file is gone.
TELLING = """
import os, pathlib, time

def tell(step):
    if trail := os.environ.get("TRAIL"):
        with open(trail, "a") as file:
            print(step, os.getpid(), file=file)
        hold = pathlib.Path(f"{trail}.hold")
        steps = pathlib.Path(trail).read_text().count("certify")
        while step == "certify" and hold.exists() and steps >= int(os.environ["HOLD_AT"]):
            time.sleep(0.02)

@register("telling", certifies=[L2Ball])
class Telling(GaussianSmoothing):
    examples_per_shard = 2

    def prepare(self, inputs):
        tell("prepare")
        return {"mean": inputs.x.mean(0)}

    def fit(self, train):
        model = super().fit(train)
        certify, model.examples_per_call = model.certify, 1
        model.certify = lambda x, threat: tell("certify") or certify(x, threat)
        return model

class Told(Training, kind="told"):
    def loss(self, network, x, y, *rest):
        tell("train")
        return torch.nn.functional.cross_entropy(network(x + 0.25 * torch.randn_like(x)), y)
"""
EXAMPLES, SHARD = 12, 2


class Telling(Halfspace):
    def __post_init__(self):
        super().__post_init__()
        self.trail = self.folder / "trail"
        self.trail.touch()
        self.hold = self.folder / "trail.hold"
        network = "{kind: mlp, hidden: [8], train: {kind: told, epochs: 8, lr: 0.05}}"
        self.write(
            self.smoothing("n: 500, predict_n: 500", "telling", network),
            f"{{kind: lipschitz_margin, network: {self.NETWORK}}}",
            plugins=self.plugin(TELLING),
            audit="{examples: 3, queries: 50}",
        )

    def told(self, step):
        """The process of each such step so far."""
        lines = map(str.split, self.trail.read_text().splitlines())
        return [int(process) for said, process in lines if said == step]

    def outcome(self):
        """All that was measured, to the last bit."""
        results = self.results()
        records = [(r.key, r.verdict, r.summary) for r in results.records]
        return records, [
            repr(results.store.examples(r.key).to_dict("split")) for r in results.records
        ]

    def environment(self, hold_at=0):
        return os.environ | {"TRAIL": str(self.trail), "HOLD_AT": str(hold_at)}

    @contextmanager
    def started(self, *flags, hold_at=None):
        """With `hold_at`, given once that many examples have been begun, and standing still."""
        if hold_at:
            self.hold.touch()
        command = [sys.executable, "-m", "harness", "run", self.suite, "--out", self.out, *flags]
        with subprocess.Popen(
            list(map(str, command)),
            env=self.environment(hold_at or 0),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # As in a terminal: a shell's background job hands down that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                if hold_at:
                    until(lambda: len(self.told("certify")) >= hold_at or process.poll())
                    assert process.poll() is None, process.stderr.read()
                yield process
            finally:
                self.hold.unlink(missing_ok=True)
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, 9)


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def ended(process):
    """Its exit status and what it said."""
    said = process.communicate(timeout=300)[1]
    return process.returncode, said


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
