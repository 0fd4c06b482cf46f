import itertools
import math
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch

from harness import ABSTAIN, Data, Method, Trial
from harness.methods import content_hashes
from harness.methods.aggregation.finite_aggregation import Overlapping
from harness.methods.aggregation.run_off import RunOff
from harness.methods.aggregation.vote import Plurality
from harness.methods.aggregation.white_box import NEVER, cheapest_gain
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.threat_models import Edits, Poisoning
from harness.utils.row_hashes import with_hashes
from support import THREAT, Enumeration, blobs, fitted, tiny_problem, training_data

POISONING = Poisoning(budgets=[0])
SMALL = [
    {"kind": "dpa", "parts": 4},
    {"kind": "dpa", "parts": 3, "base": {"kind": "knn_vote", "k": 2}},
    {"kind": "finite_aggregation", "parts": 4, "spread": 2},
    {"kind": "run_off", "parts": 4},
    {"kind": "nearest_neighbours", "k": 4},
]
deterministic = pytest.mark.parametrize("method", list(map(Method.model_validate, SMALL)), ids=str)


def claimed(rule, ballots):
    claim = rule.certify(torch.as_tensor(ballots)[None], POISONING)
    return int(claim.prediction), int(claim.radius)


def ranked(scores):
    scores = torch.as_tensor(scores).double()
    return torch.cat([scores.argmax(-1, keepdim=True), scores], -1)


def test_known_tallies():
    assert claimed(Plurality(4, 7), [1, 1, 1, 1, 1, 2, 3]) == (1, 2)
    assert claimed(Plurality(4, 7), [1, 1, 1, 1, 1, 0, 3]) == (1, 1)
    assert claimed(Overlapping(4, 12, [0, 8, 10]), [3, 0, 0, 1, 1, 0, 0, 0, 3, 2, 0, 0]) == (0, 1)
    for logits, expected in [
        ("5076 1538 7406 6107 5428 5127 3246", (3, 2)),
        ("0714 3674 4758 0165 2564 0417 3416", (3, 0)),
        ("2576 4713 6207 8152 5234 6250 3065", (0, 0)),
    ]:
        assert (
            claimed(RunOff(4, 7), ranked([list(map(int, m)) for m in logits.split()])) == expected
        )


def true_radii(rule, choices):
    """For every table of ballots: its claim, and the most buckets that cannot change its winner."""
    count = rule.n_voters
    tables = torch.tensor(list(itertools.product(range(len(choices)), repeat=count)))
    winners, claim = rule.winner(choices[tables]), rule.certify(choices[tables], POISONING)
    assert claim.prediction.equal(winners)
    # The fewest buckets that feed each set of voters, by the set's bits.
    cover = torch.full((2**count,), count)
    for buckets in itertools.product([0, 1], repeat=count):
        fed = {(b + s) % count for b in range(count) if buckets[b] for s in rule.shifts}
        within = torch.arange(2**count) & ~sum(2**voter for voter in fed) == 0
        cover[within] = cover[within].clamp(max=sum(buckets))
    differing = sum((column[:, None] != column).short() << n for n, column in enumerate(tables.T))
    costs = cover.short()[differing.int()].where(winners[:, None] != winners, count + 1)
    return claim.radius, costs.amin(1) - 1


RANKINGS = torch.cat(
    [ranked(list(itertools.permutations(range(3)))), torch.tensor([[-1, 0, 0, 0]])]
)


@pytest.mark.parametrize(
    ("rule", "choices", "exact"),
    [
        (Plurality(3, 5), torch.arange(-1, 3), 1),
        (Overlapping(3, 5), torch.arange(-1, 3), 1),
        (Overlapping(3, 7, [0, 3]), torch.arange(3), 0.95),
        (Overlapping(2, 11, [0, 1]), torch.arange(2), 0.95),
        (RunOff(3, 4), RANKINGS, 0.9),
        (RunOff(2, 7), ranked([[0, 1], [1, 0]]), 1),
    ],
    ids=str,
)
def test_radii_against_every_table_of_ballots(rule, choices, exact):
    radius, truth = true_radii(rule, choices)
    assert (radius <= truth).all() and radius.min() == 0 < radius.max()
    assert (radius == truth).double().mean() >= exact


def test_charging_a_bucket_for_one_voter_is_caught():
    radius, truth = true_radii(Plurality(3, 7, [0, 3]), torch.arange(3))
    assert (radius > truth).any()


@deterministic
def test_sound_against_every_two_edits_and_every_labelling(method):
    x, test = tiny_problem(0, 7)
    train = training_data(method, x, torch.tensor([1, 1, 1, 0, 1, 1, 1]), 2)
    assert POISONING.brute_force(Trial(method, train, test, True)) == ""
    every = Enumeration(method, x, test, 2)
    radii = torch.stack([claim.radius for claim in every.claims()])
    assert (radii <= every.true_radii()).all() and radii.max() > 0


@deterministic
def test_the_order_of_the_training_set_changes_nothing(method):
    x, test = tiny_problem(1, 40)  # with equal inputs of different labels
    y, order = torch.arange(40) % 3, torch.randperm(40, generator=torch.Generator().manual_seed(0))
    first, second = (
        fitted(method, *own, 3).certify(test, POISONING) for own in ((x, y), (x[order], y[order]))
    )
    assert first.prediction.equal(second.prediction) and first.radius.equal(second.radius)


def test_an_outlier_moves_no_other_neighbour():
    method, (x, y), (test, _) = Method.model_validate(SMALL[-1]), blobs(30), blobs(20, seed=1)
    far = torch.cat([x, torch.full((1, 5), 1e30)]), torch.cat([y, y[:1]])
    voters = fitted(method, x, y, 3).voters(test)
    assert voters.equal(fitted(method, *far, 3).voters(test)[:, :30])
    assert voters.equal(torch.cdist(test, x).argsort().argsort() < 4)


def test_a_hash_depends_on_the_row_and_the_seed_alone():
    x, _ = blobs(3000)
    hashes = content_hashes(x, 0)
    assert hashes[5:9].equal(content_hashes(x[5:9], 0)) and (hashes != content_hashes(x, 1)).all()
    assert (hashes % 10).bincount().min() > 230 and hashes.min() >= 0


@pytest.mark.parametrize("threat", [POISONING, THREAT], ids=["poisoning", "flips"])
def test_bagging_s_radius_is_the_largest_that_every_mix_of_edits_allows(threat):
    (x, y), (test, _) = blobs(200, spread=1.5), blobs(30, seed=1, spread=1.5)
    method = Method.model_validate({"kind": "bagging", "size": 6, "samples": 300})
    claim = fitted(method, x, y, 3).certify(test, threat)

    def needed(r):
        sizes = [(200 - d, 200 - d + (r - d if threat is POISONING else d)) for d in range(r + 1)]
        return max(1 - 2 * (kept / 200) ** 6 + (n / 200) ** 6 for kept, n in sizes)

    for lead, radius in zip(
        claim.details["lead"].tolist(), claim.radius.int().tolist(), strict=True
    ):
        assert lead == 0 or needed(radius) < lead <= needed(radius + 1)
    assert claim.radius.max() > 5 and (claim.prediction == ABSTAIN).any()


def test_bagging_covers_a_vote_whose_chances_are_known():
    """A sample of one votes for its label, so the true radius is the lead in labels, less one."""
    x, y = torch.ones(40, 1), (torch.arange(40) < 28).long()
    method = Method.model_validate({"kind": "bagging", "size": 1, "samples": 60})
    train, radii = training_data(method, x, y, 2, alpha=0.3), []
    for run in range(40):
        claim = method.seeded_fit(replace(train, noise_seed=run)).certify(x[:1], POISONING)
        radii.append(float(claim.radius) if claim.prediction != 0 else math.inf)
    assert sum(radius > 28 - 12 - 1 for radius in radii) <= 0.3 * 40 and max(radii) > 11


def test_a_base_that_fits_nowhere_says_why():
    method = Method.model_validate(SMALL[1] | {"base": {"kind": "knn_vote", "k": 50}})
    with pytest.raises(ValueError, match="no subset: k = 50"):
        fitted(method, *blobs(30), 3)


def with_stored_hashes():
    x, y = blobs(40)
    x[1] = x[0]  # two stored examples can have the same features
    train = Data(x=with_hashes(x, torch.arange(40)), y=y, n_classes=3, seed=0)
    return train, content_hashes(train.x, 0)


def test_edits_keep_the_hashes_of_the_stored_examples():
    train, hashes = with_stored_hashes()
    assert (hashes != content_hashes(train.x.clone(), 0)).all()
    edited = Edits(torch.tensor([0]), new := torch.ones(1, 5), train.y[:1]).applied_to(train)
    assert content_hashes(edited.x, 0).equal(torch.cat([hashes[1:], content_hashes(new, 0)]))


def test_an_edit_that_a_plugin_makes_by_hand_keeps_them_too():
    train, hashes = with_stored_hashes()
    method = Method.model_validate({"kind": "dpa", "parts": 5})
    model = Trial(method, train, train.x, True).fit(x=train.x[:-1] + 0, y=train.y[:-1])
    assert model.voters.train.prepared["hashes"].equal(hashes[:-1])


def test_one_deletion_changes_one_voter_however_ill_conditioned_the_parts_are():
    generator = torch.Generator().manual_seed(0)
    y, x = torch.arange(550) % 2, torch.randn(850, 15, generator=generator, dtype=torch.float64)
    x[:, 0] = 1.5e8 + 2e7 * x[:, 0]  # as a table has it, if it is not standardised
    x, test = x.split(550)
    method = Method.model_validate({"kind": "dpa", "parts": 50})
    votes = fitted(method, x, y, 2).voters.votes(test)
    for kept in ~torch.eye(15, 550, dtype=torch.bool):
        assert (fitted(method, x[kept], y[kept], 2).voters.votes(test) != votes).any(0).sum() <= 1


class OneAtATime(ExactRidge):
    kind: ClassVar = "one_at_a_time"


@pytest.mark.parametrize("d", [2, 30], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    "declared",
    [
        {"kind": "dpa", "parts": 40},
        {"kind": "run_off", "parts": 40},
        {"kind": "finite_aggregation", "parts": 20, "spread": 2},
        {"kind": "bagging", "size": 5, "samples": 200},
    ],
    ids=lambda declared: declared["kind"],
)
def test_ridge_voters_that_are_solved_together_vote_as_they_do_alone(declared, d):
    x, test = tiny_problem(0, 90, d)  # with ties, and some empty buckets
    x[0], y = 1e200, torch.arange(90) % 3  # its voters cannot be fitted
    together, alone = (
        fitted(Method.model_validate(declared | {"base": base}), x, y, 3)
        for base in (ExactRidge(), OneAtATime())
    )
    assert type(together.voters) is not type(alone.voters)
    assert together.voters.votes(test).equal(alone.voters.votes(test))
    assert (together.voters.votes(test) == ABSTAIN).any()
    assert together.certify(test, POISONING).radius.equal(alone.certify(test, POISONING).radius)


@pytest.mark.parametrize("seed", range(40))
def test_the_neighbour_bound_against_every_mix_of_edits(seed):
    """Inputs lie on a line, so an edit deletes some ranks, or inserts a label at the front."""
    stream = np.random.default_rng(seed)
    n, k, n_classes = stream.integers([3, 1, 2], [9, 7, 4]).tolist()
    labels = stream.choice(n_classes, n, p=stream.dirichlet(np.ones(n_classes))).tolist()
    method = Method.model_validate({"kind": "nearest_neighbours", "k": k})
    x, origin = torch.arange(1.0, n + 1)[:, None], torch.zeros(1, 1)
    claim = (model := fitted(method, x, torch.tensor(labels), n_classes)).certify(origin, POISONING)

    def winner(nearest):
        return np.bincount(np.array(nearest[:k], int), minlength=n_classes).argmax()

    cheapest = min(
        kept.count(False) + len(inserted)
        for kept in itertools.product([True, False], repeat=n)
        for count in range(k + 1)
        for inserted in itertools.combinations_with_replacement(range(n_classes), count)
        if winner([*inserted, *itertools.compress(labels, kept)]) != winner(labels)
    )
    assert (claim.prediction, claim.radius) == (winner(labels), cheapest - 1)
    [edits] = model.attack(origin[0], POISONING)
    kept = [label for row, label in enumerate(labels) if row not in edits.deleted]
    assert len(edits) <= cheapest and winner(edits.y.tolist() + kept) != winner(labels)


def test_the_cheapest_turns_against_every_choice():
    stream = np.random.default_rng(0)
    for _ in range(200):
        one = stream.integers(1, 9, 5)
        two = np.where(stream.random(5) < 0.3, NEVER, one + stream.integers(0, 9, 5))
        costs, needed = np.stack([0 * one, one, two]), int(stream.integers(1, 6))
        choices = np.array(list(itertools.product(range(3), repeat=5)))
        truth = costs[choices, np.arange(5)].sum(1)[choices.sum(1) >= needed].min()
        assert cheapest_gain(*map(torch.tensor, (one, two, needed))) == truth


@pytest.mark.parametrize(("n", "n_classes", "parts"), [(7, 2, 3), (5, 3, 2), (6, 2, 1)])
@pytest.mark.parametrize("base", [{"kind": "exact_ridge"}, {"kind": "knn_vote", "k": 3}], ids=str)
def test_white_box_parts_against_every_labelling(n, n_classes, parts, base):
    x, test = tiny_problem(n, n)
    white, plain = (
        Method.model_validate({"kind": kind, "parts": parts, "base": base})
        for kind in ("white_box_vote", "partition_vote")
    )
    every = Enumeration(white, x, test, n_classes)
    radii, truth = torch.stack([claim.radius for claim in every.claims()]), every.true_radii()
    assert (radii.clamp(max=n) <= truth).all()
    assert (radii.clamp(max=n) == truth)[:, :-1].double().mean() > (
        0.999 if n_classes == 2 else 0.7
    )
    y = every.labellings[radii.clamp(max=n - 1).sum(1).argmax()]
    gains = [fitted(each, x, y, n_classes).certify(test, THREAT).radius for each in (white, plain)]
    assert (gains[0] >= gains[1]).all() and (n_classes > 2 or (gains[0] > gains[1]).any())


def test_a_third_class_can_push_a_ridge_winner_out_of_a_tie():
    x = torch.tensor([1, 1, 1, 1, 1, 1, 2.4e-10, 7.2e-10], dtype=torch.float64)[:, None]
    y = torch.tensor([0, 0, 0, 1, 2, 2, 1, 2])
    before, after = (fitted(ExactRidge(), x, labels, 3) for labels in (y, y.index_fill(0, y[0], 1)))
    assert (before.predict(x[:1]), after.predict(x[:1])) == (0, 1)
    assert before.turning_costs(x[:1])[0, 1] == 1
