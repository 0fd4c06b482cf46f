import math

import pytest
import torch

from harness import InputError
from harness.data.standard import Digits
from harness.features import simclr
from harness.features.simclr import Simclr, contrastive_loss
from harness.networks.augmentation import simclr_views
from harness.utils.environment import environment

CPU = torch.device("cpu")
TINY = Simclr(width=4, blocks=1, epochs=3, batch_size=64, lr=0.01, mirror=False)


def test_the_loss_is_that_of_the_paper():
    z = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))

    def weight(i, j):
        return math.exp(torch.cosine_similarity(z[i], z[j], dim=0) / 0.3)

    shares = [
        weight(i, (i + 3) % 6) / sum(weight(i, j) for j in {*range(6)} - {i}) for i in range(6)
    ]
    assert contrastive_loss(z, 0.3).item() == pytest.approx(-sum(map(math.log, shares)) / 6)


def test_each_image_gets_its_own_view():
    torch.manual_seed(0)
    ramp = torch.linspace(0.2, 0.6, 16).expand(400, 1, 16, 16)
    x = ramp * torch.tensor([1, 0.5, 0.2])[:, None, None]
    views, upright = (simclr_views(x, mirror) for mirror in (True, False))
    assert views.shape == x.shape and 0 <= views.min() <= views.max() <= 1
    assert len(views.flatten(1).unique(dim=0)) == 400
    assert (views[:, 0] == views[:, 1]).all((1, 2)).double().mean() == pytest.approx(0.2, abs=0.06)
    rising = [(v[:, 0, 0, -1] > v[:, 0, 0, 0]).double().mean() for v in (views, upright)]
    assert rising == [pytest.approx(0.5, abs=0.08), 1]


def test_training_lowers_the_loss_and_resumes_to_the_same_features(monkeypatch, tmp_path):
    data, losses = Digits().load(), []
    x, test = data.train.x[:256], data.test.x[:8]

    def watched(z, temperature):
        if len(losses) == stop:
            raise KeyboardInterrupt
        losses.append(loss := contrastive_loss(z, temperature))
        return loss

    monkeypatch.setattr(simclr, "contrastive_loss", watched)
    stop = None
    with environment(HARNESS_CACHE_DIR=str(tmp_path / "other")):
        whole = TINY.apply(x, test, CPU)
    assert len(losses) == 12 and sum(losses[-4:]) < sum(losses[:4])
    stop = 18
    with pytest.raises(KeyboardInterrupt):
        TINY.apply(x, test, CPU)
    stop = None
    resumed = TINY.apply(x, test[:4], CPU)
    assert len(losses) == 18 + 8, "the first epoch was kept"
    assert resumed[0].equal(whole[0]) and torch.allclose(resumed[1], whole[1][:4], atol=1e-5)


def test_other_inputs_are_refused():
    with pytest.raises(InputError, match="training images"):
        TINY.apply(torch.zeros(4, 9), torch.zeros(4, 9), CPU)
