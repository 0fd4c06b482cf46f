"""Options and error handling that the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import InputError

Device = Annotated[str, typer.Option(help="auto (CUDA, else CPU), cpu, cuda or cuda:N.")]
Out = Annotated[Path, typer.Option(help="The folder for records and the site.")]
VerifiedFile = Annotated[
    Path, typer.Option("--verified-list", "--ledger", help="The list of what `verify` has passed.")
]


@contextmanager
def bad_input_exits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from error
