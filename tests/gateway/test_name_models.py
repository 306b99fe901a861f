"""How a policy names a model for names, and the warning when it names none."""

from pathlib import Path

import pytest

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.risks import risks
from maf_gateway.policy.tooling.source_map import SourceMap

POLICY = """\
tools:
  - {name: crm, endpoint: "%s", permission_level: 1, external: false, %s}
agents:
  - {name: idle, level: 1}
  - {name: bot, level: %d, tools: [crm]}
"""


@pytest.mark.parametrize(
    ("tool", "level", "setting", "lines"),
    [
        ("", 2, "", [5]),
        ("", 3, "", []),
        ("pii: rules", 2, "", []),
        ("", 2, "pii: {ner: {en: dslim/bert-base-NER}}", []),
    ],
)
def test_check_warns_where_names_in_prose_would_pass(tmp_path, tool, level, setting, lines):
    (tmp_path / "policy.yaml").write_text(POLICY % ("http://crm.test", tool, level) + setting)
    warnings = risks(SourceMap(tmp_path))
    assert [warning.line for warning in warnings] == lines
    assert all("'bot'" in w.message and "pii.ner" in w.message for w in warnings)


@pytest.mark.parametrize(
    ("model", "is_folder"),
    [
        ("en_core_web_sm", False),
        ("dslim/bert-base-NER", False),
        ("models", True),
        ("models/mistyped", True),
        ("./absent", True),
        ("../up/there", True),
        ("/opt", True),
    ],
)
def test_a_folder_is_relative_to_the_policy_file(tmp_path, monkeypatch, model, is_folder):
    (tmp_path / "policy/models").mkdir(parents=True)
    (tmp_path / "policy/main.yaml").write_text(
        POLICY % ("http://crm.test", "", 2) + f"pii: {{ner: {{en: {model}}}}}"
    )
    monkeypatch.chdir(tmp_path)
    named = load_policy(Path("policy/main.yaml")).ner_models["en"]
    assert named == (str(tmp_path / "policy" / model) if is_folder else model)


async def test_a_hub_model_masks_a_result(embedded_lab, tool, transformer):
    setting = f"pii: {{ner: {{en: {transformer}}}}}"
    gateway = await embedded_lab.start(POLICY % ("$TOOL/crm", "", 2) + setting)
    tool.answers["/crm"] = {"note": "Then Vasseur warned us.", "product": "Mason Jar"}
    shown = (await gateway.call("crm")).json
    assert (shown["note"][:13], shown["product"]) == ("Then <PERSON_", "Mason Jar")
