import pytest
import torch

from harness import ABSTAIN, ContractError, Method, Model
from harness.methods import count_votes
from harness.methods.aggregation.partition_vote import PartitionVote
from harness.methods.baselines.small_cnn import SmallCnn
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.smoothed_ridge import SmoothedRidge
from harness.methods.votes import graph_search
from harness.methods.votes.cluster_vote import ClusterVote
from harness.methods.votes.knn_vote import KnnVote
from harness.methods.votes.neighbours import index_points, nearest
from harness.methods.votes.spectral_vote import SpectralVote
from support import THREAT, Enumeration, blobs, fitted, tiny_problem

SIZES = [(2, 7), (3, 5), (4, 4)]


class Constant(Model):
    def __init__(self, answer):
        self.answer = answer

    def predict(self, x):
        return torch.full((len(x),), self.answer)


class Greedy(Method):
    """Takes a label-dependent number of draws from the global stream, then answers by chance."""

    def fit(self, train):
        torch.rand(int(train.y.sum()))
        return Constant(int(torch.randint(train.n_classes, ())))


@pytest.mark.parametrize(("n_classes", "n"), SIZES)
@pytest.mark.parametrize(
    "method",
    [
        KnnVote(k=1),
        KnnVote(k=3),
        KnnVote(k=4),
        SpectralVote(k=3, neighbours=2, eigenvectors=2),
        ClusterVote(clusters=2, neighbours=2),
    ],
    ids=lambda method: method.kind,
)
def test_label_votes_equal_enumeration(method, n_classes, n):
    every = Enumeration(method, *tiny_problem(n, n), n_classes)
    claims = every.claims()
    assert torch.equal(torch.stack([claim.prediction for claim in claims]), every.predictions)
    assert torch.equal(torch.stack([claim.radius for claim in claims]), every.true_radii())


@pytest.mark.parametrize(("n_classes", "n"), SIZES)
@pytest.mark.parametrize("base", [ExactRidge(), KnnVote(k=1), Greedy()], ids=repr)
def test_partition_vote_is_never_above_enumeration(base, n_classes, n):
    every = Enumeration(PartitionVote(parts=4, base=base), *tiny_problem(n, n), n_classes)
    radii, truth = torch.stack([claim.radius for claim in every.claims()]), every.true_radii()
    assert (radii <= truth).all()
    assert ((radii == truth) & (radii > 0)).any(), "one flip more would go unnoticed"


def test_partition_vote_over_a_base_that_abstains():
    every = Enumeration(PartitionVote(parts=3, base=SmoothedRidge()), *tiny_problem(0, 6), 2)
    assert (torch.stack([claim.radius for claim in every.claims()]) <= every.true_radii()).all()
    assert count_votes(torch.tensor([[ABSTAIN, 1, ABSTAIN]]), 2).tolist() == [[0, 1]]


def test_one_flip_changes_one_network():
    x, y = blobs(40, 2, d=16)
    method, x = PartitionVote(parts=4, base=SmallCnn(epochs=2, batch_size=4)), x.view(-1, 1, 4, 4)
    before, after = (fitted(method, x, labels, 2) for labels in (y, torch.cat([1 - y[:1], y[1:]])))
    same = [
        torch.equal(one.network[0].weight, other.network[0].weight)
        for one, other in zip(before.voters.models, after.voters.models, strict=True)
    ]
    assert sorted(same) == [False, True, True, True]
    assert sorted(torch.cat(before.voters.assignment.rows).tolist()) == list(range(40))


@pytest.mark.parametrize(
    "method",
    [KnnVote(k=41), PartitionVote(parts=15), PartitionVote(parts=9, base=KnnVote(k=5))],
    ids=lambda method: method.kind,
)
def test_own_attack_changes_the_prediction(method):
    (x, y), (test, _) = blobs(150), blobs(8, seed=1)
    model = fitted(method, x, y, 3)
    for point in test:
        [flips] = model.attack(point, THREAT)
        attacked = fitted(method, x, flips.first(flips.enough).applied_to(y), 3)
        assert attacked.predict(point[None]) != model.predict(point[None])


def test_neighbours_are_the_nearest_and_ties_go_to_the_earlier_example():
    (x, _), (test, _) = blobs(50, d=40), blobs(20, d=40, seed=1)
    x = x.repeat(3, 1) * 1e-3 + 0.01
    test = test * 1e-3 + 0.01
    distances = (test[:, None].double() - x).square().sum(2)
    expected = distances.argsort(stable=True)[:, :10].sort().values
    together = nearest(index_points(x), test, 10)
    assert torch.equal(together.nonzero()[:, 1].view(20, 10), expected)
    assert torch.equal(together, torch.cat([nearest(index_points(x), t[None], 10) for t in test]))


@pytest.mark.parametrize("method", [ClusterVote(), SpectralVote(k=100, eigenvectors=3)], ids=repr)
def test_well_separated_classes_reach_the_limit_of_half_a_class(method):
    (x, y), (test, labels) = blobs(300, spread=0.3), blobs(9, spread=0.3, seed=1)
    claim = fitted(method, x, y, 3).certify(test, THREAT)
    assert torch.equal(claim.prediction, labels)
    assert torch.equal(claim.radius, torch.where(labels == 0, 50, 49))


def test_far_queries_have_the_same_neighbours_in_any_batch():
    generator = torch.Generator().manual_seed(0)
    x = 0.7 * (torch.rand(60, 64, generator=generator).argsort(1) < 20).double()
    test = torch.ones(30, 64).double() * (500 + 500 * torch.rand(30, 1, generator=generator))
    index = index_points(x)
    for found in (nearest(index, test, 9), torch.cat([nearest(index, t[None], 9) for t in test])):
        assert found[:, :9].all(), "all are equally far, so the first nine"


def test_neighbours_survive_an_offset_and_refuse_an_outlier():
    x, y = blobs(60, spread=0.3)
    assert torch.equal(fitted(KnnVote(k=3), x.double() + 1e8, y, 3).predict(x.double() + 1e8), y)
    x[0, 0] = 1e9
    with pytest.raises(ValueError, match="outliers"):
        fitted(KnnVote(k=3), x, y, 3)


class ReturnsItself(Method, Model):
    def fit(self, train):
        self._answer = int(train.y[0])
        return self

    def predict(self, x):
        return torch.full((len(x),), self._answer)


def test_parts_share_no_state():
    x, y = torch.zeros(5, 1), torch.tensor([0, 0, 1, 1, 2])
    claim = fitted(PartitionVote(parts=5, base=ReturnsItself()), x, y, 3).certify(x, THREAT)
    assert claim.details["votes"].tolist() == [2] * 5

    shared = Constant(0)

    class Shares(Method, kind="shares"):
        def fit(self, train):
            shared.answer = int(train.y[0])
            return shared

    with pytest.raises(ValueError, match="its own estimator"):
        fitted(PartitionVote(parts=5, base=Shares()), x, torch.arange(5), 5)


class Sampling(Method, Model, kind="sampling"):
    """Gives a random training label, or abstains."""

    own_stream: bool

    def fit(self, train):
        self._train = train
        return self

    def predict(self, x):
        options = torch.cat([self._train.y, torch.tensor([ABSTAIN])])
        streams = [self._train.noise(row) if self.own_stream else None for row in x]
        return options[torch.cat([torch.randint(len(options), (1,), generator=g) for g in streams])]


def test_a_vote_of_parts_that_sample_and_abstain_keeps_its_answer():
    x, test = tiny_problem(0, 6)
    every = Enumeration(PartitionVote(parts=6, base=Sampling(own_stream=True)), x, test, 2)
    radii = torch.stack([claim.radius for claim in every.claims()])
    assert (every.predictions != ABSTAIN).all()
    assert (radii <= every.true_radii()).all() and radii.max() >= 1


def test_parts_that_answer_at_random_get_no_certificate():
    x, y = blobs(20)
    model = fitted(PartitionVote(parts=20, base=Sampling(own_stream=True)), x, y, 3)
    model.voters.models[-1] = fitted(
        Sampling(own_stream=False), x, y, 3
    )  # `fit` tries only the first
    with pytest.raises(ContractError, match="from call to call"):
        model.certify(x, THREAT)
    with pytest.raises(ValueError, match=r"train\.noise"):
        fitted(PartitionVote(parts=2, base=Sampling(own_stream=False)), x, y, 3)


class EachRidge(ExactRidge):
    """A subclass is fitted part by part."""


@pytest.mark.parametrize("seed", range(12))
def test_ridge_parts_at_once_equal_one_model_for_each(seed):
    n_classes, (x, test) = 2 + seed % 6, tiny_problem(seed, 23)
    y = torch.randint(n_classes, (23,), generator=torch.Generator().manual_seed(seed))
    joint, apart = (
        fitted(PartitionVote(parts=1 + 2 * seed, base=base), x, y, n_classes)
        for base in (ExactRidge(), EachRidge())
    )
    assert type(joint.voters) is not type(apart.voters)
    assert torch.equal(joint.voters.votes(test), apart.voters.votes(test))
    for point in test:
        for flips in joint.attack(point, THREAT):
            attacked = apart.relabel(flips.applied_to(y))
            assert attacked.predict(point[None]) != apart.predict(point[None])


@pytest.mark.parametrize("base", [ExactRidge(), KnnVote(k=3), Greedy()], ids=repr)
def test_relabelling_refits_only_the_touched_parts_and_equals_a_new_fit(base):
    (x, y), method = blobs(60), PartitionVote(parts=10, base=base)
    changed = y.index_put((torch.tensor([4, 30]),), (y[[4, 30]] + 1) % 3)
    clean = fitted(method, x, y, 3)
    quick, whole = clean.relabel(changed).voters, fitted(method, x, changed, 3).voters
    assert torch.equal(quick.votes(x), whole.votes(x))
    assert not torch.equal(quick.votes(x), clean.voters.votes(x))
    if hasattr(quick, "models"):
        assert len(set(quick.models) - set(clean.voters.models)) in (1, 2)


def test_the_approximate_graph_finds_nearly_all_neighbours(monkeypatch):
    monkeypatch.setattr(graph_search, "CELL", 20)
    z = torch.nn.functional.normalize(blobs(4000, d=8)[0])
    near, exact = graph_search.approximate_neighbours(z, 6), graph_search.exact_neighbours(z, 6)
    assert torch.equal(near[:, 0], torch.arange(4000))
    assert 0.98 < (near[:, :, None] == exact[:, None]).any(2).double().mean() < 1
    same = graph_search.approximate_neighbours(torch.ones(2000, 1), 6)
    assert same.shape == (2000, 6) and 0 <= same.min() <= same.max() < 2000
