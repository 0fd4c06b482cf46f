"""Takes false and sound methods through run, submit, verify and verify --recompute.

It prints which stage stopped each, in Markdown. A method counts as false only if plugins/truth.py
shows that it is. Results are appended to --results, and what is there already is not run again.
Exit status: 1 if a false method ends `recomputed` or a sound one is rejected, and otherwise 0.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from plugins.cases import DIGITS, PER_SEED, TARGET, Case, all_cases, write_shift
from plugins.truth import Problem
from tabulate import tabulate
from typer.testing import CliRunner

from harness import InputError, Method, ThreatModel, load_results
from harness.cli import app
from harness.results.store import open_results
from harness.submitting import recomputation
from harness.suite.file import SuiteFile
from harness.suite.plan import Plan, make_plan
from harness.utils.environment import environment

RUN, CHECK, AUDIT = "audit in the run", "check", "fresh audit"
PASSED, NOT_FALSE, ERROR = "recomputed", "not shown false", "error"


@dataclass(frozen=True)
class Outcome:
    name: str
    certificate: str
    sound: bool
    evidence: str = ""  # that it is false
    stage: str = NOT_FALSE  # that stopped it
    message: str = ""
    seeds: int = 1
    check_seconds: float | None = None
    seconds: float = 0

    @property
    def wrong(self) -> bool:
        if self.sound:
            return self.stage != PASSED or bool(self.evidence)
        return self.stage in (PASSED, ERROR)


@contextmanager
def own_methods() -> Iterator[None]:
    """Forgets the plugins that were loaded, as a new process would."""
    with mock.patch.dict(Method.kinds):
        yield


def harness(*arguments: object) -> tuple[int, str]:
    with own_methods():
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


def plan(case: Case, folder: Path, seeds: int) -> Plan:
    """Writes the board, and the author's suite that extends it."""
    entry = {"kind": case.kind, **case.settings}
    suite: dict[str, Any] = {"extends": "board.yaml", "methods": [entry]}
    if case.source:
        (folder / "plugin.py").write_text(case.source, "utf-8")
        suite["plugins"] = ["plugin.py"]
    if case.board is TARGET:
        write_shift(folder / "shift.npz")
    (folder / "suite.yaml").write_text(json.dumps(suite))
    *boards, last = [case.board] if case.board else small_boards(entry)

    def on(board: dict[str, Any]) -> Plan:
        keys = {"name": "power", "seeds": list(range(seeds)), **board}
        keys |= PER_SEED if seeds > 1 and board["dataset"] == DIGITS else {}
        (folder / "board.yaml").write_text(json.dumps(keys))
        return make_plan(SuiteFile.read(folder / "suite.yaml"))

    for board in boards:
        try:
            return on(board)
        except InputError:  # the method needs other data
            continue
    return on(last)


def small_boards(entry: dict[str, Any]) -> list[dict[str, Any]]:
    threats = Method.kinds[entry["kind"]].declaration.defends or ThreatModel.kinds.values()
    return [keys | {"methods": [entry]} for threat in threats for keys in threat.check_suites()]


def stages(folder: Path) -> tuple[str, str, float | None]:
    """Returns the stage that stopped the folder's suite, its message, and the time in `check`."""
    suite, results, packed = folder / "suite.yaml", folder / "results", folder / "submission"
    status, output = harness("run", suite, "--out", results, "--device", "cpu", "--no-isolate")
    if status > 1:
        return ERROR, output, None
    rows = load_results(results)
    if stopped := set(rows.status) - {"ok"}:  # none of these is ranked
        [said, *_] = [*messages(results), ""]
        return RUN, f"{min(stopped)}: {said}", None

    checks: list[float] = []
    check_faults = recomputation.check_faults

    def timed_check(*arguments: Any, **options: Any) -> list[str]:
        started = time.process_time()
        faults = list(check_faults(*arguments, **options))
        checks.append(time.process_time() - started)
        return faults

    verify = "verify", packed, "--suite", folder / "board.yaml", "--verified-list", folder / "list"
    commands = {
        "submit": ("submit", suite, "--results", results, "--out", packed),
        "verify": verify,
        "recomputation": (*verify, "--recompute", "--seed", 0, "--device", "cpu"),
    }
    with mock.patch.object(recomputation, "check_faults", timed_check):
        for stage, command in commands.items():
            status, output = harness(*command)
            if fault := re.search(rf"^FAIL  (?:({CHECK}|{AUDIT}): )?(.*)", output, re.MULTILINE):
                return fault[1] or stage, fault[2], max(checks, default=None)
            if status:
                return ERROR, output, None
    return PASSED, "", max(checks, default=None)


def messages(results: Path) -> Iterator[str]:
    for suite in open_results(results):
        yield from filter(None, (record.verdict.message for record in suite.records))


def measure(case: Case, seeds: int = 1, truth_only: bool = False) -> Outcome:
    started, seeds = time.process_time(), seeds if case.random else 1
    with TemporaryDirectory() as name, environment(HARNESS_CACHE_DIR=f"{name}/cache"):
        with own_methods():
            planned = plan(case, Path(name), seeds)
            job, suite = planned.jobs[0], planned.suite
            data = job.source.load(job.seed).data
            problem = Problem(job.entry.method, data, suite.threat_model, suite.alpha)
            evidence = case.evidence(problem) if case.evidence else ""
        outcome = Outcome(case.name, case.certificate, case.sound, evidence, seeds=seeds)
        if (case.sound or evidence) and not truth_only:
            stage, message, check_seconds = stages(Path(name))
            message = " ".join(message.split())
            outcome = replace(outcome, stage=stage, message=message, check_seconds=check_seconds)
    return replace(outcome, seconds=time.process_time() - started)


def report(outcomes: list[Outcome]) -> str:
    def table(rows: list[list[object]], *headers: str) -> str:
        return tabulate(rows, headers, "github", floatfmt=".1f", missingval="")

    def stopped_by(outcome: Outcome) -> str:
        return "NOT STOPPED" if outcome.stage == PASSED else outcome.stage

    def accepted(outcome: Outcome) -> str:
        if outcome.evidence:
            return f"NOT SOUND: {outcome.evidence}"
        return f"REJECTED by {outcome.stage}" if outcome.wrong else "accepted"

    false = [each for each in outcomes if each.evidence and not each.sound]
    sound = [each for each in outcomes if each.sound]
    unproved = [each.name for each in outcomes if not (each.evidence or each.sound)]
    columns = list(dict.fromkeys([RUN, CHECK, AUDIT, *map(stopped_by, false), "NOT STOPPED"]))
    counts = Counter((each.certificate, stopped_by(each)) for each in false)
    tried = Counter(each.certificate for each in sound)
    passed = Counter(each.certificate for each in sound if not each.wrong)
    totals = [
        [kind, *(counts[kind, column] for column in columns), f"{passed[kind]} of {tried[kind]}"]
        for kind in dict.fromkeys(each.certificate for each in outcomes)
    ]
    parts = [
        table(
            [[each.name, each.evidence, stopped_by(each), each.check_seconds] for each in false],
            *("false method", "why it is false", "stopped by", "check (s)"),
        ),
        table(
            [[each.name, each.seeds, accepted(each), each.check_seconds] for each in sound],
            *("sound method", "seeds", "outcome", "check (s)"),
        ),
        f"Not shown false, and not counted: {', '.join(unproved) or 'none'}.",
        table(totals, "certificate", *columns, "sound accepted"),
        f"{len(false)} false methods and {len(sound)} sound ones, "
        f"in {sum(each.seconds for each in outcomes) / 60:.1f} minutes of processor time.",
    ]
    return "\n\n".join(parts)


def stored(path: Path) -> dict[str, Outcome]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {fields["name"]: Outcome(**fields) for fields in map(json.loads, lines)}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="A regex for the names.")
    parser.add_argument("--part", default="1/1", metavar="I/N", help="Run every Nth method.")
    parser.add_argument("--seeds", type=int, default=20, help="For each random sound method.")
    parser.add_argument("--results", type=Path, default=Path("audit_power.jsonl"))
    parser.add_argument("--again", action="store_true", help="Also run what is stored.")
    parser.add_argument("--table", action="store_true", help="Run nothing: print what is stored.")
    options = parser.parse_args(arguments)
    part = re.fullmatch(r"(\d+)/(\d+)", options.part)
    if not (part and 1 <= int(part[1]) <= int(part[2])):
        parser.error("--part is written I/N, with I from 1 to N")
    if not (cases := [case for case in all_cases() if re.search(options.only, case.name)]):
        parser.error(f"no method's name matches '{options.only}'")

    done = {} if options.again else stored(options.results)
    for case in [] if options.table else cases[int(part[1]) - 1 :: int(part[2])]:
        if case.name not in done:
            outcome = measure(case, options.seeds)
            with options.results.open("a", encoding="utf-8") as file:
                file.write(json.dumps(asdict(outcome)) + "\n")
            said = f"{outcome.stage} in {outcome.seconds:.0f} s. {outcome.message:.300}"
            print(f"{case.name}: {said}", file=sys.stderr, flush=True)

    done = stored(options.results)
    outcomes = [done[case.name] for case in cases if case.name in done]
    print(report(outcomes))
    if missing := len(cases) - len(outcomes):
        print(f"\n{missing} methods have not been run yet.")
    return int(any(outcome.wrong for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
