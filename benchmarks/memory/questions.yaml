# Written and labelled by a language model, before any run. Each entry is what a user once said,
# and a later message that needs it, in other words.
en:
  I am vegetarian.: Suggest a main course for tonight's dinner.
  I prefer aisle seats on planes.: Where should you put me on the flight?
  My dog is called Biscuit.: What is the name of our pet?
  Always keep your answers short.: How long should a reply be?
  I work night shifts at a hospital.: What hours does the job take?
  I am allergic to peanuts.: Which foods are dangerous for me?
  My favourite colour is green.: Pick a shade for the new curtains.
  Never phone me before noon.: When is a good time to call?
  I pay by bank transfer.: How should this bill be settled?
  I use metric units.: Miles or kilometres?
  My daughter is seven years old.: How old is the kid?
  I drive an electric car.: Does the vehicle need petrol?
  I wear size 43 shoes.: Order me a pair of trainers that fit.
  I take my coffee black.: Milk or sugar in the espresso?
  I am training for a marathon.: Which sport keeps me busy these days?
  My laptop runs Linux.: Which operating system should the installer be for?
  I live on the fifth floor with no lift.: Will the movers have to climb stairs?
  I do not drink alcohol.: Shall we add a bottle of wine?
  My budget for hotels is 120 a night.: How much can accommodation cost?
  I am learning to play the cello.: Which musical instrument is in the house?
  I use a wheelchair.: Does the venue have to be accessible?
  My native language is Portuguese.: What should this be translated into?
  I get seasick easily.: Is a ferry a good idea?
  I love science fiction novels.: Recommend a book.
  My wedding anniversary is in June.: When did the two of us get married?
  I sleep badly in noisy rooms.: Is a bedroom above the bar acceptable?
  I want parcels left with the neighbour.: What should the courier do if nobody is home?
  I am colour-blind.: Can red and green be used in this chart?
  My team meets every Tuesday morning.: When is the weekly stand-up?
  I invest in index funds.: What is in the savings portfolio?
  I cannot swim.: Shall we book the snorkelling trip?
  I listen to jazz while working.: Put on some background music.
  I hate horror films.: Which movies should be left off the list?
  My mother has diabetes.: Does anyone in the family have a medical condition?
  I commute by bicycle.: How do you think I get to the office?
  I grow tomatoes on the balcony.: Any gardening tips for me?
  I write my code in Rust.: Which programming language should the sample use?
  I want invoices as PDF files.: In which format should the bill be sent?
  I am afraid of heights.: Shall we go up the observation tower?
  My skin is sensitive to perfume.: Which lotion or soap is safe?
  I am left-handed.: Which kind of scissors should be bought?
  I go to church on Sundays.: Is there anything religious in the calendar?
  I support Arsenal.: Which football club's tickets should be bought?
  I take my holidays in September.: When is the next vacation likely?
  My flat is heated by gas.: What keeps the apartment warm in winter?
  I gave up smoking last year.: Does the room need to allow cigarettes?
  I studied chemistry at university.: What was the degree in?
  I do not want marketing emails.: Sign me up for the newsletter?
  I collect old postage stamps.: What present would suit the hobby?
  I wake up at five every day.: What time should the alarm ring?
zh:
  我吃素。: 今晚的主菜点什么好？
  我坐飞机喜欢靠过道。: 航班选哪个位置？
  我的狗叫豆豆。: 家里宠物的名字是什么？
  以后回答请尽量简短。: 回复要写多长？
  我在医院上夜班。: 工作时间是怎么安排的？
  我对花生过敏。: 哪些食物不能碰？
  我最喜欢绿色。: 新窗帘挑什么色调？
  中午之前别给我打电话。: 什么时候联系比较方便？
  我习惯用银行转账付款。: 这笔账单怎么结？
  我只用公制单位。: 用英里还是千米？
  我女儿今年七岁。: 孩子多大了？
  我开的是电动汽车。: 座驾需要加油吗？
  我穿四十三码的鞋。: 帮忙订一双合脚的运动靴。
  我喝咖啡什么都不加。: 这杯美式要放奶和糖吗？
  我正在备战马拉松。: 最近在做什么运动？
  我的笔记本装的是Linux。: 安装包要选哪个操作系统？
  我住五楼，没有电梯。: 搬家工人需要爬台阶吗？
  我滴酒不沾。: 要不要来一瓶干红？
  我订酒店的预算是每晚五百元。: 住宿最多能花多少钱？
  我在学大提琴。: 家里有什么乐器？
  我平时坐轮椅。: 场地需要无障碍设施吗？
  我的母语是粤语。: 配音该用哪种方言？
  我很容易晕船。: 搭轮渡过海合适吗？
  我爱看科幻小说。: 推荐一本书吧。
  我的结婚纪念日在六月。: 当年婚礼是什么时候办的？
  房间太吵我就睡不着。: 卧室在酒吧楼上可以接受吗？
  我的快递请放在邻居家。: 没人签收时包裹怎么办？
  我是色盲。: 这张图表能用红绿区分吗？
  我们团队每周二上午开会。: 例会安排在哪天？
  我买的是指数基金。: 积蓄都投资了什么？
  我不会游泳。: 要不要报名浮潜？
  我干活的时候听爵士乐。: 放点背景歌曲吧。
  我讨厌恐怖片。: 哪类电影不要推荐？
  我妈妈有糖尿病。: 家人的健康状况怎么样？
  我骑自行车上下班。: 通勤用什么交通工具？
  我在阳台上种西红柿。: 有什么园艺建议？
  我写代码用Rust。: 示例该选哪种编程语言？
  我的发票要PDF版。: 账单用什么文件格式发送？
  我有恐高症。: 要不要登上观光塔顶？
  我的皮肤受不了香精。: 该选哪种乳液和肥皂？
  我是左撇子。: 剪刀要买适合哪只手的？
  我每个星期天去教堂。: 日程里有宗教活动吗？
  我是阿森纳的球迷。: 该买哪支足球队的门票？
  我一般九月休年假。: 下次度假大概是什么时候？
  我家用天然气取暖。: 冬天屋里靠什么供热？
  我去年戒烟了。: 客房需要允许抽雪茄吗？
  我大学读的是化学。: 本科学位是什么专业？
  我不想收到营销邮件。: 要订阅促销通讯吗？
  我收藏老邮票。: 送什么礼物符合个人爱好？
  我每天五点起床。: 闹钟定在什么时间？
