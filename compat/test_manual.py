import re

from compat import manual
from compat.programs import EXAMPLES, ROOT


def test_the_snippets_are_the_example_files():
    snippets = re.findall(r"```python\n(.*?)```", manual.TEXT, re.DOTALL)
    assert EXAMPLES
    assert sorted(snippets) == sorted(file.read_text() for file in EXAMPLES)


def test_the_versions_are_the_pinned_ones():
    pins = (ROOT / "compat/constraints.txt").read_text().split()
    pins += (ROOT / "scripts/install-compat").read_text().split()
    named = set(re.findall(r"`([^`\s]+(?:==|@)\d[^`]*)`", manual.TEXT))
    assert named
    assert named <= set(pins)
