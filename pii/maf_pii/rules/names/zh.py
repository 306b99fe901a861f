"""Chinese names. They have no word boundaries, so each candidate is scored with its context."""

from collections.abc import Iterable, Iterator

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import HAN
from maf_pii.rules.hints import LOCALITY, NAME, NAME_OF_SOMEONE, REFERENCE, SOMEONE, THING
from maf_pii.rules.rule import Match, Rule, any_of
from maf_pii.rules.wordlists.zh import (
    COMMON_SURNAMES,
    COMPOUND_SURNAMES,
    FOREIGN,
    GIVEN,
    NEVER_GIVEN,
    PLAIN_SURNAMES,
    RARE_SURNAMES,
    WORDS,
)

_ROLES = """客户 用户 患者 病人 员工 会员 学生 学员 同学 同事 朋友 老师 医生 护士 司机 乘客 旅客
    买家 卖家 业主 房东 租客 家属 家长 经理 主管 总监 主任 律师 记者 教授 作者 法人 代表 原告 被告
    考生 顾客 骑手 师傅 快递员 工程师 儿子 女儿 父亲 母亲 丈夫 妻子 配偶 先生 女士 本人 户主
    老公 老婆 爱人 孩子 患儿 车主 店主 机主 卡主 住户 老板 室友 邻居 嫌疑人 选手 演员 导演 作家"""
_LABELS = """姓名 名字 户名 名叫 我叫 他叫 她叫 叫做 联系人 收件人 收货人 寄件人 发件人 持卡人
    开户人 负责人 申请人 经办人 审批人 收款人 付款人 借款人 担保人 投保人 被保人 保险人 受益人
    监护人 代理人 委托人 承租人 出租人 当事人 联络人 签收人 报案人 入住人 乘车人 乘机人 候选人
    推荐人 就诊人 代表人 人员 名单 成员 甲方 乙方 签名"""
_TITLES = """先生 女士 小姐 老师 同学 同志 医生 大夫 经理 主任 教授 律师 师傅 博士 院长 校长 局长
    总监 阿姨 警官 护士"""
_DETAILS = """身份 电话 手机 号码 邮箱 身份证 证件 护照 银行卡 卡号 微信 地址 住址 联系方式 账号
    账户 工号 简历 病历 社保 驾照 车牌 家住"""

_LABEL_BEFORE = lazy(
    rf"{any_of(_LABELS)}(?:[:是为 ]{{0,3}})\Z|(?:{any_of(_ROLES)}|[人员者]) ?: ?\Z"
)
_ROLE_BEFORE = lazy(
    rf"(?:{any_of(_ROLES)}[是为叫 ]?|我是|联系|核实|转告|通知|[交转发寄还打借]给|感谢|尊敬的"
    r"|亲爱的|恭喜|祝贺|证明|任命|委托|邀请|原名|问问|@)\Z"
)
_LEADS = frozenset("给找帮是和与及叫问向由让请跟把被对为替同的了下到说系实认诉托约等即经据将")
_TITLE_AFTER = lazy(any_of(_TITLES))
_VALUE_AFTER = lazy(
    r"[ ,:(/、]{0,2}(?:(?:\+?86)?1[3-9][0-9][ -]?[0-9]{4}|[0-9]{15}|[男女][,)、 ]|[0-9]{1,2}岁"
    r"|[A-Za-z0-9._]{1,32}@)| ?\(?收\)?[ ,]"
)
_DETAILS_AFTER = lazy(
    rf"[ ,:(/、的]{{0,2}}{any_of(_DETAILS)}|的(?:[号卡]|快递|订单|包裹|工资|父|母|妻|丈夫|儿|女)"
)
_FOLLOWS = NEVER_GIVEN | frozenset("表提负完确同今昨明刚正再先曾现目于因一下上出回发带任担认告称指")
_PLACE_AFTER = lazy(
    r"[省市区县镇乡村州路街巷湖河站]|大[道街厦学]|[东西南北中]路|公[司园]|集团|银行|科技|酒店|广场|小区|牌"
)
_PERSONAL = lazy(rf"{any_of(_DETAILS)}|[0-9]{{4}}[ -]?[0-9]{{4}}|@")
_HAN_OR_KANA = lazy(f"[{HAN}々\u3041-\u30ff]+")
_ORGANISATION = lazy(r"公司|集团|银行|中心|[店厂部局院所司组队]\Z|系统|客服|管理员|匿名|未知|用户")

_SURNAME = f"[{''.join(sorted(COMMON_SURNAMES | RARE_SURNAMES))}]"
_COMPOUND = any_of(" ".join(COMPOUND_SURNAMES))
_TYPICAL = f"[{''.join(sorted(PLAIN_SURNAMES))}][{HAN}]{{1,2}}"
_LISTED_BEFORE = lazy(rf"{_TYPICAL}、\Z")
_LISTED_AFTER = lazy(rf"、{_TYPICAL}(?![{HAN}])")

CANDIDATE = rf"(?P<surname>{_COMPOUND}|{_SURNAME})[{HAN}]{{1,2}}"
_MIN_SCORE = 7


def _is_han(character: str) -> bool:
    return "\u3400" <= character <= "\u9fff"


def _evidence_before(text: str, start: int) -> int:
    reach = max(0, start - 8)
    if _LABEL_BEFORE.search(text, reach, start):
        return 5
    if _ROLE_BEFORE.search(text, reach, start):
        return 3
    return 1 if not start or not _is_han(text[start - 1]) or text[start - 1] in _LEADS else 0


def _evidence_after(text: str, end: int) -> int:
    if _VALUE_AFTER.match(text, end):
        return 4
    if _TITLE_AFTER.match(text, end) or _DETAILS_AFTER.match(text, end):
        return 3
    following = text[end : end + 1]
    return 1 if not _is_han(following) or following in _FOLLOWS else 0


def _evidence_within(surname: str, given: str) -> int:
    typical = sum(character in GIVEN for character in given)
    score = 1 + len(given) if typical == len(given) else typical
    if len(surname) == 2 or surname in PLAIN_SURNAMES:
        return score + 2
    return score + (surname not in RARE_SURNAMES)


def scored_candidates(match: Match, least_before: int = 0) -> Iterator[tuple[int, int]]:
    """Yield the score and the end of each name that a match of CANDIDATE could be."""
    text, start, surname = match.string, match.start(), match["surname"]
    before = max(least_before, _evidence_before(text, start))
    for end in range(match.end("surname") + 1, match.end() + 1):
        given = text[match.end("surname") : end]
        if given[-1] in NEVER_GIVEN or _TITLE_AFTER.match(text, end - 1):
            return
        if _DETAILS_AFTER.match(text, end - 1):
            return
        score = before + _evidence_within(surname, given) + _evidence_after(text, end)
        if text[start:end] in WORDS or text[start : start + 3] in WORDS:
            score -= 3 if given[0] in GIVEN else 5
        elif text[start : start + 2] in WORDS:
            score -= 1
        if _PLACE_AFTER.match(text, end):
            score -= 3
        yield score, end


def best_end(match: Match, scored: Iterable[tuple[int, int]]) -> int | None:
    """Return the end of the best candidate, if its score is high enough."""
    score, end = max(scored, default=(0, 0))
    if score >= _MIN_SCORE:
        return end
    doubtful = score >= _MIN_SCORE - 1 - (match["surname"] in COMMON_SURNAMES)
    return end if doubtful and _is_supported(match.string, match.start(), end) else None


def _is_supported(text: str, start: int, end: int) -> bool:
    """Return whether personal details are nearby, or the candidate is in a list of names."""
    if _PERSONAL.search(text, max(0, start - 32), end + 32):
        return True
    listed = _LISTED_BEFORE.search(text, max(0, start - 4), start) or _LISTED_AFTER.match(text, end)
    return bool(listed) and not _is_han(text[end : end + 1].strip("等和"))


def _read_name(match: Match, hint: str) -> Hit | None:
    text, start, surname = match.string, match.start(), match["surname"]
    if hint in (THING, REFERENCE, LOCALITY) and len(text) < 16:
        return None
    if _TITLE_AFTER.match(text, match.end("surname")):
        before = _evidence_before(text, start)
        known = before and (surname in COMMON_SURNAMES or before > 1)
        return (start, match.end("surname"), "person") if known else None
    end = best_end(match, scored_candidates(match))
    return (start, end, "person") if end else None


def is_name(value: str, hint: str) -> bool:
    """Return whether a whole field is a Chinese name, given a hint that it may be."""
    name = value.replace(" ", "")
    if not _HAN_OR_KANA.fullmatch(name.replace("·", "")) or _ORGANISATION.search(name):
        return False
    if hint == "person" or "·" in name:
        return len(name) <= 16 and name not in ("无", "暂无")
    # Tibetan, Mongolian and Japanese names have no Chinese surname.
    if hint == NAME_OF_SOMEONE and 4 <= len(name) <= 6 and not _PLACE_AFTER.search(name, 2):
        return True
    surname = name[:2] if name[:2] in COMPOUND_SURNAMES else name[0]
    given = name[len(surname) :]
    if not (len(surname) == 2 or surname in COMMON_SURNAMES or surname in RARE_SURNAMES):
        return False
    if not 1 <= len(given) <= 2 or (hint in (NAME, SOMEONE) and name in WORDS):
        return False
    return hint != NAME or _evidence_within(surname, given) >= 3


_FOREIGN = f"[{''.join(sorted(FOREIGN))}]"

RULES = (
    Rule(
        "person",
        prefilter=r"[·•・‧]",
        regex=rf"{_FOREIGN}{{2,8}}+(?:[·•・‧](?:[A-Z][·.])?{_FOREIGN}{{1,8}}+){{1,4}}",
        check=lambda match, hint: hint != THING,
    ),
    Rule("person", prefilter=f"{_SURNAME}|{_COMPOUND}", regex=CANDIDATE, read=_read_name),
)
