from harness.results.standings import standings

SWEEP = "n: 100, grid: {mode: [population, sample]}"


def test_each_data_set_is_ranked_by_itself(latent):
    assert latent.run("{kind: erm}", "{kind: ifm, invariant: 3}", world=SWEEP).exit_code == 0
    labels = [f"Latent Gaussian, mode={mode}" for mode in ("population", "sample")]
    assert [row["dataset"] for row in latent.rows(method="erm", budget=0)] == labels
    for section in latent.results().by_dataset():
        assert [row.rank for row in standings(section)] == [1, 2]
        assert section.board.dataset in latent.page()


def test_a_method_that_suits_only_some_data_is_left_out_with_a_note(latent):
    result = latent.run("{kind: erm}", "{kind: exact_ridge}", world=SWEEP)
    assert result.exit_code == 0 and len(latent.rows(method="exact_ridge", budget=0)) == 1
    assert "Left out: exact_ridge" in latent.page() and "Left out: exact_ridge" in result.stderr


def test_seeds_draw_worlds_unless_the_data_set_has_its_own(latent):
    latent.run(seeds="[0, 1]")
    first, second = (row["certified"] for row in latent.rows(budget=3))
    latent.run(seeds="[0, 1]", world="mode: population, seed: 1")
    assert first != second and [row["certified"] for row in latent.rows(budget=3)] == [second] * 2


def test_a_wider_sweep_reuses_the_narrower_one_and_any_change_of_data_does_not(latent):
    latent.run(world="n: 100, mode: sample")
    assert "1 to run, 1 cached" in latent.run(world=SWEEP).stderr
    assert "2 to run" in latent.rerun("--limit", 50).stderr
    assert "2 to run" in latent.rerun("--set", "dataset.prior=0.4").stderr


def test_workers_give_the_same_records(latent):
    latent.run(world=SWEEP, flags=["--workers", 2])
    apart = [round(row["certified"], 5) for row in latent.rows()]
    latent.out = latent.folder / "again"
    latent.rerun()
    assert [round(row["certified"], 5) for row in latent.rows()] == apart


def test_a_list_of_files_with_features(grouped):
    (grouped.folder / "data.npz").rename(grouped.folder / "other.npz")
    grouped.save(y_test=1 - grouped.arrays["y_test"])
    dataset = "[{kind: arrays, path: data.npz}, {kind: arrays, path: other.npz}]"
    assert grouped.run(dataset=dataset, features="[{kind: normalize}]").exit_code == 0
    reversed_labels, true_labels = grouped.rows(budget=0)
    assert reversed_labels["attacked"] < 0.2 < 0.8 < true_labels["attacked"]
    assert str(grouped.folder) not in grouped.page()


def test_errors_point_at_the_entry(latent):
    dataset = "\n- {kind: digits}\n- kind: latent_gaussian\n  grid:\n   d_e:\n   - 2\n   - 0"
    assert "suite.yaml:8: d_e: 0 is not allowed" in latent.run(dataset=dataset).stderr
    many = list(range(1, 101))
    result = latent.run(world=f"grid: {{d_c: {many}, n: {[n + 1 for n in many]}}}", seeds=str(many))
    assert result.exit_code == 2 and "1,000,000 jobs" in result.stderr
