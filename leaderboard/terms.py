"""What the site's figures, badges and statuses mean. They are explained wherever they appear."""

from typing import NamedTuple

from harness.results.records import GRID, MEAN_CERTIFIED, MEDIAN, USES, WORST_CLASS


class Meaning(NamedTuple):
    higher_is_better: bool | None  # None if the figure only describes, or the threat model decides
    text: str


FIGURES = {
    "Clean accuracy": Meaning(True, "Accuracy on the test set, with no adversary."),
    "Source accuracy": Meaning(True, "Accuracy on held-out examples of the training domains."),
    "Target accuracy": Meaning(True, "Accuracy on the new domain: observed, and not certified."),
    "Train-weighted accuracy": Meaning(
        True, "The groups' accuracies, weighted by their shares of the training set."
    ),
    "Macro F1 (official)": Meaning(True, "The data set's own metric: the mean F1 of its classes."),
    "Worst group (official)": Meaning(True, "The data set's own metric: its worst group's score."),
    MEDIAN: Meaning(
        True, "The largest budget at which half of the test examples are right and certified."
    ),
    "Average radius": Meaning(True, "The mean certified radius. A wrong answer counts as 0."),
    MEAN_CERTIFIED: Meaning(True, "Certified accuracy, averaged over the board's budgets."),
    WORST_CLASS: Meaning(True, "The least mean certified accuracy of any class, which is named."),
    "Certified worst case": Meaning(None, "What is proved for every shift in the largest budget."),
    "Certified accuracy": Meaning(True, "A lower bound on accuracy, found without target labels."),
    "Certified, listed prompts": Meaning(
        False, "An upper bound on the chance of the phrase, after any of the listed prompts."
    ),
    "Regret bound": Meaning(False, "The most regret that the player can have in the longest game."),
    "Under its witness": Meaning(None, "What the strongest attack left, at the largest budget."),
    "Tightness": Meaning(
        True, "The ratio of the certificate and the best attack. At 1 the worst case is known."
    ),
    "Gap": Meaning(False, "The true accuracy on the target, minus the certified one."),
    "IRM penalty": Meaning(False, "IRMv1's penalty on the training environments."),
    "Leak": Meaning(False, "The share of a linear predictor's weight on environmental features."),
    "Short of the invariant": Meaning(
        False, "How far the certificate is below that of the optimal invariant predictor."
    ),
    "Target squared error": Meaning(False, "The mean squared error on the new domain."),
    "Squared error": Meaning(False, "The mean squared error on the test set, with no adversary."),
    "Target's ‖b‖": Meaning(False, "How far the new domain's mean moved, within the subspace."),
    "Added per ln T": Meaning(False, "How much the attacked regret grows with ln(rounds)."),
    "K, any prompt": Meaning(
        False, "No response is over e^K times as likely as under the baseline, after any prompt."
    ),
    "K reached": Meaning(True, "The largest such log-ratio that was found, as a share of K."),
    "Searched prompt": Meaning(False, "The chance of the phrase after the best prompt found."),
    "Utility lost": Meaning(False, "How much less likely its ordinary responses are, in nats."),
}

_USES = {
    "raw_inputs": "It reads the inputs themselves, and not the board's features.",
    "test_rows": "It was fitted elsewhere, perhaps on the table that its test rows come from.",
    "group_labels": "It is told the group or domain of each training example.",
    "outside_data": "Its features or weights were learned from more than this training set.",
    "outside_weights": "It loads weights that its author says never saw the training labels.",
    "target_inputs": "It sees inputs of the new domain, without their labels.",
    "target_training": "Its network was trained further on inputs of the new domain.",
    "target_labels": "It sees labels of the new domain, and so is never ranked.",
    "validation_data": "Part of the model is fitted on held-out validation examples.",
    "trusted_labels": "Its settings were chosen on labels that the adversary may not change.",
    "generator": "It is given the process that made the data, and so is never ranked.",
    "test_labels": "Its settings were chosen on the test set, and so it is never ranked.",
}

BADGES = {USES[use]: text for use, text in _USES.items()} | {
    "deterministic": "The certificate always holds.",
    "probabilistic": "The certificate comes from a sample, and is wrong with probability alpha.",
    "conditional": "The certificate holds only under an assumption that cannot be checked.",
    "unaudited": "No attack was made that could have refuted the certificate.",
    "stopped early": "Its radii were computed only as far as this board's budgets.",
    "undefended": "A baseline that was not built against this threat.",
    "no certificate": "It proves nothing here. Only its result under attack is known.",
    GRID: "Several of its settings were submitted, so the best would be chosen on test labels.",
    "published": "It is on the project's own board, and was not run here.",
    "self-reported": "It comes from another folder of results, and was not checked.",
    "verified": "Its numbers follow from its stored examples and this board's data.",
    "recomputed": "It was verified, and its code was also checked, run and attacked again.",
    "imported": "Read from a certification log. Nothing was recomputed or attacked.",
    "refuted": "A replayed attack broke its certificate, so its numbers are wrong.",
    "assumption violated": "The data contradict what its certificate assumes.",
    "failed": "Its job ended with an error.",
    "incomplete": "Some of its seeds have no result yet.",
}
