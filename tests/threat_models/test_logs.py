"""Importing and exporting certification logs."""

import re

import pytest

from harness.results.logs import read_log
from harness.results.references import references
from harness.results.standings import standings
from harness.results.store import open_results
from support import harness

HEADER = "idx\tlabel\tpredict\tradius\tcorrect\ttime\n"
ROWS = "0\t0\t0\t0.5\t1\t0:02:31.5\n100\t2\t-1\t0.0\t0\t15.4\n200\t4\t7\t0.9\t0\t1 day, 0:00:01\n"
TERMS = ("--n", 100_000, "--alpha", 0.001)


def import_text(project, text, *flags, name="log"):
    (project.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    flags = flags or ("--dataset", "imagenet", "--sigma", 0.5)
    return harness("import", project.folder / name, "--out", project.out, *TERMS, *flags)


def on_other_terms(project):
    """Lists the imported rows, which are never ranked, by whether their terms differ."""
    rows = [row for results in open_results(project.out) for row in standings(results)]
    return ["measured" in row.unranked.reason for row in rows if row.group == "Imported"]


def test_the_authors_logs_give_every_cell_of_their_tables(project, real_data):
    folder = real_data("published_logs/smoothing")
    real_data("cifar10")
    result = harness("import", folder, "--out", project.out, *TERMS)
    assert result.exit_code == 0 and result.stderr.count("skipped") == 7
    rows, cells = project.rows(), 0
    for dataset, title in (("cifar10", "CIFAR-10"), ("imagenet", "ImageNet")):
        head, _, *lines = (folder / f"reported/vary_noise_{dataset}.md").read_text().splitlines()
        radii = list(map(float, re.findall(r"r = ([\d.]+)", head)))
        quoted = {ref.name: ref.values for ref in references("l2_ball", title)}
        for line in lines:
            sigma, *printed = re.findall(r"\d\.\d\d", line)
            log = f"certify/{dataset}/.*/noise_{sigma}/test/sigma_{sigma}"
            ours = {r["budget"]: r["certified"] for r in rows if re.match(log, r["params"]["log"])}
            assert [f"{ours[radius]:.2f}" for radius in radii] == printed
            assert list(quoted[f"Gaussian, σ = {float(sigma):g}"].values()) == [
                *map(float, printed)
            ]
            cells += len(printed)
    assert cells == 42
    assert sum(on_other_terms(project)) == 1
    assert any("other test examples (427)" in row["unranked"] for row in rows)


def test_the_quoted_envelopes_are_the_authors(real_data):
    folder = real_data("published_logs/smoothing-adversarial/reported")
    for dataset, title in (("cifar10", "CIFAR-10"), ("imagenet", "ImageNet")):
        text = (folder / f"our_{dataset}_certified_outer_envelop.tex").read_text()
        radii, values = re.findall(r"& \$([\d.]+)\$", text), re.findall(r"}\$([\d.]+)", text)
        printed = dict(zip(map(float, radii), map(float, values), strict=True))
        assert references("l2_ball", title)[-1].values == printed


def test_a_log_becomes_an_imported_row_beside_the_published_ones(project):
    result = import_text(project, HEADER + ROWS)
    assert result.exit_code == 0 and "Salman et al." in result.stdout
    row = project.rows(budget=0.5)[0]
    assert (row["status"], row["n"], row["certified"], row["attacked"]) == (
        "imported",
        3,
        1 / 3,
        None,
    )
    assert read_log(project.folder / "log")["seconds"].tolist() == [151.5, 15.4, 86401]
    page = (project.out / "site/boards/imagenet-imported.html").read_text(encoding="utf-8")
    assert "SmoothAdv, envelope" in page and str(project.folder) not in page


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        "\n" + HEADER.upper().replace("\t", " \t") + ROWS + "\t\t\n\n",
        HEADER + "".join(reversed(ROWS.splitlines(keepends=True))).rstrip(),
    ],
)
def test_logs_as_people_save_them(tmp_path, text):
    (tmp_path / "clean").write_text(HEADER + ROWS)
    (tmp_path / "saved").write_bytes(text.encode())
    assert read_log(tmp_path / "saved").equals(read_log(tmp_path / "clean"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "a header and no rows"),
        ("", "no certification log"),
        (HEADER.replace("\t", ",") + ROWS, "log:2: 1 cells for 6 columns"),
        ("idx\tlabel\tpredict\tcorrect\ttime\n0\t0\t0\t1\t1\n", "a log of predictions"),
        (HEADER + ROWS + "300\t6\t6\t0.", "log:5: 4 cells for 6 columns; is it cut off?"),
        (HEADER + ROWS + ROWS, "log:5: idx 0 is there twice"),
        (HEADER + "0\t0\t0\tnan\t1\t1\n", "log:2: nan is no radius"),
        (HEADER + "0\t0\t0\t0.5\t1\tinf\n", "log:2: inf is no time"),
        (HEADER + "0\t0\t0\t0,5\t1\t1\n", "log:2"),
        (HEADER + "0\t0\t3\t0.5\t1\t1\n", "correct is 1, but"),
        (HEADER + "50000\t1\t1\t0.5\t1\t1\n", "no test example of ImageNet"),
        ((HEADER + ROWS).encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_logs(project, text, message):
    result = import_text(project, text)
    assert result.exit_code == 2 and message in result.stderr and not project.out.exists()


def test_what_the_user_says_of_a_log_is_needed_and_checked(project):
    log = HEADER + ROWS
    assert "Give --dataset" in import_text(project, log, "--sigma", 1).stderr
    assert "Give --sigma" in import_text(project, log, "--dataset", "imagenet").stderr
    assert "another sigma" in import_text(project, log, name="sigma_0.25").stderr
    doubted = import_text(project, log, "--dataset", "imagenet", "--sigma", 0.2)
    assert "1 of its radii exceed 0.762" in doubted.stdout
    assert "exceed" not in import_text(project, log).stdout and len(on_other_terms(project)) == 1


def test_imagenet_in_another_order_is_other_examples(project):
    import_text(project, HEADER + ROWS)
    reordered = HEADER + ROWS.replace("0\t0\t0", "0\t65\t65", 1)
    assert "labels were not checked" in import_text(project, reordered, name="other").stdout
    assert sorted(on_other_terms(project)) == [False, True]
    for dataset in ("{kind: imagenet, order: class}", "digits"):
        result = import_text(project, reordered, "--dataset", dataset, "--sigma", 1)
        assert result.exit_code == 2 and "gives idx 0 the label 65, but in" in result.stderr


def test_the_second_papers_logs(project, real_data):
    folder = real_data("published_logs/smoothing-adversarial/certify/best_models/imagenet")
    result = harness("import", folder, "--out", project.out, *TERMS)
    assert result.stderr.count("skipped") == 1 and "a header and no rows" in result.stderr
    best = [max(row["certified"] for row in project.rows(budget=r)) for r in (0.5, 1, 2, 3)]
    assert best == [0.548, 0.446, 0.282, 0.204]


def test_a_log_that_grew_replaces_its_row_and_its_namesake_does_not(project):
    for folder, text in (
        ("a", HEADER + ROWS[:22]),
        ("a", HEADER + ROWS),
        ("b", HEADER + ROWS[22:]),
    ):
        (project.folder / folder).mkdir(exist_ok=True)
        assert import_text(project, text, name=f"{folder}/sigma_0.50").exit_code == 0
    rows = [(row["params"]["log"], row["n"]) for row in project.rows(budget=0.5)]
    assert rows == [("a/sigma_0.50", 3), ("b/sigma_0.50", 2)]


def export(project):
    result = harness("export", project.out, "--out", project.folder / "logs")
    return result.stdout, sorted((project.folder / "logs").rglob("*.tsv"))


def import_beside(halfspace, log, *flags):
    dataset = f"{{kind: arrays, path: '{halfspace.folder / 'data.npz'}'}}"
    terms = ("--dataset", dataset, "--sigma", 0.25, "--board", "demo", *TERMS, *flags)
    return harness("import", log, "--out", halfspace.out, *terms)


@pytest.mark.parametrize("sequential", [False, True])
def test_an_exported_log_comes_back_as_the_same_row(halfspace, sequential):
    halfspace.run(halfspace.smoothing(f"n: 2000, sequential: {sequential}"), "{kind: exact_ridge}")
    said, [log] = export(halfspace)
    assert "left out (no certificate): exact_ridge" in said
    assert ("stopped-early" in log.name) == ("take no average" in said) == sequential
    assert import_beside(halfspace, log).exit_code == 0
    assert halfspace.rerun().exit_code == 0  # and a run keeps it
    assert on_other_terms(halfspace) == [False]
    ours, _, theirs = halfspace.figures()
    assert theirs == ours | {"Tightness": None} and (ours["Average radius"] is None) == sequential


def test_rows_on_other_terms_are_not_ranked_until_the_suite_takes_the_logs_examples(halfspace):
    halfspace.run(examples="{every: 3}")
    _, [log] = export(halfspace)
    halfspace.run(examples="{first: 4}")
    assert "other test examples (4)" in import_beside(halfspace, log).stdout
    assert on_other_terms(halfspace) == [True]
    halfspace.run(examples=f"{{log: '{log}'}}")
    assert halfspace.column("index", status="ok").tolist() == [0, 3, 6, 9]
    assert on_other_terms(halfspace) == [False]
    assert "measured at alpha 0.1" in import_beside(halfspace, log, "--alpha", 0.1).stdout

    halfspace.save(y_test=1 - halfspace.arrays["y_test"])
    result = halfspace.rerun()
    assert result.exit_code == 2 and "gives idx 0 the label" in result.stderr


def test_a_log_can_be_cut_down_to_the_board_s_examples(halfspace):
    halfspace.run(examples="{every: 3}")
    _, [log] = export(halfspace)
    halfspace.run(examples="{every: 6}")
    assert import_beside(halfspace, log, "--subset").exit_code == 0
    assert on_other_terms(halfspace) == [False]
    assert halfspace.column("index", status="imported").tolist() == [0, 6]
    halfspace.run(examples="{first: 4}")
    assert "lacks the board's test example 1" in import_beside(halfspace, log, "--subset").stderr


def test_a_log_cannot_join_a_board_about_something_else(project):
    project.run()
    flags = ("--dataset", "imagenet", "--sigma", 0.5, "--board", "demo")
    before = project.snapshot()
    assert "Choose another --board" in import_text(project, HEADER + ROWS, *flags).stderr
    assert project.snapshot() == before
