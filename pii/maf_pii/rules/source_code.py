"""Tells source code from configuration and prose, around one name and its unquoted value.

In code, an unquoted value is a name, a type or an expression. In YAML, an environment file or a
sentence, it is the data itself. A text does not say which it is, and one line can be either, so the
value, its line and the lines nearby each add evidence. Every look has a fixed reach.
"""

import re2

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP
from maf_pii.rules.rule import Match, word_set

_LINE_REACH = 200
_NAME_REACH = 64
_NEARBY_REACH = 600
_ENOUGH = 3

_RUN = lazy(r"[A-Za-z0-9]+")
_PIECE = lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_VOWEL = lazy(r"[aeiouyAEIOUY]")


def words_of(text: str) -> list[str]:
    """Split snake case, camel case and dotted names into lower-case words and numbers."""
    return [piece.lower() for piece in _PIECE.findall(text)]


def _is_readable_run(run: str) -> bool:
    pieces = _PIECE.findall(run)
    words = [piece for piece in pieces if not piece.isdigit()]
    letters = sum(map(len, words))
    if len(pieces) - len(words) > 2 or (run[0].isdigit() and len(pieces) > 2):
        return False
    if letters < 10:
        return len(pieces) <= 2 or letters >= 2.5 * len(words)
    return letters >= 3 * len(words) and len(_VOWEL.findall(run)) >= letters // 5


def is_readable(text: str) -> bool:
    """Return whether a text is made of words, as a name or a path is and a random key is not."""
    return all(map(_is_readable_run, _RUN.findall(text[:_LINE_REACH])))


def line_before(text: str, at: int) -> str:
    return text[max(0, at - _LINE_REACH) : at].rpartition("\n")[2]


# An apostrophe inside a word opens nothing. A string's prefix, as in f"…", does not count as one.
_STRING = lazy(
    r"""(?:(?<![A-Za-z0-9&])|(?<=\b[bfruL]))(?P<quote>["'`])(?:\\.?|(?!(?P=quote)).)*+"""
    r"(?P<end>(?P=quote))?"
)


def open_quote(line: str) -> str:
    """Return the quote of the string that is still open at the end of `line`, if one is."""
    return next((string["quote"] for string in _STRING.finditer(line) if not string["end"]), "")


# A diff, a listing or a search result puts a sign or a line number before each line.
_MARGIN = r" *(?:[+-]|[\w./-]*[0-9][:\t|→])?[ \t]*"
_KEYWORD = (
    r"def|class|import|return|raise|throw|elif|except|func|fn|function|pub|impl|const|let|var"
    r"|public|private|protected|static|package|namespace|using|require|async|await|type|interface"
    r"|module|struct|yield|assert|#include|#define"
)
_COMMENT = (
    r"/\*|\*/|\*(?: @|\r?$)|//[/! ]|# @\w|\"\"\"|>>> |:(?:param|type|return)"
    r"|(?:Args|Returns|Raises|Parameters|Attributes):?\r?$"
)
# It is RE2, which searches a window many times faster than `re` does.
_CODE_LINE = re2.compile(
    (
        rf"(?m)^{_MARGIN}(?:(?:{_KEYWORD}) [\w({{\[<\"'*$@]|from [\w.]+ import |{_COMMENT}"
        r"|(?:end|else:|try:|\}|\))\r?$|@\w+[(.])|^[ \t]+\w+(?:: |=| => ).+,\r?$"
        r"|(?:[\w)\]\"'];|\) ?(?:\{|:|->.+)|\w\([^\n()]*\)*,?)\r?$"
        r"|\b(?:self|this)\.\w|\w: (?:str|int|bool)\b|\w: Optional\["
    ).encode()
)


def is_amid_code(text: str, at: int) -> bool:
    """Return whether two of the lines around an offset have the syntax of a program."""
    nearby = text[max(0, at - _NEARBY_REACH) : at + _NEARBY_REACH].encode(errors="replace")
    first = _CODE_LINE.search(nearby) if b"\n" in nearby else None
    line_end = nearby.find(b"\n", first.end()) if first else -1
    return line_end >= 0 and _CODE_LINE.search(nearby, line_end) is not None


_NAME = r"[A-Za-z_](?:[A-Za-z0-9_]|\$(?=[A-Za-z]{3})){0,63}+"
_EXPRESSION = lazy(
    r"(?P<sigil>(?:[(\[\]{&*!@:$?\\.]|(?<=&)'){0,4}+)"
    rf"(?P<name>{_NAME})(?P<members>(?:(?:[?!&]?\.|::|->|\\)[$#]?{_NAME}){{0,8}}+)[?!*]?"
    # A type parameter such as <T> has the form of a mask, so it arrives as a gap.
    rf"(?:(?P<bracket>[(\[<{{])|(?![^\s,;)\]}}>|:=+.\"'`{GAP}]))"
)
_CLOSERS = {"(": ")", "[": "]", "<": ">", "{": "}"}
_UNQUOTED = lazy(r"[^\s\"'`]*")
_NOT_SYNTAX = lazy(r"(?<!\[)[)\]][A-Za-z0-9]|[#^~%]")
_WORD_AND_YEAR = lazy(r"[A-Z][a-z]+[(\[][0-9]{2,4}[)\]]\Z")
_NESTED = lazy(r"\w+(?:\[[\w:]+\]|\([\w, ]*\))\)[;,]?")
_ARRAY = lazy(r"&?\[(?:0\w{0,5}; |[0-9x]{1,4}, )")
_PLAIN_CALL = lazy(r"""\(\)|[(\[]["']""")

_KEYWORDS = word_set(
    """str string bytes byte char int integer long number float double bool boolean any object
    unknown never void none null nil nullptr undefined optional option union list dict array map
    tuple set vec text buffer usize await new function func fn lambda async typeof yield self this
    if not match try mut const unsigned struct readonly require true false return raise throw"""
)
_TYPE = lazy(
    r"(?:[A-Z][A-Za-z0-9]*)(?:Str|String|Bytes|Type|Field|Array|Buffer|Sequence|Provider)"
    r"|[uif](?:int|loat)?(?:8|16|32|64|128)|int(?:8|16|32|64)|\w+_t"
)
_RECEIVERS = word_set(
    """self this cls os process env settings config conf cfg req request ctx args opts options
    params props state form body data var local module ENV"""
)
_VARIABLE_WORDS = word_set(
    """password passwd pass pwd pw passphrase secret secrets token key auth credential credentials
    creds cookie hash name authorization"""
)
_GENERIC_NAMES = word_set("value val input raw plain hashed arg param result data pw pwd")
# People begin a weak password with these, and seldom a variable.
_WEAK_PREFIXES = word_set("my super very top some change admin root test example strong secure")

_DECLARATION = lazy(
    r"(?:\b(?:const|let|var|val|final|mut|readonly|private|public|protected|static|String|string"
    r"|auto) [ *&]?|\b(?:self|this)\.|->|[$@])\w*\Z|\b(?:def|func|fn|function)\b.*\("
    r"|\b(?:const|let|var) [{\[]|[\"']\]?\Z"
)
_STATEMENT_GOES_ON = lazy(
    r" ?(?:\{$|\) ?(?:[{:;]|->|=>)|\)\)|\);)| (?:[=|+?]|\|\||\?\?|&&|[!=]==?|if .* else|as) "
)
_ENVIRONMENT_NAME = lazy(
    r"(?<![\w.$])[A-Z][A-Z0-9_]*\Z|(?:^| )--?[\w.-]+\Z|[?&][\w.-]+\Z|=[^;=]*;[\w ]+\Z"
)
_SECTION = lazy(r"(?m)^\[[\w .:\"-]{1,64}\]\r?$")
_LAST_NAME = lazy(r"\b\w++\Z")


def is_expression(text: str, name_end: int, start: int) -> bool:
    """Return whether the unquoted value at `start`, given to the name before it, is code."""
    rest = text[start : start + _LINE_REACH].partition("\n")[0].rstrip()
    value = _EXPRESSION.match(rest)
    if not value or not is_readable(value[0]):
        return _ARRAY.match(rest) is not None
    line, link, after = line_before(text, name_end), text[name_end:start], rest[value.end() :]
    if value["bracket"] and not (value["sigil"][:1] == "(" or _is_closed(value["bracket"], after)):
        return False
    if _is_only_code(value, line, link):
        return True
    # NAME=value, an option, a query or a connection string holds data, even inside a program.
    if link == "=" and (open_quote(line) or _ENVIRONMENT_NAME.search(line[-_NAME_REACH:])):
        return bool(value["bracket"] and _PLAIN_CALL.search(rest))
    if _TYPE.fullmatch(value["name"]) or (value["bracket"] and not _WORD_AND_YEAR.match(rest)):
        return True
    evidence = _in_value(value[0], line) + _in_line(line, link, after)
    if _SECTION.search(text, max(0, start - _NEARBY_REACH), start):
        evidence -= 1
    return evidence >= _ENOUGH or (evidence >= _ENOUGH - 2 and is_amid_code(text, start))


def _is_only_code(value: Match, line: str, link: str) -> bool:
    """Return whether a value is a keyword or a variable wherever it appears."""
    name, words = value["name"], words_of(value[0])
    if value["members"]:
        # "my.secret" may be a password. "settings.secret" and "v3.ClientSecret" are not.
        is_attribute = names_a_variable(words_of(value["members"].rpartition(".")[2]))
        return is_attribute or (name in _RECEIVERS and not words[-1].isdigit())
    if value["bracket"]:
        return False
    if value["sigil"] == "$" and "=" in link:
        return not any(map(str.isdigit, words))
    if name.lower() in _KEYWORDS:
        return True
    return names_a_variable(words) and (name.isupper() or words == _assigned_words(line))


def _assigned_words(line: str) -> list[str]:
    return words_of("".join(_LAST_NAME.findall(line[-_NAME_REACH:])))


def names_a_variable(words: list[str]) -> bool:
    """Return whether the words read as the name of a secret's variable, as `user_password` does."""
    return (
        len(words) > 1
        and words[0] not in _WEAK_PREFIXES
        and words[-1].endswith(("password", "secret", "token", "key", "otp"))
    )


def _is_closed(bracket: str, after: str) -> bool:
    """Return whether what follows a bracket is a list of arguments, and not more of a password."""
    unquoted = _UNQUOTED.findall(after)[0]
    if _NOT_SYNTAX.search(unquoted) or not (is_readable(unquoted) or _NESTED.fullmatch(after)):
        return False
    return not after or _CLOSERS[bracket] in after or after[-1] in ",([{" or after[0] in "\"'"


def _in_value(value: str, line: str) -> int:
    words = words_of(value)
    if not words or value in _GENERIC_NAMES:
        return 2
    is_variable = not _VARIABLE_WORDS.isdisjoint(words) and words[0] not in _WEAK_PREFIXES
    has_digits = any(map(str.isdigit, words))
    return (
        (len(words) > 1 or not value.isalpha() or words == _assigned_words(line))
        + is_variable
        + (is_variable and not has_digits and not value.replace("_", "").isalnum()) * 2
        + value.lstrip("(").startswith("_")
        - has_digits * (1 if "." in value or "_" in value else 2)
    )


def _in_line(line: str, link: str, after: str) -> int:
    spaced = "=" in link and link != link.strip()
    if _DECLARATION.search(line[-_NAME_REACH:]) or _STATEMENT_GOES_ON.match(after) or ":=" in link:
        return 2 + (spaced or after.startswith(","))
    if after in (";", ",", "],", "),"):
        return 2 + spaced
    if after and not after.lstrip().startswith("#"):
        return 1 + spaced
    # A line of YAML can be anywhere, a manual full of code included.
    return -1 if link.strip() == ":" else spaced
