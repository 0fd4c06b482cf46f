"""Runs a report's suite, and writes its page."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from harness.contracts.given import giving
from harness.errors import InputError
from harness.leaderboard.answer import ASKED, SUITE, answer_in
from harness.leaderboard.figures import Answer
from harness.leaderboard.gate import Requirement
from harness.leaderboard.site import update_site
from harness.reporting.model import GivenModel
from harness.reporting.suite import SuiteWriter, dataset_entry
from harness.running.request import Request
from harness.running.run import run
from harness.suite.file import input_error
from harness.suite.source import sharing_data
from harness.utils.cache import digest
from harness.utils.files import check_writable, write_text
from harness.utils.plugins import load_installed

HEADER = "# Written by `harness report`. Edit it, and run it with `harness run`. Its hash was "


@dataclass(frozen=True, kw_only=True)
class Question:
    """The options of `harness report`."""

    data: Path
    options: dict[str, Any]  # of the data set
    model: object
    args: dict[str, Any] = field(default_factory=dict)
    architecture: str | None
    target: str | Path | None
    threats: Sequence[str]
    wrappers: bool
    require: Sequence[str]
    out: Path
    limit: int | None
    device: str


def make_report(question: Question) -> tuple[Answer, Path]:
    """The figures, and the page that shows them."""
    load_installed()
    out, data = question.out.expanduser(), question.data.expanduser().absolute()
    request = Request(str(out / SUITE), out, question.limit, device=question.device)
    check_writable(out, "--out")
    requirements = list(map(Requirement.parse, question.require))
    _check_paths(requirements, Answer())  # as far as they are known before the run
    model = GivenModel.of(question.model, question.args, question.architecture)
    options = question.options | ({"unlabelled": question.target} if question.target else {})
    threats = [kind.strip() for text in question.threats for kind in text.split(",")]
    with giving({type(question.model).__name__: question.model}), sharing_data():
        try:
            writer = SuiteWriter.of(dataset_entry(data, options, model), model)
            suite, asked = writer.write(data.stem, threats, question.wrappers, question.limit)
        except ValidationError as error:
            raise input_error(error) from error
        _save(suite, out / SUITE)
        boards, unsuited = run(request)
    asked.unsuited |= unsuited
    asked.require = list(question.require)
    write_text(out / "records" / ASKED, asked.model_dump_json())
    page = update_site(out).with_name("report.html")
    answer = answer_in(out, boards)
    assert answer
    for kind in unsuited.keys() & {*threats, *(["unlabeled_target"] if question.target else [])}:
        raise InputError(f"{kind} does not apply: {unsuited[kind]}")
    _check_paths(requirements, answer)
    return answer, page


def _check_paths(requirements: list[Requirement], answer: Answer) -> None:
    for requirement in requirements:
        requirement.check(answer.model_dump(mode="json"))


def _save(suite: dict[str, Any], path: Path) -> None:
    if path.exists():
        first, _, rest = path.read_text("utf-8", "replace").partition("\n")
        if first != f"{HEADER}{digest(rest)[:8]}.":
            raise InputError(
                f"{path} has been edited, or is your own. Run it with `harness run`, or choose "
                "another --out."
            )
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 120  # type: ignore[assignment]
    yaml.dump(_plain(suite), text)
    write_text(path, f"{HEADER}{digest(text.getvalue())[:8]}.\n{text.getvalue()}")


def _plain(value: object) -> Any:
    """Turns it into JSON's types, except that a key which is a number stays one."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return json.loads(json.dumps(value, default=str))
