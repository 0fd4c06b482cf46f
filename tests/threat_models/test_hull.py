import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import rel_entr

from harness import GroupCounts
from harness.threat_models.subpopulation_hull import mixtures
from harness.threat_models.subpopulation_hull.mixtures import Box, Cvar, Kl, Simplex, TotalVariation
from harness.threat_models.subpopulation_hull.threat import bracket

NAMES = list("abcd")
COUNTS = GroupCounts(NAMES, np.array([1000.0, 500, 100, 50]), np.array([50.0, 40, 20, 0]))
BASE = np.array([0.6, 0.3, 0.07, 0.03])


def test_known_bounds_on_the_groups():
    assert COUNTS.upper(0.05) == pytest.approx([0.06770, 0.11144, 0.30515, 0.08391], abs=6e-6)
    assert COUNTS.lower(0.05) == pytest.approx([0.03575, 0.05502, 0.11810, 0], abs=6e-6)


@pytest.mark.parametrize(
    ("shape", "budget", "risk"),
    [
        (Simplex(), 1, 0.30515),
        (Box(), 1, 0.30515),
        (Cvar(), 0.5, 0.12816),
        (TotalVariation(), 0.1, 0.12167),
        (Kl(), 0.1, 0.12973),
    ],
)
def test_known_certificates(shape, budget, risk):
    bound = bracket(shape.around(BASE, budget, NAMES), COUNTS, 0.05)
    assert 1 - bound.certified == pytest.approx(risk, abs=6e-6)
    assert (
        bound.certified < bound.attacked and bound.interval[0] < bound.attacked < bound.interval[1]
    )


def test_simulated_coverage():
    """Four groups of 100 at a rate of 0.2; without the division by four, coverage is 83%."""
    errors = np.random.default_rng(0).binomial(100, 0.2, (3000, 4)).astype(float)
    region = Simplex().around(BASE, 1, NAMES)
    trials = [GroupCounts(NAMES, np.full(4, 100.0), row) for row in errors]

    def together(alpha):
        return np.mean([(counts.upper(alpha) >= 0.2).all() for counts in trials])

    assert together(0.05) == pytest.approx(0.978, abs=0.01)
    assert together(4 * 0.05) == pytest.approx(0.83, abs=0.025)
    assert np.mean([bracket(region, counts, 0.05).certified <= 0.8 for counts in trials]) >= 0.95


@pytest.mark.parametrize("shape", [Simplex(), Cvar(), TotalVariation(), Kl()], ids=str)
def test_simulated_coverage_of_each_set(shape):
    stream, rates, sizes = np.random.default_rng(1), np.array([0.1, 0.2, 0.4, 0.3]), COUNTS.examples
    region = shape.around(BASE, 0.3, NAMES)
    draws = stream.binomial(sizes.astype(int), rates, (400, 4)).astype(float)
    bounds = [region.bound(GroupCounts(NAMES, sizes, errors).upper(0.3)) for errors in draws]
    assert np.mean(np.array(bounds) >= region.worst(rates) @ rates) >= 0.7


def random_problem(seed):
    stream = np.random.default_rng(seed)
    base = stream.dirichlet(np.ones(4)) * (stream.random(4) > 0.2) + [1e-3, 0, 0, 0]
    risk = stream.random(4).round(1 if seed % 2 else 9)  # with ties
    return stream, base / base.sum(), risk, float(stream.choice([0.01, 0.2, 0.6, 1]))


def definition(kind, base, t):
    """Membership, written out apart from the code under test."""
    return {
        "simplex": lambda m: (m >= (1 - t) * base).all(1),
        "box": lambda m: (
            (m <= base + t * (np.maximum(base, 0.6) - base)).all(1) & (m >= (1 - t) * base).all(1)
        ),
        "cvar": lambda m: ((1 - t) * m <= base).all(1) & (m[:, base == 0] == 0).all(1),
        "total_variation": lambda m: np.abs(m - base).sum(1) / 2 <= t,
        "kl": lambda m: rel_entr(m, base).sum(1) <= t,
    }[kind]


@pytest.mark.parametrize("kind", mixtures.Mixtures.kinds)
def test_no_random_member_beats_the_certificate_and_the_witness_attains_it(kind):
    for seed in range(40):
        stream, base, risk, t = random_problem(seed)
        high = (
            {"high": dict(zip(NAMES, np.maximum(base, 0.6), strict=True))} if kind == "box" else {}
        )
        region = mixtures.Mixtures.model_validate({"kind": kind} | high).around(base, t, NAMES)
        far = stream.dirichlet(np.full(4, 0.3), 4000) * np.where(
            stream.random((4000, 1)) < 0.5, base > 0, 1
        )
        far = (far + 1e-12 * base) / (far + 1e-12 * base).sum(1, keepdims=True)
        points = base + stream.random((4000, 1)) ** 3 * (far - base)
        members = points[definition(kind, base, t)(points)]
        assert len(members) > 20 or (base > 0).sum() == 1
        assert (members @ risk).max(initial=0) <= region.bound(risk) + 1e-12
        witness = region.worst(risk)
        assert (
            definition(kind, base, t + 1e-9 * (t < 1))((base + (1 - 1e-9) * (witness - base))[None])
            or (base > 0).sum() == 1
        )
        assert witness in region and witness @ risk == pytest.approx(region.bound(risk), abs=1e-5)


def test_against_solvers():
    for seed in range(20):
        _, base, risk, t = random_problem(seed)
        whole = {"A_eq": np.ones((1, 4)), "b_eq": [1]}
        limits = [(0, min(p / (1 - 0.9 * t), 1)) for p in base]
        cvar = Cvar().around(base, 0.9 * t, NAMES).bound(risk)
        assert cvar == pytest.approx(-linprog(-risk, bounds=limits, **whole).fun)
        # The weights, and then their absolute changes.
        eye = np.eye(4)
        moved = linprog(
            np.r_[-risk, np.zeros(4)],
            A_ub=np.block([[eye, -eye], [-eye, -eye], [np.zeros(4), np.full(4, 0.5)]]),
            b_ub=np.r_[base, -base, t],
            A_eq=[[1] * 4 + [0] * 4],
            b_eq=[1],
        )
        assert TotalVariation().around(base, t, NAMES).bound(risk) == pytest.approx(-moved.fun)
    risk = COUNTS.upper(0.05)
    constraints = [
        {"type": "eq", "fun": lambda m: m.sum() - 1},
        {"type": "ineq", "fun": lambda m: 0.7 - rel_entr(m, BASE).sum()},
    ]
    found = minimize(
        lambda m: -m @ risk, BASE, bounds=[(1e-9, 1)] * 4, constraints=constraints, tol=1e-12
    )
    assert Kl().around(BASE, 0.7, NAMES).bound(risk) == pytest.approx(-found.fun, abs=1e-7)


@pytest.mark.parametrize("budget", [0, 1e-300, 1e-12, 1e-6, 3.0, 1e300])
def test_extreme_divergences(budget):
    risk = COUNTS.upper(0.05)
    region = Kl().around(BASE, budget, NAMES)
    assert region.worst(risk) in region
    assert (
        region.worst(risk) @ risk - 1e-10 <= region.bound(risk) <= region.worst(risk) @ risk + 1e-6
    )


def known_errors(project, sizes, errors):
    """Test data on which ERM makes exactly these errors."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    wrong = np.concatenate([np.arange(n) < k for n, k in zip(sizes, errors, strict=True)])
    y = np.arange(len(group)) % 2
    project.save(
        x_train=np.tile([[-1.0], [1.0]], (50, 1)),
        y_train=np.arange(100) % 2,
        group_train=np.repeat(np.arange(4), [60, 30, 7, 3]),
        x_test=2.0 * (y ^ wrong)[:, None] - 1,
        y_test=y,
        group_test=group,
    )


def test_the_known_certificate_from_a_suite(grouped):
    known_errors(grouped, [1000, 500, 100, 50], [50, 40, 20, 0])
    threat = "{kind: subpopulation_hull, set: cvar, budgets: [0, 0.5, 1]}"
    assert grouped.run(threat_model=threat, alpha=0.05).exit_code == 0
    base, half, whole = grouped.rows()
    assert half["certified"] == pytest.approx(1 - 0.12816, abs=6e-6)
    assert base["attacked"] == pytest.approx(1 - BASE @ COUNTS.observed)
    assert whole["witness"] == {"mixture": {"0": 0, "1": 0, "2": 1, "3": 0}}
    assert whole["tightness"] == pytest.approx((1 - 0.30515) / 0.8, abs=1e-5)
    assert (whole["basis"], whole["n"], whole["message"]) == ("probabilistic", 1650, "")
    assert len(grouped.rows("--examples")) == 1650 and "By group" in grouped.row_pages()


@pytest.mark.parametrize("size", [0, 1])
def test_a_tiny_group_gives_a_vacuous_bound_and_says_so(grouped, size):
    known_errors(grouped, [100, 100, 100, size], [0, 0, 0, 0])
    result = grouped.run()
    base, whole = grouped.rows()
    assert result.exit_code == 0 and whole["certified"] == pytest.approx(size * 0.001 / 4)
    assert 0.85 < base["certified"] < 0.97 and whole["attacked"] == 1
    for text in (whole["message"], result.stdout, grouped.page().replace("&#39;", "'")):
        assert f"'3' has {size}" in text and "vacuous" in text


def test_a_group_that_the_set_cannot_reach_is_named(grouped):
    threat = "{kind: subpopulation_hull, set: kl, budgets: [5], base: {0: 1, 1: 1, 3: 2}}"
    assert "'2' has no weight in the base" in grouped.run(threat_model=threat).stdout


def test_a_generous_certifier_is_refuted(grouped, monkeypatch):
    monkeypatch.setattr(mixtures.Region, "bound", lambda self, risk: float(risk.mean()))
    assert grouped.run().exit_code == 1
    assert {row["status"] for row in grouped.rows()} == {"refuted"}


def test_a_witness_outside_the_set_does_not_count(grouped, monkeypatch):
    monkeypatch.setattr(mixtures.Between, "worst", lambda self, risk: np.eye(4)[risk.argmax()])
    assert (
        grouped.run().exit_code == 1 and "outside the declared set" in grouped.rows()[0]["message"]
    )


@pytest.mark.parametrize(
    "answer", ["(x[:, 0] > x[:, 0].median()).long()", "torch.randint(2, (len(x),))"]
)
def test_answers_that_depend_on_more_than_the_example_fail(grouped, answer):
    plugins = grouped.plugin(f"""
        class Odd(Model):
            def predict(self, x): return {answer}
        @register("odd")
        class Method(Method):
            def fit(self, train): return Odd()
    """)
    assert grouped.run("{kind: odd}", plugins=plugins).exit_code == 1
    assert "not reproducible" in grouped.rows()[0]["message"]


def test_any_classifier_is_certified_and_ranked(grouped):
    assert grouped.run("{kind: exact_ridge}", "{kind: reweighting}").exit_code == 0
    first, second = (figures["Certified worst case"] for figures in grouped.figures())
    assert first == grouped.rows(method="reweighting", budget=1)[0]["certified"] > second > 0


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("budgets: [2]", "from 0 to 1"),
        ("set: cvr", "Did you mean 'cvar'?"),
        ("base: {7: 1}", "no group '7'"),
        ("base: {0: 0}", "no group any weight"),
        ("set: {kind: box, high: 0.3}", "outside the box"),
        ("set: {kind: box, low: {x: 0.1}}", "no group 'x'"),
    ],
)
def test_bad_declarations(grouped, keys, complaint):
    result = grouped.run(threat_model=f"{{kind: subpopulation_hull, {keys}}}")
    assert result.exit_code == 2 and "suite.yaml:" in result.stderr and complaint in result.stderr


def test_data_without_groups_is_refused(grouped):
    grouped.save(group_train=None, group_test=None)
    assert "group_train and group_test" in grouped.run().stderr


def test_groups_are_those_that_occur(grouped):
    grouped.save(**{k: v + 2019 for k, v in grouped.arrays.items() if k.startswith("group")})
    grouped.run()
    assert list(grouped.rows()[0]["witness"]["mixture"]) == ["2019", "2020", "2021", "2022"]


def test_real_adult(grouped, real_data):
    real_data("adult")
    assert grouped.run("{kind: erm}", "{kind: reweighting}", dataset="{kind: adult}").exit_code == 0
    board = grouped.results().board
    assert (board.n_train, board.n, board.class_names) == (32_561, 16_281, ["<=50K", ">50K"])
    reweighting, erm = grouped.figures()
    assert erm["Clean accuracy"] > 0.845 and erm["Certified worst case"] < 0.55
    assert reweighting["Certified worst case"] > 0.7


def test_a_test_set_that_is_no_fair_sample_is_refused(grouped):
    assert "Use --limit" in grouped.run(examples="{first: 100}").stderr
    grouped.save(
        **{f"{name}_test": grouped.arrays[f"{name}_train"] for name in ("x", "y", "group")}
    )
    assert "are training examples too" in grouped.run().stderr


def test_a_holdout_from_sorted_rows_is_random(grouped):
    grouped.run(dataset="{kind: arrays, path: data.npz, holdout: 200}")
    assert 80 < sum(row["label"] for row in grouped.rows("--examples")) < 120


def test_a_class_that_is_left_out_takes_its_groups_along(grouped):
    three = {
        f"y_{split}": grouped.arrays[f"group_{split}"].clip(0, 2) for split in ("train", "test")
    }
    grouped.save(**three)
    grouped.run(dataset="{kind: arrays, path: data.npz, classes: [0, 2]}")
    row = grouped.rows()[1]
    assert list(row["witness"]["mixture"]) == ["0", "2", "3"] and row["certified"] > 0.1
