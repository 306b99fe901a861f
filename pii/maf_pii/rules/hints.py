"""Derives a hint about a value from its field name, or from the cue words before it.

A hint is the name of a type or one of the constants below. It can confirm a doubtful value as a
finding, or rule it out. It never rules out a value with a valid check digit.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP, plain

NONE = ""
REFERENCE = "reference"  # an order number, a count or a time: digits that identify no person
VERSION = "version"
THING = "thing"  # a product, file or place, or its name
SOMEONE = "someone"  # a person's record, or perhaps a name
NAME = "name"  # the name of a person or a thing; the neighbouring fields decide
NAME_OF_SOMEONE = "name of someone"
VALUE = "value"  # a sibling field may say what kind of value
TOKEN = "token"  # a secret if it looks like one
LOCALITY = "locality"  # a city or postcode: part of an address when beside a street
AMBIGUOUS_HINTS = frozenset({NAME, VALUE, LOCALITY})


def _table(**groups: str) -> dict[str, str]:
    return {word: hint for hint, words in groups.items() for word in words.split()}


# Matched against the last words of a key, joined. The longest match decides.
_KEYS = _table(
    phone="""phone telephone tel mobile cell cellphone fax msisdn whatsapp landline mob telefon
        telefono contactnumber contactno callerid callbacknumber fromnumber tonumber e164 ani
        电话 手机 手机号 电话号 座机 传真 联系方式 電話 手機 联系号码""",
    id_card="""ssn sin nino nin passport passportid nationalid idcard idnumber idno identitycard
        identitynumber citizenid residentid socialsecurity nationalinsurance taxid tin itin
        taxpayerid driverlicense driverslicense drivinglicence driverslicence driverlicence
        dlnumber aadhaar aadhar cpf dni nie nric hkid pesel bsn curp nhs personnummer
        codicefiscale governmentid govid personalid sfz sfzh certno
        身份证 身份证号 证件 证件号 护照 护照号 驾驶证 驾照 社保号 社保卡 通行证 身份證""",
    credit_card="""card creditcard debitcard bankcard cc ccn pan ccnum
        银行卡 信用卡 借记卡 储蓄卡 卡号 银行账号 銀行卡""",
    iban="iban",
    email="email mail emailaddress emailaddr mailaddress 邮箱 邮件地址 邮箱地址 电子邮件",
    ip_address="""ip ipv4 ipv6 ipaddress ipaddr remoteaddr remoteaddress hostaddress serveraddress
        ip地址""",
    address="""address addr street streetname addressline addrline streetline residence domicile
        adresse direccion strasse 地址 住址 居住地 住所 街道 门牌号""",
    locality="""city town zip zipcode postcode postalcode district suburb county
        城市 邮编 区县""",
    secret="""password passwd pwd passphrase passcode secret secretkey apikey privatekey accesskey
        accesstoken refreshtoken idtoken authtoken apitoken bearertoken sessiontoken secretaccesskey
        signingkey encryptionkey accountkey masterkey cvv cvc pin otp pw passwordhash
        mnemonic seedphrase recoverycode backupcode 密码 口令 密钥 秘钥 私钥 密碼""",
    token="""token authorization auth credential cookie sessionkey appkey licensekey pass jwt
        bearer 令牌""",
    person="""firstname lastname fullname givenname familyname middlename surname forename
        maidenname legalname realname fname lname nameoncard cardholder accountholder
        preferredname apellido vorname nachname prenom cognome sobrenome xm xingming
        姓名 真实姓名 持卡人 收件人 收货人 寄件人 发件人 联系人 开户人 户名""",
    someone="""customer client user person people patient employee member author owner contact
        recipient sender receiver buyer seller guest passenger student teacher doctor physician
        nurse driver manager supervisor assignee reporter reviewer approver requester applicant
        candidate holder payer payee beneficiary spouse guardian kin attendee participant staff
        subscriber tenant borrower insured policyholder consignee traveler traveller signer
        committer lead profile rep friend mother father createdby updatedby modifiedby approvedby
        signedby assignedto soldto shipto billto attn caller visitor witness organizer
        billingdetail shippingdetail
        客户 用户 患者 员工 会员 作者 负责人 申请人 经办人 审批人 乘客 学生 老师 医生 司机 买家
        业主 法人 收款人 付款人 借款人 投保人 被保人 创建人 操作人 旅客 顾客 病人 家属 经理""",
    name="name displayname nickname nombre nome nom 名字 名称 昵称",
    value="value val text content 值",
    version="version ver release build firmware kernel oid useragent 版本 版本号",
    thing="""product itemname file company organization org brand category model project repo
        repository branch service host table column bucket queue topic tag label plan event app
        application package team group department store shop warehouse vendor supplier merchant
        bank country state region status type color colour font theme role tool function metric
        cluster node pod container image job course book album song movie hotel school carrier
        currency language username login domain folder schema database field attribute
        商品 产品 文件 公司 品牌 项目 店铺 仓库 部门 状态 类型 型号 省份 国家 用户名""",
    reference="""id uuid guid ref reference order invoice tracking sku upc ean isbn gtin barcode
        serial imei seq sequence count total amount price cost balance size byte length offset
        timestamp ts time date at ms ns us epoch created updated committed duration latency
        qty quantity hash sha checksum digest etag cursor nonce ticket transaction txn batch
        revenue view index rank score lat lng lon latitude longitude port pid code
        pagetoken nexttoken continuationtoken paginationtoken synctoken cursortoken prevtoken
        resumetoken idempotencytoken clienttoken requesttoken pagingtoken scrolltoken
        macaddress walletaddress contractaddress memoryaddress webaddress tokenaddress
        单号 编号 订单 流水号 序列号 金额 数量 时间 日期 价格 编码 货号 批次 余额 工号 学号
        链接地址 下载地址 图片地址 接口地址 mac地址""",
)
# A key that ends in one of these means what it would without it.
_FILLERS = frozenset({"number", "num", "no", "nr", "nbr", "list", "info", "detail", "data", "str"})
_HAN_FILLER = lazy(r"(?:号码|信息|列表|[0-9]+)\Z")
# Beneath `phone`, these are phone numbers too; and so on for the other types.
_PARTS = frozenset(
    """number num no value text raw formatted full primary secondary home work office business
    personal main other current previous old new e164 national international line first last given
    family middle plain""".split()  # noqa: SIM905
)
_NAME_PARTS = ("first", "last", "given", "family")
# STRIPE_KEY is a credential. In lower case, such a name is more often an index or a path.
_KEY_VARIABLE = lazy(
    r"[A-Z]_KEY\Z(?<!PRIMARY_KEY)(?<!FOREIGN_KEY)(?<!PUBLIC_KEY)(?<!CACHE_KEY)(?<!SORT_KEY)"
    r"(?<!PARTITION_KEY)(?<!OBJECT_KEY)(?<!ROUTING_KEY)(?<!IDEMPOTENCY_KEY)"
)
_PAGING = lazy(r"pag(?:e|ing|ination)|cursor|next|continuation")
_DONE_BY = lazy(
    r"(?:(?:review|request|submitt|report|receiv|prepar|authori[sz]|verifi|book|sign|refer+|handl"
    r"|edit|upload|open|clos|resolv|inspect|witness|own)ed(?: off)?|sent|paid|written) by\Z"
)
_KEY_WORD = lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|(?<=[eE])164|(?<=[vV])[46]|[^\W\d_]+")
_INHERITED = frozenset({"phone", "id_card", "credit_card", "address", "person", "secret", VERSION})

MAX_KEY_LENGTH = 64


def _lookup(words: list[str]) -> str:
    for size in range(min(len(words), 3), 0, -1):
        tail = "".join(words[-size:])
        for form in (tail, tail.removesuffix("s"), tail.removesuffix("es")):
            if form in _KEYS:
                return _KEYS[form]
    return NONE


def _han_hint(key: str) -> str:
    for form in (key, _HAN_FILLER.sub("", key)):
        for at in range(max(0, len(form) - 5), len(form)):
            if hint := _KEYS.get(form[at:]):
                return _name_hint(_han_hint(form[:at])) if hint == NAME and at else hint
    return NONE


def _name_hint(owner: str) -> str:
    if owner in (SOMEONE, "person", "credit_card", "address"):
        return NAME_OF_SOMEONE
    return THING if owner in (THING, REFERENCE, LOCALITY, VERSION, "secret", TOKEN) else NAME


@lru_cache(maxsize=4096)
def key_hint(key: str, parent: str = NONE) -> str:
    """Return the hint for a key of up to MAX_KEY_LENGTH characters, given its parent's hint."""
    key = plain(key)
    if _KEY_VARIABLE.search(key):
        return _lookup(key.lower().split("_")) or TOKEN
    if not key.isascii() and (hint := _han_hint(key.lower().strip())):
        return _name_hint(parent) if hint == NAME else hint
    words = [word.lower() for word in _KEY_WORD.findall(key)]
    if words and _PARTS.issuperset(words):
        if parent in (NAME, NAME_OF_SOMEONE, SOMEONE) and words[0] in _NAME_PARTS:
            return "person"
        if parent in _INHERITED or parent in (NAME, NAME_OF_SOMEONE, TOKEN):
            return parent
    hint = _lookup(words)
    while not hint and words and words[-1].removesuffix("s") in _FILLERS:
        words.pop()
        hint = _lookup(words)
    if not hint and len(words) > 1 and words[-1] in _PARTS:
        hint = _lookup(words[:-1])
    if not hint and _DONE_BY.search(" ".join(words)):
        return SOMEONE
    if hint == NAME:
        return _name_hint(_lookup(words[:-1]) if words[0] not in ("name", "display") else parent)
    if hint == TOKEN and (parent == REFERENCE or _PAGING.search("".join(words))):
        return REFERENCE
    return hint or (REFERENCE if _PAGING.fullmatch("".join(words)) else NONE)


_PERSONAL_KEY = lazy(r"birth|^dob$|^age$|gender|^sex$|salary|job_?title|性别|年龄|出生|生日")
_PRODUCT_KEY = lazy(r"sku|price|stock|brand|qty|quantity|isbn|价格|单价|库存|规格")
_STREET_KEY = lazy(r"street|\Aline|\Aaddress|(?:ing|home)_?address|街道|详细地址")
_NAMING_KEYS = ("name", "key", "field", "label", "type", "system", "Name", "Key")


def disambiguate(hint: str, record: Mapping[str, object]) -> str:
    """Resolve NAME, VALUE or LOCALITY from the other fields of the same record."""
    if hint == VALUE:
        for key in _NAMING_KEYS:
            name = record.get(key)
            if isinstance(name, str) and len(name) <= MAX_KEY_LENGTH:
                context = key_hint(name)
                if context in _INHERITED or context in (TOKEN, NAME_OF_SOMEONE):
                    return context
        return NONE
    keys = [key.lower() for key in islice(record, 32) if len(key) <= MAX_KEY_LENGTH]
    hints = set(map(key_hint, keys))
    if hint == LOCALITY:
        beside_street = any(map(_STREET_KEY.search, keys))
        return LOCALITY if beside_street else THING
    if not hints.isdisjoint(("email", "phone", "id_card")) or any(map(_PERSONAL_KEY.search, keys)):
        return NAME_OF_SOMEONE
    if any(map(_PRODUCT_KEY.search, keys)):
        return THING
    # A host has an address too, written as one word.
    address = record.get("address")
    postal = isinstance(address, dict | list) or (isinstance(address, str) and " " in address)
    return SOMEONE if postal else NAME


_CUES = _table(
    phone="""phone phones telephone tel ph mobile mob cell cellphone fax call calls called calling
        dial ring text sms whatsapp reach reached contact landline hotline voicemail callback
        answer answering message messages handset texted texts dialled dialed rang desk
        电话 手机 座机 传真 致电 拨打 联系 来电 回电 热线 電話 手機 号码 打给""",
    id_card="""ssn ssns security passport license licence insurance nino sin identity
        identification tin itin taxpayer aadhaar aadhar cpf dni nie nric hkid pesel bsn curp nhs
        personnummer 身份证 证件 护照 驾驶证 驾照 社保 通行证 身份證""",
    credit_card="""card cards cc visa mastercard amex maestro discover diners jcb unionpay credit
        debit 银行卡 信用卡 借记卡 储蓄卡 卡号 卡 账号 账户""",
    iban="iban",
    version="version versions ver v release build firmware kernel section oid 版本",
    reference="""order orders invoice tracking ticket ref reference sku serial isbn ean upc imei
        transaction txn job run batch timestamp ts epoch id pid seq offset size total amount count
        case confirmation po receipt shipment part item model code booking reservation account acct
        balance bytes event request trace commit issue policy claim patent doi population
        订单 单号 编号 流水 序列号 金额 时间戳 货号 批次 工号 学号 运单 票号 代码 编码""",
)
_TWO_WORD_CUES = {
    f"{first} {second}": "id_card"
    for first in ("national", "tax", "state", "personal", "government", "citizen", "resident")
    for second in ("id", "number")
}
_TWO_WORD_CUES |= {f"{whose} id": "id_card" for whose in ("my", "his", "her")}
_TWO_WORD_CUES |= {f"{whose} number": "phone" for whose in ("my", "his", "her", "new", "home")}
_TWO_WORD_CUES |= {"social is": "id_card", "social number": "id_card"}
_TWO_WORD_CUES |= {f"{whom} {on}": "phone" for whom in ("me", "him", "us") for on in ("on", "at")}
_TWO_WORD_CUES |= {"id card": "id_card", "id number": "id_card", "caller id": "phone"}
_LINKS = frozenset({"number", "numbers", "no", "nr", "num", "is", "was", "of", "号", "是", "为"})
_CUE_WORD = lazy(
    "|".join(["[a-z]+", *sorted((cue for cue in _CUES if not cue.isascii()), key=len)[::-1]])
    + r"|[^\W\d_]"
)
_CLAUSE_END = lazy(rf"[{GAP}。;]|[a-z]{{4}}[.!] |\n\s*\n")
_REACH = 56


def cue_prefilter(kind: str) -> str:
    """Return an RE2 pattern for any word that could make `cue` return `kind`."""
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
        context = (at and _TWO_WORD_CUES.get(f"{words[at - 1]} {word}")) or _CUES.get(word)
        if word == "号码" and at and words[at - 1] in _CUES:
            continue
        # A word that rules a value out must come directly before it.
        if context and (adjacent or context not in (REFERENCE, VERSION)):
            return context
        adjacent = adjacent and word in _LINKS
    return hint
