"""What a suite's methods need of its data: models that were fitted elsewhere need less."""

from collections.abc import Sequence
from functools import cache

from harness.audit.uses import fitted_elsewhere, reads_cells
from harness.contracts.kinds import find_parts
from harness.contracts.method import Method
from harness.data.dataset import Readers
from harness.data.framing import Framing
from harness.networks import Network

MAY_HAVE_SEEN = (
    "the test rows would be drawn from the table that it may have been fitted on. Give held-out "
    "rows as the data set's 'test' or, if the model saw no row of this table, set 'unseen: true'."
)


def readers_of(methods: Sequence[Method]) -> Readers:
    networks = find_parts(Network, list(methods))

    @cache
    def framing() -> Framing | None:
        own = {each.framing() for each in {str(n.config()): n for n in networks}.values()} - {None}
        return own.pop() if len(own) == 1 else None

    learn = not all(map(fitted_elsewhere, methods)) or any(network.train for network in networks)
    numbers = not all(map(reads_cells, methods))
    return Readers(learn or not methods, numbers or not methods, framing, scored=True)
