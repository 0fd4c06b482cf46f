"""`harness import`: other people's certification logs, as self-reported rows."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from scipy.special import ndtri

from harness.audit.summary import summarise
from harness.contracts.assessment import Assessment
from harness.contracts.kinds import Declared
from harness.data import Dataset, Splits
from harness.errors import InputError
from harness.results.logs import FLAG, check_labels, labels_of, read_log
from harness.results.records import Board, Record, Summary, Tested, Verdict
from harness.results.references import references
from harness.results.store import RecordStore, Results, open_store, store_for
from harness.suite.file import input_error
from harness.threat_models.ball.threat import L2Ball
from harness.utils.cache import digest
from harness.utils.files import check_writable
from harness.utils.progress import console

USUAL_BUDGETS = [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]
ROUNDING = 1.005  # logs keep three digits
# Not sigma_025, sigma_0_25, sigma_1,5 or sigma_1e-1, of which a part would be read as the whole.
NUMBER = r"[_=-]?(\d+\.\d+|[1-9]\d*(?![_.,p]\d))(?!\d|e-?\d)"
SIGMA, NOISE = re.compile(f"sigma{NUMBER}", re.IGNORECASE), re.compile(f"noise{NUMBER}")
AT_THE_CAP = 5  # equal largest radii, which show that every draw agreed


class ImportOptions(Declared):
    """The options of `harness import`. Cohen et al.'s paths imply the data set and sigma."""

    dataset: Dataset | None = None
    sigma: PositiveFloat | None = None
    n: PositiveInt
    alpha: float = Field(gt=0, lt=0.5)
    method: str = Field(min_length=1)
    board: str | None = Field(None, min_length=1)
    threat: L2Ball | None = None
    subset: bool = False


@dataclass(frozen=True)
class ImportedLog:
    data: Splits
    record: Record
    table: pd.DataFrame


def import_logs(paths: list[Path], out: Path, **options: Any) -> list[Results]:
    """Imports logs. A bad file is an error, but within a folder it is skipped with a warning."""
    try:
        request = ImportOptions.model_validate({k: v for k, v in options.items() if v is not None})
    except ValidationError as error:
        raise input_error(error) from error
    check_writable(out, "--out")
    reader, entries = Reader(request, _tested(out, request) if request.subset else None), []
    for path in paths:
        if not path.is_dir():
            entries.append(reader.read(path, _short_name(path, paths)))
        inside = (file for file in path.rglob("*") if file.is_file())
        for file in sorted(f for f in inside if "/." not in f"/{f.relative_to(path).as_posix()}"):
            try:
                entries.append(reader.read(file, file.relative_to(path).as_posix()))
            except InputError as error:
                console.print(f"skipped: {error}")
    if not entries:
        raise InputError(f"found no log to import in {', '.join(map(str, paths))}.")

    boards: dict[str, tuple[Board, list[ImportedLog]]] = {}
    for entry in entries:  # all are checked before any is written
        name = request.board or f"{entry.data.title} imported".lower().replace(" ", "-")
        own = _new_board(name, entry, request.threat)
        board, listed = boards.setdefault(name, (store_for(out, name).board() or own, []))
        if not board.same_benchmark(own):
            raise InputError(
                f"the board '{name}' is about {board.threat.title} on {board.dataset}, and a log "
                f"about {own.threat.title} on {own.dataset}. Choose another --board."
            )
        if board.jobs and request.threat:
            raise InputError(f"the radii of '{name}' are its suite's. Leave out --budgets.")
        listed.append(entry)
    return [
        _save(store_for(out, name), board, listed, request.threat)
        for name, (board, listed) in boards.items()
    ]


def _tested(out: Path, request: ImportOptions) -> set[int]:
    """The official indices of the test examples of the board to join."""
    store = store_for(out, request.board or "")
    board = store.board() if request.board else None
    for key in board.jobs if board else ():
        if (outcomes := store.outcomes(key)) is not None:
            return set(outcomes["index"])
    raise InputError(f"--subset needs --board, with the name of a suite that has run in {out}.")


class Reader:
    def __init__(self, request: ImportOptions, subset: set[int] | None = None) -> None:
        self.request, self.subset = request, subset
        self.loaded: dict[str, Splits] = {}

    def read(self, path: Path, name: str) -> ImportedLog:
        request, log = self.request, read_log(path)
        if self.subset is not None:
            if missing := self.subset - set(log["index"]):
                raise InputError(f"{path} lacks the board's test example {min(missing)}.")
            log = log[log["index"].isin(self.subset)].reset_index(drop=True)
        data, sigma = self._data(path), self._sigma(path)
        labels = labels_of(log)
        doubts = [self._check_labels(labels, path, data), self._check_radii(log, sigma)]
        if (
            (named := NOISE.search(path.name))
            and not SIGMA.search(path.name)
            and not _same_sigma(float(named[1]), sigma)
        ):
            doubts.append(f"Its name says {named[0]}, and it was imported at sigma {sigma:g}.")
        table = log.assign(attacked_radius=math.nan, probed=False, searched=False)
        if table.pop(FLAG).any():
            table["full_radius"] = math.nan
        record = Record(
            key=digest(str(path.resolve()), request.method),  # so a log that grew replaces its row
            method=request.method,
            params={"log": name, "sigma": sigma, "n": request.n, "alpha": request.alpha},
            seed=None,
            about="Read from a certification log. Nothing was recomputed or attacked.",
            citation="",
            role="certifies",
            uses=[],
            verdict=Verdict(
                status="imported", basis="probabilistic", message=" ".join(filter(None, doubts))
            ),
            summary=Summary(),
            seconds=float(log["seconds"].sum()),
            provenance={"log": digest(path)},
            tested=Tested.on(labels, request.alpha),
        )
        return ImportedLog(data, record, table)

    def _data(self, path: Path) -> Splits:
        dataset = self.request.dataset
        if dataset is None:
            named = [part for part in path.parts[:-1] if part in ("cifar10", "imagenet", "mnist")]
            if len(set(named)) != 1:
                raise InputError(f"{path} does not say which data set it is of. Give --dataset.")
            dataset = Dataset.model_validate({"kind": named[0]})
        if dataset.kind not in self.loaded:
            self.loaded[dataset.kind] = dataset.load()
        return self.loaded[dataset.kind]

    def _sigma(self, path: Path) -> float:
        given = self.request.sigma
        named = set(map(float, SIGMA.findall(path.name) or SIGMA.findall(path.parent.name)))
        if given and named and not any(_same_sigma(given, each) for each in named):
            raise InputError(f"{path} names another sigma than --sigma {given:g}. Fix one.")
        if sigma := given or (len(named) == 1 and named.pop()):
            return sigma
        raise InputError(f"{path} does not say at which noise it was certified. Give --sigma.")

    def _check_labels(self, logged: dict[int, int], path: Path, data: Splits) -> str:
        known, dataset = data.test.labels(), self.request.dataset
        # ImageNet has two customary orders, and the second cannot be known without its files.
        order_unsaid = dataset is None or "order" not in dataset.model_fields_set
        reordered = logged.keys() <= known.keys() and not logged.items() <= known.items()
        if data.title == "ImageNet" and order_unsaid and reordered:
            return "Its examples are not counted class by class, so its labels were not checked."
        check_labels(logged, path, known, data.title)
        return ""

    def _check_radii(self, log: pd.DataFrame, sigma: float) -> str:
        n, alpha = self.request.n, self.request.alpha
        most = sigma * max(float(ndtri(alpha ** (1 / n))), 0)  # when every draw agrees
        if beyond := int((log["certified_radius"] > most * ROUNDING).sum()):
            return (
                f"{beyond} of its radii exceed {most:.3g}, the most that n = {n:,} draws certify "
                f"at this sigma and alpha (up to {log['certified_radius'].max():.3g})."
            )
        top = log["certified_radius"].max()
        capped = (log["certified_radius"] == top).sum() >= AT_THE_CAP and not log[FLAG].any()
        if capped and 0 < top < 0.9 * most:
            return (
                f"Many of its radii stop at {top:.3g}, as they would at sigma "
                f"{sigma * top / most:.2g} or with fewer draws. Check its sigma and n."
            )
        return ""


def _same_sigma(one: float, other: float) -> bool:
    return math.isclose(one, other, abs_tol=0.0051)  # a name's sigma_0.12 may stand for 0.125


def _short_name(path: Path, others: list[Path]) -> str:
    """The log's name. In front go a folder, if it gives only sigma, and any that set it apart."""
    folders = path.absolute().parts[1:-1]
    trained = [part for part in folders if part.startswith("noise_")]
    shown = (trained or folders)[-1:] if SIGMA.fullmatch(path.name) else ()
    namesakes = [set(other.absolute().parts) for other in others if other.name == path.name]
    apart = [part for part in folders if part in shown or not all(part in n for n in namesakes)]
    return "/".join([*dict.fromkeys(apart), path.name])


def _new_board(name: str, entry: ImportedLog, threat: L2Ball | None) -> Board:
    data, usual = entry.data, L2Ball(budgets=USUAL_BUDGETS)
    papers = references(usual.kind, data.title)
    if threat is None:
        threat = L2Ball(budgets=list(papers[0].values)) if papers else usual
    return Board(
        name=name,
        description="Certification logs, as their authors reported them.",
        notes=[],
        dataset=data.title,
        features=[],
        class_names=data.class_names,
        n_train=len(data.train),
        n_available=len(data.test),
        threat=threat.describe(),
        references=papers,
        seeds=[],
        jobs=[],
        n=0,  # with alpha, taken from the rows once they are on it
        alpha=0,
    )


def _save(
    store: RecordStore, board: Board, entries: list[ImportedLog], threat: L2Ball | None
) -> Results:
    threat = threat or L2Ball(budgets=board.threat.budgets)
    new = [entry.record.provenance for entry in entries]
    kept = (r for r in map(store.record, board.imported) if r and r.provenance not in new)
    rows = {record.key: (record, store.examples(record.key)) for record in kept}
    rows |= {entry.record.key: (entry.record, entry.table) for entry in entries}
    names = Counter((record.method, record.params["log"]) for record, _ in rows.values())
    for record, table in rows.values():
        params = dict(record.params)
        if names[record.method, params["log"]] > 1:  # the same name, in other folders
            params["log"] += f" #{record.key[:6]}"
        summary = summarise(threat, Assessment(table=table), entries[0].data)
        store.save(record.model_copy(update={"params": params, "summary": summary}), table)
    changes: dict[str, Any] = {"imported": list(rows)}
    if not board.jobs:  # no suite has set its terms, so they are those of most of its rows
        terms = Counter(record.tested for record, _ in rows.values() if record.tested)
        commonest = max(terms, key=lambda tested: (terms[tested], tested.n))
        changes |= commonest.model_dump() | {"threat": threat.describe()}
    store.save_board(board.model_copy(update=changes))
    return open_store(store)
