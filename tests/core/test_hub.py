import huggingface_hub
import pytest
import torch
from safetensors.torch import save

from harness.data.hub_files import HubModel
from harness.errors import InputError

WHOLE = {"config.json": b"{}", "model.safetensors": save({"weight": torch.ones(9)})}


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("damage", [lambda _: b"<html>Log in</html>", lambda whole: whole[:-1]])
def test_a_model_is_kept_only_once_it_is_whole(monkeypatch, name, damage):
    served = WHOLE | {name: damage(WHOLE[name])}

    def download(repository, cache_dir, **options):
        """As the library does, it fetches only what its cache lacks."""
        (folder := cache_dir / repository).mkdir(parents=True, exist_ok=True)
        for file, content in served.items():
            if not (folder / file).exists():
                (folder / file).write_bytes(content)
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(InputError, match=f"{name} arrived damaged"):
        HubModel("some/model").folder()
    assert HubModel("some/model").downloads()
    served = WHOLE
    folder = HubModel("some/model").folder()
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == WHOLE
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert HubModel("some/model").folder() == folder and not HubModel("some/model").downloads()
