"""The commands for a method's author, and for whoever reviews the submission."""

import json
import secrets
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from harness.cli.common import Device, VerifiedFile
from harness.errors import InputError

commands = typer.Typer()


@commands.command()
def new_method(
    name: Annotated[str, typer.Argument(help="The name of the method, its module and folder.")],
    extends: Annotated[
        str | None, typer.Option(help="The board to join, or its suite, by name or file.")
    ] = None,
    threat_model: Annotated[
        str | None, typer.Option(help="Or a kind, as `harness list` shows them, on small data.")
    ] = None,
) -> None:
    """Write a small working plugin, with its test and suite."""
    from harness.submitting.scaffold import new_method

    folder = new_method(name, threat_model, Path(), extends)
    typer.echo(
        f"Wrote {folder}/. The method is {folder / name}.py. Next:\n"
        f"  harness check {folder}\n  harness run {quote(str(folder / 'suite.yaml'))}"
    )


@commands.command()
def check(
    plugin: Annotated[
        str, typer.Argument(help="A file, a package, or an installed method's kind.")
    ],
) -> None:
    """Run a plugin's methods through the conformance checks. This runs its code.

    Exit status: 0 all passed, 1 some failed, 2 bad input.
    """
    from harness.submitting.conformance import outcomes

    failures = 0
    for outcome in outcomes(plugin):
        mark = "FAIL" if outcome.fault else "skip" if outcome.skipped else "ok  "
        why = f" ({outcome.skipped})" if outcome.skipped else ""
        typer.echo(f"{mark}  {outcome.method}  {outcome.check}{why}")
        if outcome.fault:
            typer.echo(f"      {outcome.fault}\n      To fix it: {outcome.remedy}")
            failures += 1
    typer.echo(f"{failures} failed." if failures else "All passed. That is evidence, not a proof.")
    raise typer.Exit(min(failures, 1))


@commands.command()
def submit(
    suite: Annotated[str, typer.Argument(help="Your suite, which extends the board's.")],
    out: Annotated[Path, typer.Option(help="A new folder, such as submissions/NAME.")],
    results: Annotated[Path, typer.Option(help="What `run` wrote to.")] = Path("results"),
) -> None:
    """Pack a suite's records and plugins into a folder for a pull request."""
    from harness.submitting.submission import submit
    from harness.submitting.verification import submission_warnings
    from harness.suite.file import find_suite

    manifest = submit(find_suite(suite), results.expanduser(), out.expanduser())
    warnings = submission_warnings(out.expanduser(), find_suite(suite))
    typer.echo(f"Wrote {out}. Next: harness verify {quote(str(out))} --recompute")
    for name in manifest.weights:
        typer.echo(f"{name} is pinned by its hash, and not packed. Say where to get it.")
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)


@commands.command()
def verify(
    folder: Annotated[Path, typer.Argument(help="What `submit` wrote.")],
    suite: Annotated[str | None, typer.Option(help="The board's suite, if not bundled.")] = None,
    recompute: Annotated[
        bool, typer.Option("--recompute", help="Also RUN ITS CODE: check, audit and recompute it.")
    ] = False,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Picks the examples. By default a new, random one.")
    ] = None,
    sample: Annotated[
        int, typer.Option(min=1, help="Test examples to recompute, if more than the board audits.")
    ] = 100,
    weights: Annotated[Path | None, typer.Option(help="The folder with its weight files.")] = None,
    device: Device = "auto",
    verified_list: VerifiedFile = Path("verified.json"),
) -> None:
    """Check a submission against the board's suite, without running its code.

    It is added to the verified list if it passes, and removed from it if it fails.
    Exit status: 0 passed, 1 failed, 2 bad input.
    """
    from harness.leaderboard.verified import enter, seal
    from harness.results.store import Verification
    from harness.submitting.recomputation import Recomputation
    from harness.submitting.verification import Submission, stored_faults
    from harness.utils.files import check_writable
    from harness.utils.hardware import choose_devices
    from harness.utils.progress import showing_progress

    if seed is not None and not recompute:
        raise InputError("--seed picks the examples of --recompute. Give both, or neither.")
    check_writable(verified_list.parent, "--verified-list")
    submission = Submission.open(folder.expanduser(), suite)
    sealed, found = seal(submission.folder), stored_faults(submission)
    if recompute and not found:
        seed = secrets.randbits(63) if seed is None else seed
        typer.echo(f"Recomputing with --seed {seed}")
        again = Recomputation(submission, seed, sample, report=typer.echo)
        with showing_progress():
            found = again.faults(weights, choose_devices(device)[0])
    passed: Verification = "recomputed" if recompute else "verified"
    enter(verified_list, sealed, None if found else passed)
    for fault in found:
        typer.echo(f"FAIL  {fault}")
    if found:
        raise typer.Exit(1)
    typer.echo(f'{folder} passed. In {verified_list}: "{sealed}": "{passed}"')


@commands.command()
def schema() -> None:
    """Print the JSON Schema of suites, for an editor's completion."""
    from harness.suite.schema import suite_schema

    typer.echo(json.dumps(suite_schema(), indent=1))
