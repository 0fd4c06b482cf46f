"""The flags of a threat model, which it sets as class attributes."""

from dataclasses import dataclass

from harness.contracts.method import Procedure


@dataclass(frozen=True)
class Traits:
    # What it takes.
    takes: type[Procedure] | None = None  # its kind of method, if not classifiers
    takes_attacks: bool = False  # a suite may add some; not if its own is always exact
    takes_regression: bool = False
    needs_test_labels: bool = True
    needs_a_fair_test_set: bool = False  # its bounds need a random test sample
    gives_target_data: bool = False  # only to methods that declare it in `uses`
    # If it is about groups or domains, a model may fairly give up accuracy on the commonest class.
    over_groups: bool = False

    # What its adversary changes. A certificate must allow for whatever is chosen on that.
    changes_training_data: bool = False
    changes_training_inputs: bool = True  # if it changes the data: more than its labels
    # Feature steps that learn from the data are then part of every fit, and no certificate holds.
    replays_features: bool = False
    witness: type = object  # what an attack on one example gives

    # Its budgets. If they are counts, a radius r covers a cost of r, and else any cost under r.
    whole_budgets: bool = False
    # Whether a witness, shrunk to the costs a and b, gives two cases |a - b| apart either way.
    budget_is_distance: bool = False
    only_summarised: frozenset[str] = frozenset()  # keys whose change reruns nothing
