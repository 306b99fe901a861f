import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from maf_pii import PLACEHOLDER
from maf_pii.cli import app

LINES = ['{"id": 1.10, "text": "😀 写信给lin@example.com"}', '{"text": "nothing here"}']
SCANNED = (
    '{"id":1.10,"text":"😀 写信给lin@example.com","spans":[{"start":5,"end":20,"type":"email"}]}\n'
    '{"text":"nothing here","spans":[]}\n'
)


def run(*arguments, stdin=b""):
    return CliRunner().invoke(app, arguments, input=stdin)


def test_the_installed_command_masks_a_pipe():
    command = [Path(sys.executable).with_name("maf-pii"), "mask", "--style", "partial"]
    result = subprocess.run(command, input="打13800138000\r\n".encode(), capture_output=True)
    assert (result.returncode, result.stdout.decode()) == (0, "打138****8000\r\n")


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        "\ufeff" + "\n".join(LINES) + "\n",
        "\r\n".join(LINES) + "\r\n",
        "\n" + "\n  \n".join(LINES) + "\n\n",
    ],
    ids=["plain", "bom", "crlf", "empty lines"],
)
def test_each_line_comes_back_with_spans_in_code_points(tmp_path, content):
    file = tmp_path / "lines.jsonl"
    file.write_bytes(content.encode())
    result = run("scan", str(file), "--jsonl")
    assert (result.exit_code, result.stdout) == (0, SCANNED)


def test_a_line_separator_inside_a_text_does_not_end_its_line():
    result = run("scan", "--jsonl", stdin='{"text": "a\u2028b@example.com"}'.encode())
    assert json.loads(result.stdout)["spans"] == [{"start": 2, "end": 15, "type": "email"}]


def test_text_that_is_json_is_masked_as_json_and_keeps_its_layout():
    result = run("mask", "--style", "redact", stdin=b'{\n  "first_name": "Zyx", "tel": 5550142\n}')
    assert result.stdout == '{\n  "first_name": "<PERSON>", "tel": "<PHONE>"\n}'


def test_a_value_keeps_its_placeholder_through_one_run_and_not_the_next():
    stdin = b'{"text": "a@example.com"}\n{"text": "A@example.com"}'
    one, two = (PLACEHOLDER.findall(run("mask", "--jsonl", stdin=stdin).stdout) for _ in range(2))
    assert one[0] == one[1] != two[0]


def test_empty_input_has_no_spans():
    assert run("scan").stdout == '{"spans":[]}\n'


def test_a_model_finds_a_name_that_rules_do_not(models):
    arguments, stdin = ("mask", "--style", "redact"), b"Then Vasseur said no."
    assert run(*arguments, stdin=stdin).stdout == "Then Vasseur said no."
    result = run(*arguments, "--ner", f"en={models['en']}", stdin=stdin)
    assert result.stdout == "Then <PERSON> said no."


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["no-such-file.txt"], b"", "cannot read no-such-file.txt"),
        ([], "ok\n王 a@example.com".encode("gbk"), "not UTF-8 (line 2)"),
        ([], "a@example.com".encode("utf-16-le"), "UTF-16"),
        (["--jsonl"], b'{"text": "ok"}\n{"text": "a@example.com', "line 2: "),
        (
            ["--jsonl"],
            b'{"body": "a@example.com"}',
            'line 1: expected an object with a string in "',
        ),
        (["--jsonl"], b'{"text": 5}', "line 1: expected an object"),
        (["--ner", "en_core_web_sm"], b"", "--ner takes LANG=MODEL"),
        (["--ner", "fr=fr_core_news_sm"], b"", "use en or zh"),
        (["--ner", "en=en_core_web_xxl"], b"", "python -m spacy download en_core_web_xxl"),
        ([], b"[" * 5000 + b"]" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_a_reason_and_no_output(arguments, stdin, message):
    result = run("mask", *arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "example.com" not in result.stderr
