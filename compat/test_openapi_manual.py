"""The manual's walk-through works with a real Gitea."""

import urllib.request

from compat.programs import ROOT
from tests.docs.test_manual import blocks, follow


def test_four_commands_lead_from_a_description_to_a_call(gitea, tmp_path, monkeypatch):
    with urllib.request.urlopen(f"http://127.0.0.1:{gitea.port}/swagger.v1.json") as reply:
        (tmp_path / "swagger.v1.json").write_bytes(reply.read())
    monkeypatch.setenv("GITEA_TOKEN", gitea.token)
    page = ROOT / "docs/openapi.md"
    shown = follow(page, tmp_path, blocks(page, "sh")[0].replace(":3000", f":{gitea.port}"))
    assert "Skipped" not in shown
    assert "ana@example.com" not in shown
    assert gitea.token not in shown + (tmp_path / "policy.yaml").read_text()
