import pytest
import torch

from harness import InputError
from harness.features.hog import Hog, deskew

CPU = torch.device("cpu")


@pytest.mark.parametrize(("across", "down", "direction"), [(1, 0, 0), (0, 1, 2), (-1, -1, 5)])
def test_a_ramp_has_one_direction(across, down, direction):
    steps = torch.arange(20) / 40
    image = (across * steps + down * steps[:, None])[None, None]
    features, _ = Hog(directions=8, cells=5).apply(image, image, CPU)
    expected = torch.zeros(8)
    expected[direction] = ((across**2 + down**2) ** 0.5 / 20) ** 0.5
    assert torch.allclose(features.view(8, 5, 5)[:, 2, 2], expected, atol=1e-3)


def test_a_slanted_stroke_becomes_upright_and_central():
    images = torch.zeros(2, 1, 21, 21)
    rows = torch.arange(4, 15)
    images[0, 0, rows, rows - 2] = 1
    upright, blank = deskew(images)[:, 0]
    assert torch.allclose(upright[5:16, 10], torch.ones(11), atol=1e-4)
    assert upright.sum() == pytest.approx(11, abs=1e-3) and not blank.any()


@pytest.mark.parametrize(("shape", "cause"), [((3, 9), "needs images"), ((3, 1, 4, 4), "4 pix")])
def test_other_inputs_are_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        Hog().apply(torch.zeros(shape), torch.zeros(shape), CPU)
