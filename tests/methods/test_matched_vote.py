from itertools import permutations, product

import pytest
import torch

from harness.methods.votes.clustering import SOFTNESS, _balanced
from harness.methods.votes.matched_vote import MatchedModel, MatchedVote, best_totals
from support import THREAT, Enumeration, blobs, fitted, tiny_problem


def model_of(cluster, y, n_classes):
    """Its test inputs are the numbers of their clusters."""
    return MatchedModel(lambda x: x, cluster, y, n_classes)


@pytest.mark.parametrize("seed", range(30))
def test_totals_equal_those_of_every_matching(seed):
    size = 1 + seed % 5
    counts = torch.randint(4, (size, size), generator=torch.Generator().manual_seed(seed))
    expected = torch.zeros_like(counts)
    for classes in permutations(range(size)):
        pairs = range(size), classes
        expected[pairs] = expected[pairs].maximum(counts[pairs].sum())
    assert best_totals(counts).equal(expected)


@pytest.mark.parametrize(
    ("n_classes", "sizes"), [(2, [4, 4]), (2, [0, 7]), (3, [2, 2, 2]), (3, [0, 2, 3]), (4, [1] * 4)]
)
def test_radii_against_every_labelling(n_classes, sizes):
    each = torch.arange(n_classes)
    cluster = each.repeat_interleave(torch.tensor(sizes))
    labellings = torch.tensor(list(product(range(n_classes), repeat=len(cluster))))
    models = [model_of(cluster, y, n_classes) for y in labellings]
    answers = torch.stack([model.predict(each) for model in models])
    radii = torch.stack([model.certify(each, THREAT).radius for model in models])
    distances = (labellings[:, None] != labellings).sum(2, keepdim=True)
    truth = distances.where(answers[:, None] != answers, len(cluster) + 1).amin(1) - 1
    assert (radii <= truth).all()
    # It is exact if the cluster itself has enough labels to flip, and always for two classes.
    own = torch.stack([m.counts[each, row] for m, row in zip(models, answers, strict=True)])
    exact = (own > radii) | (n_classes == 2)
    assert exact.any() and radii[exact].equal(truth[exact])
    for model, y, answer, radius, sure in zip(
        models, labellings, answers, radii, exact, strict=True
    ):
        for x in each[sure]:
            [flips] = model.attack(x, THREAT)
            assert flips.enough == radius[x] + 1
            attacked = model_of(cluster, flips.first(flips.enough).applied_to(y), n_classes)
            assert attacked.predict(x[None]) != answer[x]


@pytest.mark.parametrize("linear", [0, 0.75])
def test_the_whole_method_is_never_above_enumeration(linear):
    every = Enumeration(MatchedVote(neighbours=2, linear=linear), *tiny_problem(5, 5), 3)
    assert (torch.stack([claim.radius for claim in every.claims()]) <= every.true_radii()).all()


def test_well_separated_classes_reach_the_limit_of_a_whole_class():
    (x, y), (test, labels) = blobs(300, spread=0.3), blobs(9, spread=0.3, seed=1)
    claim = fitted(MatchedVote(), x, y, 3).certify(test, THREAT)
    assert claim.prediction.equal(labels)
    assert claim.radius.equal(torch.where(labels == 0, 100, 99))


def test_self_training_straightens_the_borders_of_classes_that_overlap():
    (x, y), (test, labels) = (blobs(n, d=40, spread=1.0, seed=n) for n in (900, 3000))
    graph, both = (fitted(MatchedVote(linear=share), x, y, 3).predict(test) for share in (0, 0.75))
    assert (both == labels).float().mean() > (graph == labels).float().mean() + 0.01


def test_balance_goes_from_free_sizes_to_equal_ones():
    scores = 0.05 * torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    scores[:, 0] += 0.1
    free, half, equal = (_balanced(scores, power).sum(0)[0] for power in (0, 0.5, 1))
    assert free == pytest.approx((scores / SOFTNESS).softmax(1).sum(0)[0])
    assert free > half > equal == pytest.approx(100, abs=1)
