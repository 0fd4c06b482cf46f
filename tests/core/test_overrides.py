import pytest

RIDGE, KNN = "{kind: exact_ridge, grid: {l2: [1, 2]}}", "{kind: knn_vote, k: 3}"


def run(project, *overrides, methods=(RIDGE, KNN), **keys):
    flags = [word for text in overrides for word in ("--set", text)]
    return project.run(*methods, flags=flags, **keys)


def params(project):
    return [row["params"] for row in project.rows(budget=0)]


def test_keys_positions_kinds_and_grids(project):
    overrides = ["methods.exact_ridge.l2=1e-3", "methods.1.k=5", "examples.every=4", "name=other"]
    assert run(project, *overrides, "threat_model.budgets=[0, 7]").exit_code == 0
    assert params(project) == [{"l2": 0.001}, {"k": 5}]
    page = (project.out / "site/boards/other.html").read_text(encoding="utf-8")
    assert "Changed on the command line: methods.exact_ridge.l2, methods.1.k," in page
    assert {(row["suite"], row["n"], row["budget"]) for row in project.rows()} == {
        ("other", 3, 0),
        ("other", 3, 7),
    }


def test_a_star_reaches_every_item_and_an_alias_only_its_own(project):
    first = "{kind: partition_vote, parts: 2, base: &shared {kind: exact_ridge}}"
    second = "{kind: partition_vote, parts: 3, grid: {base: [*shared]}}"
    run(project, "methods.*.base.l2=4", "methods.0.base.l2=9", methods=[first, second])
    assert [row["base"]["l2"] for row in params(project)] == [9, 4]


def test_paths_start_where_they_are_typed(project, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "data.npz").rename(tmp_path / "elsewhere" / "moved.npz")
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert run(project, "dataset.path=moved.npz").exit_code == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alpha", "PATH=VALUE"),
        ("alpha=2", "2 is not allowed"),
        ("alpha=[", "not valid YAML"),
        ("audit.exmples=2", "Did you mean 'examples'?"),
        ("audti.examples=2", "Did you mean 'audit'?"),
        ("methods.*.k=2", "unknown key 'k'"),
        ("methods.k=2", "methods.*.k"),
        ("methods.7.k=2", "no item '7'"),
        ("name.first=2", "has no 'first'"),
    ],
)
def test_a_bad_override_is_blamed_and_not_the_file(project, text, message):
    result = run(project, text)
    assert result.exit_code == 2 and result.stderr.startswith(f"error: --set {text}: ")
    assert message in result.stderr
