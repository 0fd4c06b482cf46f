import pytest
import torch

from harness.networks.architectures import Residual
from harness.networks.execution import channels_last


@pytest.mark.parametrize(("width", "reordered"), [(2, False), (4, False), (16, True)])
def test_a_narrow_shortcut_keeps_the_layout_in_which_its_gradient_is_safe(width, reordered):
    weight = channels_last(Residual(width, 2 * width)).conv1.weight
    assert weight.is_contiguous(memory_format=torch.channels_last) == reordered
