"""Installs the gateway of a git revision, with that revision's own constraints."""

from __future__ import annotations

import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_FOLDER = _ROOT / ".tools" / "revisions"


def commit_of(revision: str) -> str:
    """Raises CalledProcessError if there is no such commit."""
    arguments = "--verify", "--quiet", "--short=12", "--end-of-options", f"{revision}^{{commit}}"
    return subprocess.check_output(["git", "rev-parse", *arguments], cwd=_ROOT, text=True).strip()


def command(commit: str) -> tuple[str, ...]:
    # Isolated, or PYTHONPATH could put the working tree in the revision's place.
    return str(_FOLDER / commit / "bin" / "python"), "-I", "-m", "maf_gateway"


def install(commit: str) -> None:
    prefix = _FOLDER.resolve() / commit
    if (prefix / ".ready").exists():
        return
    print(f"Installing {commit} in {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (source := prefix / "source").mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
    wanted = ["--python", str(prefix / "bin" / "python"), "-c", "constraints.txt", ".[cluster,ner]"]
    subprocess.run([*uv, *wanted], cwd=source, check=True)
    _share_models(prefix)
    (prefix / ".ready").touch()


def _share_models(prefix: Path) -> None:
    """Both sides use the same NER models. The revision's own packages come first on its path."""
    if (model := find_spec("en_core_web_sm")) and model.origin:
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
        (packages / "spacy-models.pth").write_text(f"{Path(model.origin).parents[1]}\n")
