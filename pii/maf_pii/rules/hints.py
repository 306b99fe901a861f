"""Derives a hint about a value from its field name and the other fields of its record.

A hint is the name of a type or one of the constants below. It can confirm a doubtful value as a
finding, or rule it out. It never rules out a value with a valid check digit.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from maf_pii.findings import OPTIONAL_TYPES
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import plain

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
AUTHORIZATION = "authorization"  # a credential, or the id of a payment's authorization
OPERATOR = "operator"  # a driver or a client, which may be a person or a program
SUBJECT = "subject"  # a line of text, or a reference to the person that a record is about
PERMISSIONS = "permissions"  # its keys name what is permitted, such as `secrets`
AMBIGUOUS_HINTS = frozenset({NAME, VALUE, LOCALITY, AUTHORIZATION, OPERATOR})
# These neither confirm nor rule out a value of a default type.
NEUTRAL_HINTS = frozenset({NONE, SUBJECT, PERMISSIONS, "bank_account"})


def hint_table(**groups: str) -> dict[str, str]:
    """Map each word of each group to the group's name."""
    return {word: hint for hint, words in groups.items() for word in words.split()}


# Matched against the last words of a key, joined. The longest match decides.
_KEYS = hint_table(
    phone="""phone telephone tel mobile cell cellphone fax msisdn whatsapp landline mob telefon
        telefono contactnumber contactno callerid callbacknumber fromnumber tonumber e164 ani
        电话 手机 手机号 电话号 座机 传真 联系方式 電話 手機 联系号码""",
    id_card="""ssn sin nino nin passport passportid nationalid idcard idnumber idno identitycard
        identitynumber citizenid residentid socialsecurity nationalinsurance taxid tin itin
        taxpayerid driverlicense driverslicense drivinglicence driverslicence driverlicence
        dlnumber aadhaar aadhar cpf dni nie nric hkid pesel bsn curp nhs personnummer
        codicefiscale governmentid govid personalid sfz sfzh certno drivinglicense identitydocument
        identificationnumber taxnumber mrn medicalrecordnumber medicare medicaid
        身份证 身份证号 证件 证件号 护照 护照号 驾驶证 驾照 社保号 社保卡 通行证 身份證""",
    credit_card="""card creditcard debitcard bankcard cc ccn pan ccnum
        银行卡 信用卡 借记卡 储蓄卡 卡号 银行账号 銀行卡""",
    iban="iban",
    bank_account="""bankaccount bankacct accountnumber accountno accountnum acctnumber acctno
        acctnum checkingaccount savingsaccount bban clabe kontonummer
        银行账户 银行帐号 收款账号 收款账户 付款账号 对公账号 对公账户 开户账号 结算账号""",
    date_of_birth="""dob dateofbirth birthdate birthday born bornon birthdt geburtsdatum
        出生日期 出生年月 生日""",
    email="email mail emailaddress emailaddr mailaddress 邮箱 邮件地址 邮箱地址 电子邮件",
    ip_address="""ip ipv4 ipv6 ipaddress ipaddr remoteaddr remoteaddress hostaddress serveraddress
        ipv4address ipv6address bindaddress listenaddress ip地址""",
    address="""address addr street streetname addressline addrline streetline residence domicile
        adresse direccion strasse 地址 住址 居住地 住所 街道 门牌号""",
    locality="""city town zip zipcode postcode postalcode district suburb county
        城市 邮编 区县""",
    secret="""password passwd pwd passphrase passcode secret secretkey apikey privatekey accesskey
        accesstoken refreshtoken idtoken authtoken apitoken bearertoken sessiontoken secretaccesskey
        signingkey encryptionkey accountkey masterkey cvv cvc pin otp pw passwordhash
        mnemonic seedphrase recoverycode backupcode 密码 口令 密钥 秘钥 私钥 密碼""",
    authorization="authorization",
    token="""token auth credential cookie sessionkey appkey licensekey pass jwt
        bearer 令牌""",
    person="""firstname lastname fullname givenname familyname middlename surname forename
        maidenname legalname realname fname lname nameoncard cardholder accountholder
        preferredname apellido vorname nachname prenom cognome sobrenome xm xingming
        姓名 真实姓名 持卡人 收件人 收货人 寄件人 发件人 联系人 开户人 户名""",
    operator="driver client",
    subject="subject",
    permissions="permission scope privilege",
    someone="""customer user person people patient employee member author owner contact
        recipient sender receiver buyer seller guest passenger student teacher doctor physician
        nurse manager supervisor assignee reporter reviewer approver requester applicant
        candidate holder payer payee beneficiary spouse guardian kin attendee participant staff
        subscriber tenant borrower insured policyholder consignee traveler traveller signer
        committer lead profile rep friend mother father createdby updatedby modifiedby approvedby
        signedby assignedto soldto shipto billto attn caller visitor witness organizer
        billingdetail shippingdetail practitioner performer recorder asserter
        客户 用户 患者 员工 会员 作者 负责人 申请人 经办人 审批人 乘客 学生 老师 医生 司机 买家
        业主 法人 收款人 付款人 借款人 投保人 被保人 创建人 操作人 旅客 顾客 病人 家属 经理""",
    name="name display displayname nickname nombre nome nom 名字 名称 昵称",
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
        memory capacity quota limit
        revenue view index rank score lat lng lon latitude longitude port pid code
        pagetoken nexttoken continuationtoken paginationtoken synctoken cursortoken prevtoken
        resumetoken idempotencytoken clienttoken requesttoken pagingtoken scrolltoken changetoken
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
    r"|edit|upload|open|clos|resolv|inspect|witness|own|acknowledg|answer|assign|cancell?|chang|check|claim"
    r"|complet|confirm|delet|deliver|enter|invit|issu|merg|perform|post|process|publish|record"
    r"|reject|remov|shar)ed(?: off)?|sent|paid|written) by\Z|\bassigned\Z"
)
_KEY_WORD = lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|(?<=[eE])164|(?<=[vV])[46]|[^\W\d_]+")
_INHERITED = frozenset(
    {"phone", "id_card", "credit_card", "address", "person", "secret", VERSION, *OPTIONAL_TYPES}
)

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
    if owner in (SOMEONE, OPERATOR, "person", "credit_card", "address"):
        return NAME_OF_SOMEONE
    return THING if owner in (THING, REFERENCE, LOCALITY, VERSION, "secret", TOKEN) else NAME


def _owner_hint(words: list[str]) -> str:
    return _lookup(words) or (SOMEONE if _DONE_BY.search(" ".join(words)) else NONE)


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
        if words == ["number"]:
            return VALUE
    hint = _lookup(words)
    while not hint and words and words[-1].removesuffix("s") in _FILLERS:
        words.pop()
        hint = _lookup(words)
    if not hint and len(words) > 1 and words[-1] in _PARTS:
        hint = _lookup(words[:-1])
    if not hint and _DONE_BY.search(" ".join(words)):
        return SOMEONE
    if words[-2:] in (["user", "name"], ["user", "names"]):
        # `user_name` holds a login as often as a name. `resolved_by_user_name` holds a name.
        return NAME_OF_SOMEONE if _owner_hint(words[:-2]) == SOMEONE else SOMEONE
    if hint == NAME:
        if words == ["display"] and parent == SUBJECT:
            return NAME_OF_SOMEONE
        return _name_hint(parent if words[0] in ("name", "display") else _owner_hint(words[:-1]))
    if hint == "secret" and parent == PERMISSIONS:
        return TOKEN
    if hint == TOKEN and (parent == REFERENCE or _PAGING.search("".join(words))):
        return REFERENCE
    return hint or (REFERENCE if _PAGING.fullmatch("".join(words)) else NONE)


_PERSONAL_KEY = lazy(r"birth|^dob$|^age$|gender|^sex$|salary|job_?title|性别|年龄|出生|生日")
_PRODUCT_KEY = lazy(r"sku|price|stock|brand|qty|quantity|isbn|价格|单价|库存|规格")
_STREET_KEY = lazy(r"street|\Aline|\Aaddress|(?:ing|home)_?address|街道|详细地址")
_SOFTWARE_KEY = lazy(
    r"(?i)semantic_?version|information_?ur[il]|\Arules\Z|redirect_?ur|\Aoptions\Z"
)
_REFERENCE_TO_SOMEONE = lazy(r"(?:\A|/)(?:Patient|Practitioner|RelatedPerson|Person)(?:[/?]|\Z)")
# An API's objects have ids such as `iauth_1Abc78B7WZ01`. Its keys have other prefixes.
_OBJECT_ID = lazy(
    r"(?![a-z]*(?:k|key|tok|token|pat|api|sec|secret|live)_)[a-z]{2,8}_[A-Za-z0-9]{8,28}"
)
_NAMING_KEYS = ("name", "key", "field", "label", "type", "system", "Name", "Key")
# The codes of HL7's table 0203 for the identifiers of a person.
_IDENTIFIER_CODES = {
    **dict.fromkeys(("SS", "DL", "PPN", "NI", "TAX", "MR", "MA", "MC", "MI"), "id_card"),
    **dict.fromkeys(("HC", "JHN", "CZ", "PRC", "DP"), "id_card"),
    "BA": "bank_account",
    "BC": "credit_card",
}
_MAX_SIBLINGS = 32


def _stated_type(statement: object) -> str:
    """Return the hint that a name, a system's URI or a FHIR CodeableConcept gives."""
    if isinstance(statement, str):
        name = statement[-256:].rpartition("/")[2]
        return key_hint(name) if len(name) <= MAX_KEY_LENGTH else NONE
    if not isinstance(statement, dict):
        return NONE
    codings = statement.get("coding")
    for coding in codings[:4] if isinstance(codings, list) else ():
        code = coding.get("code") if isinstance(coding, dict) else None
        if isinstance(code, str) and code in _IDENTIFIER_CODES:
            return _IDENTIFIER_CODES[code]
    text = statement.get("text")
    return _stated_type(text) if isinstance(text, str) else NONE


def _value_hint(record: Mapping[str, object]) -> str:
    for key in _NAMING_KEYS:
        context = _stated_type(record.get(key))
        if context in _INHERITED or context in (TOKEN, NAME_OF_SOMEONE):
            return context
        if context == AUTHORIZATION:
            return TOKEN
    return NONE


def _values_with(hint: str, record: Mapping[str, object]) -> list[object]:
    fields = islice(record.items(), _MAX_SIBLINGS)
    return [value for key, value in fields if len(key) <= MAX_KEY_LENGTH and key_hint(key) == hint]


def _is_object_id(value: object) -> bool:
    return isinstance(value, str) and _OBJECT_ID.fullmatch(value) is not None


def _is_software(value: object) -> bool:
    return isinstance(value, dict) and any(map(_SOFTWARE_KEY.search, islice(value, _MAX_SIBLINGS)))


def disambiguate(hint: str, record: Mapping[str, object]) -> str:
    """Resolve one of AMBIGUOUS_HINTS from the record that holds the field."""
    if hint == VALUE:
        return _value_hint(record)
    if hint in (AUTHORIZATION, OPERATOR):
        # The hint covers each such field of the record, so all of them must be seen to be harmless.
        values = _values_with(hint, record) if len(record) <= _MAX_SIBLINGS else []
        if hint == AUTHORIZATION:
            return REFERENCE if values and all(map(_is_object_id, values)) else TOKEN
        return THING if values and all(map(_is_software, values)) else SOMEONE
    if hint == NAME and "display" in record:
        target = record.get("reference", record.get("type"))
        if isinstance(target, str) and _REFERENCE_TO_SOMEONE.search(target[:256]):
            return NAME_OF_SOMEONE
    login = record.get("login", record.get("username"))
    if hint == NAME and isinstance(login, str) and login == record.get("name") and login.islower():
        return THING
    keys = [key.lower() for key in islice(record, _MAX_SIBLINGS) if len(key) <= MAX_KEY_LENGTH]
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
