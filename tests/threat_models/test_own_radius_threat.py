"""Radius threat models from outside the project."""

from itertools import product

import pytest
import torch

from harness import Method, ThreatModel, Trial, check_plugin
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.submitting.conformance import method_failures
from harness.utils.plugins import load_file
from support import ROOT, Halfspace, blobs, fitted, tiny_problem, training_data

EXAMPLE = ROOT / "examples" / "deletions"
SOURCE = (EXAMPLE / "deletions.py").read_text(encoding="utf-8")
THREAT = "{kind: deletions, budgets: [0, 3]}"


def run(project, source, *methods):
    (project.folder / "deletions.py").write_text(source, encoding="utf-8")
    return project.run(*methods, threat_model=THREAT, plugins="[deletions.py]")


def test_the_example_runs_and_conforms(project):
    assert len(SOURCE.splitlines()) < 100
    assert run(project, SOURCE, "{kind: nearest_vote}", "{kind: exact_ridge}").exit_code == 0
    vote, ridge = project.rows(budget=3)
    assert 0.5 < vote["certified_audited"] <= vote["attacked"] and vote["tightness"] > 0.4
    assert ridge["certified"] is None and ridge["n_audited"] == 6
    assert check_plugin(project.folder / "deletions.py") == []


def test_an_overclaim_is_refuted(project):
    tripled = SOURCE.replace("certify_vote(self.counts(x))", "certify_vote(3 * self.counts(x))")
    assert run(project, tripled, "{kind: nearest_vote}").exit_code == 1
    assert project.rows()[0]["status"] == "refuted"


@pytest.mark.parametrize("seed", range(4))
def test_the_example_s_certificate_against_every_subset(seed):
    load_file(EXAMPLE / "deletions.py")
    method, (x, test) = Method.kinds["nearest_vote"](k=4), tiny_problem(seed, 7)
    y = (x[:, 0] > 0).long()
    claim = fitted(method, x, y, 2).certify(test, None)
    assert claim.radius.max() >= 1
    for kept in map(torch.tensor, product([False, True], repeat=len(y))):
        changed = fitted(method, x[kept], y[kept], 2).predict(test) != claim.prediction
        assert (claim.radius[changed] < (~kept).sum()).all()


def test_prepared_state_follows_the_inputs():
    (x, y), method = blobs(30), ExactRidge()
    trial = Trial(method, training_data(method, x, y, 3), x, certifies=True)
    model, expected = trial.fit(x=x[:9], y=y[:9]), fitted(method, x[:9], y[:9], 3)
    assert model.coefficients.equal(expected.coefficients)
    with pytest.raises(ValueError, match="a row for each"):
        trial.fit(x=x[:9])


@pytest.mark.parametrize(("accepts", "certified"), [("()", False), ("(L2Ball,)", True)])
def test_a_subclass_gets_a_certificate_only_if_it_says_so(halfspace, accepts, certified):
    plugins = halfspace.plugin(f"""
        class Other(L2Ball, kind="other_ball"):
            accepts_certificates_of = {accepts}
    """)
    method = f"{{kind: linear_bounds, network: {Halfspace.NETWORK}}}"
    result = halfspace.run(method, plugins=plugins, threat_model="{kind: other_ball, budgets: [0]}")
    assert result.exit_code == 0 and (halfspace.rows()[0]["certified"] is not None) == certified


def test_check_finds_a_deletion_that_changes_far_away_answers(project):
    """Parts that are dealt by row number are all dealt anew after one deletion."""
    dealt = """
@register("dealt", certifies=[Deletions])
class Dealt(Method):
    "Nearest means on 50 parts vote."

    def fit(self, train):
        return Parts(train, 50)

class Parts(Vote):
    def counts(self, x):
        train, classes = self.train, self.train.n_classes
        cell = torch.arange(len(train.y)) % self.k * classes + train.y
        members = torch.nn.functional.one_hot(cell, self.k * classes).T.to(x)
        means = members @ train.x.flatten(1) / members.sum(1, keepdim=True)
        distances = (x.flatten(1)[:, None] - means).square().sum(2).nan_to_num(torch.inf)
        votes = distances.view(len(x), self.k, classes).argmin(2)
        return torch.nn.functional.one_hot(votes, classes).sum(1)
"""
    (path := project.folder / "deletions.py").write_text(SOURCE + dealt, encoding="utf-8")
    load_file(path)
    [failure, *_] = method_failures(Method.kinds["dealt"], {}, ThreatModel.kinds["deletions"])
    assert "a witness at 1 changes its answer" in failure.fault
