"""Derives a hint about a value from the cue words before it in a text."""

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP
from maf_pii.rules.hints import REFERENCE, VERSION
from maf_pii.rules.wordlists.field_names import hint_table

_CUES = hint_table(
    phone="""phone phones telephone tel ph mobile mob cell cellphone fax call calls called calling
        dial ring text sms whatsapp reach reached contact landline hotline voicemail callback
        answer answering message messages handset texted texts dialled dialed rang desk
        电话 手机 座机 传真 致电 拨打 联系 来电 回电 热线 電話 手機 号码 打给""",
    id_card="""ssn ssns passport license licence insurance nino sin identity
        identification tin itin taxpayer aadhaar aadhar cpf dni nie nric hkid pesel bsn curp nhs
        personnummer mrn medicare medicaid 身份证 证件 护照 驾驶证 驾照 社保 通行证 身份證""",
    credit_card="""card cards cc visa mastercard amex maestro discover diners jcb unionpay credit
        debit 银行卡 信用卡 借记卡 储蓄卡 卡号 卡 账号 账户""",
    iban="iban",
    version="version versions ver v release build firmware kernel section oid rfc 版本",
    reference="""order orders invoice tracking ticket ref reference sku serial isbn ean upc imei
        transaction txn job run batch timestamp ts epoch id pid seq offset size total amount count
        case confirmation po receipt shipment part item model code booking reservation account acct
        balance bytes event request trace commit issue policy claim patent doi population
        订单 单号 编号 流水 序列号 金额 时间戳 货号 批次 工号 学号 运单 票号 代码 编码""",
)
_TWO_WORD_CUES = {
    f"{first} {second}": "id_card"
    for first in (
        "national",
        "tax",
        "state",
        "personal",
        "government",
        "citizen",
        "resident",
        "voter",
    )
    for second in ("id", "number")
}
_TWO_WORD_CUES |= {f"{whose} id": "id_card" for whose in ("my", "his", "her")}
_TWO_WORD_CUES |= {f"{whose} number": "phone" for whose in ("my", "his", "her", "new", "home")}
_TWO_WORD_CUES |= {f"social {word}": "id_card" for word in ("security", "is", "number")}
_TWO_WORD_CUES |= {"security number": "id_card"}
_TWO_WORD_CUES |= {f"{whom} {on}": "phone" for whom in ("me", "him", "us") for on in ("on", "at")}
_TWO_WORD_CUES |= {"id card": "id_card", "id number": "id_card", "caller id": "phone"}
_TWO_WORD_CUES |= {
    f"{kind} {licence}": "id_card"
    for kind in ("driver", "drivers", "s", "driving")
    for licence in ("license", "licence")
}
_TWO_WORD_CUES |= {f"{kind} insurance": "id_card" for kind in ("national", "social")}
_TWO_WORD_CUES |= {f"identity {paper}": "id_card" for paper in ("card", "document")}
# These have other meanings, so each counts only directly before the value.
_WEAK_CUES = frozenset({"license", "licence", "insurance", "identity", "sin", "tin"})
_LINKS = frozenset({"number", "numbers", "no", "nr", "num", "is", "was", "of", "号", "是", "为"})
_CUE_WORD = lazy(
    "|".join(["[a-z]+", *sorted((cue for cue in _CUES if not cue.isascii()), key=len)[::-1]])
    + r"|[^\W\d_]"
)
_CLAUSE_END = lazy(rf"[{GAP}。;]|[a-z]{{4}}[.!] |\n\s*\n")
_REACH = 56

# An optional type has a label and no cue words, so that it changes nothing for the other types.
_LABELS = {
    "date_of_birth": r"(?i:d\.?o\.?b|birth[ _-]?(?:date|day)|date[ _-]?of[ _-]?birth|born)"
    r"|出生(?:日期|年月日?)?|生日|生于",
    "bank_account": r"(?i:(?:bank|checking|savings)[ _-]?(?:account|acct)"
    r"|(?:account|acct\.?|a/c)[ _-]?(?:number|num|no|#)|acct|a/c)|[账帐][号户]",
}
_LABEL_BEFORE = {
    kind: lazy(
        rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?![A-Za-z]))(?:{label})"
        r"(?: ?\([^()]{1,16}\))?\.?(?i: is| was| on|是|为|于)?[\s:=#>*|\"'(-]{0,8}\Z"
    )
    for kind, label in _LABELS.items()
}


def follows_label(kind: str, text: str, start: int) -> bool:
    """Return whether the label of an optional type comes directly before `start`."""
    return _LABEL_BEFORE[kind].search(text, max(0, start - _REACH), start) is not None


def cue_prefilter(kind: str) -> str:
    """Return an RE2 pattern for any word that is a cue or a label for `kind`."""
    if kind in _LABELS:
        return _LABELS[kind]
    words = [word for word, context in (_CUES | _TWO_WORD_CUES).items() if context == kind]
    latin = "|".join([word.replace(" ", r"[^a-z]+") for word in words if word.isascii()])
    han = "|".join([word for word in words if not word.isascii()])
    return f"(?i:(?:^|[^a-z])(?:{latin})(?:$|[^a-z]))|{han}"


def cue(text: str, start: int, hint: str) -> str:
    """Return the hint that the words before `start` give, or else the field's hint."""
    if not start:
        return hint
    before = _CLAUSE_END.split(text[max(0, start - _REACH) : start].lower())[-1]
    words = _CUE_WORD.findall(before)[-8:]
    adjacent = True
    for at in range(len(words) - 1, -1, -1):
        word = words[at]
        context = _TWO_WORD_CUES.get(f"{words[at - 1]} {word}") if at else None
        if not context and (adjacent or word not in _WEAK_CUES):
            context = _CUES.get(word)
        if word == "号码" and at and words[at - 1] in _CUES:
            continue
        # A word that rules a value out must come directly before it.
        if context and (adjacent or context not in (REFERENCE, VERSION)):
            return context
        adjacent = adjacent and word in _LINKS
    return hint
