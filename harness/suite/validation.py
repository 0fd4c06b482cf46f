"""Checks, before any work starts, that a threat model and a method can run on a data set."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from harness.audit.leaks import group_made_of_labels
from harness.audit.uses import fitted_elsewhere, reads_cells, uses_of
from harness.contracts.kinds import find_parts
from harness.contracts.method import Method, Task
from harness.contracts.splits import NEEDS_GROUPS, Splits, as_float
from harness.data.texts import is_text
from harness.errors import InputError, located
from harness.features import Step
from harness.networks import Network
from harness.results.records import TARGET_USES
from harness.suite.entries import MethodEntry, Suite
from harness.suite.readers import MAY_HAVE_SEEN
from harness.utils.cache import digest

SAMPLED = 1000  # training examples, by which a fitted model may check its order of classes


def check_data(suite: Suite, data: Splits) -> None:
    threat, has_features = suite.threat_model, not all(s.keeps_inputs for s in suite.features)
    if not (threat.traits.takes or data.class_names):
        raise InputError(f"{threat.kind} needs labels, and {data.title} has none. Name a 'label'.")
    if threat.traits.needs_test_labels and not data.labelled:
        raise InputError(f"{threat.kind} needs test labels. Without them, use unlabeled_target.")
    if data.regression and not threat.traits.takes_regression:
        raise InputError(f"{threat.kind} is for classification, and {data.title} is a regression.")
    if data.population and suite.features:
        raise InputError("'features' are computed from examples, and a population has none.")
    if threat.traits.needs_a_fair_test_set and (suite.examples.first or suite.examples.log):
        raise InputError(
            f"{threat.kind} needs a random sample of the test set, which 'first' and 'log' "
            "may not give. Use --limit."
        )
    if is_text(data.train.x) and suite.features and not suite.n_extracted:
        raise InputError(
            f"{suite.features[0].kind} learns from the training texts, which "
            f"{suite.threat_model.kind} may change. Use sentence_embedding."
        )
    for step in (step for step in suite.features if step.reads_labels):
        if threat.traits.changes_training_data or not data.classified:
            raise InputError(
                f"{step.kind} learns from the training classes, so it needs some that "
                f"{threat.kind} leaves alone. Use a step that reads no labels."
            )
    threat.check(data, has_features)


def check_attacks(suite: Suite, data: Splits) -> None:
    for position, attack in enumerate(suite.attacks):
        with located("attacks", position):
            attack.check(task_of(suite, data))


def check_inputs(suite: Suite, data: Splits) -> None:
    """Raises unless the feature steps turn the data into numbers, whatever the threat model."""
    with located("features"):
        _check_text(suite, data)
    after_text = suite.features[is_text(data.train.x) :]
    if data.input_names and not (after_text and after_text[0].fills_gaps):
        numbers = (s.x if s.beside is None else s.beside for s in data.splits.values())
        gaps = torch.stack([own.isnan().any(0) for own in numbers]).any(0)
        if names := [data.input_names[place] for place in gaps.nonzero()[:, 0]]:
            raise InputError(
                f"{data.title} has missing cells, in {', '.join(names)}. Make {{kind: impute}} the "
                "first of its 'features' that reads numbers.",
                "dataset",
            )


def _check_text(suite: Suite, data: Splits) -> None:
    readers = " or ".join(kind for kind, step in Step.kinds.items() if step.reads_text)
    for position, step in enumerate(suite.features):
        if step.reads_text and (position or not is_text(data.train.x)):
            raise InputError(f"{step.kind} must be the first feature step, on a data set of text.")
    if is_text(data.train.x) and not (suite.features and suite.features[0].reads_text):
        raise InputError(f"{data.title} is text. Make {readers} the first of its 'features'.")


def method_uses(entry: MethodEntry, seed: int) -> frozenset[str]:
    return frozenset[str]().union(*(uses_of(c.method) for c in entry.candidates[seed]))


def task_of(suite: Suite, data: Splits) -> Task:
    return Task(
        n_train=len(data.train),
        n_classes=len(data.class_names),
        raw_shape=tuple(data.train.x.shape[1:]),
        n_groups=int(data.group_sizes().count_nonzero()),
        population=data.population is not None,
        validation=bool(data.validation),
        disclosed=suite.threat_model.disclosed(data),
        class_names=data.class_names,
        input_names=data.input_names,
        framing=data.framing,
        spread=data.spread,
        cells=data.cells,
    )


def check_method(entry: MethodEntry, suite: Suite, data: Splits) -> dict[int, list[str]]:
    """Raises if the row cannot run. Returns the fingerprints of its networks, by seed."""
    kind, threat = entry.method.kind, suite.threat_model
    if not threat.admits(type(entry.method)):
        fitting = [name for name, other in Method.kinds.items() if threat.admits(other)]
        raise InputError(
            f"{kind} cannot run under {threat.kind}. Choose from: {', '.join(sorted(fitting))}."
        )
    task = task_of(suite, data)
    if reads_cells(entry.method):
        some = data.train.divide(SAMPLED, "sample")[0]
        task = replace(task, sample=(as_float(some.x), some.y))

    @contextmanager
    def as_input_error(key: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a plugin's code
            # A message that starts with a parameter's name is shown at that parameter's line.
            at = entry.point.where(key or str(error).partition(" ")[0])
            raise InputError(f"{kind} cannot run on {data.title}: {error}", *at) from error

    fingerprint_of: dict[str, str] = {}  # by settings: seeds and trials share most networks

    def fingerprint(network: Network) -> str:
        if (settings := digest(network.config())) not in fingerprint_of:
            fingerprint_of[settings] = network.examine(task)
        return fingerprint_of[settings]

    def fingerprints(method: Method) -> Iterator[str]:
        with as_input_error():
            _check_needs(method, entry, suite, data)
        for key, value in method:
            networks = find_parts(Network, value)
            denoisers = [id(network.denoiser) for network in networks]
            with as_input_error(key):
                yield from [fingerprint(n) for n in networks if id(n) not in denoisers]
        with as_input_error():
            method.check(task)

    if entry.select:
        with as_input_error("select"):
            if threat.traits.changes_training_data:
                entry.select.under_attack(threat)
            entry.select.check(task)
    return {
        seed: [found for candidate in candidates for found in fingerprints(candidate.method)]
        for seed, candidates in entry.candidates.items()
    }


def _check_needs(method: Method, entry: MethodEntry, suite: Suite, data: Splits) -> None:
    threat = suite.threat_model
    uses = uses_of(method) | (entry.select.uses if entry.select else set())
    if not (
        len(data.train)
        or data.population
        or "raw_inputs" in uses
        or reads_cells(method)
        or threat.traits.takes
    ):
        raise ValueError("it needs training examples. Of a folder of images, set a 'test_share'.")
    if reads_cells(method):
        _check_fitted(suite, data)
    if "group_labels" in uses and not data.group_names:
        raise ValueError(f"it uses group labels, and the data has none. {NEEDS_GROUPS}")
    exposed = "group_labels" in uses and threat.traits.changes_training_data
    if exposed and not suite.label_free_groups and (name := group_made_of_labels(data)):
        raise ValueError(
            f"it uses group labels, and the group '{name}' gives away its members' classes, even "
            "after the training labels are attacked. Leave the label out of the groups. If they "
            "were not made from it, set 'label_free_groups: true'."
        )
    if (
        "raw_inputs" in uses
        and data.input_names
        and any(s.x.isnan().any() for s in data.splits.values())
    ):
        raise ValueError("it takes raw inputs, and some of these are missing.")
    if "raw_inputs" in uses and is_text(data.train.x):
        raise ValueError("it takes raw inputs, and these are text.")
    learned = [] if "raw_inputs" in uses else suite.features[suite.n_extracted :]
    if learned and threat.role_of(method) == "certifies":
        raise ValueError(
            f"the feature step {learned[0].kind} learns from the training inputs, which "
            f"{threat.kind} may change, so no certificate would hold. Remove that step"
            + (", or set its 'centre: false'." if learned[0].kind == "normalize" else ".")
        )
    if (
        data.scaling is not None
        and threat.traits.replays_features
        and threat.role_of(method) == "certifies"
    ):
        raise ValueError(
            f"the table is standardised by its training rows, which {threat.kind} may change, so "
            "no certificate would hold. Set its 'standardise: false'."
        )
    if "generator" in uses and data.generator is None:
        raise ValueError("it is built from the generator of synthetic data, and this has none.")
    if uses & TARGET_USES and not threat.traits.gives_target_data:
        raise ValueError(f"it uses target data, which {threat.kind} does not allow for.")
    if uses & TARGET_USES and not data.target:
        raise ValueError("it uses target data. Set some aside with the data set's 'target_share'.")
    if "target_labels" in uses and not data.labelled:
        raise ValueError("it uses target labels, and the data has none.")
    if data.regression and not method.takes_regression:
        raise ValueError("it needs classes, not a regression.")
    if data.population and not method.takes_population:
        raise ValueError("it needs examples, and a population has none. Use mode: sample.")
    if data.maybe_seen and threat.traits.needs_a_fair_test_set and fitted_elsewhere(method):
        raise ValueError(MAY_HAVE_SEEN)


def _check_fitted(suite: Suite, data: Splits) -> None:
    if suite.threat_model.traits.changes_training_data:
        raise ValueError(
            f"it is fitted already, and {suite.threat_model.kind} asks what it would have learned "
            "from other training data. Give the estimator unfitted."
        )
    if not (data.cells or all(step.keeps_inputs for step in suite.features)):
        raise ValueError("it was fitted on the inputs as they are. Remove the 'features'.")
    if data.scaling is not None and not data.cells:
        raise ValueError("it was fitted on the table as it is. Set its 'standardise: false'.")
