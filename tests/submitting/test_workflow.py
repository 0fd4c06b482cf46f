"""The workflow's script, on a temporary repository and with a `harness` that logs its calls."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workflow runs on Linux")

NAMES = ["a b", 'it\'s "x"', "two\nlines", "-rf", "größe", "$(touch no)", "*", "end\n", "\udcff"]
LOGGER = f"""#!{sys.executable} -S
import json, os, sys
folder, verified = sys.argv[2], open("verified.json").read()
call = [folder.split("/submissions/")[1], os.listdir(folder), sys.argv[3:], verified]
open(os.environ["CALLS"], "a").write(json.dumps(call) + "\\n")
sys.exit("wrong" in folder)
"""


class Repository:
    def __init__(self, folder):
        self.folder, self.calls = folder / "repository", folder / "calls"
        self.folder.mkdir()
        self.calls.touch()
        (folder / "harness").write_text(LOGGER)
        (folder / "harness").chmod(0o755)
        self.git("init", "--initial-branch=main")
        self.commit(["verified.json", "submissions/kept/file", "submissions/removed/file"], "base")

    def git(self, *arguments):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        subprocess.run(
            ["git", *author, *arguments], cwd=self.folder, check=True, capture_output=True
        )

    def commit(self, files, text):
        for name in files:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--message", text)

    def propose(self, files):
        self.git("switch", "--create", "proposed")
        self.git("rm", "-r", "submissions/removed")
        self.commit(files, "proposed")
        self.git("switch", "main")
        self.commit(["verified.json"], "newer base")
        path = f"{self.folder.parent}:{os.environ['PATH']}"
        result = subprocess.run(
            [ROOT / ".github/verify_submissions.sh", "proposed", "--seed", "7"],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "CALLS": str(self.calls)},
            capture_output=True,
        )
        return result.returncode, sorted(map(json.loads, self.calls.read_text().splitlines()))


def test_any_name_is_verified_once_against_the_base(tmp_path):
    files = [f"submissions/{name}/{name}" for name in NAMES]
    expected = sorted([name, [name], ["--seed", "7"], "newer base"] for name in NAMES)
    assert Repository(tmp_path).propose(files) == (0, expected)


def test_one_failure_fails_the_run_and_hides_no_other(tmp_path):
    files = ["submissions/a wrong one/1", "submissions/a wrong one/2", "submissions/right/1"]
    status, calls = Repository(tmp_path).propose(files)
    assert status == 1 and len(calls) == 2


@pytest.mark.parametrize(
    "other",
    ["verified.json", ".github/workflows/verify.yml", "submissions/a", "x\nsubmissions/a/b"],
)
def test_any_other_change_is_refused(tmp_path, other):
    assert Repository(tmp_path).propose(["submissions/mine/file", other]) == (1, [])
