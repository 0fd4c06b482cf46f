"""`harness submit` and `harness verify`, honest and edited."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from entrant import Entrant, recount

from harness.audit.per_example.agreement import Likeness, overclaim
from harness.leaderboard.merge import merge
from harness.leaderboard.verified import read_verified
from harness.results.records import Reference
from harness.results.standings import standings
from harness.results.store import open_results
from support import harness


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ran(project):
    project.rerun()
    return project.out


def test_a_row_says_what_it_passed(project):
    entrant = Entrant(project).submit()
    assert entrant.badges() == ["self-reported"]
    assert entrant.verify().exit_code == 0 and entrant.badges() == ["verified"]
    assert not (project.folder / "ran").exists(), "verifying ran the author's code"
    (project.folder / "plugin.py").unlink()
    assert entrant.recompute().exit_code == 0 and entrant.badges() == ["recomputed"]
    assert (project.folder / "ran").exists()
    entrant.edit(lambda record, _: setattr(record, "seconds", 0.0))
    assert entrant.badges() == ["self-reported"]


def inflate(record, table):
    """Edits the records consistently, so that only recomputing can detect it."""
    table["certified_radius"] += 1
    table["attacked_radius"] += 1
    record.verdict.detectable = None
    recount(record, table)


def relabel(record, table):
    table["label"] = (table["label"] + 1) % 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda record, _: setattr(record.summary.points[2], "certified", 0.999),
            "points 3 (5) certified is 0.999",
        ),
        (
            lambda record, _: setattr(record.summary.figures[2], "value", 99),
            "(Median radius) value is 99",
        ),
        (lambda record, _: record.audit.update(examples=0), "fewer examples"),
        (lambda record, _: record.provenance.update(data="0"), "other data"),
        (lambda record, _: setattr(record, "seed", 7), "each of the board's seeds"),
        (
            lambda _, table: table.__setitem__("certified_radius", 60.0),
            "within its certified radius",
        ),
        (lambda _, table: table.pop("prediction"), "do not support it"),
        (lambda _, table: table.pop("label"), "do not support it"),
        (lambda record, _: record.summary.points.reverse(), "out of place"),
        (lambda record, _: setattr(record.summary.figures[2], "unit", "share"), "unit is 'share'"),
        (lambda record, _: record.uses.append("recomputed"), "not those of its manifest"),
        (lambda record, _: record.written.update(k=7), "not those of its manifest"),
        (lambda record, _: record.audit.update(seed=2), "audit.seed is not the board's, 1"),
        (lambda record, _: setattr(record.verdict, "unaudited", "No."), "could not have failed"),
        (lambda record, _: setattr(record.verdict, "detectable", 9.0), "'detectable' is 9"),
        (lambda _, table: table.__setitem__("searched", True), "on other examples"),
        (relabel, "labels are not the board's"),
    ],
)
def test_an_edit_is_caught_without_running_code(project, change, message):
    entrant = Entrant(project).submit()
    entrant.edit(change)
    result = entrant.verify()
    assert result.exit_code == 1 and message in result.stdout
    assert not (project.folder / "verified.json").exists()


def test_a_consistent_edit_is_caught_by_recomputing(project):
    entrant = Entrant(project).submit("{kind: knn_vote, k: 15}")
    entrant.edit(inflate)
    assert entrant.verify().exit_code == 0
    result = entrant.recompute()
    assert result.exit_code == 1 and "claims more than was recomputed" in result.stdout
    assert entrant.badges() == ["self-reported"]
    entrant.edit(lambda record, _: record.provenance.update(hardware="another"))
    assert entrant.recompute().exit_code == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda board: {"jobs": board.jobs * 2}, "missing, repeated or misplaced"),
        (
            lambda _: {"references": [Reference(name="x", citation="", values={0: 1})]},
            "references is not",
        ),
        (
            lambda board: {"threat": board.threat.model_copy(update={"higher_is_better": False})},
            "threat differs",
        ),
    ],
)
def test_an_edited_board_loses_its_badge(project, changes, message):
    entrant = Entrant(project).submit()
    assert entrant.verify().exit_code == 0
    [results] = open_results(entrant.folder)
    results.store.save_board(results.board.model_copy(update=changes(results.board)))
    verified = read_verified(project.folder / "verified.json")
    [origin] = {
        o for r in merge([ran(project), entrant.folder], verified) for o in r.origins.values()
    }
    assert origin.check == "self-reported" and message in entrant.verify().stdout


def test_one_seed_cannot_differ_in_what_it_declares(grouped):
    entrant = Entrant(grouped).submit("{kind: reweighting}", seeds=[0, 1])
    entrant.edit(lambda record, _: record.uses.append("test_labels"))
    assert "seeds declare different things" in entrant.verify().stdout


def test_an_honest_search_and_oracle_pass_with_the_boards_own_plugin(grouped):
    plugin = grouped.plugin(
        'register("theirs")(type("Theirs", (Erm,), {"__module__": __name__}))', "board.py"
    )
    search = "search: {trials: 2, l2: {uniform: [0, 1]}}"
    method = f"{{kind: theirs, {search}, select: [training_domain, oracle]}}"
    assert Entrant(grouped).submit(method, plugins=plugin).recompute().exit_code == 0


def test_a_borrowed_key_hides_no_row_and_a_broken_record_is_named(project):
    entrant = Entrant(project).submit()
    shutil.copytree(entrant.folder, "earlier")
    entrant.edit(lambda record, _: setattr(record, "method", "impostor"))
    [results] = merge([ran(project), entrant.folder, project.folder / "earlier"], {})
    assert {row.first.method for row in standings(results)} == {"exact_ridge", "impostor", "mine"}
    entrant.edit(lambda record, _: record.summary.figures.clear())
    for result in (entrant.verify(), harness("site", ran(project), entrant.folder)):
        assert (
            result.exit_code == 2
            and "cannot be drawn" in result.stderr
            and "entry" in result.stderr
        )


@pytest.mark.parametrize(
    "more", ["alpha: 0.1", "examples: {every: 2}", "features: [{kind: normalize}]"]
)
def test_other_terms_are_refused_and_ranked_apart(project, more):
    entrant = Entrant(project).submit(more=more)
    result = entrant.verify()
    assert result.exit_code == 1 and "differs from the board's" in result.stdout
    assert [r.board.name for r in merge([ran(project), entrant.folder], {})] == [
        "demo",
        "demo (entry)",
    ]


def test_a_hull_certificate_is_recounted(grouped):
    entrant = Entrant(grouped).submit("{kind: reweighting}")
    assert entrant.recompute().exit_code == 0

    def raise_it(record, _):
        for point in (record.summary.points[-1], record.summary.curve[-1]):
            point.certified = point.certified_audited = point.certified + 0.01
        next(f for f in record.summary.figures if f.name.startswith("Certified")).value += 0.01

    entrant.edit(raise_it)
    assert "(Certified worst case) value is" in entrant.verify().stdout


def test_an_exact_bound_is_checked_by_recomputing(latent):
    entrant = Entrant(latent).submit("{kind: irm}")

    def raise_it(record, _):
        for point in (record.summary.points[1], record.summary.curve[1]):
            point.certified += 0.002

    entrant.edit(raise_it)
    assert entrant.verify().exit_code == 0
    assert "when run again" in entrant.recompute().stdout


def test_weights_are_pinned_and_pixels_stay_behind(halfspace):
    entrant = Entrant(halfspace).submit(halfspace.smoothing("n: 500"))
    assert not list(entrant.folder.rglob("*.pt"))
    assert "give --weights" in entrant.recompute().stderr
    assert entrant.recompute("--weights", ".").exit_code == 0
    halfspace.save_weights(2 * halfspace.normal, halfspace.offset)
    assert "SHA-256 differs" in entrant.recompute("--weights", ".").stderr


ELSEWHERE = Likeness(features=True, hardware=False)


def test_another_device_s_draws_are_allowed_for():
    stream = np.random.default_rng(0)

    def run(gain=1):
        radius = gain * truth * (1 + 0.05 * stream.normal(size=100))
        return pd.DataFrame(
            {"certified_radius": radius, "prediction": 1 * (stream.random(100) < 0.97), "label": 1}
        )

    truth = stream.uniform(0.1, 1, 100)
    assert not any(
        overclaim(run(), run(), like=ELSEWHERE, sampled=True, whole=False) for _ in range(200)
    )
    assert all(
        overclaim(run(1.1), run(), like=ELSEWHERE, sampled=True, whole=False) for _ in range(20)
    )
    assert overclaim(run(), run(), like=Likeness(True, True), sampled=True, whole=False)
    balanced = run(np.where(np.arange(100) % 2, 2, 0.9))
    assert overclaim(balanced, run(), like=ELSEWHERE, sampled=True, whole=False)
    exact = run()
    raised = exact.assign(certified_radius=1.001 * exact["certified_radius"])
    assert overclaim(raised, exact, like=ELSEWHERE, sampled=False, whole=False)


def test_bad_folders(project):
    entrant = Entrant(project).submit()
    assert "exists already" in harness("submit", "own.yaml", "--out", "entry").stderr
    assert "no current result" in harness("submit", "own.yaml", "--out", "other").stderr
    assert not (project.folder / "other").exists()
    assert "not what `harness submit` wrote" in harness("verify", "own").stderr
    assert "is not UTF-8" in harness("verify", "caf\udce9").stderr
    assert "Give --suite" in harness("verify", entrant.folder).stderr
    board = next(entrant.folder.rglob("board.json"))
    board.write_text(json.dumps(json.loads(board.read_text()) | {"jobs": ["../../../x"]}))
    assert "is damaged" in entrant.verify().stderr
    (entrant.folder / "weights.pt").touch()
    assert "does not belong" in entrant.verify().stderr
