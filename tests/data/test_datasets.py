import gzip
import hashlib
import io
import pickle
import tarfile
import threading
import zlib
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as arrow
import pyarrow.parquet as parquet
import pytest
import torch
from PIL import Image
from torchvision.datasets import CIFAR10, MNIST

from harness.data import Dataset
from harness.data.arrays import Arrays
from harness.data.standard import Cifar10, Mnist
from harness.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), dtype=np.uint8)
GREY = PIXELS[:, :1, :28, :28]
LABELS = [3, 1, 7, 1, 7, 0]


def load(kind, **options):
    return Dataset.model_validate({"kind": kind, **options}).load()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0).squeeze()).save(file, "PNG")
    return file.getvalue()


def assert_holds(data, pixels):
    for split in (data.train, data.test):
        assert np.array_equal(split.x, pixels) and split.y.tolist() == LABELS


@pytest.fixture
def miniature(monkeypatch):
    for dataset in (Cifar10, Mnist):
        monkeypatch.setattr(dataset, "sizes", {"train": 6, "test": 6})


@pytest.fixture
def server(tmp_path):
    """Serves the test's folder on loopback."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def mnist_files(tmp_path, miniature):
    folder = tmp_path / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for stem in ("train", "t10k"):
        images = np.array([2051, 6, 28, 28], ">i4").tobytes() + GREY.tobytes()
        labels = np.array([2049, 6], ">i4").tobytes() + bytes(LABELS)
        (folder / f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return folder


@pytest.fixture
def cifar_files(tmp_path, miniature, monkeypatch):
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    (folder / "batch").write_bytes(pickle.dumps({"data": PIXELS.reshape(6, -1), "labels": LABELS}))
    (folder / "meta").write_bytes(pickle.dumps({"names": Cifar10.class_names}))
    for name in ("train_list", "test_list"):
        monkeypatch.setattr(CIFAR10, name, [["batch", md5(folder / "batch")]])
    monkeypatch.setattr(CIFAR10, "meta", {"filename": "meta", "key": "names", "md5": None})
    return folder


def test_torchvision_layouts_are_read_where_they_lie(
    tmp_path, mnist_files, cifar_files, monkeypatch
):
    monkeypatch.setenv("HARNESS_DATA_DIR", str(tmp_path))
    before = set(tmp_path.rglob("*"))
    assert_holds(load("mnist"), GREY)
    assert_holds(load("cifar10"), PIXELS)
    assert set(tmp_path.rglob("*")) == before
    for path in list(mnist_files.iterdir()):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    assert_holds(load("mnist"), GREY)


def test_a_cut_off_file_is_named_as_such(tmp_path, mnist_files, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA_DIR", str(tmp_path))
    path = mnist_files / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="MNIST could not be read from"):
        load("mnist")


def test_mnist_is_downloaded_once(mnist_files, server, monkeypatch):
    monkeypatch.setattr(MNIST, "resources", [(p.name, md5(p)) for p in mnist_files.iterdir()])
    monkeypatch.setattr(MNIST, "mirrors", [f"{server}/absent/"])
    with pytest.raises(InputError, match="HARNESS_DATA_DIR"):
        load("mnist")
    monkeypatch.setattr(MNIST, "mirrors", [f"{server}/MNIST/raw/"])
    assert_holds(load("mnist"), GREY)
    monkeypatch.setattr(MNIST, "mirrors", [])
    assert_holds(load("mnist"), GREY)


@pytest.mark.parametrize("damage", [lambda _: b"<html>Log in</html>", lambda whole: whole[:-30]])
def test_a_bad_download_is_not_kept(tmp_path, mnist_files, server, monkeypatch, damage):
    monkeypatch.setattr(MNIST, "resources", [(p.name, md5(p)) for p in mnist_files.iterdir()])
    monkeypatch.setattr(MNIST, "mirrors", [f"{server}/MNIST/raw/"])
    path = mnist_files / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(whole := path.read_bytes()))
    with pytest.raises(InputError, match="MNIST could not be downloaded"):
        load("mnist")
    assert not list((tmp_path / "cache").rglob("*ubyte*"))
    path.write_bytes(whole)
    assert_holds(load("mnist"), GREY)


def test_cifar_is_downloaded(tmp_path, cifar_files, server, monkeypatch):
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(cifar_files, cifar_files.name)
    monkeypatch.setattr(CIFAR10, "url", f"{server}/cifar.tar.gz")
    monkeypatch.setattr(CIFAR10, "tgz_md5", md5(tmp_path / "cifar.tar.gz"))
    assert_holds(load("cifar10"), PIXELS)


@pytest.mark.parametrize(
    ("kind", "column", "pixels"), [("cifar10", "img", PIXELS), ("mnist", "image", GREY)]
)
def test_hub_parquet_in_shards(tmp_path, miniature, monkeypatch, kind, column, pixels):
    monkeypatch.setenv("HARNESS_DATA_DIR", str(tmp_path))
    folder = tmp_path / kind / "plain_text"
    folder.mkdir(parents=True)
    table = arrow.table({column: [{"bytes": png(x), "path": ""} for x in pixels], "label": LABELS})
    for name, part in {"train-1": table[4:], "train-0": table[:4], "test-0": table}.items():
        parquet.write_table(part, folder / f"{name}.parquet")
    assert_holds(load(kind), pixels)
    assert load(kind).reordered
    monkeypatch.setattr(Dataset.kinds[kind], "test_labels_crc", zlib.crc32(bytes(LABELS)))
    assert not load(kind).reordered
    (folder / "train-1.parquet").unlink()
    with pytest.raises(InputError, match="4 train examples, not 6"):
        load(kind)


def test_an_image_set_through_datasets(tmp_path):
    root = tmp_path / "pets"
    for split in ("train", "test"):
        for i, name in enumerate(["cat", "dog", "dog"]):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            (root / split / name / f"{i}.png").write_bytes(png(PIXELS[i]))
    data = load("huggingface", name=str(root))
    assert (data.title, data.class_names, data.test.y.tolist()) == (
        "pets",
        ["cat", "dog"],
        [0, 1, 1],
    )
    assert np.array_equal(data.train.x, PIXELS[:3])
    with pytest.raises(InputError, match="could not be loaded"):
        load("huggingface", name=str(root), test_split="valid")
    with pytest.raises(InputError, match="Did you mean 'image'"):
        load("huggingface", name=str(root), image_column="img")

    (root / "train" / "dog" / "grey.png").write_bytes(png(GREY[0]))
    with pytest.raises(InputError, match="Set 'size'"):
        load("huggingface", name=str(root))
    assert load("huggingface", name=str(root), size=8).train.x.shape == (4, 3, 8, 8)
    (root / "train" / "dog" / "wrong.png").write_text("not found")
    with pytest.raises(InputError, match="image 4 cannot be read"):
        load("huggingface", name=str(root), size=8)


def test_class_subsets_keep_official_indices():
    whole, pair = load("digits"), load("digits", classes=[7, 1])
    assert pair.class_names == ["7", "1"]
    assert torch.equal(whole.test.y[pair.test.index], torch.tensor([7, 1])[pair.test.y])
    assert torch.equal(whole.test.x[pair.test.index], pair.test.x)
    assert len(pair.train) == ((whole.train.y == 1) | (whole.train.y == 7)).sum()


def test_holdout_leaves_the_test_set_alone():
    whole, held = load("digits"), load("digits", holdout=100)
    assert len(held.test) == 100
    order = torch.cat([held.train.index, held.test.index]).argsort()
    assert torch.equal(torch.cat([held.train.x, held.test.x])[order], whole.train.x)


@pytest.mark.parametrize(
    ("labels", "options", "names", "indices"),
    [
        ([0, 2], {}, ["0", "1", "2"], [0, 2]),
        ([[0.0], [1.0]], {"n_classes": 3}, ["0", "1", "2"], [0, 1]),
        ([True, False], {}, ["0", "1"], [1, 0]),
        ([1.0, -1.0], {}, ["-1", "1"], [1, 0]),
        (["été".encode(), b"dog"], {}, ["dog", "été"], [1, 0]),
        (["fish", "dog"], {}, ["dog", "fish"], [1, 0]),
    ],
)
def test_labels_as_people_save_them(tmp_path, labels, options, names, indices):
    x = np.array([1, 2], ">f4")
    np.savez(tmp_path / "d.npz", X_train=x, Y_train=labels, X_test=x, Y_test=labels)
    data = load("arrays", path=tmp_path / "d.npz", **options)
    assert (data.class_names, data.train.y.tolist()) == (names, indices)
    assert data.test.x.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("saved", "pixels"),
    [(PIXELS, PIXELS), (PIXELS.transpose(0, 2, 3, 1), PIXELS), (GREY[:, 0], GREY)],
)
def test_images_in_arrays(tmp_path, saved, pixels):
    np.savez(tmp_path / "d.npz", x_train=saved, y_train=LABELS, x_test=saved, y_test=LABELS)
    assert_holds(load("arrays", path=tmp_path / "d.npz"), pixels)


def test_real_cifar_is_in_the_official_order(real_data):
    real_data("cifar10")
    test = load("cifar10").test
    official = torch.cat([test.y.byte()[:, None], test.x.flatten(1)], 1).numpy()
    assert hashlib.sha1(official).hexdigest() == "67eb016db431130d61cd03c7ad570b013799c88c"


def test_real_mnist_one_against_seven(real_data):
    real_data("MNIST")
    data = load("mnist", classes=[1, 7])
    assert (data.train.x.shape, len(data.test)) == ((13_007, 1, 28, 28), 2163)


def test_examples_by_index_need_the_official_order(project, monkeypatch):
    read = Arrays.read
    monkeypatch.setattr(Arrays, "read", lambda self: replace(read(self), reordered=True))
    result = project.run(examples="{every: 2}")
    assert result.exit_code == 2 and "official order" in result.stderr
    assert project.run().exit_code == 0


@pytest.mark.parametrize(("kind", "folder"), [("cifar10", "cifar10"), ("mnist", "MNIST")])
def test_real_copies_are_in_the_official_order(real_data, kind, folder):
    real_data(folder)
    dataset = Dataset.kinds[kind]()
    test = dataset._split("test", dataset._root())
    assert zlib.crc32(bytes(test.y.tolist())) == dataset.test_labels_crc
