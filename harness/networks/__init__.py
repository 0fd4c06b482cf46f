"""Networks, which methods take as parameters. Importing this package registers their kinds."""

from harness.networks import architectures, diffusion, factory, libraries
from harness.networks.network import Backbone, Network
from harness.networks.training import Training

__all__ = ["Backbone", "Network", "Training", "architectures", "diffusion", "factory", "libraries"]
