"""NDJSON, tables, XML and HTML are read as data, and still parse once they are masked."""

import csv
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_pii import PLACEHOLDER, Fields

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)

FIELDS = Fields({"nickname": "person"}, exempt=["support"])
# Each field's values, and what masking makes of them.
COLUMNS = {
    "customer_name": {"Zyx Qwerty": "<PERSON>", "Qwerty, Zyx": "<PERSON>", "": ""},
    "nickname": {'x "9"': "<PERSON>", "a<b&c": "<PERSON>"},
    "phone": {"5550142": "<PHONE>", "n/a": "n/a"},
    "support": {"help@example.com": "help@example.com"},
    "run_id": {"2125550199": "2125550199"},
    "note": {
        'a, "b" <c> & d': 'a, "b" <c> & d',
        'say "hi",\nlin@example.com; bye': 'say "hi",\n<EMAIL>; bye',
    },
}


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=2, unique=True))
    row = st.fixed_dictionaries({name: st.sampled_from(list(COLUMNS[name])) for name in names})
    return draw(st.lists(row, min_size=1, max_size=4))


def write_csv(delimiter, **options):
    def write(rows):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, **options)
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    return write, lambda text: list(csv.DictReader(io.StringIO(text), delimiter=delimiter))


def write_elements(rows):
    root = ElementTree.Element("rows")
    for row in rows:
        record = ElementTree.SubElement(root, "row")
        for name, value in row.items():
            ElementTree.SubElement(record, name).text = value
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True)


def write_attributes(rows):
    root = ElementTree.Element("rows")
    root.extend(ElementTree.Element("row", row) for row in rows)
    return ElementTree.tostring(root, encoding="unicode")


def write_cdata(rows):
    cells = ("".join(f"<{k}><![CDATA[{v}]]></{k}>" for k, v in row.items()) for row in rows)
    return "<rows>" + "".join(f"<row>{row}</row>" for row in cells) + "</rows>"


def read_xml(text):
    return [
        row.attrib | {cell.tag: cell.text or "" for cell in row}
        for row in ElementTree.fromstring(text)
    ]


FORMATS = {
    "NDJSON": (
        lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
        lambda text: [json.loads(line) for line in text.splitlines()],
    ),
    "CSV": write_csv(","),
    "quoted CSV": write_csv(";", quoting=csv.QUOTE_ALL),
    "TSV": write_csv("\t", lineterminator="\n"),
    "XML elements": (write_elements, read_xml),
    "XML attributes": (write_attributes, read_xml),
    "CDATA": (write_cdata, read_xml),
}


def masked(scanner, text, fields=None):
    scan = scanner.scan(text, fields=fields)
    return json.loads(scan.mask(lambda finding: f"<{finding.type.upper()}_0123456789>"))


def types(text):
    return PLACEHOLDER.sub(r"<\1>", text)


@pytest.mark.parametrize("name", FORMATS)
@seeded
@given(rows=tables())
def test_fields_are_masked_by_name_and_path_and_the_text_still_parses(scanner, name, rows):
    write, read = FORMATS[name]
    is_xml = read is read_xml
    fields = Fields({"row.nickname": "person"}, ["row.support"]) if is_xml else FIELDS
    once = masked(scanner, text := write(rows), fields)
    expected = [{key: COLUMNS[key][value] for key, value in row.items()} for row in rows]
    assert [{key: types(value) for key, value in row.items()} for row in read(once)] == expected
    assert masked(scanner, once, fields) == once
    assert (once == text) == (expected == rows)


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ('{"alias": "x9"}\n{"id": 2}', ["alias", "[].alias"]),
        ('{\n  "alias": "x9"\n}\n{\n  "id": 2\n}\n{"cut', ["alias"]),
        ("id,alias\n1,x9\n", ["alias", "[].alias"]),
        ("alias\nx9\n", ["alias", "[].alias"]),
        ("| id | alias |\n|---|---|\n| 1 | x9 |", ["alias"]),
        ("/find?alias=x9&id=2", ["alias"]),
        (
            '<s:list xmlns:s="urn:a"><s:item alias="x9"/></s:list>',
            ["list.item.alias", "list.item[].alias", "item[].alias", "*.alias"],
        ),
    ],
)
def test_the_ways_to_write_a_path(scanner, text, paths):
    for path in paths:
        scan = scanner.scan(text, fields=Fields({path: "person"}))
        assert [finding.text for finding in scan.findings] == ["x9"], path


TABLES = [
    'full_name\n⟦person:Zyx Qwerty⟧\n"⟦person:Okoro, Bo⟧"\n',
    "phone\r\n⟦phone:5550142⟧\r\n⟦phone:5550143⟧",
    "password\n⟦secret:hunter2⟧\n⟦secret:Xk7mQ2z9⟧\n",
    "name,phone,note\n⟦person:Zyx Qwerty⟧,⟦phone:5550142⟧\n⟦person:Bo Okoro⟧\n⟦person:Al Ek⟧,,ok",
    "id,address\n1,⟦address:Hollybush Farm, Nether Stowey⟧\n",
    ",first_name,Total ($),2025\n0,⟦person:Zyx⟧,3,4\n",
    "\ufefffirst_name;phone;\n⟦person:Zyx⟧;⟦phone:5550142⟧;\n",
    "id, customer_name, total\n1, ⟦person:Zyx Qwerty⟧, 3\n",
    "# Export\nid,first_name,phone\n1,⟦person:Zyx⟧\n2,⟦person:Bo⟧,⟦phone:5550142⟧",
    "first_name,last_name\n⟦person:Zyx⟧,⟦person:Qwerty⟧\nThat is all, thanks",
    "street,item\n⟦address:12 Mill Road⟧,Lamp\n",
    "first_name,n\n⟦person:Zyx⟧,1\n\nuser,password\napp,⟦secret:hunter⟧\n",
    " first_name | n\n------------+---\n ⟦person:Zyx⟧        | 1\n(1 row)\n",
    "+---+\n| id | first_name |\n+---+\n| 1  | ⟦person:Zyx⟧ |\n+---+\n",
    "| Field | Value |\n|---|---|\n| Phone | ⟦phone:5550142⟧ |\n| Password | ⟦secret:hunter2⟧ |",
    "| Item | Detail |\n|:--|--:|\n| Call us on | ⟦phone:5550142⟧ |",
]
NOT_TABLES = [
    "Client(\n api_key,\n timeout,\n)",
    "connect(\nuser,password,\nhost,port,\n)",
    "from accounts import (\n    address, password, token,\n    render, redirect, reverse,\n)",
    "import {\n  firstName,\n  lastName,\n} from './names'",
    "def login(user,password,\n          host,port):",
    "SELECT user, password\nFROM accounts, roles",
    "    user, password\n    host, port",
    "| Name | Value |\n|---|---|\n| password | The password to use |",
    "secrets\nsrc\ntests\n",
    "Address\nWhere to send it\nand when",
    "firstname\nlastname\nemail",
]
XML = [
    '<user first_name="⟦person:Zyx⟧">\n  <street>\n    ⟦address:1 Elm⟧\n  </street>\n</user>',
    "<a:user xmlns:a='urn:a'><a:name>⟦person:Zyx O&apos;Qwerty⟧</a:name><a:email/></a:user>",
    '<beans><property name="password" value="⟦secret:tiger⟧"/></beans>',
    "<property><name>db.password</name><value>⟦secret:tiger⟧</value></property>",
    '<m><entry key="phone">⟦phone:5550142⟧</entry><string name="password">Passwort</string></m>',
    "<list><!-- ask ⟦email:lin@example.com⟧ --><run_id>2125550142</run_id></list>",
    '<?xml version="1.0"?><list><first_name>⟦person:Zyx⟧</first_name><phone>⟦phone:5550142⟧',
    "Contents:\n<?xml version='1.0'?><r><first_name>\n ⟦person:Zyx⟧</first_name></r>\nEnd",
    "<list><⟦secret:ghp_Fake0Fake0Fake0Fake0Fake0⟧/></list>",
]


@pytest.mark.parametrize("marked", TABLES + NOT_TABLES + XML)
def test_exactly_the_marked_values_are_found(remark, marked):
    assert remark(marked) == marked


def test_declared_entities_are_not_expanded(scanner):
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(30))
    text = f'<!DOCTYPE a [<!ENTITY e0 "lin@example.com">{laughs}]><note>&e30;</note>'
    assert masked(scanner, text) == text.replace("lin@example.com", "&lt;EMAIL_0123456789&gt;")


def test_json_in_xml_in_json_parses_at_each_level(scanner):
    inner = ElementTree.Element("reply")
    inner.text = json.dumps({"phone": 5550142})
    text = json.dumps({"body": ElementTree.tostring(inner, encoding="unicode")})
    body = ElementTree.fromstring(json.loads(masked(scanner, text))["body"])
    assert types(json.loads(body.text)["phone"]) == "<PHONE>"


class Outline(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.values, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.values += [types(value or "") for _, value in attributes]

    def handle_data(self, data):
        self.text += types(data)


def test_a_page_keeps_its_tags_and_shows_its_placeholders(scanner):
    page = (
        "<!DOCTYPE html><html><body><p>Password: <b>Xk7mQ2z9</b><br>Mail "
        "<a href=mailto:lin@example.com>lin<span>&#64;</span>example.com</a></p>"
        "<table><tr><td>Phone</td><td>5550142</td></table>"
        '<input name="first_name" value="Zyx" required>'
        '<script>if (a < b) mail("bo@example.com")</script>'
    )
    once = masked(scanner, page)
    outline = Outline(once)
    assert outline.tags == Outline(page).tags
    assert outline.values == ["mailto:<EMAIL>", "first_name", "<PERSON>", ""]
    assert outline.text == (
        'Password: <SECRET>Mail <EMAIL><EMAIL><EMAIL>Phone<PHONE>if (a < b) mail("<EMAIL>")'
    )
    assert masked(scanner, once) == once


@pytest.mark.parametrize(
    "text",
    ["<Zyx> wrote to {}", "<b>Note</b>: use List<int> and {}", "<result>\nMail {}\n</result>"],
)
def test_prose_that_begins_with_a_bracket_gets_a_plain_placeholder(scanner, text):
    assert types(masked(scanner, text.format("lin@example.com"))) == text.format("<EMAIL>")
