"""Chinese street addresses, expanded from the house or building number."""

import re

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import HAN
from maf_pii.rules.rule import Match, Rule, any_of

_NUMBER = r"(?:[0-9]{1,5}(?:-[0-9]{1,4}){0,2}|[一二三四五六七八九十百零〇]{1,5})"
_WAY = any_of("路 街 大道 道 巷 弄 胡同 里 村 庄 屯 段 条 坊")
_ESTATE = any_of(
    "小区 花园 家园 大厦 广场 公寓 中心 苑 园 新村 大楼 山庄 别墅 社区 城 府 湾 庭 居 宿舍 "
    "写字楼 大学 学院 校区 国际 大廈 廣場 花園 大樓 社區"
)
_UNIT = any_of(
    "号楼 号院 号 號 弄 巷 栋 棟 幢 座 单元 室 层 楼 樓 期 区 组 排 门 户 房 塔 舍 号宿舍楼 單元 層"
)
_BUILDING = any_of("号楼 栋 棟 幢 座 单元")
_DETAIL = rf" ?(?:[A-Za-z附]?{_NUMBER}[A-Za-z]?|[A-Za-z甲乙丙东西南北]) ?{_UNIT}"
_TAIL = lazy(
    rf"(?:{_DETAIL}|[ ,]?(?:(?![的是在和与到请电联收])[{HAN}A-Z]){{1,10}}?{_ESTATE}(?={_DETAIL})"
    rf"|(?:(?![的是在和与到请电联收])[{HAN}]){{1,8}}?(?=[0-9A-Z]{{1,3}}{_BUILDING})"
    rf"|(?:(?![的是在和与到请电联收])[{HAN}A-Z]){{1,8}}{_ESTATE}){{0,8}}"
    r"(?:(?:(?<=[元楼栋幢座层塔舍]) ?[0-9]{3,4}|(?<=号)[0-9]{3,4}(?![年元块])"
    r"|[A-Z]?[0-9]{0,2}(?:-[0-9]{1,4}){1,2})(?![0-9]))?"
)
_RUN_BEFORE = lazy(rf"(?:[{HAN}]|(?<=[省市区县镇]) |(?<=[{HAN}])[A-Z]{{1,6}}){{1,40}}\Z")
# What comes before an address in a sentence. No place is named with these.
_LEAD_IN = lazy(
    any_of(
        """地址 住址 位于 住在 住 在 到 至 是 于 往 去 从 给 的 了 址为 改为 改成 居住地 所在地
        户籍地 注册地 地点 寄 送 发 搬 请 我 你 他 她 现居 位置 来自"""
    )
    + "[为是]?"
)
_PROVINCE = lazy(
    any_of(
        """北京市 上海市 天津市 重庆市 河北省 山西省 辽宁省 吉林省 黑龙江省 江苏省 浙江省 安徽省
        福建省 江西省 山东省 河南省 湖北省 湖南省 广东省 海南省 四川省 贵州省 云南省 陕西省 甘肃省
        青海省 台湾省 内蒙古 广西 西藏 宁夏 新疆 香港 澳门"""
    )
)
_NOT_A_PLACE = lazy(
    r"(?:[知频通渠轨赛跑味报难线思电网链管公这那哪心家手夜阶时手片分字]|[0-9])[道路里段条]\Z"
)


def _start(text: str, anchor: int) -> int | None:
    run = _RUN_BEFORE.search(text, max(0, anchor - 40), anchor)
    if not run:
        return None
    start = run.start()
    for lead_in in _LEAD_IN.finditer(text, start, anchor):
        # "开发区" and "于都县" hold such a word, but a place's suffix comes right after it.
        if not re.match(r".?[区县市镇]", text[lead_in.end() : lead_in.end() + 2]) or (
            lead_in[0] not in ("发", "于")
        ):
            start = lead_in.end()
    province = _PROVINCE.search(text, start, anchor - 3)
    return province.start() if province and province.end() < anchor - 2 else start


def _read(match: Match, hint: str) -> Hit | None:
    text, named = match.string, match.end("kind")
    start = _start(text, named)
    if start is None or match.start() - start < 1 or _NOT_A_PLACE.search(text, start, named):
        return None
    tail = _TAIL.match(text, match.end())
    end = tail.end() if tail else match.end()
    return None if text.startswith(("线", "口", "出口"), match.end()) else (start, end, "address")


def _read_after_cue(match: Match, hint: str) -> Hit | None:
    if not re.search(rf".[省市区县镇乡]|.{_WAY}|.{_ESTATE}", match["value"]):
        return None
    return match.start("value"), match.end("value"), "address"


_CUE_PHRASE = r"(?:地址|住址|居住地|户籍地?|家住|现住|住在)"

RULES = (
    Rule(
        "address",
        rf"{_WAY}[东西南北中甲乙 ]?[0一二三四五六七八九十]",
        rf"(?P<kind>{_WAY})[东西南北中甲乙 ]?{_NUMBER} ?(?:号楼|号院|[号號弄巷组])",
        read=_read,
    ),
    Rule(
        "address",
        rf"(?:{_ESTATE}|{_WAY}) ?[0A-Za-z一二三四五六七八九十东西南北]",
        rf"(?P<kind>{_ESTATE}|{_WAY})(?:(?:{_DETAIL}){{2}}|{_DETAIL}(?<=[栋幢座室元])"
        r"| ?[0-9]{1,3}号楼| ?[0-9]{1,2}-[0-9]{1,2}-[0-9]{3,4})",
        read=_read,
    ),
    Rule(
        "address",
        rf"[0A-Z]{_BUILDING}",
        rf"(?P<kind>[区县镇]|街道)(?:(?![的是在和与到请])[{HAN}]){{2,12}}+(?=[0-9A-Z])"
        rf"(?:[0-9A-Z]{{1,2}}[区期])?[0-9A-Z]{{1,3}}{_BUILDING}",
        read=_read,
    ),
    Rule(
        "address",
        r"交叉?口|交汇处",
        rf"(?P<kind>[区县市])[{HAN}]{{1,6}}?{_WAY}[与和][{HAN}]{{1,6}}?{_WAY}(?:交叉?口|交汇处)"
        rf"(?:(?![的是在和与到请])[{HAN}]){{2,16}}+(?:[A-Z][座栋])?[0-9]{{3,4}}(?![0-9米年])",
        read=_read,
    ),
    Rule(
        "address",
        r"[镇乡].+村",
        rf"(?P<kind>[县市区])[{HAN}]{{2,4}}?[镇乡](?:(?![的是在和与到等])[{HAN}]){{1,4}}?村",
        read=_read,
    ),
    Rule(
        "address",
        _CUE_PHRASE,
        rf"{_CUE_PHRASE}[是为在]?[: ]{{0,3}}+(?P<value>(?:(?![的了吗呢吧是请])[{HAN}]){{2,24}}"
        rf"(?:{_WAY}|{_ESTATE}))(?<!里)(?![{HAN}0-9A-Za-z])",
        read=_read_after_cue,
    ),
    # After a label and a colon, a city and its district are proof enough of what follows them.
    Rule(
        "address",
        r"址 ?:",
        rf"[地住]址 ?: {{0,3}}+(?P<value>[{HAN}]{{2,12}}?[市州][{HAN}]{{1,6}}?[区县镇]"
        rf"(?:(?!电话|手机|联系|收[件货]人|邮编)[{HAN}]){{2,24}}+)(?![0-9A-Za-z])",
    ),
)
