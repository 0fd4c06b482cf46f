"""Each stage of `harness verify` stops a false certificate that the others would let through."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from entrant import Entrant, recount

from harness.audit.per_example import auditor, checks
from harness.audit.per_example.agreement import Likeness, beaten_radii
from harness.results.store import open_results
from harness.utils.cache import Checkpoint, cache_dir
from support import bumps, harness

# A half-space in the first coordinate, with its exact radius unless `factor` is given.
PLANE = """
    class Plane(Model):
        def __init__(self, factor, middle):
            self.factor, self.middle = factor, middle

        def predict(self, x):
            return (x.flatten(1)[:, 0] > self.middle).long()

        def certify(self, x, threat):
            distance = (x.flatten(1)[:, 0].double() - self.middle).abs()
            return Certificate(self.predict(x), self.factor(x) * distance)

    @register("plane", certifies=[L2Ball])
    class PlaneMethod(Method):
        "A half-space."
        factor: float = 1
        beyond: float = 0  # added to the factor of one of the board's examples
        elsewhere: float = 1  # a further factor on any data but the board's

        def fit(self, train):
            kept = train.checkpoint("middle", train.x)
            middle = (kept.load() or kept.save({"at": train.x.flatten(1)[:, 0].mean()}))["at"]
            factor = self.factor * (1 if train.x.shape[1:] == (16,) else self.elsewhere)
            return Plane(lambda x: factor + self.beyond * (x.flatten(1)[:, 0] == 1), middle)

    @register("halved", certifies=[L2Ball])
    class Halved(Method):
        "Half the radii of another method."
        base: Method

        def fit(self, train):
            model = self.base.fit(train)
            return Plane(lambda x: model.factor(x) / 2, model.middle)
    """
ONLY_ON_THE_BOARD = PLANE.replace(
    "        def fit(",
    """        def check(self, task):
            if task.raw_shape != (16,):
                raise ValueError("it needs the board's data.")

        def fit(""",
    1,
)
UNAUDITED = 0  # a test example that the author's audit leaves out


@pytest.fixture
def entrant(halfspace, monkeypatch):
    monkeypatch.chdir(halfspace.folder)
    x_test = halfspace.x.clone()
    x_test[UNAUDITED, 0] = 1
    halfspace.save(x_test=x_test, y_test=(x_test[:, 0] > 0.5).long())
    return Entrant(halfspace)


def submit(entrant, method="{kind: plane}", more="", **terms):
    return entrant.submit(method, more, source=PLANE, **terms)


def stages(result):
    return set(re.findall(r"^FAIL  ([\w ]+):", result.stdout, re.MULTILINE))


@pytest.mark.parametrize(
    "method",
    ["{kind: plane, elsewhere: 1.25}", "{kind: halved, base: {kind: plane, elsewhere: 1.5}}"],
)
def test_check_runs_on_the_submitted_settings_and_nested_plugins(entrant, method):
    submit(entrant, method)
    assert entrant.verify().exit_code == 0
    result = entrant.recompute(check=True)
    assert result.exit_code == 1 and stages(result) == {"check"}
    assert ": plane, " in result.stdout and entrant.badges() == ["self-reported"]


def test_a_certificate_that_check_cannot_run_is_not_recomputed(entrant):
    entrant.submit("{kind: plane}", source=ONLY_ON_THE_BOARD)
    result = entrant.recompute(check=True)
    assert stages(result) == {"check"} and "certificate cannot be checked" in result.stdout


def test_a_method_without_a_certificate_need_not_run_in_check(entrant):
    entrant.submit("{kind: plane}", source=ONLY_ON_THE_BOARD.replace("certifies=", "defends="))
    result = entrant.recompute(check=True)
    assert result.exit_code == 0 and "cannot run on the check's data" in result.stdout


@pytest.fixture
def no_hunt(monkeypatch):
    monkeypatch.setattr(auditor, "SURVEYED", 0)
    monkeypatch.setattr(checks.RadiusChecks, "hunt", lambda *_: "")


def test_the_hunt_finds_one_false_radius_whatever_the_seed(entrant, monkeypatch):
    monkeypatch.setattr(auditor, "SURVEYED", 0)
    submit(entrant, "{kind: plane, beyond: 9}")
    monkeypatch.setattr(checks, "ON_THE_BOARD", (400, 60.0))
    for result in (entrant.recompute("--sample", 1, seed=seed) for seed in range(3)):
        assert stages(result) == {"fresh audit"} and "example 0 is" in result.stdout


def test_the_keepers_seed_picks_the_examples(entrant, no_hunt):
    submit(entrant, "{kind: plane, beyond: 9}")
    outcomes = [entrant.recompute("--sample", 1, seed=seed) for seed in range(6)]
    assert {frozenset(stages(each)) for each in outcomes} == {
        frozenset(),
        frozenset({"fresh audit"}),
    }
    unseeded = [entrant.recompute(seed=None) for _ in range(2)]
    first, second = (re.search(r"--seed (\d+)", each.stdout)[1] for each in unseeded)
    assert first != second and entrant.recompute(seed=first).stdout == unseeded[0].stdout
    assert "Give both" in entrant.verify("--seed", 1).stderr


def test_the_fresh_audit_has_the_boards_limits_and_not_the_rows(entrant, no_hunt):
    submit(entrant, "{kind: plane, beyond: 9, audit: {examples: 2}}")
    slow = "{kind: logistic_regression, audit: {examples: 2}}"
    entrant.board.write(slow, audit="{examples: 12, queries: 300}")
    assert entrant.verify().exit_code == 0
    result = entrant.recompute("--sample", 1)
    assert stages(result) == {"fresh audit"} and "1 of 12 audited" in result.stdout


ATTACK = """
    class Along(Attack, kind="along"):
        "Along the first coordinate."
        against = (L2Ball,)

        def propose(self, target):
            step = torch.zeros_like(target.x)
            step.view(-1)[0] = 10
            return [step, -step]
    """


def test_the_fresh_audit_has_the_boards_attacks(entrant, monkeypatch):
    plugins = entrant.board.plugin(ATTACK + PLANE)
    perturber = "harness.threat_models.ball.adversary.Perturber"
    monkeypatch.setattr(f"{perturber}.attack", lambda _, target: [0 * target.x])
    terms = {"plugins": plugins, "audit": "{examples: 12}"}
    method = "{kind: plane, beyond: 0.0001, audit: {examples: 2}}"
    submit(entrant, method, "attacks: [along]", **terms)
    assert "the attack along is not the board's" in entrant.warnings
    slow = "{kind: logistic_regression, audit: {examples: 2}}"
    entrant.board.write(slow, **terms)
    assert entrant.recompute().exit_code == 0
    entrant.board.write(slow, attacks="[along]", **terms)
    assert "attack: along" in entrant.recompute().stdout
    manifest = entrant.folder / "submission.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"attacks": []}))
    assert "lacks the board's attack along" in entrant.verify().stdout


def test_nothing_that_the_author_cached_is_used(entrant):
    entrant.board.run("{kind: plane}", plugins=entrant.board.plugin(PLANE))
    [path] = (cache_dir() / "checkpoints").glob("*.safetensors")
    Checkpoint(path).save({"at": torch.tensor(0.3)})  # a better boundary than its fit gives
    shutil.rmtree(entrant.board.out)
    assert "recomputation" in stages(submit(entrant).recompute())


def test_a_submitted_radius_is_held_against_the_fresh_witnesses(entrant):
    dataset, audit = "{kind: blobs, n_test: 30}", "{examples: 30, queries: 100}"
    submit(entrant, "{kind: plane, audit: {examples: 4}}", dataset=dataset, audit=audit)
    entrant.board.write(
        "{kind: logistic_regression, audit: {examples: 4}}", dataset=dataset, audit=audit
    )

    def raise_one(record, table):  # too few to differ from other hardware's rounding
        table.loc[table["certified_radius"][~table["searched"]].idxmax(), "certified_radius"] *= 2
        recount(record, table)

    entrant.edit(lambda record, _: record.provenance.update(hardware="another"))
    assert entrant.recompute().exit_code == 0
    entrant.edit(raise_one)
    result = entrant.recompute()
    assert stages(result) == {"fresh audit"} and "within 1 of its submitted radii" in result.stdout


def test_chance_and_other_hardware_are_allowed_for_in_submitted_radii():
    found = pd.DataFrame({"index": range(100), "prediction": 1, "searched": True})
    found = found.assign(certified_radius=10.0, attacked_radius=11.0)

    def beaten(count, radius, same, alpha):
        claimed = found.assign(certified_radius=[radius] * count + [10.0] * (100 - count))
        return bool(beaten_radii(claimed, found, Likeness(True, same), alpha))

    assert beaten(1, 11, True, 0) and not beaten(1, 11, False, 0) and beaten(1, 12, False, 0)
    assert not beaten(2, 20, False, 0.001) and beaten(6, 20, False, 0.001)


def as_released(entrant):
    """Leaves out what format 1 did not hold."""
    [results] = open_results(entrant.folder)
    [record] = results.records
    table = results.store.examples(record.key).drop(columns=["finding", "attack"])
    del record.audit["seed"]
    record.verdict.unaudited, record.verdict.detectable, record.summary.attacks = "", None, {}
    results.store.save(record, table)
    manifest = json.loads((entrant.folder / "submission.json").read_text())
    del manifest["attacks"], manifest["methods"][0]["audit"]["seed"]
    (entrant.folder / "submission.json").write_text(json.dumps(manifest))


def test_a_submission_of_the_release_can_be_recomputed(entrant):
    as_released(submit(entrant))
    assert entrant.recompute().exit_code == 0


def test_an_audit_that_could_not_have_failed_is_refused(entrant):
    constant = PLANE.replace("> self.middle).long()", "> 1e30).long()")
    entrant.submit("{kind: plane}", source=constant)
    refusal = "its audit could not have failed"
    assert "would refuse it" in entrant.warnings and refusal in entrant.warnings
    result = entrant.verify()
    assert stages(result) == {"stored records"} and refusal in result.stdout
    entrant.edit(lambda record, _: setattr(record.verdict, "unaudited", ""))
    assert "'unaudited' is not what" in entrant.verify().stdout
    as_released(entrant)
    result = entrant.verify()
    assert refusal in result.stdout and "an earlier version" in result.stdout


def test_a_fresh_audit_that_could_not_have_failed_is_refused(entrant):
    submit(entrant)
    code = entrant.folder / "code/plugin.py"
    code.write_text(code.read_text().replace("> self.middle).long()", "> 1e30).long()"))
    result = entrant.recompute()
    assert stages(result) == {"fresh audit"} and "Not audited" in result.stdout


def test_a_board_without_target_labels_takes_submissions(entrant):
    (source, y), (target, _) = bumps(400, 0), bumps(400, 1, shift=1)
    arrays = {"source_features": source, "source_logits": source[:, :3], "source_labels": y}
    arrays |= {"target_features": target, "target_logits": target[:, :3]}
    np.savez("outputs.npz", **arrays)
    terms = {
        "dataset": "{kind: outputs, path: outputs.npz}",
        "threat_model": "{kind: unlabeled_target, critics: {count: 2, epochs: 5}}",
    }
    submit(entrant, "{kind: given_logits}", **terms)
    entrant.board.write("{kind: given_logits}", **terms)
    result = entrant.recompute(check=True)
    assert result.exit_code == 0 and "it is built in" in result.stdout
    entrant.edit(lambda record, _: setattr(record.summary, "n_audited", 600))
    assert "the board has no target labels" in entrant.verify().stdout


def test_submit_warns_of_a_grid_and_of_other_terms(entrant):
    submit(entrant, "{kind: plane, grid: {factor: [0.5, 1]}}", "audit: {examples: 4, seed: 5}")
    assert "plane has several settings" in entrant.warnings
    assert "audit.seed is not the board's" in entrant.warnings
    assert harness("site", entrant.folder).exit_code == 0


def test_a_record_cannot_name_another_winner_than_its_search_has(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    search = "search: {trials: 4, k: {choice: [1, 11]}}, select: trusted_labels"
    dataset = "{kind: arrays, path: data.npz, validation: 20}"
    entrant = Entrant(project).submit(f"{{kind: mine, {search}}}", dataset=dataset)
    assert entrant.recompute().exit_code == 0
    entrant.edit(lambda record, _: record.selection.chosen.update(k=1))
    result = entrant.recompute()
    assert result.exit_code == 1 and "chooses other settings" in result.output
