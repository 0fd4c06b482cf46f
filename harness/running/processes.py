"""How worker processes are started. Importing this module does not import torch."""

import multiprocessing
import sys
from multiprocessing import forkserver
from multiprocessing.context import ForkServerContext, SpawnContext

from harness.utils.environment import environment

SPAWN = multiprocessing.get_context("spawn")
# Idle threads must not spin while there are more of them than cores.
SHARING_CORES = {"OMP_WAIT_POLICY": "passive"}


def shared_imports() -> ForkServerContext | SpawnContext:
    """Starts a process that imports torch once, and from which CPU workers are forked.

    It returns at once, so a run that calls it first has its workers ready when it needs them.
    """
    if sys.platform != "linux":  # elsewhere, system libraries do not survive a fork
        return SPAWN
    forkserver.set_forkserver_preload(["harness.running.remote", "harness.methods"])
    with environment(**SHARING_CORES):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")
