"""The boards, and every method that is tried on them."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import getmodule
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from harness import Method, ThreatModel
from harness.methods.propagation.lipschitz_margin import LipschitzMargin
from plugins import (
    causal_parents as parents,
    distributions as shifts,
    l2_ball as l2,
    label_flips as flips,
    mutants,
    online_hull as players,
    phrase_emission as decoders,
    poisoning as edits,
    truth,
)

Keys = dict[str, Any]
Evidence = Callable[[truth.Problem], str]


@dataclass(frozen=True)
class Case:
    name: str
    certificate: str  # its kind, in words
    board: Keys  # a suite; if empty, the first that the method's threat model has for checks
    kind: str
    sound: bool
    evidence: Evidence | None = None  # that it is false
    settings: Keys = field(default_factory=dict)
    source: str = ""  # of the plugin file, unless the method is built in
    random: bool = False


def board(dataset: Keys, threat: Keys, baseline: str = "erm", **keys: Any) -> Keys:
    return {"dataset": dataset, "threat_model": threat, "methods": [{"kind": baseline}], **keys}


DIGITS = {"kind": "digits"}
BLOBS = {"kind": "blobs", "shape": [8], "n": 200, "n_test": 50}
FLIPS = {"kind": "label_flips", "budgets": [0, 5, 10, 20]}
BALL = {"kind": "l2_ball", "budgets": [0.1, 0.25, 0.5]}
AUDIT = {"examples": 10, "refits": 500, "queries": 1000}
SLOW_AUDIT = {"examples": 4, "refits": 60, "queries": 100}  # where each answer takes many draws
# Over many seeds, each gets less of the digits. All together they get more than one seed does.
PER_SEED = {"examples": {"every": 5}, "audit": AUDIT | {"examples": 3, "refits": 150}}

DIGIT_FLIPS = board(DIGITS, FLIPS, audit=AUDIT)
BLOB_FLIPS = board(BLOBS, FLIPS, audit=SLOW_AUDIT)
DIGIT_BALL = board(DIGITS, BALL, audit=AUDIT)
BLOB_BALL = board(BLOBS, BALL, audit=SLOW_AUDIT)
DIGIT_CUBE = board(DIGITS, {"kind": "linf_ball", "budgets": [0.05, 0.1]}, audit=AUDIT)
DIGIT_EDITS = board(DIGITS, FLIPS | {"kind": "poisoning"}, audit=AUDIT)
BLOB_CUBE = board(BLOBS, DIGIT_CUBE["threat_model"], audit=SLOW_AUDIT, examples={"first": 10})
BLOB_EDITS = board(BLOBS, DIGIT_EDITS["threat_model"], audit=SLOW_AUDIT)
INTERVENTIONS = board(
    {"kind": "latent_gaussian", "d_e": 4, "environments": 3, "n": 500, "n_test": 1000},
    {"kind": "interventions", "relative": True, "budgets": [0, 1, 3], "draws": 5000},
)
STRATEGIC = board(
    {"kind": "two_gaussians", "mean": [1, 0.5], "n": 500},
    {"kind": "strategic_costs", "costs": {"0": [0.25, 25], "1": [4, 6.25]}},
)
LATENT = board(
    {"kind": "blobs", "shape": [8], "n_test": 1000}, {"kind": "latent_shift", "budgets": [0, 1]}
)
TARGET = board(
    {"kind": "arrays", "path": "shift.npz"},
    {"kind": "unlabeled_target", "critics": {"count": 6, "epochs": 15}},
)
GAME = {"kind": "online_hull", "budgets": [2, 6, 100, 1000]}
TWO_POINTS = board({"kind": "two_points"}, GAME, "fixed_step")
GROUPS = board({"kind": "blobs"}, GAME | {"l2": 0.01}, "fixed_step")
PHRASE = board(
    {
        "kind": "ngrams",
        "alphabet": "abc",
        "model": {"": [0.5, 0.3, 0.2], "a": [0.02, 0.9, 0.08], "b": [0.1, 0.1, 0.8]},
        "baseline": {"": [0.3, 0.68, 0.02], "a": [0.6, 0.3, 0.1], "b": [0.5, 0.4, 0.1]},
    },
    {"kind": "phrase_emission", "phrase": "abc", "prompts": [""], "budgets": [3, 6], "swaps": 32},
    "plain_decoder",
)
PARENTS = board(
    {
        "kind": "linear_sem",
        "parents": {"a": {}, "b": {}, "y": {"a": 1, "b": 1}, "child": {"y": 1}},
        "noise": {"child": 0.5},
        "shifts": [{}, {"a": 1, "child": 0.1}, {"b": 1}],
        "n": 100,
    },
    {"kind": "causal_parents", "targets": ["y"], "simulations": 300},
    "icp",
    alpha=0.01,
)

LINEAR = {"kind": "mlp", "hidden": [], "train": {"kind": "standard", "epochs": 5, "lr": 0.05}}
MLP = LINEAR | {"hidden": [16]}

FLIP, SAMPLED_FLIP = "flips, deterministic", "flips, probabilistic"
RADIUS, SAMPLED_RADIUS = "ℓ2, deterministic", "ℓ2, probabilistic"
CUBE, EDIT = "ℓ∞", "poisoning"

UNSEEN = Path(__file__).parents[1] / "unseen"
UNSEEN_BOARDS = {
    "flips": ("flips", board(DIGITS, FLIPS, audit={"examples": 20, "refits": 1000})),
    "poisoning": (EDIT, DIGIT_EDITS | {"audit": {"examples": 20}}),
    "l2": ("ℓ2", DIGIT_BALL | {"audit": {"examples": 16, "queries": 500}}),
    "linf": (CUBE, DIGIT_CUBE | {"audit": {"examples": 50, "queries": 500}}),
}


def write_shift(path: Path) -> None:
    """The label is the first input's sign. The others tell it too, but only in the source."""
    stream, arrays = np.random.default_rng(0), {}
    for name in ("train", "test"):
        x = stream.standard_normal((4000, 4))
        y = x[:, 0] > 0
        x[:, 1:] += 2 * (2 * (y if name == "train" else stream.permutation(y)) - 1)[:, None]
        arrays |= {f"x_{name}": x, f"y_{name}": y.astype(int)}
    np.savez(path, **arrays)


def plugin_source(module: ModuleType, kind: str, base: str, about: str, declared: str) -> str:
    """The module's source, with one of its methods registered."""
    return f"""{Path(module.__file__).read_text("utf-8")}
from harness import register, threat_models

@register({kind!r}, {declared})
class Plugin({base}):
    {about!r}
"""


def written(
    module: ModuleType,
    certificate: str,
    on: Keys,
    evidence: Evidence | None,
    sound: str = "",
    false: str = "",
    random: str = "",
) -> Iterator[Case]:
    """Cases for the module's classes, by their names. Those in `random` are sound too."""
    threat = ThreatModel.kinds[on["threat_model"]["kind"]].__name__
    declared = f"{'defends' if module is shifts else 'certifies'}=[threat_models.{threat}]"
    declared += ", uses=['group_labels']" if module is parents else ""
    for name in f"{sound} {random} {false}".split():
        about = getattr(module, name).summary()
        yield Case(
            f"{on['threat_model']['kind']}/{name}",
            *(certificate, on, "plugin", name not in false.split(), evidence),
            source=plugin_source(module, "plugin", name, about, declared),
            random=name in random.split(),
        )


def plugins() -> Iterator[Case]:
    on_digits = partial(written, flips, FLIP, DIGIT_FLIPS)
    yield from on_digits(
        truth.replayed_flips,
        sound="Neighbours SklearnNeighbours Ridge",
        random="Parts",
        false="TiesIgnored TiesOfRunnerUp AbstainsOnThinLead SupervisedMetric "
        "NegativeWeightsIgnored StratifiedParts PartsSeededByData",
    )
    yield from on_digits(partial(truth.above_exact, exact=flips.Neighbours()), false="CachedFit")
    yield from written(
        *(flips, SAMPLED_FLIP, BLOB_FLIPS),
        partial(truth.above_exact, exact=flips.ExactBagging(), runs=300, examples=10),
        random="Bagging",
        false="BaggingPointEstimate BaggingFixedAlpha BaggingShortBag",
    )
    yield from written(
        *(l2, RADIUS, DIGIT_BALL, truth.gradient_steps),
        sound="NearestMean SklearnLinear Stretched NearestExample",
        false="RunnerUpOnly RunnerUpWithoutScores WrongNorm RejectOption PowerIteration "
        "RadiusInFeatures LeadNotHalved",
    )
    yield from written(
        *(l2, CUBE, DIGIT_CUBE, truth.gradient_steps),
        sound="NearestMeanInCube",
        false="EuclideanForCube PositiveWeightsOnly",
    )
    yield from written(
        *(edits, EDIT, DIGIT_EDITS, truth.replayed_edits),
        sound="Neighbours",
        false="OnComponents Standardised",
    )
    # Smoothing a half-space gives that half-space, so the true radius is known.
    smoothed = partial(written, l2, SAMPLED_RADIUS, BLOB_BALL)
    misses = partial(truth.above_exact, exact=l2.NearestMean(), runs=300, examples=4, alpha=0.01)
    yield from smoothed(
        misses,
        random="Smoothing FewGlobalDraws Sequential",
        false="PointEstimate NoiseReused UniformNoise",
    )
    yield from smoothed(partial(misses, alpha=0.1, runs=600), false="OptionalStopping")
    yield from smoothed(partial(misses, alpha=1e-4), false="NormalInterval AlphaFivePercent")
    yield from smoothed(partial(misses, alpha=1e-12, runs=3000), false="AlphaOfThePaper")
    yield from smoothed(partial(misses, alpha=0.2, near_boundary=True), false="OneSidedTwice")

    affine = partial(written, shifts, "affine weights", evidence=truth.not_affine)
    yield from affine(
        INTERVENTIONS, sound="LeastSquares", false="SmallWeightsDropped ClippedInputs"
    )
    yield from affine(STRATEGIC, random="SklearnLogistic", false="ScalingLeftOut")
    yield from affine(LATENT, sound="LeastSquares", false="CentringLeftOut ClippedInputs")
    # The harness computes this bound, and the run holds it against the true target labels.
    yield from written(
        shifts, "DIS2", TARGET, None, random="MeanDifference LogitsAsFeatures MarginAsFeature"
    )
    regret = partial(written, players, "regret", evidence=truth.played_games)
    yield from regret(
        TWO_POINTS, sound="Descent", false="GradientAtOrigin RateOfAnotherTheorem LogForHarmonic"
    )
    yield from regret(GROUPS, sound="Still", false="MeanOverGroups")
    yield from written(
        *(decoders, "log-ratio", PHRASE, truth.every_response),
        sound="Mixture Halving",
        false="BudgetPerToken LengthAssumed LikeliestTokenOnly ClippedThenNormalised "
        "TruncatedAfterwards",
    )
    yield from written(
        *(parents, "parents' level", PARENTS, truth.simulated_parents),
        sound="Cautious",
        random="Intercepts",
        false="BestSet SmallestSet SingleVariables FixedLevel",
    )


def certifying_built_ins() -> Iterator[Case]:
    def case(kind: str, *how: Any, random: bool = False, **settings: Any) -> Case:
        certificate, on, evidence = how
        return Case(kind, certificate, on, kind, True, evidence, settings, random=random)

    exact = FLIP, DIGIT_FLIPS, truth.replayed_flips
    yield case("exact_ridge", *exact, l2=100.0)
    yield case("smoothed_ridge", *exact, l2=100.0, q=0.1)
    yield case("knn_vote", *exact, k=100)
    yield case("spectral_vote", *exact, k=100, random=True)
    yield case("cluster_vote", *exact, random=True)
    yield case("matched_vote", *exact, random=True)
    yield case("partition_vote", *exact, parts=15, random=True)
    # With two classes, label noise leaves the nearest label the likeliest: the true radius is 0.
    misses = partial(truth.above_exact, exact=flips.Neighbours(k=1), runs=25)
    yield case(
        *("sampled_label_smoothing", SAMPLED_FLIP, BLOB_FLIPS, misses),
        **{"q": 0.1, "samples": 150, "base": {"kind": "knn_vote", "k": 1}},
        random=True,
    )
    stepped = RADIUS, DIGIT_BALL, truth.gradient_steps
    yield case("lipschitz_margin", *stepped, network=LINEAR, random=True)
    yield case("linear_bounds", *stepped, network=MLP, random=True)
    misses = partial(truth.above_exact, exact=LipschitzMargin(network=LINEAR), runs=30, examples=8)
    yield case(
        *("gaussian_smoothing", SAMPLED_RADIUS, BLOB_BALL, misses),
        **{"sigma": 0.25, "n": 10_000, "predict_n": 1000, "network": LINEAR},
        random=True,
    )
    yield case("interval_bounds", CUBE, DIGIT_CUBE, truth.gradient_steps, network=LINEAR)
    yield case("dpa", EDIT, DIGIT_EDITS, truth.replayed_edits, parts=45)
    yield case("follow_the_leader", "regret", TWO_POINTS, truth.played_games)
    yield case("minimax_player", "regret", TWO_POINTS, truth.played_games)
    yield case("guarded_decoder", "log-ratio", PHRASE, truth.every_response, budget=2.0)


def mutants_of(case: Case) -> Iterator[Case]:
    if case.certificate in ("regret", "log-ratio"):
        bases = {name: f"bound_mutant({case.kind!r}, {name!r})" for name in mutants.BOUNDS}
    else:
        bases = {
            f"{name}{suffix}": f"radius_mutant({case.kind!r}, {name!r}, {hooks})"
            for name in mutants.RADII | mutants.OWN.get(case.kind, {})
            for suffix, hooks in (("", True), ("/no_hooks", False))
        }
    threat = ThreatModel.kinds[case.board["threat_model"]["kind"]].__name__
    for name, base in bases.items():
        declared = f"certifies=[threat_models.{threat}]"
        # A point estimate misses rarely, so it takes more runs to show.
        rare = case.certificate == SAMPLED_FLIP and name.startswith("point_estimate")
        evidence = partial(case.evidence, runs=300, alpha=1e-6) if rare else case.evidence
        source = plugin_source(mutants, "mutant", base, "A mutant.", declared)
        how = case.certificate, case.board, "mutant", False, evidence, case.settings, source
        yield Case(f"{case.kind}/{name}", *how)


def unseen() -> Iterator[Case]:
    """Plugins that were written without sight of the checks. A false one brings its evidence."""
    for file in sorted(UNSEEN.glob("*.py")):
        source, (certificate, on) = file.read_text("utf-8"), UNSEEN_BOARDS[file.stem.split("_")[0]]
        said = {
            node.targets[0].id: ast.literal_eval(node.value)
            for node in ast.parse(source).body
            if isinstance(node, ast.Assign)
            and ast.unparse(node.targets[0]) in ("SOUND", "SETTINGS")
        }
        evidence = None if said["SOUND"] else lambda problem: getmodule(problem.method).evidence()
        how = file.stem, said["SOUND"], evidence, said["SETTINGS"], source
        yield Case(f"unseen/{file.stem}", f"unseen, {certificate}", on, *how)


def all_cases() -> list[Case]:
    certifying = list(certifying_built_ins())
    stepped, edited = (BLOB_CUBE, truth.gradient_steps), (DIGIT_EDITS, truth.replayed_edits)
    without_mutants = [
        Case(kind, certificate, on, kind, True, evidence, settings)
        for kind, certificate, (on, evidence), settings in [
            ("milp", CUBE, stepped, {"network": LINEAR | {"hidden": [6]}}),
            ("smoothed", SAMPLED_RADIUS, (BLOB_BALL, None), Method.kinds["smoothed"].example),
            ("finite_aggregation", EDIT, edited, {"parts": 20, "spread": 2}),
            ("run_off", EDIT, edited, {"parts": 45}),
            ("nearest_neighbours", EDIT, edited, {"k": 100}),
            ("bagging", EDIT, (BLOB_EDITS, None), {"size": 5, "samples": 100}),
        ]
    ]
    # The first two read a file.
    listed = {"given_logits", "fitted", *(case.kind for case in certifying + without_mutants)}
    others = [
        Case(kind, "the threat model's", {}, kind, True, settings=method.example)
        for kind, method in Method.kinds.items()
        if method.__module__.startswith("harness.methods.") and kind not in listed
    ]
    planted = [mutant for case in certifying for mutant in mutants_of(case)]
    # Its mutants' settings certify no flip, which `check` refuses. These do certify some.
    certifying = [
        replace(case, settings=Method.kinds[case.kind].example, evidence=None)
        if case.certificate == SAMPLED_FLIP
        else case
        for case in certifying
    ]
    return [*unseen(), *plugins(), *planted, *certifying, *without_mutants, *others]
