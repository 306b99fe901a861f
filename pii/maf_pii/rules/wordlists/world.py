"""More names in the Latin alphabet, in lower case and without accents.

They are less certain than those of `en.py`, so they count in prose that a model reads, and in
fields that name someone, but no rule searches for them.
"""

from maf_pii.rules.rule import word_set

MORE_GIVEN = word_set(
    """aakash aarti abbas abdallah abdel abdi abdullahi abe abebe abel abhay abhinav abimbola
    abiodun abraham achim ada adaeze adama adarsh addison adekunle adel adele adeline adeola adewale
    adil adnan adolfo adrianna adriano adrien afia agata agatha agathe agnes agostino agus agustin
    ahmet aiko aileen aino aisling aitor akane akemi akhil akihiro akos akosua akram aksel akshay
    akua alana alasdair alban alberta albrecht alden aldo aleksey aleksi alena alessandra alessio
    alexandros alexandru alexey alfredo alia alicja aline alistair alma alois alojz alok alonso
    alonzo alphonse althea amadou amal amalia amandine amedeo amin aminata amita amitabh amjad amol
    amos amparo amrita anabel anais anand ananth anastasios andras andrej andrey andris aneta anette
    angelica angelo angharad angus anh anika aniket aniko anirudh anish anju anka anke ankita ankur
    annabel annabelle annegret anneke anneli annelie anneliese annemarie anouk antje antonella
    antonia antonin antonino antti anuj anupam anurag anusha anwar aoibhinn aparna arabella araceli
    arash aravind archana arianna ariel arif arkadiusz arkady arlene arlo armand armin arnaud arnav
    arne arpad artur arvid arvind asger asha asher ashish ashwin asif aslan aslaug asma asta asuka
    athanasios atsushi atul aubrey audra augusta augustine aurelien aurelio aurore avery avinash
    aviva ayaka ayanda ayesha aylin ayman ayo ayush aziz babak babatunde bala balaji balazs balint
    baltasar barb barbora barney bartek bartlomiej bartosz bashir bastian bastien beata beate becca
    belen bence benedetta benedict benedikt bengt benito benny bente berit berk bernadette bernardo
    bernd bernhard bernice bert bertha berthold bertie bertrand bessie bettie bettina bharat bhavna
    bianka binh birger birgitta birgitte bjarne bjarni blaine blair blanca blanche blanka bodil
    bohdan bohumil bojan bojana bongani borge bozena bradford brady bram brandi branislav branko
    braxton brayden bret briana brid brigitte britt britta brock brody bryce bryson budi bukola
    burak burkhard byron caio caitlyn callie calogero camilla camilo candace candice capucine cara
    carina carlota carlton carmela carmelo carmine carole carson carsten cassidy cassie catalin
    cathal catriona cecil cecilio cedric celeste celia cem cesare chaim chandler chandra chantal
    charley chetan cheyenne chiamaka chidinma chie chihiro chika chinwe christa christel christelle
    christiane christie christophe christos christy chukwuma cian ciaran cinzia ciprian clarissa
    claudio claus clayton clemence clement clemente clifton clive clodagh colby colette colm colton
    concepcion conor conrad constance constantin consuelo cora coralie cordelia corentin corina
    corinne cormac cornelia cornelis cornelius corrado cory cosimo cosmin cristian cristiano
    cristobal csaba csilla cyril cyrille cyrus czeslaw daan dafydd dagmar dagny daisuke dalia
    dalibor dallin dalton damir damon danica daniele danilo danuta darcy darin dario darius dariush
    dariusz darko darla darnell darragh darrell darrin darshan daryl davey davi davide davina davor
    deanna debby deepika deirdre dejan delia delilah della delores delphine demetrius denis denisa
    deniz denny dermot desiree desmond detlef devendra devin dewi dexter dezso dhruv dietmar
    dietrich dilara dilip dimitrios dina dinesh diya dmitriy dmytro domenico dominik dominika
    dominique donal donatella donnie donovan dora doreen dorian dorin dorota dorottya dragana drago
    duarte duc dudley dumisani dumitru dusan eamon ebba eberhard ebo ebru eckhard edoardo edouard
    eduard edwina edyta eero effie efrain efua egil eija eiji einar eino eirik eitan eleonora
    elfriede eliana eliane elias elif elin eline elio elisa elisabeth eliza ellinor elmer eloise
    eloy elton elvira elvis elzbieta emanuel emanuele emerson emery emiko emil emiliano emine
    emmanuel emmanuelle emmett encarnacion enid eniko enrico enzo eoin erich erling ernie ernst
    errol ervin erwin erzsebet esi eskil esko esme espen esperanza esra estela estelle eszter ettore
    eugenia eugenio eunice eunji evangeline everett evgenia evgeny evie ewan eyal ezekiel ezra
    fabian fabiana fabien fabienne fabiola fabrice fabrizio facundo fahad faisal farhad farhan
    farida faruk fatih fatou fatoumata fausto fawzi fay faye federica fedor felicidad femke
    ferdinand ferenc fergus fermin fidel filip filippo finlay finley finn fionn fiorella flavia
    flavio florent florin floris floyd folake forrest francine franco frankie franklin frantisek
    franziska frauke freda freddy frederic frederik fredrick fredrik frida frieda fumiko funmi gabby
    gabe gabriele gabrielle gaby gael gaelle gaetano gamal garry garth gaspar gautam gauthier gayle
    geert geeta geir genevieve gennady georg georgina georgios gerardo gerd gerda gergely gergo
    gerrit gerry gertrud gertrude gethin geza ghada gheorghe giacomo gianluca gianna gianni gideon
    gijs gilberto giles gilles ginevra ginny gino giorgia giorgio giovanna girish gisela gita gitte
    giuliana giuliano giulio gleb glenda goncalo gopal gordana gosta gottfried govind graciela grady
    grainne grazyna gregg gregoire gregorio gretchen grete grigory grzegorz gudmundur gudrun guido
    gunhild gunilla gunter gunther gurpreet gustaf gwendolyn gyorgy gyula habib hadi hadley haeun
    hafiz hakan hakim hakon hala haley halil halima halina halldor halvor hamed hamish hana hanan
    hanh hani hanne hannelore hannu harald harlan harley haroon harpreet harrison harsha hartmut
    haruki haruna hatice hattie hawa hayden hedda hedwig heikki heiko heitor helge helgi helmuth
    hemant hendrik henk henning henrietta henryk herman hermann herve hideki hideo hien hikaru hilda
    hilde hildegard hina hinata hiro hiroki hiroko hiroyuki hisham hitoshi hjalmar holger honore
    horace horacio horst hossein hrvoje hubert huda hugues hulya humberto huong huseyin hyejin hyun
    iain ibrahima ichiro idris ikechukwu iker ilaria ildiko ilkka ilona ilse ilya ilyas iman imre
    inaki indira ineke inga inge ingeborg inger ingo ingvar inmaculada ioan ioana ioannis ionut ira
    irena irfan irma irving irwin iryna isha ishaan isidro ismael isobel itai italo ivar ivica iwona
    izabela jaakko jaap jabari jacek jacinto jaclyn jacquelyn jacquot jaden jadwiga jaiden jakup
    jamila janelle janez janie janina janine janis janne jannik janusz jari jarkko jarmila jaromir
    jaroslav jaroslaw jarrod jasmina jatin javad javed jawad jaya jayden jayne jeanne jeannette
    jeannie jeannine jed jeffery jelle jennie jeppe jermaine jeroen jerzy jesper jesus jette jihyun
    jillian jimena jimin jindrich jiro jisoo jitka jo joakim joaquim jocelyn jochen jodi jody joep
    johnathan johnnie jolanta jolene jonna jordi jorg jorgen joris jorma josef josefa josefina josep
    josiah josie josip jouko jovan jovana jozef jozsef jude judi judit juergen juha juhani juho
    jukka julieta junichi junko juris jussi justine justyna jutta jyoti kabir kacper kagiso kai
    kaisa kaito kajal kaleb kalle kalman kamal kamau kamil kamila kamran kapil kareem karel kari
    karol karolina karoline karsten kartik kasey katalin katarina katelyn katerina katharine kathie
    kathrin katrin katrine katya kavya kay kaylee kayode kazimierz kazuko kazuo kazuya keegan
    keerthi kees kehinde keira keita kellie kelvin kemal kendall kendrick kenichi kenta kerry
    khadija khaled khanh kimberley kinga kirill kirsi kirsty kishan kishore kjell kjersti klara knud
    knut koen koichi koji kojo komal konrad konstantin konstantinos kris krista kristi kristian
    kristie kristiina kristoffer kristy krisztina krystal krystyna ksenia kumiko kunal kwabena kwaku
    kwasi kyoko lacey lachlan ladislav laetitia laila lajos lalit lamar lamia lana landon lara
    larisa larissa lasse lata latifa latoya laure laurence lauri lautaro laverne lawson lea leandro
    leanne lech leena leif leigh leland lene lenka lennart lenny leona leonid leonie leonor leonora
    leopold leopoldo lerato lesley leszek levente levi lexi libby libor lidia lieke liesel liisa
    lila lilian liliana lilly lina lindiwe lionel lisbeth lizzie ljubica loic lola lonnie lora loren
    lorena lorna lothar lotte lottie louie louisa lourdes lowell luana lubomir luciana luciano lucie
    lucien lucinda lucio ludovic ludwig luisella lukasz luminita luther lutz lwazi lyle lynda
    lynette lynne lyudmila maaike maarten mabel maciej mackenzie macy madeleine madelyn madhav madhu
    madhuri mads mae maelle maeve maha mahdi mahesh maija maik mairead maisie maja majid makena
    malik malin mallory malte mamadou mandla manisha manpreet mansour manuela mara marcela marcelino
    marcella marcelle marcello marcin marcy maren margarete margarita margie margit margot
    marguerite mariah marianne maribel marija marijke mariko marisa marisol marissa marit mariusz
    marja marketa marko marla marlies marlon martijn martine marton marty marwa marwan maryann
    marzena masaki masako masao masaru masato masha massimo matej mathew matija matilda matti
    mattias mattie maude mauricio maurizio mauro mavis maximilian maximiliano maxine maxwell mayank
    mayumi mckenzie meena meg megha megumi mehdi meike melba merete merve micah michaela michal
    michiko midori mieke mihaela mihai mihaly miho mika miki miklos milagros milena milica milo
    miloslav milton mindaugas mindy minho minji minna minnie minoru miran mircea mireille mirjam
    mirjana mirko miroslav miroslaw misaki mitsuo miyuki mladen mohit mohsen moira moises mojca mona
    montserrat morag morris morten mostafa mounir moussa mpho mukesh munir murali muriel murilo
    mwangi mykola myra myron nabil nader nadezhda nadine nadir naima najib naledi nanami nandini
    naoki narendra naresh nasir nasrin natalija nate navin nawal nazanin ned neeraj nell nellie
    nemanja nenad nestor nettie neville ngoc nhung niall nicky niclas nicolae nicolo nidhi niek
    nieves niina nikki nikolaj nikolaos nitin njeri nkechi nnamdi nobuo noelia noemi noemie nolan
    nomsa nomvula noortje norbert noreen noriko nour nuno nuria oana obinna oceane octavio oddvar
    odette odile oisin olafur olav olavi oleksandr olena olle ollie olof oluwaseun omari omer ondrej
    orhan orla ornella orsolya orville osama osamu oskar osman osvaldo oswald otavio ousmane outi
    ozan ozlem paavo padma padraig paivi pallavi paloma panagiotis pankaj parisa parth pascale pasi
    pasquale patrice patricio patrizia patrycja patryk patsy patti paulette paulina pavan pavla
    pavol payal peder percy pernille perry petar petri petteri peyton philipp philippa phuong pia
    piero piet pilar pirjo piyush polina polly poonam poul prabhu pramod prasad prashant praveen
    preben predrag preeti prem preston przemyslaw putri pyotr quang quentin quinn rachael radek
    radha radhika radim radoslav radovan radu raelynn rafaela rafal raffaele raghav ragnar ragnhild
    raimo raimundo rainer rajan rajat rajeev rajiv raju ralf raluca raman rami ramiro ramona rania
    ranjit raoul raphael rasha rashida rashmi rayan razvan recep reggie regis rehan reiko reinaldo
    reiner reinhard reka rekha renata renate renato renaud reshma rhett rhoda rhys riad riccardo
    richie riikka riitta riku rima rishi risto ritu riya rizky robyn rocco rochelle rocio roderick
    rodolfo roel rogelio rogerio roisin roland rolando romain romeo ronaldo ronan rosalie rosalind
    rostislav rowan roxanne rudiger rudolf rudolph rudy rufus runar rupert ruslan russ ruta ruud ryo
    ryota ryszard saad sabah sachiko sadie saeed sagar sahil saif sakari salah saleh salim salman
    sameer sami sammy sander sandor sandrine sandro sanja sanjeev santino santosh saoirse sarita
    sascha sasha saskia satish satoko satu saul saurabh sayaka scotty sebastiao seema segun sekou
    selim selin selma seoyeon seppo serena serge serhiy serkan shadi shahid shalini shana shankar
    shari sharif shashi shauna shawna shelby sheldon shelley sheri sherman sherri sheryl shigeru
    shilpa shinji shira shirin shiva shivani shlomo shota shruti shweta shyam sian sibusiso
    siddharth siegfried sigurd sigurdur silas silje silke silvio simona simone simphiwe simran
    sindre siti siyabonga sjoerd skylar slavko slawomir slobodan smita snezana sofie solange soledad
    solomon solveig somchai sonal sonali sondra sonja sonya soraya sorcha sorin sota soyeon spyros
    srinivas staffan stanislaw stanko stavros stefania stefanie steffen steffi steinar stepan steph
    stephan stevie stig stijn stina stine stjepan subhash sudha sudhir suleyman sumit sungmin suraj
    susana susanna susannah susanne sushil suzy svein svend svenja sverre svitlana swati sybil
    sylvain sylvester szabolcs szymon tabitha tadashi tadeusz tadhg tahir taiwo takahiro takumi
    takuya tamar tamara tamas tamer tami tanja tanner tanvi tapani tapio taras tarek tarja tarun
    tasha tatenda tatiane tatjana tatsuya tatyana tebogo temitope tendai teodoro terence tereza teri
    terje terri tess tetsuya teun thaddeus thandi thandiwe thao thea themba therese thibault thibaut
    thijmen thilo thuy tiana tibor tiina tijs tilly timea timo timur tiziana tiziano tolga tomislav
    tommaso tommi tomoko toni tonya torben tord tori torill torsten toshio tove traci trang trent
    trenton tricia trina trine trinh trish troels trond trudy tshepo tuomas tushar tuula tyson uche
    uday ulf ulises ulla ulrik ulrike uma umar umberto urszula usha usman vaclav vaibhav valentin
    valery vandana vasco vasile vasilis vasily vegard veikko velma venkat venkatesh verna veronique
    vesna vibeke vicente vidar vidya viggo vikas viktoria ville vinay vinicius virgil virginie
    vishal vishnu vitaly vitor vitoria vittoria vittorio viviana vivienne vladislav vlasta vojtech
    volkan volker volodymyr vyacheslav vytautas wael wafa waldemar waleed walid wallace waltraud
    wanjiku wayan wendell weronika wiebke wieslaw wiktor wilbur wiley wilfred wilfried willa willard
    willis wilma wim winifred winnie winston witold wladyslaw wolfram woodrow wouter wyatt xavier
    yaakov yahya yann yannick yaroslav yash yasin yasmine yasser yaw yelena yemi yetunde yevgeny
    yitzhak ylva yogesh yolanda yosef yoshiko yoshio yosuke younes yousef yuji yuka yuko yuliya
    yumiko yuriy yusuke yuta yvette zac zack zahra zaid zakaria zane zanele zbigniew zdenek zdenka
    zdravko zeljko ziad zlatko zodwa zoran zsofia zsolt zsuzsanna zuri zuzana zuzanna"""
)

MORE_SURNAMES = word_set(
    """abbott acosta aguilar ahmed alexander ali alvarez andrews armstrong arnold atkinson austin
    baldwin barker barnett barrett barton bates beck becker benson bianchi blair blake bowen bowman
    boyd bradley brady brennan brewer briggs bruno bryant burke burton byrd byrne caldwell carr
    carroll carson castillo castro chambers chandler chang chapman chavez cheng choi chopra chung
    clarke clinton cobb cohen coleman colombo conway costa craig crawford cruz cummings cunningham
    curtis dalton daniels dawson dean delgado desai dixon douglas doyle dubois duncan dunn dupont
    durand elliott ellis esposito estrada farrell ferguson fernandes ferrari ferreira fischer
    fitzgerald fleming fletcher flores flynn fournier fowler francis franklin fraser freeman fuller
    gallagher garner garrett garza gibbs gibson gilbert gill goodman goodwin greene gregory griffin
    griffith griffiths guerrero guzman hale hammond hancock hardy harmon harper harrington harrison
    harvey hawkins haynes henderson herrera hicks higgins hodges hoffman hogan holloway holt hopkins
    horton horvath howell hubbard hudson hussain ingram ito iyer jacobs jain jennings jordan joshi
    jung kang kapoor kato kaur kaya keller kelley kennedy kerr klein kobayashi koch kovacs kowalski
    kramer kruger lambert lang larson lau laurent lawrence lawson leblanc lefebvre leonard leung
    levy lim lloyd logan lowe lucas lynch lyons malone mann manning marino martins matthews maxwell
    medina mehta meier mendes mendoza meyer miles molina montgomery morales moran moreau moreno
    morrison morton mueller munoz nagy nair nakamura nash navarro newman newton ng nichols nolan
    norris norton novak obama okafor oliveira oliver ortega ortiz osborne owen owens parsons
    patterson payne pearce pearson pena pereira perkins peters petit pham pierce pratt quinn rahman
    ramos rao reddy reeves reid reyes rhodes ribeiro ricci richards richter riley rios robbins
    robertson rocha rodrigues rojas romano romero rossi rowe roy ruiz russo ryan salazar santos
    saunders schneider schroeder schultz schulz schwartz shelton sherman shin simpson sims snyder
    soto sousa souza spencer stanley steele stephens stevens stokes sutton takahashi tate thornton
    todd townsend tran tucker vargas vasquez vaughn vega verma wade wagner walters walton warner
    warren watanabe watkins weber webster weiss welch wheeler wilkins wilkinson willis wolfe xu
    yadav yamada yamamoto yates yilmaz yoshida zhu"""
)
