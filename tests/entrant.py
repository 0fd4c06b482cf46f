"""Submits a method to a project's board, and verifies it."""

from dataclasses import dataclass

import pytest
import torch

from harness import Assessment, Method, Split, Splits
from harness.audit.summary import summarise
from harness.leaderboard.merge import merge
from harness.leaderboard.verified import read_verified
from harness.results.standings import standings
from harness.results.store import open_results
from harness.threat_models import L2Ball, LabelFlips
from support import Project, harness

PLUGIN = """
    from pathlib import Path
    Path("ran").touch()

    @register("mine", certifies=[LabelFlips])
    class Mine(KnnVote):
        "A vote."
    """


def recount(record, table):
    """Makes the summary follow from an edited table, as a careful forger would."""
    budgets = [point.budget for point in record.summary.points]
    threat = (LabelFlips if isinstance(budgets[0], int) else L2Ball)(budgets=budgets)
    names = [str(label) for label in range(table["label"].max() + 1)]
    split = Split.of(torch.zeros(len(table), 1), torch.tensor(table["label"]))
    found = Assessment.stated_by(record, table.drop(columns="witness"))
    summary = summarise(threat, found, Splits("", names, split[:0], split))
    record.summary = summary.model_copy(update={"reports": record.summary.reports})


@dataclass
class Entrant:
    """A submitter, who extends a project's suite."""

    board: Project

    def submit(self, method="{kind: mine, k: 15}", more="", source=PLUGIN, **terms):
        self.board.write(**terms)
        plugins = terms.get("plugins") or self.board.plugin(source)
        text = f"extends: suite.yaml\nplugins: {plugins}\nmethods: [{method}]\n{more}"
        (self.board.folder / "own.yaml").write_text(text)
        ran = harness("run", "own.yaml", "--out", "own")
        assert ran.exit_code == 0, ran.output
        submitted = harness("submit", "own.yaml", "--results", "own", "--out", "entry")
        assert submitted.exit_code == 0
        self.warnings = submitted.stderr
        self.folder = self.board.folder / "entry"
        (self.board.folder / "ran").unlink(missing_ok=True)
        return self

    def verify(self, *flags):
        return harness("verify", self.folder, "--suite", self.board.suite, *flags)

    def recompute(self, *flags, seed=0, check=False):
        """Leaves out the expensive `check`, unless the test is about it."""
        # As in a new process: the submission's copy of a plugin registers its kinds again.
        for kind in [k for k, method in Method.kinds.items() if "_plugin_" in method.__module__]:
            del Method.kinds[kind]
        with pytest.MonkeyPatch.context() as patch:
            if not check:
                patch.setattr("harness.submitting.method_checks.method_failures", lambda *_: [])
            return self.verify("--recompute", *flags, *([] if seed is None else ["--seed", seed]))

    def edit(self, change):
        [results] = open_results(self.folder)
        record, table = results.records[0], results.store.examples(results.records[0].key)
        change(record, table)
        results.store.save(record, table)

    def badges(self):
        self.board.rerun()
        verified = read_verified(self.board.folder / "verified.json")
        [results] = merge([self.board.out, self.folder], verified)
        return [row.badges[-1] for row in standings(results) if row.origin]
