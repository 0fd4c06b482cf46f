"""Attacks that a suite adds: they tighten or refute rows, get the credit, and are not believed."""

import pytest

from harness.audit.per_example import auditor
from support import blocks

WEAK = """
from harness.threat_models.label_flips.adversary import LabelFlipper

class Blind(LabelFlipper):
    def attack(self, target):
        return []

class Weak(LabelFlips, kind="weak"):
    accepts_certificates_of = (LabelFlips,)

    def adversary(self, trial, model, limits):
        return Blind(trial, model, self, limits)

@register("mine", certifies=[LabelFlips])
class Mine(KnnVote):
    factor: float = 1

    def fit(self, train):
        inner = super().fit(train)

        class Claims(Model):
            predict = staticmethod(inner.predict)

            def certify(_, x, threat):
                print(len(x), file=open({log!r}, "a"))
                claim = inner.certify(x, threat)
                return replace(claim, radius=claim.radius * self.factor)

        return Claims()

class Wrong(Attack, kind="wrong"):
    against = (LabelFlips,)

    def propose(self, target):
        yield Flips(torch.tensor([-1]), torch.tensor([0]))

class Careless(Attack, kind="careless"):
    against = (LabelFlips,)

    def propose(self, target):
        target.train.y.zero_()
        yield Flips(torch.tensor([0]), torch.tensor([1]))

class Endless(Attack, kind="endless"):
    against = (LabelFlips,)

    def propose(self, target):
        while True:
            target.outcome(Flips(torch.tensor([0]), torch.tensor([0])))
        yield
"""
MINE = "{kind: mine, k: 15, grid: {factor: [1, 2]}}"


@pytest.fixture
def run(project):
    """Under label flips without their built-in attack, and with the manual's attack at hand."""
    (log := project.folder / "log").touch()
    source = WEAK.format(log=str(log)) + blocks("docs/attacks.md", "python")[0]
    keys = {"plugins": project.plugin(source), "threat_model": "{kind: weak, budgets: [0, 9]}"}

    def with_attacks(attacks, *flags):
        log.write_text("")
        project.run(MINE, attacks=attacks, flags=flags, audit="{examples: 6, refits: 300}", **keys)
        return project.results().records, log.read_text().split()

    return with_attacks


def test_an_attack_tightens_and_refutes_stored_rows_without_certifying_again(
    run, project, monkeypatch
):
    monkeypatch.setattr(auditor, "SURVEYED", 0)  # the hunt certifies attacked data
    monkeypatch.setattr(auditor, "knows_the_classes", lambda *_: "")
    (sound, doubled), calls = run("[]")
    assert calls and (sound.verdict.status, doubled.verdict.status) == ("ok", "ok")
    assert "Not audited" in sound.verdict.unaudited, "only the control reached it"
    (sound, doubled), calls = run("[nearest_first]")
    assert (sound.verdict.status, doubled.verdict.status) == ("ok", "refuted")
    assert calls == ["1"] * 6, "only the refuted examples are certified again"
    assert sound.summary.attacks == {"nearest_first": 6} and sound.verdict.detectable < 0.2
    assert "nearest_first" in doubled.verdict.message


def test_carrying_on_gives_what_a_new_run_gives(run, project):
    run("[nearest_first]")
    resumed, _ = run("[nearest_first, endless]", "--shard-size", 5)
    project.out = project.folder / "other"
    fresh, calls = run("[nearest_first, endless]")
    assert calls and [(r.verdict, r.summary) for r in fresh] == [
        (r.verdict, r.summary) for r in resumed
    ]


def test_stored_certificates_of_another_fit_are_not_refuted(run, project):
    (sound, _), _ = run("[]")
    store = project.results().store
    table = store.examples(sound.key)
    findings = table["finding"].str.replace(r'"radius": [\d.]+', '"radius": 30', regex=True)
    store.save(sound, table.assign(finding=findings))
    (sound, _), _ = run("[nearest_first]")
    assert sound.verdict.status == "failed" and "another fit" in sound.verdict.message


def test_a_broken_attack_is_named_and_fails_no_row(run):
    (sound, _), _ = run("[wrong, nearest_first]")
    assert sound.verdict.status == "ok" and "The attack wrong failed" in sound.verdict.message
    assert sound.summary.attacks == {"nearest_first": 6}


def test_an_attack_that_changes_the_data_in_place_refutes_nothing(run):
    (sound, _), _ = run("[careless]")
    assert sound.verdict.status == "failed" and "'careless' changed" in sound.verdict.message


@pytest.mark.parametrize(
    ("threat", "message"),
    [("l2_ball", "attacks label_flips, not l2_ball"), ("subpopulation_hull", "has no search")],
)
def test_an_attack_on_another_threat_is_refused(project, threat, message):
    plugins = project.plugin(blocks("docs/attacks.md", "python")[0])
    keys = {"threat_model": f"{{kind: {threat}, budgets: [1]}}", "attacks": "[nearest_first]"}
    result = project.run(plugins=plugins, **keys)
    assert result.exit_code == 2 and message in result.stderr


def attack(threat, witnesses):
    return f"""
        class Mine(Attack, kind="mine"):
            against = ({threat},)

            def propose(self, target):
                given, budget = target.given, target.budget
                for witness in {witnesses}:
                    yield witness
    """


def test_a_sequence_of_mixtures_refutes_a_regret_bound(project, monkeypatch):
    from harness.threat_models.online_hull import adversaries, threat

    monkeypatch.setattr(threat, "ADVERSARIES", {"blended": adversaries.blend})
    plugins = project.plugin(
        attack("OnlineHull", "[[[1, 0], [0, 1]] * (budget // 2), [[2, -1]]]")
        + """
        @register("bold", certifies=[OnlineHull])
        class Bold(FollowTheLeader):
            def regret_bound(self, game, horizon):
                return 2.0
        """
    )
    keys = {"dataset": "{kind: two_points}", "threat_model": "{kind: online_hull, budgets: [20]}"}
    assert project.run("{kind: bold}", plugins=plugins, **keys).exit_code == 0
    assert project.run("{kind: bold}", plugins=plugins, attacks="[mine]", **keys).exit_code == 1
    [row] = project.rows()
    assert row["witness"]["attack"] == "mine" and "must give a mixture" in row["message"]


def test_an_environment_is_tried_and_held_to_the_ball(latent, monkeypatch):
    from harness.threat_models.interventions import adversary, ball

    centre = ball.Intervention  # in place of the search
    monkeypatch.setattr(
        adversary.Intervener, "search", lambda _, b, known: centre(b.centre.mean, b.scales[0])
    )
    means = "torch.cat([torch.eye(8), -torch.eye(8), 2 * torch.eye(8)])"
    plugins = latent.plugin(
        attack("Interventions", f"[(budget * m, given.scales[0]) for m in {means}]")
    )
    keys = {"world": "n: 200", "threat": "budgets: [9]", "plugins": plugins}
    latent.run("{kind: exact_ridge}", **keys)
    [before] = latent.rows()
    latent.run("{kind: exact_ridge}", attacks="[mine]", **keys)
    [row] = latent.rows()
    assert row["attacked"] < before["attacked"] - 0.05 and row["witness"]["attack"] == "mine"
    assert "outside the ball" in row["message"]


def test_a_shift_is_tried_and_held_to_the_set(shifted, monkeypatch):
    from harness.threat_models.latent_shift.margins import Margins

    search = Margins.attack
    monkeypatch.setattr(Margins, "attack", lambda self, kappa, rho, earlier: search(self, 0, 0, []))
    shifts = "[(torch.zeros(1, 1), torch.tensor([s * given['rho']])) for s in (1, -1, 2)]"
    plugins = shifted.plugin(attack("LatentShift", shifts))
    shifted.run(plugins=plugins, attacks="[mine]", threat="kind: latent_shift, budgets: [4]")
    [row] = shifted.rows()
    assert row["witness"]["attack"] == "mine" and "within kappa and rho" in row["message"]


def test_a_prompt_is_tried_and_may_not_hold_the_phrase(project):
    keys = {
        "dataset": '{kind: ngrams, alphabet: "012", model: {"2": [0.9, 0.05, 0.05]}}',
        "threat_model": '{kind: phrase_emission, phrase: "00", prompts: ["1"], budgets: [2], '
        "swaps: 0}",
        "plugins": project.plugin(attack("PhraseEmission", "['2', '00']")),
    }
    project.run("{kind: plain_decoder}", attacks="[mine]", **keys)
    [record] = project.results().records
    [found] = (figure for figure in record.summary.figures if figure.name == "Searched prompt")
    assert found.note == "mine" and found.value == pytest.approx(0.9 / 3)
    assert "lack the phrase" in record.verdict.message
