"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from maf_pii.findings import ModelMissing

_CONFIG = "config.json"


def _is_not_found(error: Exception) -> bool:
    """A mirror may send a bare 404, which the client wraps as a failure to connect."""
    responses = (getattr(raised, "response", None) for raised in (error, error.__cause__))
    return any(getattr(response, "status_code", None) == 404 for response in responses)


class ModelFiles:
    """A hub model is downloaded once, file by file. Later loads need no network."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = Path(name) if Path(name).is_dir() else None
        self._commit: str | None = None
        if not self._folder and (config := self.find(_CONFIG)):
            # The cache names a folder for its commit. All files must come from the same one.
            self._commit = config.parent.name
        self.config = self.json(_CONFIG)

    def find(self, *files: str) -> Path | None:
        """Return the first of these files that the model has, and prefer one that is on disk."""
        if self._folder:
            return next(filter(Path.is_file, (self._folder / file for file in files)), None)
        cached = {f: try_to_load_from_cache(self.name, f, revision=self._commit) for f in files}
        on_disk = (Path(path) for path in cached.values() if isinstance(path, str))
        # Any other answer but None is the cache's record that the hub has no such file.
        downloaded = (self._download(file) for file in files if cached[file] is None)
        return next(on_disk, None) or next(filter(None, downloaded), None)

    def json(self, file: str) -> dict[str, Any]:
        """Return the settings in a file, or none if the model lacks it."""
        path = self.find(file)
        return dict(json.loads(path.read_bytes())) if path else {}

    def _download(self, file: str) -> Path | None:
        try:
            return Path(hf_hub_download(self.name, file, revision=self._commit))
        except Exception as error:
            if self._commit and _is_not_found(error):
                return None
            raise ModelMissing(
                f"{self.name!r} is not a folder, and its {file} could not be downloaded from the "
                f"Hugging Face Hub ({type(error).__name__}): check the name and the network, set "
                "HF_TOKEN for a private model, or give the path of a folder"
            ) from error
