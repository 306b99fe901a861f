"""The project as a user gets it: built, installed without extras, and run outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd, check=True):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=400)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout + done.stderr


def test_it_installs_from_a_wheel_and_a_git_url_and_both_demos_run(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("the git repository is missing")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", source, cwd=tmp_path)
        shown = run("venv/bin/maf-gateway", "demo", cwd=tmp_path)
        assert all(word in shown for word in ("<EMAIL_", "replayed", "ERR711", "OK. Records"))
        assert "COMPLETED" in run("venv/bin/maf", "demo", cwd=tmp_path)
        said = run("venv/bin/maf-gateway", "doctor", "--redis", "x", cwd=tmp_path, check=False)
        assert 'pip install ".[cluster]"' in said
        run(*pip, "uninstall", "--yes", "maf-core", cwd=tmp_path)
