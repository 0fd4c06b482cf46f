"""A method defined in `__main__`, as in a notebook or a script, runs in worker processes."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, torch
from harness import Method, Model, register, run_suite

class Nearest(Model):
    def __init__(self, train):
        self.train = train

    def predict(self, x):
        return self.train.y[torch.cdist(x, self.train.x).argmin(1)]

@register("nearest")
class Mine(Method):
    run_process: int
    copy_number: int

    def fit(self, train):
        assert os.getpid() != self.run_process
        return Nearest(train)

if __name__ == "__main__":
    run_suite("suite.yaml", workers=2, overrides=f"methods.0.run_process={os.getpid()}")
"""


@pytest.mark.parametrize("arguments", [["-c", PROGRAM], ["script.py"]], ids=["notebook", "script"])
def test_two_workers_run_a_method_from_main(project, arguments):
    project.write("{kind: nearest, grid: {copy_number: [1, 2]}}", audit="{examples: 1}")
    (project.folder / "script.py").write_text(PROGRAM)
    subprocess.run([sys.executable, *arguments], cwd=project.folder, check=True, timeout=300)
    assert [record.verdict.status for record in project.results().records] == ["ok", "ok"]
