import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier

from harness import Certificate
from harness.data import Dataset
from harness.data.arrays import Arrays
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.votes.knn_vote import KnnVote
from harness.suite.search_in_fit import ChosenModel, SearchInFit
from support import Enumeration, blobs, tiny_problem

SEARCH = "search: {trials: 4, k: {choice: [1, 21]}}"
VALIDATED = "{kind: arrays, path: data.npz, validation: 40}"


def radii_and_truth(n_classes, n):
    trials = [KnnVote(k=3), KnnVote(k=1), ExactRidge()]
    every = Enumeration(SearchInFit(trials=trials, share=0.3), *tiny_problem(n, n), n_classes)
    assert len({model.best for model in every.models}) > 1, "flips must change the choice"
    return torch.stack([claim.radius for claim in every.claims()]), every.true_radii()


@pytest.mark.parametrize(("n_classes", "n"), [(2, 7), (3, 5)])
def test_a_choice_within_the_fit_is_never_above_enumeration(n_classes, n):
    radii, truth = radii_and_truth(n_classes, n)
    assert (radii <= truth).all()


def test_the_winner_s_own_certificate_would_be_unsound(monkeypatch):
    def winners(self, x, threat):
        return self.models[self.best].certify(x, threat)

    monkeypatch.setattr(ChosenModel, "certify", winners)
    radii, truth = radii_and_truth(2, 7)
    assert (radii > truth).any()


def test_trials_that_agree_certify_their_least_radius():
    class Fixed:
        examples_per_call = 2

        def __init__(self, *claim):
            self.claim = Certificate(*map(torch.tensor, claim[:2]), *claim[2:])

        def certify(self, x, threat):
            return self.claim

    models = [Fixed([0, 1], [5, 9]), Fixed([0, 2], [3, 9], "probabilistic")]
    claim = ChosenModel(models, [0.9, 0.1]).certify(torch.zeros(2, 1), None)
    assert (claim.prediction.tolist(), claim.radius.tolist()) == ([0, 1], [3, 0])
    assert claim.basis == "probabilistic"


def test_a_search_under_flips_is_part_of_the_fit_and_the_board_says_so(project):
    search = "search: {trials: 4, k: {choice: [11, 21]}}"
    assert project.run(f"{{kind: knn_vote, {search}}}", "{kind: knn_vote, k: 11}").exit_code == 0
    searched, fixed = project.results().records
    assert searched.verdict.status == "ok" and searched.selection.chosen["k"] in (11, 21)
    radii = np.array([row["certified_radius"] for row in project.rows("--examples")])
    assert radii[:12].max() > 0 and (radii[:12] <= radii[12:]).all()
    assert fixed.selection is None and "is part of the fit" in project.page()


def test_trusted_labels_choose_by_radius_and_read_no_training_label(project):
    x, y = blobs(160, spread=0.5)
    row = f"{{kind: knn_vote, {SEARCH}, select: trusted_labels}}"

    def run(labels):
        project.save(x_train=x.numpy(), y_train=labels.numpy())
        assert project.run(row, dataset=VALIDATED).exit_code == 0
        return project.results().records[0]

    clean = run(y)
    assert clean.selection.chosen == {"k": 21} and "trusted_labels" in clean.uses
    assert project.results().board.n_train == 120 and "validation labels" in project.page()
    trained_on = Arrays(path=project.folder / "data.npz", validation=40).load().train.index
    attacked = run(y.index_put((trained_on,), (y[trained_on] + 1) % 3))
    assert attacked.selection == clean.selection
    assert attacked.summary.utility[0].value < 0.2 < clean.summary.utility[0].value


@pytest.mark.parametrize(
    ("rule", "dataset", "complaint"),
    [
        ("official", VALIDATED, "the adversary could change"),
        ("oracle", VALIDATED, "the adversary could change"),
        ("trusted_labels", "{kind: arrays, path: data.npz}", "validation: 1000"),
    ],
)
def test_other_choices_are_refused(project, rule, dataset, complaint):
    result = project.run(f"{{kind: knn_vote, {SEARCH}, select: {rule}}}", dataset=dataset)
    assert result.exit_code == 2 and complaint in result.stderr


def test_trusted_labels_do_not_protect_against_changed_inputs(project):
    plugin = project.plugin("""
        class Edits(LabelFlips, kind="edits"):
            changes_training_inputs = True
    """)
    row = f"{{kind: knn_vote, {SEARCH}, select: trusted_labels}}"
    threat = "{kind: edits, budgets: [0]}"
    result = project.run(row, dataset=VALIDATED, threat_model=threat, plugins=plugin)
    assert result.exit_code == 2 and "training inputs" in result.stderr


def test_trials_share_neither_labels_nor_draws_with_the_final_model(project):
    plugin = project.plugin("""
        FIRST, SEEN = [], set()

        @register("remembers", certifies=[LabelFlips])
        class Remembers(KnnVote):
            def fit(self, train):
                FIRST.append(train.y)
                SEEN.add((train.noise_seed, train.keeps))
                model = super().fit(replace(train, y=FIRST[0]))
                kept = sum(keeps for _, keeps in SEEN)
                model.diagnostics = lambda: {"draws": len(dict(SEEN)), "kept": kept}
                return model
    """)
    x, y = blobs(160, spread=0.5)
    project.save(x_train=x.numpy(), y_train=y.numpy())
    row = "{kind: remembers, search: {trials: 1, k: {choice: [1]}}, select: trusted_labels}"
    project.run(row, dataset=VALIDATED, plugins=plugin)
    summary = project.results().records[0].summary
    assert summary.utility[0].value < 0.7 and summary.diagnostics == {"draws": 2, "kept": 1}


def test_undeclared_weights_in_a_losing_trial_cost_the_certificate(project):
    (project.folder / "w.txt").write_text("0")
    plugin = project.plugin("""
        from harness.contracts.kinds import SuitePath

        @register("loads", certifies=[LabelFlips])
        class Loads(KnnVote):
            w: SuitePath | None = None
    """)
    search = "search: {trials: 6, w: {choice: [null, w.txt]}}, select: trusted_labels"
    project.run(f"{{kind: loads, k: 3, {search}}}", dataset=VALIDATED, plugins=plugin)
    assert "No certificate" in project.results().records[0].verdict.message
    assert project.rows(budget=0)[0]["certified"] is None


def test_a_validation_split_does_not_hide_that_the_test_set_is_the_training_set(grouped):
    grouped.save(
        **{f"{name}_test": grouped.arrays[f"{name}_train"] for name in ("x", "y", "group")}
    )
    result = grouped.run(dataset=VALIDATED)
    assert result.exit_code == 2 and "are training examples too" in result.stderr


def test_a_board_that_grants_trusted_labels_shows_what_they_achieve_alone(project):
    row = f"{{kind: knn_vote, {SEARCH}, select: trusted_labels}}"
    dataset = "{kind: arrays, path: data.npz, validation: 20}"
    said = project.run(row, dataset=dataset, audit="{examples: 1}").stdout
    data = Dataset.model_validate({"kind": "arrays", "path": project.folder / "data.npz"}).load()
    trusted, _ = data.train.divide(20, "validation")
    expected = RidgeClassifier().fit(trusted.x, trusted.y).score(data.test.x, data.test.y)
    accuracy = project.results().board.trusted_accuracy
    assert accuracy == pytest.approx(expected, abs=0.1) and accuracy > 0.7
    assert "trusted labels alone" in said and f"<td>{100 * accuracy:.1f}</td>" in project.page()
    project.run(dataset=dataset, audit="{examples: 1}")
    assert "Trusted labels alone" not in project.page()
