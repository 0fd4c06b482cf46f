"""What the data alone suggest about a model's boundary. It makes no query."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from harness import Trial, seed_from

MOST_VALUES = 2**24  # in the sample of training inputs
SAMPLE = 2000  # inputs that give the principal axes
PENALTY = 0.1  # of the ridge surrogate, over the mean variance
STEPS, BATCH, WIDTH = 500, 128, 256  # at most, for the surrogates that are trained
RATE = 0.005  # of Adam, on inputs of about unit length
RIVALS = 9


class Prior:
    """The inputs' principal axes, and surrogate classifiers fitted to the training labels."""

    def __init__(self, trial: Trial) -> None:
        train = trial.train
        inputs = train.x if len(train.y) else trial.test
        most = max(MOST_VALUES // inputs[0].numel(), 2)
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), torch.device("cpu"):
            torch.default_generator.manual_seed(seed_from(train.seed, "prior"))
            rows = torch.randperm(len(inputs))[:most]
            x = inputs[rows].flatten(1).float().cpu()
            self.mean = x.mean(0)
            self.scale = float((x - self.mean).square().sum(1).mean().sqrt()) or 1.0
            x = (x - self.mean) / self.scale
            # Faint noise completes the axes with random ones, beyond the span of a small sample.
            sample = x[:SAMPLE]
            noise = 1e-6 * torch.randn(max(min(x.shape[1], SAMPLE, most) - len(x), 0), x.shape[1])
            _, spread, self.axes = torch.linalg.svd(torch.cat([sample, noise]), full_matrices=False)
            self.surrogates: list[nn.Module] = []
            if len(train.y):
                variance = spread.square() / len(sample)
                self.surrogates = self._fit(x, train.y[rows].cpu(), train.n_classes, variance)

    def crossings(self, x: Tensor, prediction: int) -> list[Tensor]:
        """For each near rival, a row per surrogate: the change that reaches its boundary."""
        if not self.surrogates:
            return []
        point = ((x.flatten().float().cpu() - self.mean) / self.scale).requires_grad_()
        with torch.enable_grad():
            scores = torch.stack([surrogate(point) for surrogate in self.surrogates])
            leads = scores[:, prediction, None] - scores
            rivals = [c for c in leads[-1].argsort().tolist() if c != prediction][:RIVALS]
            changes = []
            for lead in leads.T[rivals]:
                slopes = torch.stack(
                    [torch.autograd.grad(each, point, retain_graph=True)[0] for each in lead]
                )
                steps = (lead.detach().abs() + 1e-6) / slopes.square().sum(1).clamp(min=1e-20)
                changes.append((-self.scale * steps[:, None] * slopes).to(x))
        return changes

    def _fit(self, x: Tensor, y: Tensor, n_classes: int, variance: Tensor) -> list[nn.Module]:
        """The nearest mean, ridge regression, logistic regression and a small ReLU network."""
        labels, size = one_hot(y, n_classes).float(), x.shape[1]
        sums = labels.T @ x
        means = sums / labels.sum(0).clamp(min=1)[:, None]
        ridge = (sums / len(x)) @ self.axes.T / (variance + PENALTY / len(variance)) @ self.axes
        logistic = _affine(0 * means, 0 * means[:, 0])
        width = min(WIDTH, size * 8, max(MOST_VALUES // 8 // size, 1))
        network = nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, n_classes))
        _train(logistic, torch.optim.SGD(logistic.parameters(), 30, momentum=0.9), x, y)
        _train(network, torch.optim.Adam(network.parameters(), RATE), x, y)
        nearest_mean = _affine(means, -means.square().sum(1) / 2)
        return [nearest_mean, _affine(ridge, labels.mean(0)), logistic, network]


def _affine(weight: Tensor, bias: Tensor) -> nn.Module:
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def _train(network: nn.Module, optimiser: torch.optim.Optimizer, x: Tensor, y: Tensor) -> None:
    steps = min(STEPS, len(x) // 4 + 1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    for _ in range(steps):
        rows = torch.randint(len(x), (min(BATCH, len(x)),))
        optimiser.zero_grad()
        cross_entropy(network(x[rows]), y[rows]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        schedule.step()
