"""Certification logs as other programs and spreadsheets save them."""

from xml.etree import ElementTree

import pytest

from harness import InputError
from harness.results.logs import read_log
from support import harness

HEADER = "idx\tlabel\tpredict\tradius\tcorrect\ttime"


def lines(project, cap=0.953):
    labels = project.arrays["y_test"]
    return [
        HEADER,
        *(f"{i}\t{y}\t{y}\t{min(0.2 * i, cap):.3}\t1\t1.5" for i, y in enumerate(labels)),
    ]


def saved(project, name, text, **options):
    (path := project.folder / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **options)
    return path


def imported(project, *arguments):
    dataset = f"{{kind: arrays, path: {project.folder / 'data.npz'}}}"
    return harness(
        "import",
        *arguments,
        "--dataset",
        dataset,
        "--n",
        100_000,
        "--alpha",
        0.001,
        "--out",
        project.out,
    )


@pytest.mark.parametrize(
    "change",
    [
        *(lambda t, s=s: t.replace("\t", s) for s in (",", ";", "  ")),
        lambda text: "\ufeff\nRun 3, on Monday\n" + text.replace("\n", "\r\n") + "\r\n\t\t\t\t\t",
        lambda text: text.replace("idx", '"idx"').replace("\t1\t1.5", "\tTrue\t1.5"),
        lambda text: text.replace("\t1\t", "\t1.0\t"),
    ],
)
def test_the_same_log_saved_otherwise(project, change):
    text = "\n".join(lines(project))
    assert read_log(saved(project, "b", change(text), encoding="utf-8")).equals(
        read_log(saved(project, "a", text))
    )


def test_a_bad_cell_is_named(project):
    with pytest.raises(InputError, match=r"a:3: column 'radius' holds '0,2'"):
        read_log(saved(project, "a", "\n".join(lines(project)).replace("0.2", "0,2")))


def test_no_log_is_skipped_or_given_a_wrong_sigma_in_silence(project):
    text = "\n".join(lines(project))
    saved(project, "wide/sigma_0.50", text, encoding="utf-16")
    for name in ("sigma_0.25/log.tsv", "noise_0.25", "unnamed"):
        saved(project, name, text)
    result = imported(project, project.folder / "logs", "--sigma", 0.5)
    assert result.stderr.count("skipped:") == 2 and "UTF-8" in result.stderr
    messages = {row["params"]["log"]: row["message"] for row in project.rows()}
    assert "name says noise_0.25" in messages["noise_0.25"] and "sigma 0.25" in messages["unnamed"]


@pytest.mark.parametrize("name", ["sigma_025", "sigma_1_5", "sigma_1e-1", "sigma_1.0_sigma_0.5"])
def test_an_unclear_name_gives_no_sigma(project, name):
    result = imported(project, saved(project, name, "\n".join(lines(project))))
    assert result.exit_code == 2 and "Give --sigma" in result.stderr


def test_logs_of_one_name_stay_apart_and_a_control_character_stays_out_of_the_svg(project):
    paths = [
        saved(project, f"{folder}/test/sigma_0.25", "\n".join(lines(project, cap)))
        for folder, cap in (("a", 0.9), ("b", 0.91), ("c", 0.92), ("d", 0.93))
    ]
    for some in (paths[:2], paths[2:3], paths[3:]):
        assert imported(project, *some, "--method", "mine\x1b[0m").exit_code == 0
    names = {row["params"]["log"] for row in project.rows()}
    assert len(names) == 4 and {"a/test/sigma_0.25", "b/test/sigma_0.25"} < names
    assert [ElementTree.parse(path) for path in project.out.rglob("*.svg")]
