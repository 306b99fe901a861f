"""Word lists for names in the Latin alphabet, in lower case and without accents."""

from maf_pii.rules.rule import word_set

# Given names that are seldom anything else.
GIVEN = word_set(
    """aaron abby abigail adam adrian aidan aiden aimee alan albert alec alex alexander alexandra
    alexis alfie alfred alice alicia alison allan allen allison alvin alyssa amanda amelia amy ana
    andrea andrew andy angela angelina angie anita ann anna anne annette annie anthony archie
    ariana arnold arthur ashley audrey ava barbara barry beatrice becky belinda bella ben benjamin
    bernard bernie beth bethany betsy betty beverly billy blake bobby bonnie brad bradley brandon
    brenda brendan brent brett brian brianna bridget britney brittany brooke bruce bryan caitlin
    caleb callum calvin cameron camila carl carla carly caroline carolyn carrie casey cassandra
    catherine cathy cecilia charlene charles charlie cheryl chloe chris christina christine
    christopher cindy claire clara clarence claudia clifford clint clyde cody colin colleen connie
    connor corey courtney craig curtis cynthia damian damien dan dana daniel daniela danielle danny
    daphne darlene darren darryl dave david debbie deborah debra denise dennis derek derrick diana
    diane dianne dominic donald donna doris dorothy doug douglas duane duncan dustin dwayne dwight
    dylan eddie edgar edith edmund edna edward edwin eileen elaine eleanor eli elijah elizabeth
    ella ellen ellie elliot elliott elsie emily emma eric erica erik erika erin ernest esther ethan
    ethel eugene eva evan evelyn felicia felix fiona frances francis fred freddie frederick gabriel
    gabriella gail gareth garrett gary gavin gemma geoff geoffrey george gerald geraldine gerard
    gilbert gillian gina gladys glenn gloria gordon graham greg gregory gwen hailey hank hannah
    harold harriet harry harvey hayley heather hector heidi helen henry herbert hilary hillary
    howard hugh ian imogen irene isaac isabel isabella isabelle isaiah isla jackie jacob jacqueline
    jake james jamie jane janet janice jared jasmine jason jeanette jeff jeffrey jen jenna jennifer
    jenny jeremiah jeremy jerome jerry jess jesse jessica jessie jill jim jimmy joan joanna joanne
    jodie joe joel joey john johnny jon jonah jonathan joseph josephine josh joshua joyce juanita
    judith judy julia julian julie juliet justin kaitlyn kara karen karl kate katherine kathleen
    kathryn kathy katie katrina katy kayla keith kelly kelsey ken kendra kenneth kenny kevin kieran
    kim kimberly kirk kirsten kristen kristin kristina kurt kyle kylie larry laura lauren laurie
    lawrence leah leo leon leonard leroy leslie lester lewis liam lillian linda lindsay lindsey
    lisa liz lloyd logan lois loretta lori lorraine louis louise lucas lucille lucy luke lydia lynn
    maddie madeline maggie malcolm mandy marc marcia marcus margaret maria marian marie marilyn
    marion marjorie marlene marsha martha martin marvin mary matt matthew maureen maurice maya
    megan meghan melanie melinda melissa melvin meredith mia michael michele michelle mickey mike
    mildred millie miranda miriam mitch mitchell molly monica nancy naomi natalie natasha nathan
    nathaniel neil nicholas nicola nicole nigel nina noah nora norma norman oliver olivia oscar
    owen paige pam pamela patricia patrick patty paul paula pauline peggy penelope pete peter phil
    philip phillip phoebe phyllis priscilla rachel ralph randall randy raymond rebecca regina
    reginald renee rhonda richard rick ricky rita robbie robert roberta rodney roger ron ronald
    ronnie rory rosie ross roy russell ruth ryan sabrina sally sam samantha samuel sandra sara
    sarah scarlett scott sean selena seth shane shannon sharon shaun shawn sheila shelly sherry
    shirley simon sonia sophia sophie spencer stacey stacy stan stanley stella stephanie stephen
    steve steven stewart stuart susan susie suzanne sylvia tammy tanya tara taylor ted teresa
    terrence terry tessa thelma theo theodore theresa thomas tiffany tim timothy tina toby todd tom
    tommy tony tracey tracy travis trevor tristan tyler tyrone valerie vanessa vera vernon veronica
    vicki vicky vince vincent vivian walter wanda warren wayne wendy wesley william willie yvonne
    zach zachary zoe
    adriana alberto alejandra alejandro alessandro alessia alfonso alvaro andres antonio armando
    arturo beatriz bianca bruno carlo carlos carmen catalina cesar chiara cristina diego dolores
    eduardo elena emilia emilio enrique ernesto esteban fabio federico felipe fernanda fernando
    francesca francesco francisco gabriela giovanni giulia giuseppe gonzalo guadalupe guilherme
    guillermo gustavo hugo ignacio ines jaime javier joana joao joaquin jorge jose juan juliana
    julio leonardo leticia lorenzo luca lucia luigi luis luisa luiz manuel marcelo marco marcos
    mariana mario marta martina mateo matheus matteo miguel natalia nicolas pablo paola paolo
    paulo pedro pietro rafael ramon raquel raul ricardo roberto rodrigo rosa ruben salvatore
    sergio silvia sofia stefano thiago tiago tomas valentina valeria vincenzo ximena
    alain amelie andre antoine aurelie baptiste benoit camille cecile celine claude didier elise
    elodie emile emilie etienne francois francoise gaston guillaume helene henri jacques julien
    juliette laurent luc manon marcel margaux mathieu mathilde maxime michel monique nathalie
    olivier philippe pierre remi rene sebastien stephane sylvie thierry yves
    anders andreas anja annika astrid birgit bjorn christoph dieter dirk elke elsa florian franz
    freja freya friedrich fritz gerhard greta gunnar gustav hanna hannes hans heike heinrich heinz
    helga helmut henrik ida ingrid jakob jens joachim johan johann johanna johannes jonas joost
    jurgen karin katharina katja kerstin klaus lars lena linnea lukas magnus manfred marieke markus
    mathias matthias mats mette mikael mikkel mikko monika moritz niels niklas nils olaf ole otto
    pekka petra pieter rasmus rolf sabine sanna sanne sebastian sigrid soren stefan sven thijs
    thorsten tobias ulrich ursula uwe werner wilhelm willem wolfgang
    agnieszka aleksander aleksandr aleksandra alexei alina anastasia anatoly andrei andrzej anton
    artem attila bogdan boris daria dmitri dmitry dragan ekaterina ewa galina goran gabor igor
    irina istvan ivan ivana jakub jana janos jelena jiri katarzyna krzysztof laszlo ludmila
    magdalena maksim malgorzata marek mateusz mikhail milos nadia natalya nikita nikola nikolai
    oksana oleg olga pavel pawel petr piotr sergei sergey stanislav svetlana tatiana tomasz vadim
    viktor vladimir wojciech yulia yuri zoltan zofia dimitris eleni giorgos kostas nikos yannis
    abdul abdullah ahmad ahmed aisha ali amina amir amira ayse bilal emre farah farid fatima fatma
    hamid hamza hasan hassan hussein ibrahim imran ismail jamal karim khalid layla leila mahmoud
    mariam maryam mehmet mohamed mohammad mohammed muhammad murat mustafa nasser noor omar rashid
    reza salma samir samira tariq yasmin youssef yusuf zainab zara zeynep avi moshe noam yael
    aarav abhishek aditi aditya ajay akash amit ananya anil anjali ankit arjun arun ashok deepa
    deepak divya ganesh gaurav harish karan karthik kavita kiran krishna lakshmi manish manoj meera
    mohan naveen neha nikhil nisha pooja pradeep prakash pranav priya priyanka rahul raj rajesh
    rakesh ramesh ravi rohan rohit sachin sandeep sanjay shreya sneha sunil sunita suresh varun
    vijay vikram vinod vivek
    akiko akira ayumi daiki haruka haruto hiroshi kaori kazuki keiko kenji makoto naoko sakura
    satoshi takashi takeshi taro yoko yuki yumi yuto jihoon jiwoo minjun seojun linh minh thanh
    tuan wei jing xiaoming mei ming
    abena adebayo amara ayodele chidi chinedu chioma emeka femi ifeoma kofi kwame ngozi olumide
    sipho thabo tunde aoife ciara declan niamh seamus sinead siobhan"""
)

# Given names that are also words or places. They count beside a surname that is not a word.
AMBIGUOUS = word_set(
    """al amber angel april art august austin autumn bill bob brooklyn carol carter chad charity
    charlotte chase chelsea chester christian chuck clay cliff cole cooper crystal daisy dale dawn
    dean destiny dick don drew earl ed eve faith florence frank gene georgia ginger glen grace
    grant guy harper hazel holly hope hudson hunter iris ivy jack jackson jade jan jay jean jordan
    joy june kent lance lee lily lincoln madison marina mark marshall mason max may melody miles
    morgan nelson nick olive parker pat pearl penny poppy ray reed rex rich riley rob robin rod
    rose ruby sandy sidney sue summer sydney troy victor victoria violet virginia wade will"""
)

# Surnames that are also words, and common ones that make an ambiguous given name certain.
SURNAMES = word_set(
    """adams allen anderson bailey baker banks barnes bell bennett berry bird bishop black brooks
    brown burns bush butler campbell carpenter carter chan chen clark cole collins cook cooper cox
    cross davies davis day diaz edwards evans field fields fisher ford foster fox frost garcia
    gardner gates gomez gonzalez gordon graham grant gray green grey gupta hall hamilton harris
    hart hayes hernandez hill holmes hood howard huang hughes hunt hunter jackson james jenkins
    johnson jones kelly khan kim king knight kumar lamb lane lee lewis li lin little liu long lopez
    love marsh marshall martin martinez mason may miller mills mitchell moon moore morgan morris
    moss muller murphy murray myers nelson nguyen page palmer park parker patel perez perry
    peterson phillips porter potter powell powers price ramirez reed reynolds rice richardson
    rivera rivers roberts robinson rodriguez rogers rose ross russell sanchez sanders sato schmidt
    scott shah sharma sharp shaw silva simmons singh smith snow stewart stone sullivan suzuki swift
    tanaka taylor thomas thompson torres turner walker wallace walsh wang ward watson weaver webb
    wells west white williams wilson wolf wong wood woods wright wu yang young zhang zhao zhou"""
)

PARTICLES = word_set("van von der den de del della di da dos das du la le bin ibn al el ter ten")

# Grammar, greetings and labels. None is part of a name or of a place.
FUNCTION_WORDS = word_set(
    """a about above after again against all also although always am an and another any anyone are
    around as at back be because been before being below best between both but by call called can
    cannot cc cell cheers come contact could date dear did dob do does done down during each either
    email even ever every everybody everyone fax few for from fwd get give go going good got had has
    have he hello her here hers hey hi him his how however i id if in instead into is it its just
    kind let like lol make many maybe me mobile more most mr mrs ms much must my name near need
    never next no nor not note nothing now of off oh ok okay on once one only or order other our
    out over per phone please pls re really regards said same say says see send sent she should
    since sincerely so some someone soon sorry ssn still subject such sure take tel tell than thank
    thanks that the their them then there these they this those though through till to today
    together tomorrow tonight too under unless until up upon us very via want was we well were what
    when where whether which while who whom whose why with within without would wow yeah yes
    yesterday yet you your yours monday tuesday wednesday thursday friday saturday sunday january
    february march july september october november december"""
)

# A run of capitalised words that holds one of these names an organisation or a place.
NOT_PEOPLE = word_set(
    """inc incorporated limited llc ltd llp plc gmbh ag sa bv co corp corporation company
    group holdings partners
    associates industries enterprises solutions services systems technologies labs software media
    consulting capital bank insurance logistics foods motors airlines airways trading foundation
    institute university college school academy hospital clinic center centre museum library
    theatre theater church cathedral hotel inn resort cafe restaurant grill bar pizza bakery salon
    store shop market mall club society association council committee agency department ministry
    office team support sales billing admin administrator system bot service orchestra band award
    prize trophy act law street st avenue ave road rd boulevard blvd drive square plaza bridge
    station airport stadium arena tower building county city island islands beach bay lake river
    valley mountain falls springs heights harbor harbour gardens memorial show towers"""
)

# Things that are sold or built, often under a person's name.
THINGS = word_set(
    """jar jars bag bags tote wallet shoes shoe boots sneakers sandals shirt tee jacket coat dress
    jeans pants hat cap scarf watch ring necklace lamp light chair table desk sofa bed shelf
    cabinet rug mirror vase mug cup glass bottle bowl plate pan pot knife kettle candle soap cream
    oil tea coffee wine beer whiskey sauce cake cookies pie salad soup set kit pack box case cover
    collection edition series classic deluxe premium pro plus mini max ultra lite small medium
    large gold silver red blue pink wrench key tool cable charger speaker phone card gift plan
    api app sdk server client cloud database cluster pipeline job build test tests report project
    model mode update release version error account user customer manager engineer director
    unknown anonymous guest none null default total number password address details information
    service available required pending active failed new old"""
)

COUNTRIES = word_set(
    """afghanistan albania algeria america andorra angola argentina armenia australia austria
    azerbaijan bahrain bangladesh belarus belgium bolivia bosnia botswana brazil britain bulgaria
    cambodia cameroon canada chile china colombia croatia cuba cyprus czech czechia denmark ecuador
    egypt england estonia ethiopia finland france germany ghana greece greenland guatemala honduras
    hungary iceland india indonesia iran iraq ireland israel italy jamaica japan kazakhstan kenya
    korea kuwait latvia lebanon libya lithuania luxembourg malaysia malta mexico moldova monaco
    mongolia morocco myanmar namibia nepal netherlands nicaragua nigeria norway oman pakistan
    panama paraguay peru philippines poland portugal qatar romania russia rwanda scotland senegal
    serbia singapore slovakia slovenia somalia spain sudan sweden switzerland syria taiwan tanzania
    thailand tunisia turkey uganda ukraine uruguay usa uzbekistan venezuela vietnam wales yemen
    zambia zimbabwe"""
)

# Software and services that a model takes for people.
TECHNOLOGY = word_set(
    """android angular ansible apache argo azure bitbucket celery chatgpt claude cloudflare
    confluence cypress datadog debian django docker dropbox elasticsearch facebook fastapi figma
    firefox flask github gitlab gmail golang google gradle grafana graphql hadoop helm heroku
    instagram ios iphone istio java javascript jenkins jest jira json jupyter kafka kibana kotlin
    kubernetes laravel linkedin linux macos maven microsoft mongo mongodb mozilla mysql netflix
    nginx node numpy okta openai pandas paypal photoshop postgres postgresql prometheus python
    pytorch rabbitmq react readme redis salesforce scala selenium sentry shopify slack splunk
    spotify sqlite stripe tensorflow terraform tiktok tomcat twilio twitter typescript ubuntu
    vercel vue webpack wechat whatsapp wikipedia wordpress yaml youtube zendesk zoom
    airflow alertmanager alpine argocd bazel bigquery caddy ceph chrome cilium
    clickhouse cloudfront consul dagster databricks deno dynamodb envoy eslint etcd fargate fastly
    firebase flink fluentd flutter gemini gunicorn haproxy hubspot jaeger karpenter keycloak
    kinesis kustomize lambda linkerd logstash loki looker mariadb memcached minio netlify
    nomad npm opensearch pagerduty playwright podman pulumi pytest qdrant quarkus rails rancher
    redshift rust safari snowflake solr sonarqube spark supabase svelte tableau tailwind temporal
    thanos traefik trello trino uvicorn varnish vault velero vite windows xcode zookeeper"""
)

# A letter or a number after one of these is not an initial or a house number.
NUMBERED = word_set(
    """vitamin type class grade section appendix exhibit option phase block gate zone figure part
    unit level size row column tier schedule form hepatitis terminal wing step objective sprint
    epic table chapter page version stage round week quarter revenue priority slide item"""
)
