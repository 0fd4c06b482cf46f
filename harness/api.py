"""Runs suites and loads results from Python, such as in a notebook."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from harness.contracts.given import giving
from harness.errors import RequirementError
from harness.leaderboard.comparison import comparison_table
from harness.leaderboard.export import budget_table, example_table
from harness.leaderboard.site import update_site
from harness.reporting.report import Question, make_report
from harness.results.store import open_results
from harness.running.request import Request
from harness.running.run import run
from harness.utils.progress import showing_progress


def run_suite(
    suite: str | Path,
    out: str | Path = "results",
    *,
    limit: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    overrides: Sequence[str] = (),
    ray: str | None = None,
    time_limit: float | None = None,
    objects: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """Runs a suite like `harness run`. Returns a row per data set, method, seed and budget.

    Bad input raises a ValueError. A job that failed or was refuted says so in `status`.
    `objects` are the models that the suite's `object` keys name.
    """
    folder = Path(out).expanduser()
    changes = (overrides,) if isinstance(overrides, str) else tuple(overrides)
    request = Request(
        str(suite), folder, limit, changes, device, workers, ray=ray, time_limit=time_limit
    )
    with showing_progress(), giving(objects or {}):
        boards, _ = run(request)
    update_site(folder)
    return pd.DataFrame(budget_table(boards, nested=True))


def report(
    data: str | Path,
    model: object = None,
    out: str | Path = "report",
    *,
    target: str | Path | None = None,
    threats: Sequence[str] = (),
    wrappers: bool = False,
    require: Sequence[str] = (),
    architecture: str | None = None,
    limit: int | None = None,
    device: str = "auto",
    **options: Any,
) -> Path:
    """Writes a report like `harness report`, and returns its page. `report.json` lies beside it.

    `model` may also be an estimator, fitted or not, or a torch module. `options` are keys of the
    data set, such as `label` and `group`. If something that is required does not hold, it raises
    a RequirementError. Bad input raises a ValueError.
    """
    question = Question(
        data=Path(data),
        options=options,
        model=model,
        architecture=architecture,
        target=target,
        threats=[threats] if isinstance(threats, str) else threats,
        wrappers=wrappers,
        require=[require] if isinstance(require, str) else require,
        out=Path(out),
        limit=limit,
        device=device,
    )
    with showing_progress():
        answer, page = make_report(question)
    if require and answer.failures:
        raise RequirementError(" ".join([*answer.failures, *answer.errors, f"See {page}."]))
    return page


def load_results(folder: str | Path = "results", *, examples: bool = False) -> pd.DataFrame:
    """Loads every suite in a folder like `harness results`: by budget, or by test example."""
    suites = open_results(Path(folder).expanduser())
    return pd.DataFrame(example_table(suites) if examples else budget_table(suites, nested=True))


def compare(
    first: str, second: str, folder: str | Path = "results", *, examples: bool = False
) -> pd.DataFrame:
    """Tests two rows against each other, like `harness results --compare`.

    Name a row by its rank, or by its method and enough of its settings, as in "knn_vote k=15".
    With `examples`, it lists the test examples on which the two differ.
    """
    suites = open_results(Path(folder).expanduser())
    return pd.DataFrame(comparison_table(suites, [str(first), str(second)], examples))
