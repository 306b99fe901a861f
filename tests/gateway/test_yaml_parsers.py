"""libyaml is there for its speed, and must change neither a value, a line nor an error."""

import hashlib
import json
import random

import pytest
from ruamel.yaml.nodes import MappingNode, SequenceNode

from maf_gateway.policy.compile.compiler import load_policy, read_library
from maf_gateway.policy.load import files

PIECES = [
    *("a", "b", "1", "no", "010", "1:30", "1e3", "2026-01-02", "~", "=", "é", "😀", "\xa0"),
    *("a: ", "b: ", "- ", "<<: {c: 1}", ":", ": ", "?", "? ", ",", ", ", "[", "]", "{", "}"),
    *("\n", "\n", "\n  ", "\n ", " ", "\r\n", "\t", "\u2028", "---", "...", "#", " #", "%", "!"),
    *('"a"', "'b'", '"\\ud83d\\ude00"', '"', "|", ">", "|-", "|2", "&x ", "*x", "&x", "!!str "),
]
DIFFICULT = [
    "a: &x {b: 1}\nc: {<<: *x, d: 2}\n",
    "a: &x 1\n*x: 2\n",
    "a: 1\nb:\n  c: 1\n  c: 2\n",
    "a: |#\n  b\n",
    "- |\n \n  b\n",
    "a: ['b':c]\n",
    "a: [?,:]\n",
    "%YAML 1.1\n---\na: no\n",
    "\ufeffa: [1, 2]\r\n---\r\nb: http://c:1/{d}\r\n",
    "a: " + "[" * 200 + "]" * 200 + "\n",
]


def lines(place):
    if isinstance(place.node, MappingNode):
        return place.line, [lines(place / str(key.value)) for key, _ in place.node.value]
    if isinstance(place.node, SequenceNode):
        return place.line, [lines(place / index) for index in range(len(place.node.value))]
    return place.line


def read(file):
    errors = []
    found = [(repr(data), lines(at)) for data, at in files.read_documents(file, [], errors)]
    return found, errors


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.YAMLWarning")
def test_a_file_is_read_as_the_python_parser_alone_reads_it(tmp_path, monkeypatch):
    chance, file, valid = random.Random(1), tmp_path / "policy.yaml", 0
    shapes = ["{}\n", "k: {}\n", "k: [{}]\n", "k: {{{}}}\n", "k:\n  {}\nz: 1\n", "- {}\n"]
    made = (
        chance.choice(shapes).format("".join(chance.choices(PIECES, k=chance.randint(1, 5))))
        for _ in range(1000)
    )
    for text in (*DIFFICULT, *made):
        file.write_bytes(text.encode())
        with monkeypatch.context() as slowly:
            slowly.setattr(files, "compose", lambda data, yaml: list(yaml.compose_all(data)))
            slowly.setattr(files, "_value_of", lambda node, maker: maker.construct_document(node))
            expected = read(file)
        assert read(file) == expected, text
        valid += not expected[1]
    assert valid > 200


def test_a_policy_keeps_the_version_that_audit_records_hold(tmp_path):
    tools = [{"name": name, "endpoint": "http://a/", "permission_level": 1} for name in "ab"]
    document = {"tools": tools, "agents": [], "limits": {"max_depth": 9}, "version": 1}
    (file := tmp_path / "policy.yaml").write_text(json.dumps(document))
    digest = hashlib.sha256((repr(document) + read_library(file).digest).encode()).hexdigest()
    assert load_policy(file).version == hashlib.sha256(repr([digest]).encode()).hexdigest()[:12]
