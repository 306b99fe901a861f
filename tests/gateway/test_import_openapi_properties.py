import re

from hypothesis import given, settings
from hypothesis import strategies as st

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.openapi.reading import read_openapi
from tests.gateway.openapi.documents import BASE_URL, SHOP, document, load, with_body

PIECES = [
    "${env:HOME}", "$", "{x}", "{", "}", "\n", "\nagents:", "\n  - name: x", "\u2028", "\x85",
    "\x1b", "\ud83d", ": ", " #", "'", '"', "/", "..", "@", "<<", "=", "~", "a", "货", "%",
]  # fmt: skip
awkward = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)
words = st.just("word") | awkward
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | awkward,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["$ref", "type", "in", "name", "allOf"]), inner, max_size=2
        )
    ),
    max_leaves=3,
)


@settings(max_examples=120)
@given(text=awkward, path=words, name=words, key=words, field=words)
def test_the_words_of_a_document_stay_data(text, path, name, key, field):
    operation = with_body({"properties": {field: {"enum": [text], "description": text}}}) | {
        "operationId": text,
        "summary": text,
        "parameters": [{"name": name, "in": "query", "description": text}],
        "security": [{text: []}],
    }
    schemes = {text: {"type": "apiKey", "in": "query", "name": key}}
    written = document(operation, path=f"/a{path}", securitySchemes=schemes)
    imported, tools = load(written | {"info": {"title": text}})

    assert len(tools) + len(imported.skipped) == 2
    assert all(line.isprintable() for line in [*imported.report(), *imported.policy.split("\n")])
    for draft, tool in zip(imported.tools, tools.values(), strict=True):
        arguments = tool.input_schema.document["properties"]
        assert tool.input_schema.document == draft.entry["input_schema"]
        assert all(re.fullmatch(r"[\w.-]{1,64}", n, re.ASCII) for n in [tool.name, *arguments])
        assert tool.runs.origin == BASE_URL
        assert set(tool.runs.path[1::2]) <= set(arguments)
        assert "${" not in tool.spec.endpoint + tool.spec.description
        for value in tool.spec.query.values():
            assert re.fullmatch(r"\$\{env:UPSTREAM_\w+_API_KEY\}", value)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 10**6), junk), min_size=2, max_size=6))
def test_a_damaged_document_gives_a_policy_that_loads_or_a_message(changes):
    written = read_openapi(SHOP)
    places = list(slots(written))
    for number, value in changes:
        owner, key = places[-1 - number % len(places)]
        owner[key] = value
    try:
        imported, tools = load(written)
    except SetupError as error:
        refusal = str(error)
    else:
        assert list(tools) == [tool.entry["name"] for tool in imported.tools]
        return
    assert re.search("OpenAPI|no operations|Imported 0 of", refusal)
