"""A worker's data on its device."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from harness.data import as_float
from harness.utils.cache import digest, hash_from_host
from harness.utils.mapped import map_rows


class DeviceData:
    """Uploads and hashes each tensor once, and keeps it for as long as the host does."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._uploaded, self._digests = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def copy(self, host: Tensor) -> Tensor:
        """A job's own copy, made on the device, so that no job can disturb the next.

        Images become floats only here: as bytes they take a quarter of the transfer.
        """
        uploaded = self._uploaded.get(host)
        if uploaded is None and (uploaded := host.to(self.device)) is not host:
            self._uploaded[host] = uploaded
        own = as_float(uploaded) if host.dtype == torch.uint8 else map_rows(torch.clone, uploaded)
        if uploaded is not host:
            hash_from_host(own, host, as_float)
        return own

    def digest(self, host: Tensor) -> str:
        if host not in self._digests:
            self._digests[host] = digest(host)
        return str(self._digests[host])
