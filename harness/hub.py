"""Names that mean a local folder or else a repository on the Hugging Face hub."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from harness.cache import cache_dir
from harness.declared import beside_suite
from harness.errors import InputError, first_line

MODEL_FILES = [
    *("config.json", "preprocessor_config.json"),
    *("*.safetensors", "*.safetensors.index.json"),
]


def _folder_or_name(name: str | Path, info: ValidationInfo) -> str | Path:
    folder = beside_suite(Path(name), info)
    return folder.resolve() if folder.is_dir() else str(name)


HubName = Annotated[str | Path, AfterValidator(_folder_or_name)]


def hub_title(name: str | Path) -> str:
    """A name fit to publish: the hub's, or the last part of a local path."""
    return name.name if isinstance(name, Path) else name


def fetch_model(name: str | Path, revision: str | None) -> Path:
    """The folder of a Transformers model: its settings and safetensors weights, and no code."""
    if isinstance(name, Path):
        return name
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()  # they garble ours, and show even when there is nothing to fetch
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=MODEL_FILES, cache_dir=cache_dir() / "hub"
            )
        )
    except Exception as error:  # the library passes on those of its HTTP client
        raise InputError(
            f"'{name}' could not be fetched ({first_line(error)}). "
            "Check the name and the network, or give a local folder."
        ) from error
