import numpy as np
import pytest
import torch
import transformers
from sklearn.decomposition import PCA

from harness.errors import InputError
from harness.features import Step, example_cache, extract
from harness.features.backbone import Backbone
from support import blobs

CPU = torch.device("cpu")
SMALL = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "patch_size": 4,
    "image_size": 16,
}


def apply(train, test, **declared):
    step = Step.model_validate(declared)
    return extract([(step, step.identity())], train, test, [CPU])


def save_network(folder, network):
    network.eval().save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.4, 0.3], "image_std": 0.2}'
    )
    return {"kind": "pretrained", "model": str(folder), "size": 8}


def dino(seed):
    torch.manual_seed(seed)
    return transformers.Dinov2Model(transformers.Dinov2Config(**SMALL))


@pytest.fixture
def images():
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (14, 3, 8, 8), generator=generator, dtype=torch.uint8).split(10)


def test_normalize_uses_the_training_mean():
    train, test = apply(
        torch.tensor([[0.0, 0], [2, 2]]), torch.tensor([[4.0, 5], [1, 1]]), kind="normalize"
    )
    assert np.allclose(train, np.array([[-1, -1], [1, 1]]) / 2**0.5)
    assert np.allclose(test, [[0.6, 0.8], [0, 0]])


def test_pca_matches_scikit_learn():
    (train, _), (test, _) = blobs(50), blobs(5, seed=1)
    expected = PCA(3).fit(train.numpy()).transform(test.numpy())
    assert np.allclose(apply(train, test, kind="pca", components=3)[1], expected, atol=1e-4)


def test_pretrained_is_the_pooled_output(tmp_path, images):
    network = dino(0)
    _, features = apply(*images, **save_network(tmp_path / "net", network))
    pixels = (images[1] / 255 - torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1)) / 0.2
    assert torch.allclose(features, network(pixels).pooler_output, atol=1e-5)

    _, changed = apply(*images, **save_network(tmp_path / "net", dino(1)))
    assert not torch.allclose(features, changed), "new weights at the same path are not cached"


def test_an_untrained_pooler_is_not_used(tmp_path, images):
    network = transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL))
    declared = save_network(tmp_path / "net", network)
    grey = [x[:, :1] for x in images]
    first, second = (Backbone(tmp_path / "net", 8, CPU)(grey[1] / 255) for _ in range(2))
    assert torch.equal(first, second) and torch.equal(first, apply(*grey, **declared)[1])


def test_extraction_resumes_where_it_stopped(tmp_path, images, monkeypatch):
    declared, calls, embed = save_network(tmp_path / "net", dino(0)), [], Backbone.__call__

    def interrupted_once(backbone, chunk):
        calls.append(len(chunk))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return embed(backbone, chunk)

    monkeypatch.setattr(example_cache, "CHUNK", 4)
    monkeypatch.setattr(Backbone, "__call__", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        apply(*images, **declared)
    train, _ = apply(*images, **declared)
    again, _ = apply(images[0].flip(0)[:7], torch.cat(images), **declared)  # split otherwise
    assert torch.equal(again, train.flip(0)[:7])
    assert calls == [4, 4, 4, 4, 2]
    assert torch.allclose(
        train, embed(Backbone(tmp_path / "net", 8, CPU), images[0] / 255), atol=1e-5
    )


def test_a_folder_without_a_model_is_bad_input(tmp_path, images):
    with pytest.raises(InputError, match="could not be run"):
        apply(*images, kind="pretrained", model=str(tmp_path))


def test_bfloat16_is_near_float32_and_cached_apart(tmp_path, images):
    declared = save_network(tmp_path / "net", dino(0))
    exact, halved = (apply(*images, **declared, precision=p)[0] for p in ("float32", "bfloat16"))
    assert halved.dtype == torch.float32 and 0 < (exact - halved).abs().max() < 0.1


@pytest.mark.parametrize("fast_cpu", [False, True])
def test_auto_follows_the_device_and_is_no_term(tmp_path, images, monkeypatch, fast_cpu):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: fast_cpu)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)  # and yet the CPU is asked for
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: not fast_cpu)
    declared = save_network(tmp_path / "net", dino(0))
    expected = apply(*images, **declared, precision="bfloat16" if fast_cpu else "float32")[0]
    assert apply(*images, **declared, precision="auto")[0].equal(expected)
    assert Step.model_validate(declared | {"precision": "auto"}).describe() == "net at 8 px"


def test_every_device_takes_its_share_of_the_features(images, monkeypatch):
    monkeypatch.setattr(example_cache, "CHUNK", 2)
    sizes = [[], [], []]
    models = [lambda x, own=own: own.append(len(x)) or x.flatten(1).float() for own in sizes]
    train, test = example_cache.features_by_example(*images, lambda: models, "key", pinned=False)
    assert sizes == [[2, 2, 2], [2, 2], [2, 2]]
    assert torch.cat([train, test]).equal(torch.cat(images).flatten(1).float())


def test_a_batch_that_does_not_fit_is_halved(tmp_path, images):
    save_network(tmp_path / "net", dino(0))
    backbone = Backbone(tmp_path / "net", 8, CPU)
    expected, network = backbone(images[0]), backbone.network

    def small_memory(pixel_values, **options):
        if len(pixel_values) > 3:
            raise torch.OutOfMemoryError
        return network(pixel_values=pixel_values, **options)

    backbone.network = small_memory
    assert torch.allclose(backbone(images[0]), expected, atol=1e-5) and backbone.batch_size == 2
