"""The audit's rules: controls, abstentions, guesses, and what a replay may not keep."""

import numpy as np
import pytest
import torch

from harness import check_plugin
from support import Halfspace

VOTE = """
class Vote(Model):
    def __init__(self, train, need=0):
        self.train, self.need = train, need

    def lead(self, x):
        near = torch.cdist(x.double(), self.train.x.double()).argsort(stable=True)[:, :15]
        winner, _, lead = vote_margin(count_votes(self.train.y[near], self.train.n_classes))
        return winner, lead

    def predict(self, x):
        winner, lead = self.lead(x)
        return winner.where(lead >= self.need, ABSTAIN)

    def certify(self, x, threat):
        return Certificate(self.predict(x), self.radius(self.lead(x)[1]).clamp(min=0))

    def radius(self, lead):
        return lead // 2
"""


def verdict(project, source, fit, method="{kind: mine}", more="", **keys):
    plugins = project.plugin(
        f"{VOTE}\n{source}\n@register('mine', certifies=[LabelFlips]{more})\n"
        f"class Mine(Method):\n    def fit(self, train):\n        return {fit}"
    )
    result = project.run(method, plugins=plugins, **keys)
    return result.stderr if result.exit_code == 2 else project.results().records[0].verdict


def test_a_sound_vote_is_audited_and_says_what_it_would_have_caught(project):
    found = verdict(project, "", "Vote(train)")
    assert (found.status, found.unaudited) == ("ok", "") and 0 < found.detectable < 0.2
    for factor, status in (
        (1 + found.detectable + 1e-3, "refuted"),
        (1 + found.detectable / 2, "ok"),
    ):
        source = f"class More(Vote):\n    def radius(self, lead): return lead // 2 * {factor}"
        assert verdict(project, source, "More(train)").status == status


@pytest.mark.parametrize(
    ("source", "fit", "reason"),
    [
        ("", "Vote(replace(train, y=0 * train.y))", "the model is constant"),
        ("FIRST = {}", "FIRST.setdefault(0, Vote(train))", "replays do not reach the model"),
        ("", "Vote(train, need=99)", "abstains on every audited example"),
    ],
)
def test_an_audit_that_could_not_fail_says_why(project, source, fit, reason):
    found = verdict(project, source, fit)
    assert found.status == "ok" and reason in found.unaudited and found.detectable is None
    assert project.rows()[0]["n_audited"] == 0


@pytest.mark.parametrize(("sign", "status"), [("+", "refuted"), ("-", "ok")])
def test_an_abstention_inside_a_deterministic_radius_is_a_change(project, sign, status):
    source = f"class Shy(Vote):\n    def radius(self, lead): return (lead {sign} self.need) // 2"
    found = verdict(project, source, "Shy(train, need=7)")
    assert found.status == status and ("makes it abstain" in found.message) == (sign == "+")


def test_a_weak_attack_of_its_own_takes_no_replays_from_the_built_in_one(project):
    source = """
class Busy(Vote):
    def radius(self, lead):
        return lead

    def attack(self, x, threat):
        while True:
            index = torch.randperm(60)[:2]
            yield Flips(index, (self.train.y[index] + 1) % 3)
"""
    found = verdict(project, source, "Busy(train)", audit="{examples: 3, refits: 15}")
    assert found.status == "refuted" and "built-in" in found.message


def test_the_audit_s_seed_picks_other_examples(project):
    def audited(seed):
        project.run(audit=f"{{examples: 3, seed: {seed}}}")
        return {row["index"] for row in project.rows("--examples", searched=True)}

    assert audited(1) != audited(2) and len(audited(2)) == 3


@pytest.mark.parametrize(
    ("groups", "declared", "refused"),
    [
        (lambda y, site: y, False, True),
        (lambda y, site: 3 * site + y, False, True),
        (lambda y, site: y == 2, False, True),
        (lambda y, site: y, True, False),
        (lambda y, site: site, False, False),
        (lambda y, site: np.arange(len(y)) // 2, False, False),
    ],
)
def test_groups_made_of_labels_are_refused(project, groups, declared, refused):
    columns = {s: project.arrays[f"y_{s}"] for s in ("train", "test")}
    project.save(**{f"group_{s}": groups(y, np.arange(len(y)) % 2) for s, y in columns.items()})
    keys = {"more": ", uses=['group_labels']", "label_free_groups": declared}
    found = verdict(project, "", "Vote(train)", audit="{examples: 1}", **keys)
    assert isinstance(found, str) == refused
    assert not refused or "gives away its members' classes" in found


@pytest.mark.parametrize("declared", [False, True])
def test_a_checkpoint_is_certified_against_flips_only_if_declared_label_free(halfspace, declared):
    network = Halfspace.NETWORK.replace("}", f", label_free: {declared}}}")
    method = f"{{kind: partition_vote, parts: 3, base: {{kind: undefended, network: {network}}}}}"
    keys = {"threat_model": "{kind: label_flips, budgets: [0]}", "audit": "{examples: 1}"}
    assert halfspace.run(method, **keys).exit_code == 0
    [row] = halfspace.rows()
    assert (row["certified"] is not None) == ("outside_weights" in row["uses"]) == declared
    assert ("may have been trained on the labels" in row["message"]) != declared
    assert "replays do not reach" in row["message"]


@pytest.mark.parametrize("uses", [[], ["outside_weights"]])
def test_a_plugin_s_own_file_must_be_declared_too(project, uses):
    torch.save({}, path := project.folder / "weights.pt")
    plugins = project.plugin(f"""
        from pathlib import Path

        @register("mine", certifies=[LabelFlips], uses={uses})
        class Mine(ExactRidge):
            weights: Path
    """)
    project.run(f"{{kind: mine, weights: {path}}}", plugins=plugins)
    assert (project.rows()[0]["certified"] is not None) == bool(uses)


SMOOTH = """
from scipy.stats import binom, norm

class Smoothed(Model):
    def __init__(self, method, train):
        self.method, self.train = method, train

    def ones(self, x, n, purpose):
        def noise(row):
            fixed = self.method.guess == "fixed" and purpose == "predict"
            stream = torch.Generator().manual_seed(3) if fixed else self.train.noise(row, purpose)
            return torch.randn(n, generator=stream)

        return (x[:, :1] + 0.1 * torch.stack(list(map(noise, x))) > 0.5).sum(1).numpy()

    def predict(self, x):
        n = 21 if self.method.guess else 5000
        ones = self.ones(x, n, "predict")
        sure = 2 * binom.sf(abs(2 * ones - n) // 2 + (n + 1) // 2 - 1, n, 0.5) <= self.train.alpha
        answers = torch.tensor(sure | bool(self.method.guess))
        return torch.tensor(2 * ones > n).long().where(answers, ABSTAIN)

    def certify(self, x, threat):
        top, ones = 2 * self.ones(x, 101, "choose") > 101, self.ones(x, 5000, "certify")
        low = lower_bound(abs(5000 * ~top - ones), 5000, self.train.alpha).clip(0.5)
        prediction = torch.tensor(top).long().where(torch.tensor(low > 0.5), ABSTAIN)
        radius = torch.tensor(self.method.factor * 0.1 * norm.ppf(low))
        return Certificate(prediction, radius, "probabilistic")

@register("smooth", certifies=[L2Ball])
class Smooth(Method):
    factor: float = 1
    guess: str = ""

    def fit(self, train):
        return Smoothed(self, train)
"""


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ("", "ok"),
        ("guess: fresh", "failed"),
        ("guess: fixed", "failed"),
        ("factor: 2", "refuted"),
        ("factor: 3, guess: fixed", "refuted"),
    ],
)
def test_a_sound_bound_whose_predict_guesses_is_failed_and_never_refuted(project, settings, status):
    project.run(
        f"{{kind: smooth, {settings}}}",
        plugins=project.plugin(SMOOTH),
        dataset="{kind: blobs, n_test: 12}",
        threat_model="{kind: l2_ball, budgets: [0.1]}",
        audit="{examples: 8, queries: 100}",
    )
    [row] = project.rows()
    assert row["status"] == status and ("guesses" in row["message"]) == (status == "failed")


def test_state_kept_from_the_first_fit_knows_nothing_of_the_clean_labels(project):
    """It drops the examples that disagree with their neighbours, and remembers which they were."""
    source = """
KEPT = {}

def cleaned(train):
    kept = KEPT.setdefault(len(train.y), Vote(train).predict(train.x) == train.y)
    print(int(kept.sum()), file=open(__file__ + ".log", "w"))
    return Vote(train.subset(kept))
"""
    verdict(project, source, "cleaned(train)", audit="{examples: 1}")
    assert int((project.folder / "plugin.py.log").read_text()) < 40, "clean labels would keep all"


def test_a_control_alone_is_no_audit(halfspace):
    plugins = halfspace.plugin("""
        @register("blind", certifies=[L2Ball])
        class Blind(LinearBounds):
            def fit(self, train):
                inner, model = super().fit(train), type("Hookless", (Model,), {"predict": None})()
                model.predict, model.certify = inner.predict, inner.certify
                return model
    """)
    method = f"{{kind: blind, network: {Halfspace.NETWORK}}}"
    halfspace.run(method, plugins=plugins, audit="{examples: 4, queries: 0}")
    [row] = halfspace.rows(budget=0.1)
    assert row["rank"] is None and "Raise audit.queries" in row["message"]


@pytest.mark.parametrize("slack", [0, 0.001])
def test_check_accepts_a_closed_form_whose_prediction_samples(project, slack):
    project.plugin(f"""{SMOOTH}
def exact(self, x, threat):
    radius = (x[:, 0] - 0.5).abs() + {slack} * norm.ppf(self.train.alpha)
    return Certificate((x[:, 0] > 0.5).long(), radius.clamp(min=0), "probabilistic")

Smoothed.certify, Smooth.__doc__ = exact, "The smoothed half-space, with its exact radius."
""")
    assert check_plugin(project.folder / "plugin.py") == []
