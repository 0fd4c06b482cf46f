import itertools
import math
from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

from harness import Data, Method
from harness.methods.learners.batches import Batch, ExampleBatches, source_of
from harness.methods.learners.coral import Coral
from harness.methods.learners.dann import Dann
from harness.methods.learners.dfr import Dfr, lasso
from harness.methods.learners.erm import Erm
from harness.methods.learners.group_dro import GroupDro, GroupWeights, Minimax
from harness.methods.learners.irm import Irm
from harness.methods.learners.predictor import Head, Predictor
from harness.methods.learners.reweighting import Reweighting
from harness.methods.learners.vrex import Vrex
from harness.threat_models.interventions.generator import LatentGaussian
from support import blobs, spurious

LEARNERS = ["erm", "reweighting", "group_dro", "dfr", "irm", "vrex", "coral", "dann"]


def grouped_data(x, y, group, n_classes=2):
    return Data(x=x, y=y, group=group, n_classes=n_classes, seed=0)


def worst_group(model):
    x, y, group = spurious((20_000,) * 4, seed=1)
    correct = (model.predict(x) == y).double()
    return min(correct[group == g].mean() for g in range(4))


@pytest.mark.parametrize(
    ("method", "low", "high"),
    [
        (Erm(l2=1e-3), 0.30, 0.44),
        (Reweighting(l2=1e-3), 0.80, 0.845),
        (GroupDro(l2=1e-3, eta=0.1), 0.80, 0.845),
        (Dfr(), 0.77, 0.845),
        (Dfr(hidden=[16], steps=200), 0.72, 0.845),
        (GroupDro(hidden=[16], steps=400, eta=0.1), 0.77, 0.845),
    ],
    ids=lambda value: getattr(value, "kind", None),
)
def test_known_worst_group_accuracies(method, low, high):
    assert low < worst_group(method.seeded_fit(grouped_data(*spurious()))) < high


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scale", [1, torch.tensor([1e4, 1, 1e-2, 1, 1])])
def test_erm_is_logistic_regression(n_classes, scale):
    x, y = blobs(300, n_classes, spread=2)
    x = (x * scale).double()
    ours = Erm(l2=0.01).seeded_fit(grouped_data(x, y, None, n_classes)).scores(x).softmax(1)
    padded = torch.nn.functional.pad(x, (0, 1), value=1)
    theirs = LogisticRegression(C=1 / 3, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    assert ours.numpy() == pytest.approx(theirs.fit(padded, y).predict_proba(padded), abs=1e-4)


def test_group_weights_find_the_smallest_enclosing_circle():
    centres = torch.tensor([[0, 0], [4, 0], [1, 3], [1, 1]]).double()
    adversary, gaps = GroupWeights(torch.zeros(4).double(), 0.05), []

    def risks(q):  # at the best response
        return (q @ centres - centres).square().sum(1)

    for step in range(1, 10_001):
        adversary.update(risks(adversary.q))
        if step in (100, 1000, 10_000):
            q = adversary.average + (0.25 - adversary.q) / step  # counted from the uniform start
            gaps.append(float(risks(q).max() - q @ risks(q)))
    assert adversary.q.tolist() == pytest.approx([1 / 4, 5 / 12, 1 / 3, 0], abs=1e-6)
    assert gaps == pytest.approx([0.0992, 0.00989, 0.00099], rel=0.02)


def test_the_duality_gap_brackets_the_minimax_value():
    from scipy.optimize import minimize

    x, y, group = spurious((60, 20, 20, 60))
    signs, padded = 2 * y - 1, torch.nn.functional.pad(x, (0, 1), value=1)

    def losses(w):
        each = torch.nn.functional.softplus(-signs * (padded @ torch.tensor(w)))
        return torch.stack([each[group == g].mean() for g in range(4)]).numpy() + 0.05 * w @ w

    above = {"type": "ineq", "fun": lambda v: v[3] - losses(v[:3])}
    value = minimize(lambda v: v[3], [0, 0, 0, 1], constraints=above, tol=1e-13).fun
    gaps = []
    for steps in (3, 1500):
        notes = GroupDro(l2=0.1, eta=0.1, steps=steps).seeded_fit(grouped_data(x, y, group)).notes
        upper, gap = notes["worst training loss"], notes["duality gap"]
        assert upper - gap - 1e-9 <= value <= upper + 1e-9
        gaps.append(gap)
    assert gaps[1] < 1e-3 and gaps[0] > 0.05

    game, q = (
        Minimax(ExampleBatches(x, y, group), torch.zeros(4), 2, 0.1),
        torch.full((4,), 0.25).double(),
    )
    least = minimize(lambda w: losses(w).mean(), [0, 0, 0], tol=1e-12).fun
    assert game.lower(q, steps=1) < least - 1e-6 and game.lower(q) == pytest.approx(least, abs=1e-8)


def test_no_gap_is_claimed_without_strong_convexity_or_for_a_whole_network():
    train = grouped_data(*spurious((20,) * 4))
    assert list(GroupDro(l2=0, steps=5).seeded_fit(train).notes) == ["worst training loss"]
    assert GroupDro(hidden=[4], steps=5).seeded_fit(train).notes["duality gap of the head"] > 0


def batch_of(source, weights):
    head = Head(weights.shape[1] - 1, len(weights), weights)
    head.coordinates.data.copy_(weights[int(head.binary) :])
    return Predictor(None, head), source.whole(Predictor(None, head))


def test_penalties_against_their_definitions():
    (x, y), group = blobs(90), torch.arange(90) % 7 % 3
    weights = torch.randn(3, 6, generator=torch.Generator().manual_seed(0)).double()
    _, batch = batch_of(ExampleBatches(x.double(), y, group), weights)
    logits, scale = batch.logits.detach(), torch.ones((), requires_grad=True)
    risks = [cross_entropy(scale * logits[group == g], y[group == g]) for g in range(3)]
    slopes = torch.stack([torch.autograd.grad(risk, scale)[0] for risk in risks])
    assert Irm().penalty(batch).item() == pytest.approx(slopes.square().mean().item(), rel=1e-5)
    assert Vrex().penalty(batch).item() == pytest.approx(
        torch.stack(risks).var(correction=0).item()
    )

    def coral(rows):
        parts = [logits[rows & (group == g)] for g in range(3)]
        moments = [(part.mean(0), part.T.cov(correction=0)) for part in parts]
        pairs = [(moments[a], moments[b]) for a, b in ((0, 1), (0, 2), (1, 2))]
        return sum((p - q).square().mean() for a, b in pairs for p, q in zip(a, b, strict=True)) / 3

    assert Coral().penalty(batch).item() == pytest.approx(coral(y >= 0))
    by_class = sum(coral(y == k) for k in range(3)) / 3
    assert Coral(per_class=True).penalty(batch).item() == pytest.approx(by_class)


def test_minibatches_are_unbiased():
    torch.manual_seed(0)
    source = ExampleBatches(*spurious((90, 10, 30, 70)))
    predictor, whole = batch_of(source, torch.tensor([[0, 0, 0], [1, 1, 0.2]]).double())
    batches = [source.batch(predictor, source.draw(16)) for _ in range(2000)]
    for statistic in (Irm().penalty, lambda batch: batch.mean(batch.losses)):
        values = torch.stack([statistic(batch) for batch in batches])
        assert abs(values.mean() - statistic(whole)) < 4 * values.std() / math.sqrt(len(values))
    squared = torch.stack([Irm().penalty(replace(batch, drawn=False)) for batch in batches])
    assert squared.mean() > 1.2 * Irm().penalty(whole)


def test_a_populations_objectives_are_those_of_many_examples():
    keys = {"d_c": 1, "d_e": 2, "environments": 3, "prior": 0.3, "mean_variance": 1}
    train = LatentGaussian(n=200_000, **keys).load().train
    exact = LatentGaussian(mode="population", **keys).load().population
    weights = torch.tensor([[0, 0, 0, 0], [0.5, -0.4, 0.3, 0.2]]).double()
    examples = grouped_data(train.x, train.y, train.group)
    sources = source_of(examples), source_of(replace(examples, population=exact))
    for method in (Erm(), Irm(lam=3), Vrex(), Coral()):
        sampled, known = (method.objective(s)(batch_of(s, weights)[1]).item() for s in sources)
        assert sampled == pytest.approx(known, rel=0.02)


@pytest.mark.parametrize(
    "method",
    [Coral(lam=1e3, per_class=True), Dann(lam=10, steps=600, conditional=True)],
    ids=lambda m: m.kind,
)
def test_matching_features_sheds_the_environmental_features(method):
    data = LatentGaussian(d_c=1, d_e=1, environments=6, mode="population", mean_variance=1).load()
    world = data.generator
    for environment in world.environments:
        environment.mean.add_(3)  # so that ERM has much to gain from them
    train = replace(grouped_data(data.train.x, data.train.y, None), population=world.population())

    def leak(learner):
        own, other = (learner.seeded_fit(train).affine()[0][1] @ world.layers[0]).abs()
        return other / own

    assert leak(method) < 0.25 * leak(Erm())


def test_lasso_meets_its_optimality_conditions():
    x, y = blobs(200, spread=2)
    x = torch.nn.functional.pad((x - x.mean(0)).double() / x.std(0), (0, 1), value=1)
    weights = lasso(x, y, 3, 0.05).requires_grad_()
    [gradient] = torch.autograd.grad(cross_entropy(x @ weights.T, y), weights)
    signs, slopes = weights.detach()[:, :-1].sign(), gradient[:, :-1]
    assert (signs == 0).any() and slopes.abs().max() < 0.0501 and gradient[:, -1].abs().max() < 1e-4
    assert torch.allclose(slopes[signs != 0], -0.05 * signs[signs != 0], atol=1e-4)


ARCHITECTURES = {
    "linear": {},
    "mlp": {"hidden": [16]},
    "cnn": {"backbone": {"kind": "cnn", "width": 4}},
}


def images():
    x, y = blobs(180, d=16, spread=0.3)
    return x.reshape(-1, 1, 4, 4), y, 5 * (torch.arange(180) % 2)  # groups need not be consecutive


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kind", LEARNERS)
def test_every_learner_on_every_architecture(kind, architecture):
    keys = {"kind": kind, "steps": 60, "lr": 0.01, "batch_size": 32} | ARCHITECTURES[architecture]
    method = Method.model_validate(keys | ({"lam": 0.1} if kind in LEARNERS[4:] else {}))
    x, y, group = images()
    model, again = (method.seeded_fit(grouped_data(x, y, group, 3)) for _ in range(2))
    assert (model.predict(x) == y).double().mean() > 0.95
    assert torch.equal(model.scores(x), again.scores(x))
    assert (model.affine() is None) == (architecture != "linear")


@pytest.mark.parametrize("kind", LEARNERS)
def test_tensors_follow_the_data_not_the_default_device(kind):
    x, y, group = images()
    method = Method.model_validate({"kind": kind, "steps": 3})
    with torch.device("meta"):
        assert method.seeded_fit(grouped_data(x, y, group, 3)).predict(x).device == x.device


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kind", LEARNERS)
def test_on_cuda(kind, architecture):
    keys = {"kind": kind, "steps": 60, "lr": 0.01} | ARCHITECTURES[architecture]
    method = Method.model_validate(keys | ({"lam": 0.1} if kind in LEARNERS[4:] else {}))
    x, y, group = (tensor.cuda() for tensor in images())
    assert (method.seeded_fit(grouped_data(x, y, group, 3)).predict(x) == y).double().mean() > 0.9


def test_a_library_backbone_gets_a_new_head(grouped):
    x, y, group = images()
    x = x.expand(-1, 3, -1, -1)
    grouped.save(
        x_train=x, y_train=y, group_train=group, x_test=x + 0.01, y_test=y, group_test=group
    )
    backbone = "{kind: cifar_resnet, depth: 8, mean: [0], std: [1]}"
    method = f"{{kind: group_dro, backbone: {backbone}, steps: 40, lr: 0.01, batch_size: 32}}"
    assert grouped.run(method, features="[{kind: pca, components: 1}]").exit_code == 0
    assert grouped.rows()[1]["attacked"] > 0.9 and "raw_inputs" in grouped.rows()[1]["uses"]


def test_the_same_learner_runs_under_the_other_threat_models(project, halfspace):
    assert halfspace.run("{kind: erm}").exit_code == 0 and halfspace.rows()[0]["n_audited"] == 4
    project.save()
    assert (
        project.run(
            "{kind: partition_vote, parts: 5, base: {kind: erm}}", audit="{examples: 1}"
        ).exit_code
        == 0
    )
    assert project.rows(budget=0)[0]["certified"] > 0.8


@pytest.mark.parametrize("per_class", [True, False])
@pytest.mark.parametrize("width", [2, 50], ids=["by covariances", "by inner products"])
def test_coral_s_penalty_is_the_mean_squared_gap_between_groups(width, per_class):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(40, width, generator=generator).double()
    y, group = (torch.randint(count, (40,), generator=generator) for count in (4, 3))
    group[y == 3] = 0  # a class of one group has no gap
    weight = torch.rand(40, generator=generator).double()
    gaps = []
    for rows in [y == c for c in range(3)] if per_class else [y >= 0]:
        moments = []
        for own in (rows & (group == g) for g in group[rows].unique()):
            mean = weight[own] @ features[own] / weight[own].sum()
            moments.append((mean, features[own].T.cov(correction=0, aweights=weight[own])))
        pairs = list(itertools.combinations(moments, 2))
        squares = [(a - b).square().mean() for p in pairs for a, b in zip(*p, strict=True)]
        gaps.append(sum(squares) / len(pairs))
    batch = Batch(features, torch.zeros(40, 4), y, group, weight, torch.ones(3))
    assert Coral(per_class=per_class).penalty(batch) == pytest.approx(sum(gaps) / len(gaps))


def test_dfr_fits_its_head_on_the_validation_split_unless_a_share_is_given():
    x, y, group = spurious((100,) * 4)
    train = Data(x=x, y=y, group=group, n_classes=2, seed=0)
    train = replace(train, validation=replace(train, y=1 - y))
    agreement = [
        (method.seeded_fit(train).predict(x) == y).double().mean()
        for method in (Dfr(heads=1), Dfr(heads=1, share=0.5))
    ]
    assert agreement[0] < 0.25 and agreement[1] > 0.75
