"""Options that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(help="auto (CUDA, else CPU), cpu, cuda or cuda:N.")]
Out = Annotated[Path, typer.Option(help="The folder for records and the site.")]
VerifiedFile = Annotated[
    Path, typer.Option("--verified-list", help="The list of what `verify` has passed.")
]
