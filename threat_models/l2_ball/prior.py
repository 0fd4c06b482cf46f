"""What the data alone suggest about a model's boundary. It makes no query."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from harness import Trial, seed_from

MOST_VALUES = 2**24  # in the sample of training inputs
SAMPLE = 2000  # inputs that give the principal axes
PENALTY = 0.1  # of the ridge surrogate, over the mean variance
STEPS, BATCH, WIDTH = 500, 128, 128  # of the surrogates that are trained
RIVALS = 9


class Prior:
    """The inputs' principal axes, and surrogate classifiers that are fitted along them."""

    def __init__(self, trial: Trial) -> None:
        train = trial.train
        inputs = train.x if len(train.y) else trial.test
        most = max(MOST_VALUES // inputs[0].numel(), 2)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed_from(train.seed, "prior"))
            rows = torch.randperm(len(inputs), device="cpu")[:most]
            x = inputs[rows].flatten(1).float().cpu()
            self.mean = x.mean(0)
            self.scale = float((x - self.mean).square().sum(1).mean().sqrt()) or 1.0
            x = (x - self.mean) / self.scale
            # Faint noise completes the axes with random ones, beyond the span of a small sample.
            noise = 1e-6 * torch.randn(min(x.shape[1], SAMPLE, most), x.shape[1], device="cpu")
            self.axes = torch.linalg.svd(torch.cat([x[:SAMPLE], noise]), full_matrices=False).Vh
            self.surrogates: list[nn.Module] = []
            if len(train.y):
                self.surrogates = _surrogates(x @ self.axes.T, train.y[rows].cpu(), train.n_classes)

    def crossings(self, x: Tensor, prediction: int) -> list[Tensor]:
        """For each near rival, a row per surrogate: the change that reaches its boundary."""
        z = (x.flatten().float().cpu() - self.mean) / self.scale @ self.axes.T
        if not self.surrogates:
            return []
        with torch.enable_grad():
            z.requires_grad_()
            scores = torch.stack([surrogate(z) for surrogate in self.surrogates])
            leads = scores[:, prediction, None] - scores
            rivals = [c for c in leads[-1].argsort().tolist() if c != prediction][:RIVALS]
            changes = []
            for lead in leads.T[rivals]:
                slopes = torch.stack(
                    [torch.autograd.grad(each, z, retain_graph=True)[0] for each in lead]
                )
                steps = (lead.detach().abs() + 1e-6) / slopes.square().sum(1).clamp(min=1e-20)
                changes.append((-self.scale * steps[:, None] * slopes @ self.axes).to(x))
        return changes


def _surrogates(z: Tensor, y: Tensor, n_classes: int) -> list[nn.Module]:
    """The nearest mean, ridge regression, logistic regression and a small ReLU network."""
    labels, size = one_hot(y, n_classes).float(), z.shape[1]
    sums, variance = labels.T @ z, z.square().mean(0)
    means = sums / labels.sum(0).clamp(min=1)[:, None]
    network = nn.Sequential(nn.Linear(size, WIDTH), nn.ReLU(), nn.Linear(WIDTH, n_classes))
    return [
        _affine(means, -means.square().sum(1) / 2),
        _affine(sums / len(z) / (variance + PENALTY / size), labels.mean(0)),
        _trained(_affine(0 * means, 0 * means[:, 0]), z, y, 30),
        _trained(network, z, y, 1),
    ]


def _affine(weight: Tensor, bias: Tensor) -> nn.Module:
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def _trained(network: nn.Module, z: Tensor, y: Tensor, rate: float) -> nn.Module:
    steps = min(STEPS, len(z))
    optimiser = torch.optim.SGD(network.parameters(), rate, momentum=0.9)
    for step in range(steps):
        rows = torch.randint(len(z), (BATCH,), device="cpu")
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        cross_entropy(network(z[rows]), y[rows]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    return network
