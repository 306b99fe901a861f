"""What installing from npm and from PyPI share."""

from __future__ import annotations

import hashlib
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.upstreams.sandbox.grants import packages_folder


def split_options(
    launcher: str, words: Sequence[str], with_value: Mapping[str, str], ignored: Sequence[str]
) -> tuple[defaultdict[str, list[str]], list[str]]:
    """A launcher's own options by their long names, and the words after them."""
    options: defaultdict[str, list[str]] = defaultdict(list)
    rest = list(words)
    while rest and rest[0].startswith("-"):
        flag, equals, value = rest.pop(0).partition("=")
        if flag == "--":
            break
        if flag in with_value and (equals or rest):
            options[with_value[flag]].append(value if equals else rest.pop(0))
        elif flag not in ignored:
            raise SetupError(
                f"The option {flag} of {launcher} is not supported. "
                "Install the server yourself, and give its program as the command."
            )
    if not rest:
        raise SetupError(f"Its command gives {launcher} nothing to run.")
    return options, rest


@contextmanager
def draft_folder() -> Iterator[Path]:
    try:
        packages_folder().mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=packages_folder()))
    except OSError as error:
        raise SetupError(
            f"Cannot write in {packages_folder()}: {error.strerror}. Set XDG_DATA_HOME."
        ) from None
    try:
        draft.chmod(0o755)
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def keep(draft: Path, name: str, version: str, contents: object) -> Path:
    """The folder's name covers every version in it, so a later import never changes this one."""
    digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:8]
    folder = draft.with_name(re.sub(r"[^\w.]+", "-", f"{name}-{version}-{digest}").strip("-."))
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    return folder
