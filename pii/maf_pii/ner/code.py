"""Hides source code from the English models, which would take its identifiers for names.

Comments and strings are hidden too, unless they show a sign of a person.
"""

import re
from collections.abc import Iterator

from maf_pii.ner.english_context import has_person_cue
from maf_pii.normalization import GAP
from maf_pii.rules.names.en import is_word
from maf_pii.rules.rule import CAPITAL, LETTER
from maf_pii.rules.wordlists.en import TECHNOLOGY

_ID = r"[A-Za-z_$][\w$]*+"
_MODIFIERS = (
    "abstract|async|const|declare|default|export|extern|final|internal|private|protected|pub|"
    "public|readonly|static"
)
_DECLARES = (
    "class|const|def|enum|fn|func|function|impl|interface|let|mod|module|namespace|package|"
    "struct|trait|type|use|using|val|var"
)
_LINE = re.compile(r"[^\n\r]+")
# A diff's mark or a line's number can come before any line of code.
_MARGIN = re.compile(r"[+-](?![+-]| \S)|\s*+\d++[:|\t→]|")
_STATEMENT = re.compile(
    rf"""\s*+(?:
        (?:(?:{_MODIFIERS})\ ){{0,4}}(?:{_DECLARES})\ {_ID}
        (?:\ ?[(<{{:=;]|\.\w|\ (?:extends|struct)\b)
      | (?:(?:{_MODIFIERS})\ ){{2}}
      | from\ [\w.]++\ import\b | import\ (?:[\w.]++(?:\ as\ \w++)?\s*+(?:;|$)|.*\ from\ ["'])
      | (?:import|export|const)\ (?:type\ )?[{{*(]
      | \#\ ?(?:include|define|ifn?def)\ [<"A-Z_] | typedef\  | // | /\* | \*/ | \*\ @
      | (?:if|elif|for|while|with|except)\ (?=.*(?:[=(\[_]|\w\.\w|Error)).*:\s*+$
      | {_ID}(?:\.{_ID}|\[[^]]*+\])*+\ [-+*/|&:]?=\ | [a-z_][\w.]*+\((?!s\))
      | (?:[\w.]++:\s++)?(?:"[^"\s]*+"|'[^'\s]*+'),\s*+$
      | \}} | [)\]]++[,;]?\s*+$
    )""",
    re.VERBOSE,
)
_STATEMENT_END = re.compile(r"(?:\w\(|\{|[=:] \[|[)\]}];|=>)\s*\Z")
# Prose has such lines too, so they count as code only in a text that has statements.
_BODY = re.compile(r"\s*+#|[\"']\W|\s++(?!- |\d+\. )|.*(?:\w\(|;\s*+$)")
_STATEMENTS_IN_CODE = 2

_PHRASE = re.compile(r"""[^(){}\[\]<>=;"`*/\\|&#]+""")
_NAME_WORD = rf"(?<![\w.]){CAPITAL}(?:c{CAPITAL}|'{CAPITAL})?(?:(?!{CAPITAL}){LETTER})++(?![\w(])"
_CAPITALISED = re.compile(
    rf"{_NAME_WORD}(?=(?: (?:{CAPITAL}\.?|van|von|der?|da|di)){{0,2}} (?P<surname>{_NAME_WORD})|)"
)


def _code_lines(text: str) -> list[re.Match[str]]:
    lines, statements = [], 0
    for line in _LINE.finditer(text):
        rest = _MARGIN.sub("", line[0], count=1)
        is_statement = bool(_STATEMENT.match(rest) or _STATEMENT_END.search(rest[-16:]))
        statements += is_statement
        if is_statement or _BODY.match(rest):
            lines.append((line, is_statement))
    return [line for line, sure in lines if sure or statements >= _STATEMENTS_IN_CODE]


def _may_be_a_person(name: re.Match[str]) -> bool:
    words = name[0].lower(), (name["surname"] or "").lower()
    if any(is_word(word) or word in TECHNOLOGY for word in words):
        return False
    return bool(name["surname"]) or has_person_cue(name.string, *name.span())


def _hidden(text: str) -> Iterator[tuple[int, int]]:
    for line in _code_lines(text):
        start = line.start()
        for phrase in _PHRASE.finditer(text, *line.span()):
            if any(map(_may_be_a_person, _CAPITALISED.finditer(text, *phrase.span()))):
                yield start, phrase.start()
                start = phrase.end()
        yield start, line.end()


def without_code(text: str) -> str:
    """Return the text with a gap for each character of code, so that offsets stay the same."""
    pieces, done = [], 0
    for start, end in _hidden(text):
        pieces += [text[done:start], GAP * (end - start)]
        done = end
    return "".join([*pieces, text[done:]])
