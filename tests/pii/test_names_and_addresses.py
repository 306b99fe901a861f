import pytest

NAMES = [
    "Please ask ⟦person:Priya Raman⟧ about the refund",
    "Dr. ⟦person:Okonkwo⟧ will see Mrs ⟦person:van der Berg⟧ at noon",
    "hi, my name is ⟦person:tendai moyo⟧ and i need help",
    "Dear ⟦person:Thandiwe⟧,\nyour parcel is late.\nRegards,\n⟦person:Oluwaseun Adeyemi⟧",
    "Customer name: ⟦person:Xiadani Quispe⟧",
    "signed ⟦person:Wendell P. Hargrove⟧",
    "⟦person:Sarah O'Connor-Smith⟧'s order",
    "⟦person:José García⟧ and ⟦person:Mark Johnson⟧",
    "PASSENGER ⟦person:JOHN SMITH⟧",
    "收件人：⟦person:欧阳娜娜⟧",
    "我叫⟦person:周可馨⟧，想改一下地址",
    "麻烦转告⟦person:孙建国⟧明天开会",
    "⟦person:王⟧先生您好，⟦person:李文静⟧女士已到",
    "昨天⟦person:赵丽娟⟧说她的手机丢了",
    "有事找⟦person:陈伟⟧，⟦phone:13800138000⟧",
    "参会人员：⟦person:刘志强⟧、⟦person:郭晓燕⟧、⟦person:何俊杰⟧",
    "作者是⟦person:约翰·史密斯⟧",
]
ADDRESSES = [
    "Ship to ⟦address:1600 Pennsylvania Avenue NW, Washington, DC 20500⟧ by Friday",
    "I live at ⟦address:Flat 3, 27 Acacia Road, Leeds LS6 2AB⟧. Please call first.",
    "⟦address:742 Evergreen Terrace\nSpringfield, OR 97477⟧\nPhone: ⟦phone:541-555-0142⟧",
    "⟦address:350 5th Ave, Suite 3300, New York, NY 10118-0110, USA⟧",
    "⟦address:12 N. Main St. Apt 4B, St. Louis, MO 63101⟧",
    "its ⟦address:88 maple street, portland⟧ if you need it",
    "Meet at ⟦address:10 Downing Street⟧ tomorrow",
    "⟦address:Unit 5/120 George Street, Sydney NSW 2000⟧",
    "⟦address:200 Bay Street, Toronto, ON M5J 2J2⟧",
    "⟦address:Friedrichstraße 43, 10117 Berlin⟧",
    "⟦address:Berliner Straße 8, 60311 Frankfurt am Main⟧",
    "⟦address:15 rue de la Paix, 75002 Paris⟧",
    "⟦address:Calle de Alcalá 42, 28014 Madrid⟧",
    "⟦address:Via Roma 12, 20121 Milano⟧",
    "⟦address:Keizersgracht 123, 1015 CJ Amsterdam⟧",
    "⟦address:Rua Augusta, 1500, São Paulo⟧",
    "⟦address:PO Box 1234, Anchorage, AK 99501⟧",
    "寄到⟦address:浙江省杭州市西湖区文三路478号华星时代广场A座1203室⟧，谢谢",
    "我住在⟦address:朝阳区望京花园东区210号楼3单元502⟧",
    "收货地址：⟦address:上海市徐汇区漕溪北路595弄12号301室⟧ 电话⟦phone:13800138000⟧",
    "地址是⟦address:武汉市经济技术开发区车城东路10号⟧",
    "老家在⟦address:河南省周口市太康县马头镇李庄村3组⟧",
    "⟦address:台北市大安区忠孝东路四段216号5楼⟧",
]
CLEAN = [
    "Buy the Mason Jar, the Ruby Red Mug or a Rose Gold Watch",
    "Will the build finish in May? Mark it as done.",
    "Flights from San Francisco to New York via Chicago 3 times a day",
    "Jenkins failed; Vitamin C Serum is out of stock",
    "It is a 5 minute drive, or 2 hours on the road",
    "Spring 2024 brought 3 New Features to Windows 11",
    "The test suite 12 passed on a 512 GB hard drive",
    "User: Reset my settings please",
    "高峰期配送可能延迟，余额将于周一退回",
    "黄金会员可享受周年庆优惠，方便的话请联系客服",
    "地铁2号线和10号线在3号口换乘，我知道5号放假",
    "客户满意度高，用户体验良好，客户方面没有意见",
    "电话任何时间都可以打，手机高清屏幕",
]


@pytest.mark.parametrize("marked", NAMES + ADDRESSES + CLEAN)
def test_rules_find_exactly_the_marked_values(remark, marked):
    assert remark(marked) == marked
