"""On a stand-in for ImageNet: its folders, with random images."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.models import resnet50

from harness.data import imagenet
from harness.data.imagenet import ImageNet
from harness.errors import InputError
from support import harness


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA_DIR", str(tmp_path / "data"))
    root = tmp_path / "data" / "imagenet" / "val"
    for number in range(1000):
        (root / f"n{number:08}").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(100, 40, 60, 3), dtype=np.uint8)
    for number, image in enumerate(map(Image.fromarray, pixels)):
        image = image.convert("L") if number % 2 else image
        image.save(root / f"n{2 * (number // 50):08}" / f"val_{number:03}.JPEG")
    (root / "n00000000" / "._val_000.JPEG").touch()
    return root


def test_only_chosen_images_are_decoded_as_the_papers_do(root):
    dataset = ImageNet()
    test = dataset.decoded(dataset.load().test[torch.tensor([3, 102])])
    usual = [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
    for x, file in zip(test.x, ["n00000000/val_003.JPEG", "n00000002/val_052.JPEG"], strict=True):
        assert torch.equal(x, transforms.Compose(usual)(Image.open(root / file).convert("RGB")))
    assert test.y.tolist() == [0, 2]


def test_the_order_of_file_names(root, monkeypatch):
    monkeypatch.setattr(imagenet, "CLASSES", 3)
    for folder in sorted(root.iterdir())[3:]:
        folder.rmdir()
    for number in range(50):
        (root / "n00000001" / f"a_{number:02}.JPEG").symlink_to(root / "n00000002/val_099.JPEG")
    by_file, by_class = ImageNet(order="file"), ImageNet()
    test = by_file.decoded(by_file.load().test[torch.tensor([0, 53])])
    assert test.y.tolist() == [1, 0]
    assert torch.equal(test.x, by_class.decoded(by_class.load().test[torch.tensor([50, 3])]).x)


def test_what_is_wrong_with_the_folder_is_named(root, tmp_path):
    test = ImageNet().load().test
    (root / "n00000000" / "val_001.JPEG").write_text("not an image")
    for dataset, rows, message in [
        (ImageNet(), slice(1, 2), "val_001.JPEG cannot be read"),
        (ImageNet(), slice(50, 51), "has 0 .JPEG files"),
        (ImageNet(), slice(None), "past the limit"),
        (ImageNet(path=tmp_path), slice(1), "has 0 class folders"),
    ]:
        with pytest.raises(InputError, match=message):
            dataset.decoded(test[rows])


def test_the_bundled_suite_with_a_stand_in_checkpoint(root, project):
    folder = root.parents[1] / "models/imagenet/resnet50"
    weights = {f"1.module.{key}": value for key, value in resnet50().state_dict().items()}
    torch.save({"arch": "resnet50", "state_dict": weights}, project.folder / "weights")
    for noise in ("0.25", "0.50", "1.00"):
        (folder / f"noise_{noise}").mkdir(parents=True)
        (folder / f"noise_{noise}" / "checkpoint.pth.tar").symlink_to(project.folder / "weights")
    changes = ["examples.first=1", "methods.*.n=2", "methods.*.n0=1", "audit.examples=0"]
    flags = [word for change in changes for word in ("--set", change)]
    result = harness("run", "imagenet_l2", "--out", project.out, *flags)
    assert result.exit_code == 0 and "SmoothAdv, envelope" in result.stdout, result.stderr
    assert [row["status"] for row in project.rows(budget=0.5)] == ["ok"] * 3
