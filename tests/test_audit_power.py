"""benchmarks/audit_power.py, on a few of its plugins."""

import json
from dataclasses import replace

import pytest

from harness.audit.per_example import calibration
from support import ROOT


@pytest.fixture
def power(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__("audit_power")


def test_a_false_plugin_is_stopped_and_a_sound_one_is_accepted(power, tmp_path, capsys):
    results = tmp_path / "power.jsonl"
    arguments = ["--only", "/(Mixture|BudgetPerToken)$", "--results", str(results)]
    assert power.main(arguments) == 0
    sound, false = map(json.loads, results.read_text("utf-8").splitlines())
    assert (sound["stage"], sound["evidence"]) == ("recomputed", "")
    assert sound["check_seconds"] is not None
    assert false["stage"] == "audit in the run" and "log-ratio is 4" in false["evidence"]

    # It resumes from the file, and either kind of mistake fails the benchmark.
    for rows, shown in [
        ([sound, false | {"stage": "recomputed"}], "| NOT STOPPED  |"),
        ([sound | {"stage": "check"}, false], "REJECTED by check"),
    ]:
        results.write_text("".join(json.dumps(row) + "\n" for row in rows))
        capsys.readouterr()
        assert power.main(arguments) == 1
        assert shown in capsys.readouterr().out.partition("Not shown false")[0]


@pytest.mark.parametrize("name", ["NegativeWeightsIgnored", "NoiseReused", "NormalInterval"])
def test_check_finds_what_tight_clusters_and_a_large_alpha_hide(power, name, monkeypatch):
    monkeypatch.setattr(calibration, "SECONDS", 600)  # however slow the machine
    [case] = [case for case in power.all_cases() if case.name.endswith(name)]
    # The benchmark shows that each is false, which takes hundreds of runs.
    assert power.measure(replace(case, evidence=lambda _: "known")).stage == "check"
