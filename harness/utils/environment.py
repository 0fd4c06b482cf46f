"""Settings of the process that hold for a while."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

SILENT_SECONDS = 60.0


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Sets these environment variables, and restores them at the end."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def download_timeout() -> Iterator[None]:
    """Makes a silent server raise an error. The downloads of torch would wait for ever."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
