# What make_general_speech.py has read aloud, by language. Written for this project, by a model.
# `held_out` sentences only measure what a run has changed, and are never replayed.
replayed:
  en:
    - He stood at the window for a while, and said nothing.
    - Would you mind, Sarah, if I borrowed the ladder?
    - The council approved the budget on Tuesday, despite protests.
    - Oh, what a mess! Who left the gate open?
    - Simmer the lentils gently, then add cumin and salt.
    - Her grandfather had been a surgeon in Edinburgh.
    - Inflation fell to 3 percent in March.
    - Yes. No, wait. Let me think about it.
    - The old captain, being weary, withdrew to his cabin.
    - Photosynthesis turns sunlight into chemical energy.
    - I'm afraid the train to Manchester has been cancelled.
    - Nevertheless, they resolved to cross the river at dawn.
    - Why on earth didn't you tell me sooner?
    - The server crashed, so we restored the database.
    - Mr. Whitfield bowed, and the ladies rose from the table.
    - It was a bitter, starless night, and the fire had gone out.
    - Brazil scored twice in the second half.
    - Honestly, I don't know. Maybe next weekend?
    - The defendant pleaded guilty to both charges.
    - A thin mist lay upon the meadows beyond the village.
    - Take two tablets daily, preferably with meals.
    - Such was the condition of the kingdom when he inherited it.
    - The bridge was completed in 1932.
    - Hush, child, she whispered. They will hear us.
    - Glaciers carved these valleys thousands of years ago.
    - Well, that's the thing, isn't it? Nobody asked.
    - The orchestra performed a symphony by Beethoven.
    - His countenance betrayed neither fear nor surprise.
    - Turn left at the pharmacy, then go straight on.
    - Our revenue doubled, but profits barely moved.
    - Owls, foxes and badgers hunt mainly at night.
    - I should never have supposed him capable of it.
    - The telescope detected water in a distant galaxy.
    - Congratulations! You must be so proud of her.
    - Whatever may be said of his manners, he was an honest man.
    - Heavy showers will spread across the north by evening.
    - She folded the letter, sighed, and put it in the drawer.
    - Is this seat taken? Thank you very much.
    - The treaty divided the empire among three brothers.
    - And so, at length, the travellers came within sight of the sea.
  de:
    - Morgen früh fahren wir mit dem Zug nach Hamburg.
    - Ich weiß nicht, ob er die Wahrheit gesagt hat.
    - Die Regierung hat ein neues Gesetz beschlossen.
    - Könnten Sie bitte das Fenster schließen?
    - Der Ort liegt am südlichen Ufer des Sees.
    - Nach dem Krieg arbeitete sie als Lehrerin.
    - Das Essen war gut, aber viel zu teuer.
    - Wir müssen diese Frage gemeinsam lösen.
    - Im Winter bleiben die meisten Geschäfte geschlossen.
    - Warum hast du mich gestern nicht angerufen?
  es:
    - Mañana vamos a visitar a mis abuelos.
    - ¿Sabes dónde está la estación de tren?
    - El gobierno anunció nuevas medidas económicas.
    - La iglesia fue construida en el siglo pasado.
    - No tengo tiempo, pero puedo ayudarte después.
    - Los niños jugaban en la orilla del río.
    - Su primera novela tuvo mucho éxito.
    - Esta especie vive en los bosques del norte.
    - ¡Qué alegría verte otra vez por aquí!
    - El equipo ganó el campeonato dos años seguidos.
  fr:
    - Nous partirons demain matin, s'il fait beau.
    - Est-ce que vous avez déjà mangé ?
    - Le président a présenté son nouveau projet.
    - Ce village se trouve au bord de la rivière.
    - Je ne comprends pas pourquoi elle est partie.
    - Il a travaillé pendant dix ans dans une banque.
    - Les enfants jouent dans le jardin derrière la maison.
    - La commission a donné un avis favorable.
    - C'est une question très difficile, mais importante.
    - Son dernier film raconte l'histoire d'une famille.
  it:
    - Domani andiamo al mare con gli amici.
    - Non so se riuscirò ad arrivare in tempo.
    - La città è famosa per le sue chiese antiche.
    - Che cosa hai mangiato ieri sera?
    - Dopo la guerra si trasferì a Milano.
    - Il governo ha approvato una nuova legge.
    - Questa pianta cresce soltanto in montagna.
    - La squadra ha vinto tutte le partite.
  nl:
    - Morgen gaan we met de fiets naar het strand.
    - Ik weet niet of hij vandaag nog komt.
    - De regering heeft een nieuw voorstel gedaan.
    - Hoe laat vertrekt de volgende trein?
    - Het heeft de hele nacht hard geregend.
    - Zij werkt al jaren in het ziekenhuis.
    - We moeten dit probleem samen oplossen.
    - De kinderen spelen buiten in de tuin.
  pt:
    - Amanhã vamos almoçar na casa da minha irmã.
    - Você sabe onde fica o mercado?
    - O governo anunciou um novo programa de saúde.
    - A cidade cresceu muito nos últimos anos.
    - Não tenho certeza, mas acho que ele já saiu.
  ru:
    - Завтра мы поедем в деревню к бабушке.
    - Я не знаю, когда он вернётся домой.
    - Правительство приняло новый закон.
    - Скажите, пожалуйста, где находится вокзал?
    - Этот вопрос нужно решить как можно скорее.
  pl:
    - Jutro pojedziemy pociągiem do Krakowa.
    - Nie wiem, czy zdążę na spotkanie.
    - Dzieci bawią się w ogrodzie za domem.
    - Dlaczego nic mi nie powiedziałeś?
  tr:
    - Yarın sabah erkenden yola çıkacağız.
    - Bu kitabı daha önce okudun mu?
    - Hava çok soğuk olduğu için evde kaldık.
  id:
    - Besok kami akan pergi ke pasar bersama ibu.
    - Apakah kamu sudah makan siang?
    - Pemerintah membangun sekolah baru di desa itu.
  zh:
    - 明天我们一起去公园散步。
    - 你知道火车站在哪里吗？
    - 这个问题比较复杂，需要时间。
  ja:
    - あしたは、ともだちとえいがをみにいきます。
    - すみません、えきはどこですか。
  ko:
    - 내일 아침에 학교에서 만나요.
    - 오늘은 날씨가 정말 좋습니다.
  sv:
    - Vi åker till landet på lördag.
    - Jag vet inte vad klockan är.
  cs:
    - Zítra půjdeme spolu do divadla.
    - Nevím, kde jsem nechal klíče.
  uk:
    - Сьогодні ввечері ми підемо до театру.
    - Дякую, що ви нам допомогли.
  ar:
    - ذَهَبَ الوَلَدُ إِلَى المَدْرَسَةِ فِي الصَّبَاحِ.
    - أَيْنَ تَقَعُ مَحَطَّةُ القِطَارِ؟
  hi:
    - कल हम सब बाज़ार जाएँगे।
    - आज मौसम बहुत अच्छा है।
  vi:
    - Hôm nay trời rất đẹp, chúng ta đi chơi nhé.
  fi:
    - Huomenna menemme junalla Helsinkiin.
held_out:
  en:
    - When the storm had passed, the fishermen mended their nets.
    - Could you send me the report by Friday, please?
    - The museum holds paintings, coins and ancient maps.
    - Good heavens! Is that really the time?
    - Doctor Harris examined the wound, and shook his head.
    - Most volcanoes lie along the edges of tectonic plates.
    - I told him twice, but he wouldn't listen.
    - The minister resigned after a long and bitter dispute.
    - Beyond the orchard stood a cottage with a thatched roof.
    - First, unplug the printer. Then wait a minute.
    - How many languages does your daughter speak?
    - They had scarcely sat down when the bell rang again.
    - Exports to Japan rose sharply last autumn.
    - It is, I believe, the finest harbour on the coast.
    - Sorry, we're closed. Come back tomorrow.
    - The young queen listened patiently to their complaints.
  de:
    - Am Sonntag besuchen wir unsere Freunde in Berlin.
    - Er hat lange über diese Entscheidung nachgedacht.
    - Wie viel kostet eine Fahrkarte?
  es:
    - La biblioteca cierra a las ocho de la noche.
    - Mi hermano trabaja en una empresa pequeña.
    - ¿Por qué no vienes con nosotros?
  fr:
    - Elle habite près de la gare depuis longtemps.
    - Nous avons besoin de votre aide.
  it:
    - Mio padre legge il giornale ogni mattina.
    - Il museo si trova nel centro della città.
  pt:
    - Eles compraram uma casa perto da praia.
    - O filme começa depois do jantar.
  ru:
    - Мой брат работает в большой больнице.
    - Вчера весь день шёл дождь.
  pl:
    - Moja siostra mieszka w małym mieście.
  nl:
    - Mijn broer woont in een klein dorp.
