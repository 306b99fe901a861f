"""The words in a field's name that give a hint, grouped under the hint's name."""


def hint_table(**groups: str) -> dict[str, str]:
    """Map each word of each group to the group's name."""
    return {word: hint for hint, words in groups.items() for word in words.split()}


# Matched against the last words of a key, joined. The longest match decides.
FIELD_WORDS = hint_table(
    phone="""phone telephone tel mobile cell cellphone fax msisdn whatsapp landline mob telefon
        telefono contactnumber contactno callerid callbacknumber fromnumber tonumber e164 ani dnis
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
        timestamp ts time date at ms ns us epoch created updated committed duration latency qty
        quantity hash sha checksum digest etag cursor nonce ticket transaction txn batch memory
        capacity quota limit revenue view index rank score lat lng lon latitude longitude port pid
        code pagetoken nexttoken continuationtoken paginationtoken synctoken cursortoken prevtoken
        resumetoken idempotencytoken clienttoken requesttoken pagingtoken scrolltoken changetoken
        versiontoken macaddress walletaddress contractaddress memoryaddress webaddress
        tokenaddress
        单号 编号 订单 流水号 序列号 金额 数量 时间 日期 价格 编码 货号 批次 余额 工号 学号
        链接地址 下载地址 图片地址 接口地址 mac地址""",
)
