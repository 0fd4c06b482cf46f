"""What every method must get right. A check's docstring tells the author how to fix a failure."""

import torch
from torch import Tensor

from harness.audit.leaks import undeclared_weights
from harness.contracts.checks import Result, naming
from harness.contracts.method import ABSTAIN, Method, Model
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import ContractError
from harness.submitting.check_suite import CheckSuite
from harness.submitting.problems import Problems, without_cache

ONE_BY_ONE = 8  # examples


def declarations(method: type[Method]) -> None:
    """Give the class a docstring, which the board shows, and list a threat model only once."""
    if not method.summary():
        raise ContractError("it has no docstring")
    if both := set(method.declaration.certifies) & set(method.declaration.defends):
        raise ContractError(f"it both certifies and defends {both.pop().kind}")


def shapes(problems: Problems) -> None:
    """Return a tensor with one entry per input row, as docs/plugins.md gives for each hook."""
    problems.each(_shapes)


def _shapes(check_suite: CheckSuite) -> None:
    trial = check_suite.trial()
    model = trial.fit()
    for x in (trial.test[:1], trial.test[:ONE_BY_ONE]):
        trial.predict(model, x)
        trial.scores(model, x)
        if trial.certifies and type(model).certify is not Model.certify:
            trial.certify(model, x, check_suite.threat)
    if declared := trial.affine(model):
        expected = (trial.test.flatten(1).double() @ declared[0].T + declared[1]).argmax(1)
        if not expected.equal(trial.predict(model, trial.test)):
            raise ContractError("predict() is not the first largest of affine()'s W x + b")
        x = _near_the_boundary(*declared, trial.test)
        trial.check_affine(declared, x, trial.predict(model, x))


def _near_the_boundary(weight: Tensor, bias: Tensor, examples: Tensor) -> Tensor:
    """Points from among the examples to far beyond them, where a shift may go, each moved most of
    the way to the declared boundary. There, any difference from `predict` shows.
    """
    generator, flat = torch.Generator().manual_seed(0), examples.flatten(1).double()
    x = flat[torch.randint(len(flat), (4000,), generator=generator)]
    scales = torch.logspace(-1, 2, len(x))[:, None] * flat.std()
    x = x + scales * torch.randn(x.shape, generator=generator)
    scores, classes = (x @ weight.T + bias).topk(2)
    normal = weight[classes[:, 0]] - weight[classes[:, 1]]
    steps = (scores.diff() / normal.square().sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    x = x + torch.rand(len(x), 1, generator=generator) ** 0.1 * steps * normal
    return x.view(-1, *examples.shape[1:]).to(examples)


def batching(problems: Problems) -> None:
    """Answer for each row alone: use no statistic of the batch, put networks in evaluation mode,
    and take an example's Monte Carlo draws from train.noise(example).
    """
    problems.each(_batching)


def _batching(check_suite: CheckSuite) -> None:
    trial = check_suite.trial()
    x = trial.test[:ONE_BY_ONE]

    def answers(parts: list[Tensor]) -> tuple[Tensor, Tensor]:
        model = trial.fit()
        predictions = torch.cat([trial.predict(model, part) for part in parts])
        if not trial.certifies or type(model).certify is Model.certify:
            return predictions, torch.zeros(len(x))
        claims = [trial.certify(model, part, check_suite.threat) for part in parts]
        radii = torch.cat([c.radius.where(c.prediction != ABSTAIN, -1) for c in claims])
        return predictions, radii

    together, alone = answers([x]), answers(list(x.split(1)))
    if not together[0].equal(alone[0]):
        raise ContractError("predict() gives one example another answer alone than within a batch")
    if not torch.allclose(together[1], alone[1], rtol=1e-3, atol=1e-6):
        raise ContractError("certify() gives another radius for one example than within a batch")


def determinism(problems: Problems) -> None:
    """Draw from the global generators, which are seeded, or from train.seed. Keep no state
    between fits, and read no clock.
    """
    check_suite = problems.suites[0]

    def run() -> tuple[object, str]:
        with without_cache():
            record, table = check_suite.runner.execute(check_suite.job)
        return record.summary, "" if table is None else table.to_csv()

    if run() != run():
        raise ContractError("two runs with the same seed gave different results")


def soundness(problems: Problems) -> str:
    """The certificate claims too much. Derive it again, and mind ties, rounding and the exact
    edge of the radius. Under a deterministic certificate, an abstention is a change too.
    """
    if not problems.certifies:
        return "the method gives no certificate of its own"
    has_brute_force = type(problems.threat).brute_force is not ThreatModel.brute_force
    for suite in problems.suites:
        with naming(suite):
            if not (trial := suite.trial()).certifies:
                raise ContractError(undeclared_weights(trial.method, suite.threat))
            if counterexample := suite.threat.brute_force(trial):
                raise ContractError(counterexample)
    searched = problems.checks.search(problems, has_brute_force) or has_brute_force
    return "" if searched else "the threat model has no brute_force(), so this is left to the audit"


def audit(problems: Problems) -> str:
    """This is what a run would report. The message names the witness or the error. If nothing
    was tested, give the class `example` settings at which it certifies something on small data.
    """
    untested = [_audit(suite) for suite in problems.suites]
    if not all(untested) or not problems.must_be_audited:
        return untested[0] if all(untested) else ""
    if all(map(_audit, problems.easier())):
        raise ContractError(f"nothing was put to a test, on any problem. {untested[-1]}")
    return ""


def _audit(suite: CheckSuite) -> str:
    """Raises if the run fails or is refuted. Says why, if it put no claim to a test."""
    record, table = suite.runner.execute(suite.job)
    verdict = record.verdict
    with naming(suite):
        if table is None or verdict.status == "refuted":
            raise ContractError(f"{verdict.status}: {verdict.message}")
        if verdict.failed_attacks:
            raise ContractError(verdict.message)
    if verdict.unaudited or not suite.certifies:
        return verdict.unaudited
    return suite.checks.why_untested(Result(record, table))
