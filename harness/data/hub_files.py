"""Finds a model by name, in a local folder or else on the Hugging Face hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo
from safetensors import SafetensorError, safe_open

from harness.contracts.kinds import beside_suite
from harness.errors import InputError, first_line
from harness.utils.cache import cache_dir, digest
from harness.utils.files import write_text
from harness.utils.progress import console

MODEL_FILES = [
    *("config.json", "generation_config.json", "preprocessor_config.json"),
    "processor_config.json",
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("*.safetensors", "*.safetensors.index.json"),
]


def _folder_or_name(name: str | Path, info: ValidationInfo) -> str | Path:
    folder = beside_suite(Path(name), info)
    return folder.resolve() if folder.is_dir() else str(name)


HubName = Annotated[str | Path, AfterValidator(_folder_or_name)]


def hub_title(name: str | Path) -> str:
    """Return a name without private paths: the hub name, or the last part of a local path."""
    return name.name if isinstance(name, Path) else name


@dataclass(frozen=True)
class HubModel:
    """A Transformers model: its settings, tokenizer and safetensors weights, and no code."""

    name: str | Path
    revision: str | None = None
    more_files: tuple[str, ...] = ()  # that another library's models need

    @property
    def patterns(self) -> list[str]:
        return [*MODEL_FILES, *self.more_files]

    @property
    def title(self) -> str:
        return hub_title(self.name)

    def downloads(self) -> list[str]:
        return [] if self._local_folder() else [f"the model {self.name}"]

    def files(self) -> list[Path]:
        return _model_files(self.folder(), self.patterns)

    def folder(self) -> Path:
        """Download once and reuse that folder, so hub outages and updates affect no later run."""
        if folder := self._local_folder():
            return folder
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        console.print(f"Fetching {self.name}")
        disable_progress_bars()  # they interfere with ours
        hub = cache_dir() / "hub"
        try:
            found = snapshot_download(
                str(self.name), revision=self.revision, allow_patterns=self.patterns, cache_dir=hub
            )
            files = _verified(_model_files(Path(found), self.patterns))
        except Exception as error:  # the library lets its HTTP client's errors through
            raise InputError(
                f"'{self.name}' could not be fetched ({first_line(error)}). "
                "Check the name and the network, or give a local folder."
            ) from error
        write_text(self._download_marker(), "\n".join(str(file.relative_to(hub)) for file in files))
        return Path(found)

    def _download_marker(self) -> Path:
        return cache_dir() / "hub" / "verified" / digest(self.name, self.revision, *self.more_files)

    def _local_folder(self) -> Path | None:
        if isinstance(self.name, Path):
            return self.name
        if not (marker := self._download_marker()).exists():
            return None
        files = [cache_dir() / "hub" / line for line in marker.read_text("utf-8").splitlines()]
        if not (files and all(file.exists() for file in files)):
            return None
        return min((file.parent for file in files), key=lambda folder: len(folder.parts))


def _model_files(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern)})


def _verified(files: list[Path]) -> list[Path]:
    """Check that the files parse. The library checks only lengths, which an error page can pass."""
    for file in files:
        try:
            if file.suffix == ".json":
                json.loads(file.read_bytes())
            else:
                safe_open(file, "pt")
        except (SafetensorError, ValueError) as error:
            file.resolve().unlink()
            file.unlink(missing_ok=True)
            raise ValueError(f"its {file.name} arrived damaged, and was not kept") from error
    if not any(file.suffix == ".safetensors" for file in files):
        raise ValueError("it has no safetensors weights")
    return files
