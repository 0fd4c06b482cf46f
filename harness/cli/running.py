"""`harness run`."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.cli.common import Device, Out

INTERRUPTED = 130  # as shells report Ctrl-C


def run(
    suite: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled suite.")],
    out: Out = Path("results"),
    limit: Annotated[int | None, Option(help="Keep this many test examples.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="PATH=VALUE",
            help="Change the suite, as in audit.examples=10 or 'methods.*.n=1000'. Repeatable.",
        ),
    ] = None,
    only: Annotated[
        int | None,
        Option(metavar="ROW", help="Run only this row, counted from 1. The others stay."),
    ] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="List the jobs, what is cached and what would be downloaded."),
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
    if workers and workers > 1 and not (ray or dry_run):
        from harness.running.processes import shared_imports

        shared_imports()
    from harness.cli.tables import print_board
    from harness.leaderboard.site import update_site
    from harness.running.preview import preview
    from harness.running.request import Request
    from harness.running.run import run
    from harness.utils.progress import bars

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
        with bars:
            boards, _ = run(request)
        for results in boards:
            print_board(results)
        index = update_site(request.out)
    except KeyboardInterrupt:
        typer.echo("Stopped. What has finished is kept: run again to carry on.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    typer.echo(f"Leaderboard: {index}")
    if not all(results.stand for results in boards):
        raise typer.Exit(1)
