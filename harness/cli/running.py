"""`harness run`, `harness replay` and `harness features`."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.cli.common import Device, Out
from harness.errors import InputError

INTERRUPTED = 130  # as shells report Ctrl-C
SUITE = "A YAML file, or the name of a bundled suite or of its board."
Limit = Annotated[int | None, Option(help="Keep this many test examples.")]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="PATH=VALUE",
        help="Change the suite, as in audit.examples=10 or 'methods.*.n=1000'. Repeatable.",
    ),
]


def run(
    suite: Annotated[str, typer.Argument(help=SUITE)],
    out: Out = Path("results"),
    limit: Limit = None,
    overrides: Overrides = None,
    only: Annotated[
        int | None,
        Option(metavar="ROW", help="Run only this row, counted from 1. The others stay."),
    ] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="List the jobs, what is cached and what would be downloaded."),
    ] = False,
    download_only: Annotated[
        bool, Option("--download-only", help="Fetch its data and models, and compute nothing.")
    ] = False,
    device: Device = "auto",
    workers: Annotated[
        int | None, Option(help="Worker processes. By default one per GPU, or else one.")
    ] = None,
    threads: Annotated[int | None, Option(help="Per worker. By default, an equal share.")] = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Fail a job that takes longer.")
    ] = None,
    shard_size: Annotated[
        int | None, Option(help="Test examples per saved shard. By default, the method decides.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do part I of N, beside other runs into --out.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT or auto.")
    ] = None,
    gpus_per_task: Annotated[float, Option(max=1, help="On Ray, 0.5 puts two tasks on a GPU.")] = 1,
    isolate: Annotated[
        bool,
        Option(
            envvar="HARNESS_ISOLATE",
            help="Run plugins in a worker, where a crash fails one job. Turn it off to debug.",
        ),
    ] = True,
) -> None:
    """Run what is new in a suite, print its table and write the leaderboard.

    Exit status: 0 all well, 1 a job failed or was refuted, 2 bad input or a full disk.
    """
    if dry_run and download_only:
        raise InputError("--dry-run downloads nothing. Give it or --download-only.")
    if workers and workers > 1 and not (ray or dry_run or download_only):
        from harness.running.processes import shared_imports

        shared_imports()
    from harness.cli.tables import print_board
    from harness.leaderboard.merge import among_published
    from harness.leaderboard.site import update_site
    from harness.running.preview import download, preview
    from harness.running.request import Request
    from harness.running.run import run
    from harness.utils.progress import showing_progress

    atexit.register(gc.freeze)  # collecting torch's modules at exit takes up to a second
    try:
        request = Request(
            *(suite, out.expanduser(), limit, tuple(overrides or ()), device, workers),
            *(threads, shard_size, shard, ray, gpus_per_task, time_limit),
            isolate_plugins=isolate,
            only=only,
        )
        if dry_run:
            typer.echo("\n".join(preview(request)))
            return
        with showing_progress():
            if download_only:
                typer.echo(download(request))
                return
            boards, _ = run(request)
        for results in boards:
            print_board(among_published(results))
        index = update_site(request.out)
    except KeyboardInterrupt:
        typer.echo("Stopped. What has finished is kept: run again to carry on.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    typer.echo(f"Leaderboard: {index}")
    if not all(results.stand for results in boards):
        raise typer.Exit(1)


def replay(
    suite: Annotated[str, typer.Argument(help=SUITE)],
    file: Annotated[Path, typer.Argument(help="The JSON file of witnesses from a row's page.")],
    index: Annotated[int | None, Option(help="The test example that it is against.")] = None,
    budget: Annotated[float | None, Option(help="Its budget, if it is against a model.")] = None,
    seed: Annotated[int | None, Option(help="The seed of its job.")] = None,
    limit: Limit = None,
    overrides: Overrides = None,
    device: Device = "auto",
) -> None:
    """Fit a row's model again, and try one witness on it: by default the file's first.

    Exit status: 0 the witness holds, 1 it does not, 2 bad input.
    """
    from harness.results.witnesses import read_witnesses
    from harness.running.replay import choose, replay
    from harness.running.request import Request
    from harness.utils.progress import showing_progress

    stated = choose(read_witnesses(file.expanduser()), index=index, budget=budget, seed=seed)
    request = Request(suite, limit=limit, overrides=tuple(overrides or ()), device=device)
    with showing_progress():
        said, holds = replay(request, stated)
    typer.echo(f"{said}\n{'The witness holds.' if holds else 'The witness does not hold here.'}")
    if not holds:
        raise typer.Exit(1)


def features(
    suite: Annotated[str, typer.Argument(help=SUITE)],
    out: Annotated[Path | None, Option(help="A new .safetensors file to store them in.")] = None,
    limit: Annotated[
        int | None, Option(min=1, help="Compare only so many examples of each split.")
    ] = None,
    credit: Annotated[str, Option(help="Whose data and model they are. Boards show it.")] = "",
    device: Device = "auto",
) -> None:
    """Store the output of a suite's first feature step, or make stored features again.

    It says how far they are from the stored ones. If it is stopped, run it again to carry on.
    """
    from harness.running.storing import make_features
    from harness.suite.file import SuiteFile, find_suite
    from harness.utils.progress import showing_progress

    file = SuiteFile.read(find_suite(suite))
    with showing_progress():
        lines = list(make_features(file, out and out.expanduser(), limit, credit, device))
    typer.echo("\n".join(lines))
