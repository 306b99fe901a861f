"""Secrets with no format of their own, found by the name or the words before them."""

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP, HAN
from maf_pii.rules.hints import AUTHORIZATION, MAX_KEY_LENGTH, TOKEN, key_hint
from maf_pii.rules.rule import Match, Rule
from maf_pii.rules.secrets.sentences import is_stated
from maf_pii.rules.secrets.values import is_example, is_secret
from maf_pii.rules.source_code import (
    is_amid_code,
    is_expression,
    is_readable,
    line_before,
    names_a_variable,
    open_quote,
    words_of,
)
from maf_pii.rules.wordlists.en import FUNCTION_WORDS

_LABEL = (
    r"pass(?:word|wd|phrase|code)?|pwd?|secret|token|key|authorization|credentials?|cookie|cvv|cvc"
    r"|pin|otp|密码|密碼|口令|密钥|秘钥|私钥|令牌"
)
_NAME_BEFORE = lazy(rf"(?:[A-Za-z][A-Za-z0-9_-]{{0,31}} ?)?[A-Za-z{HAN}]*\Z")
_HINTS = {"secret": "secret", TOKEN: TOKEN, AUTHORIZATION: TOKEN}

# These types take a literal and keep it as it is.
_WRAPPER = r"(?:String::from|new String|Secret(?:Str|String|::new)?|Some|\[\]byte|Buffer\.from)\("
# A template may hold spaces and quotes.
_TEMPLATE = (
    r"\$?\{\{[^{}\n]{0,200}+\}\}|<[%?][^<>\n]{0,200}+>|[$#]\{[^{}\n]{1,200}+\}|<[A-Za-z ]{1,64}+>"
)
_VALUE = lazy(
    rf"""(?:(?:{_WRAPPER})?[bruL@f]?(?=["'`]))?"""
    rf"""(?:\\?"(?P<double>(?:[^"\\\n{GAP}]|\\[^"\n]){{1,1024}}+)\\?"|'(?P<single>[^'\n{GAP}]{{1,1024}}+)'"""
    rf"""|`(?P<backtick>[^`\n{GAP}]{{1,1024}}+)`"""
    rf"""|["'`]?(?P<bare>(?:(?i:bearer|basic|token) )?+"""
    rf"""(?:[A-Za-z0-9_:./-]{{0,64}}+(?:{_TEMPLATE})){{0,4}}+[^\s"'`{GAP}{HAN}、。]*+))"""
)
_PREVIEW = 1100
_EXPANSION = lazy(r"\$\{\w*:\Z")
_NEXT_PARAMETER = lazy(r"[&;,][A-Za-z_][\w-]{0,31}=|</")


def _read_labelled(match: Match, hint: str) -> Hit | None:
    text = match.string
    before = _NAME_BEFORE.search(text, max(0, match.start() - 32), match.start())
    name = ((before[0] if before else "") + match["name"])[-MAX_KEY_LENGTH:]
    context = _HINTS.get(key_hint(name))
    if not context:
        return None
    # The bounded preview keeps a rejection cheap, however long the value is.
    preview = _VALUE.match(text, match.end(), match.end() + _PREVIEW)
    if not preview or not (form := preview.lastgroup):
        return None
    value, start = preview[form], preview.start(form)
    if form == "bare":
        value = _trimmed(value)
        # Of the shell's forms of ${NAME:…}, a default can be a secret.
        if match["link"] == ":" and _EXPANSION.search(text, max(0, start - 64), start):
            value, start = (value[1:] if value.startswith("-") else ""), start + 1
    if len(value) < 3 or not is_secret(value, context) or not _is_linked(match, name, form):
        return None
    if text[start - 1] in "\"'`" and _closes_a_string(text, match.end(), start):
        return None
    if name.lower().endswith(("pin", "cvv", "cvc")) and not any(map(str.isdigit, value)):
        return None
    if form == "backtick" and "=" in match["link"] and " " in value.rstrip():
        return None  # The shell runs it.
    if form != "bare":
        is_data = not _is_a_name(match, name, value, context)
    elif match["sign"]:
        is_data = _is_assigned(match, name, value, start)
        if is_data and (phrase := _passphrase(match, start)):
            value = phrase
    else:
        is_data = is_stated(match, value, preview.end())
    if not is_data or is_example(text, start, value):
        return None
    if len(value) > 1024 and (rest := _VALUE.match(text, match.end())):
        return start, rest.end(form), "secret"
    return start, start + len(value), "secret"


def _trimmed(value: str) -> str:
    """Drop the next parameter and the punctuation that ends a clause, but not a template's end."""
    value = _NEXT_PARAMETER.split(value, 1)[0].rstrip(".,;")
    return value if "{" in value or "$(" in value else value.rstrip(".,;)]}")


# Each takes the name of a setting and then its value, or its default.
_SETTER = lazy(
    r"(?i:\b(?:define|env|getenv|setenv|environ\.get|env\.fetch|setdefault|put|[gs]etProperty))"
    r"\( ?[\"'][\w.-]*\Z"
)
# After a word, a bracket begins a type's parameters, as in List<SecretKey>.
_ELEMENT = lazy(r"(?<!\w)<[\w:.-]*\Z")


def _is_linked(match: Match, name: str, form: str) -> bool:
    """Return whether the sign or the words between the name and the value give it that value."""
    sign, line = match["sign"], line_before(match.string, match.start())
    if sign == ">":
        rest = match.string[match.end() : match.end() + _PREVIEW]
        is_closed = rest.partition("<")[2].startswith("/") or "<" not in rest
        return is_closed and not match["quote"] and _ELEMENT.search(line) is not None
    if sign == "(":
        return form != "bare" and words_of(name.rpartition(" ")[2])[:1] in (["set"], ["with"])
    if sign == ",":
        return form != "bare" and _SETTER.search(line) is not None
    if match["link"] == ":" and line.rpartition(" ")[2].lstrip("\"'").startswith(("arn:", "urn:")):
        return False
    if match["type"] or sign in ("==", "===", "!=", "!==", "||", "??"):
        return form != "bare"
    # In `"password" in form`, the word is a string and no label.
    return bool(sign) or not match["quote"] or match["quote"] == "**"


def _closes_a_string(text: str, link_end: int, start: int) -> bool:
    """In `input("Password: ")`, the quote after the label ends a string and begins none."""
    return not text[start].isalnum() and open_quote(line_before(text, link_end)) == text[link_end]


_SEPARATED = lazy(r"[A-Za-z][-_.:/ ]+[A-Za-z]")


def _is_a_name(match: Match, name: str, value: str, context: str) -> bool:
    """Return whether a literal names a field, a header or a variable: `KEY = "api_key"`."""
    if len(value) > MAX_KEY_LENGTH * 2 or not is_readable(value):
        return False
    words = words_of(value)
    has_digits = any(map(str.isdigit, words))
    if match["link"] == "=" and name.isupper():
        return False
    # A caption repeats its key. So does a weak password, in configuration.
    if words and "".join(words_of(name)).endswith("".join(words)):
        is_caption = value[0].isupper() and not name[0].isupper()
        return is_caption or " =" in match["link"] or is_amid_code(match.string, match.start())
    # Documentation puts a parameter's name in backticks.
    if context == TOKEN or (match["link"] == " " and match.string.startswith("`", match.end())):
        is_name = not has_digits or _SEPARATED.search(value) is not None
    else:
        is_name = not has_digits and (value[0] == "$" or names_a_variable(words))
    return is_name and is_amid_code(match.string, match.start())


_CONSTANT = lazy(r"-?(?:0[xX][0-9a-fA-F]{1,8}|[0-9]{1,5})[uUlL]{0,2}")
_MORE_WORDS = lazy(r" [A-Za-z]")
# "api_key: API key for the service" documents a parameter. YAML's tags also come before a value.
_DESCRIPTION = lazy(
    r"(?i:(?:[a-z-]+ ){1,2}(?:password|key|token|secret)|password|secret|token|key) [a-z]"
    r"|!(?:[A-Za-z]+ [|>A-Za-z'\"])"
)
_PHRASE = lazy(r"(?m)[a-z]{2,16}(?: [a-z]{2,16}){1,11}(?=\r?$)")


def _is_assigned(match: Match, name: str, value: str, start: int) -> bool:
    text = match.string
    if match["sign"] == ">":
        return True
    if ":" in match["link"] and _MORE_WORDS.match(text, start + len(value)):
        if value.lower() in FUNCTION_WORDS:
            return False
        if value.replace("-", "").isalpha() and is_readable(value) and is_amid_code(text, start):
            return False
    if ":" in match["link"] and _DESCRIPTION.match(text, start, start + 64):
        return False
    if _CONSTANT.fullmatch(value) and (name.isupper() or len(words_of(name)) > 2 or "x" in value):
        return match["link"] == "=" or not is_amid_code(text, start)
    return not is_expression(text, match.start("link"), start)


def _passphrase(match: Match, start: int) -> str:
    """Return an unquoted value of several words that fills the rest of its line."""
    phrase = _PHRASE.match(match.string, start) if match["link"].endswith(" ") else None
    return phrase[0] if phrase and FUNCTION_WORDS.isdisjoint(phrase[0].split()) else ""


_TYPE = r"(?:\??: ?&?(?:'static )?| )(?i:str|string|bytes|SecretStr|Optional\[str\])|\[[0-9]{0,4}\]"

RULE = Rule(
    "secret",
    prefilter=rf"(?i:{_LABEL})(?:\\?[\"']\]?|\*\*)?"
    r"(?:[ \t]*[:=>是为]|[ 0A-Za-z(\[!?改设]|, ?[\"']|\s+value:)",
    regex=rf"(?P<name>(?i:{_LABEL}))(?P<quote>\\?[\"']\]?|\*\*)?(?P<type>(?:{_TYPE})(?= ?=))?"
    r"(?P<link>(?:[ \t]{0,40}(?=[:=!|?])|)(?P<sign>=>|:=|[!=]==?|:(?!:)"
    r"|\|\||\?\?|[=>(]|,(?= ?[\"'])"
    # A name and its value may be two attributes in XML, or two lines in YAML.
    r"|(?<=[\"']) value=|\r?\n {1,40}value:)(?:\*\*(?=\s))?[ \t]{0,40}"
    r"|(?: (?:for|of|to) [\w .@'-]{1,32}?)? (?:is|was)(?: now)?:? "
    r"| (?:has been |was )?(?:set |changed |reset )?to "
    r"| ?(?:是|为|[改设]置?[成为]了?)[: ]{0,2}| |(?<![A-Za-z]))",
    read=_read_labelled,
)
