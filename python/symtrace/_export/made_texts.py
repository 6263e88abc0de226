"""Texts to calibrate on, of many kinds. None of them is in a check."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

TEXTS = [
    "In the early years of the nineteenth century, most goods still travelled by river. Canals "
    "lowered the cost of coal, and the towns along them grew faster than their councils could "
    "build schools, sewers or hospitals.",
    "def merge(left, right):\n    result = []\n    while left and right:\n        "
    "result.append(left.pop(0) if left[0] <= right[0] else right.pop(0))\n    return result + "
    "left + right\n",
    '"You never told me that he had a sister," she said, and put down her cup. Daniel looked '
    "out of the window for a long time. It had begun to snow, and he didn't know what to answer.",
    "To install the package, open a terminal and run the following command. If you see an error "
    "about permissions, check that the directory exists and that your user can write to it.",
    "Cells use oxygen to break down glucose, which releases energy that is stored as ATP. The "
    "process takes place mainly in the mitochondria, and produces carbon dioxide and water.",
    "Let x and y be positive integers with 3x + 5y = 47. Then y = 1, 4 or 7, so there are three "
    "solutions, and the largest value of xy is 36. Note that f(x) = x^2 - 4x + 3 has roots 1 and "
    "3.",
    "WASHINGTON - The central bank left interest rates unchanged on Wednesday, saying that "
    "inflation had slowed to 3.1% but remained above its target. Shares rose after the "
    "announcement.",
    "I bought this for my mother and honestly it's the worst purchase I've made all year. The "
    "battery died after 2 days, customer service was rude, and they STILL haven't sent a refund!!",
    "A class is a template from which objects are created. Each instance has its own attributes, "
    "while the methods are shared; a subclass may override any of them, or call the parent's "
    "version.",
    "Die Stadt liegt am linken Ufer des Flusses und hat etwa 48.000 Einwohner. Im Sommer kommen "
    "viele Gäste, um die alte Burg und den Markt zu besuchen.",
    "Preheat the oven to 180°C. Beat the butter with 150 g of sugar, add two eggs, and fold in "
    "the flour. Bake for 25-30 minutes, or until a skewer comes out clean.",
    "The patient, a 64-year-old woman with type 2 diabetes, was admitted with chest pain and "
    "shortness of breath. Her blood pressure was 150/95 mmHg, and an ECG showed no acute changes.",
    "What a wonderful film! The acting is superb, the music is beautiful, and I loved every "
    "minute of it. Highly recommended, especially if you enjoyed the book.",
    "The tenant shall not assign this agreement without the prior written consent of the "
    "landlord. Any notice under Section 4(b) must be delivered within thirty (30) days.",
    "Le gouvernement a annoncé mardi qu'il ne modifierait pas la loi avant les élections. Selon "
    "plusieurs députés, cette décision risque de coûter très cher aux familles.",
    "We propose a simple method for estimating the effect of a treatment from observational data. "
    "Experiments on four benchmarks show that it reduces the error by 12% (p < 0.01) over prior "
    "work.",
    "how long does it take to get a passport renewed",
    "Maria Santos scored twice in the second half as Lisbon beat Manchester 3-1 on Saturday, "
    "their first away win since October 2019. The coach, Peter Okafor, praised his young defence.",
    "El viaje duró más de seis horas, pero valió la pena. Cuando llegamos al pueblo, los niños ya "
    "estaban dormidos y no había nadie en la calle.",
    "Hi Tom,\n\nThanks for your email. Could we move Thursday's meeting to 10:30? I've attached "
    "the Q3 budget, so let me know if anything looks wrong.\n\nBest regards,\nAisha",
    "SELECT name, COUNT(*) AS total FROM orders JOIN users ON users.id = orders.user_id WHERE "
    "status = 'paid' GROUP BY name ORDER BY total DESC LIMIT 10;",
    "我们明天早上八点在学校门口见面。如果下雨比赛就改到下个星期六。这个问题很重要。请大家认真考虑。",
    "A man in a red jacket is riding a bicycle past two dogs on the beach.",
    "Whether we act freely is one of the oldest questions in philosophy. If every event has a "
    "cause, it seems that nobody could have done otherwise; yet we go on praising and blaming "
    "each other.",
    "Мы долго не могли найти дорогу, потому что карта была старой. Вечером стало холодно, и "
    "пришлось вернуться в город.",
    "## Getting started\n\n1. Create an account at https://example.com/signup.\n2. Choose "
    "**Settings** > **API keys**.\n3. Copy the key into `config.yaml`.\n\n- Free: 100 "
    "requests/day\n- Pro: $20/month",
    "Mount Kenya is the second highest peak in Africa, after Kilimanjaro. Its forests are home to "
    "elephants and buffalo, and its glaciers, which feed several rivers, have been shrinking for "
    "decades.",
    "lol no way, that's exactly what happened to me last week 😂 did u ever figure out why it "
    "keeps crashing? i tried restarting but nothing works",
    "Who was the first person to walk on the Moon, and in what year? Why is the sky blue? Where "
    "can I find cheap flights to New York?",
    '{"id": 1042, "name": "Blue cotton shirt", "price": 24.99, "tags": ["men", '
    '"summer"], "in_stock": true, "updated": "2021-06-14T09:12:00Z"}',
    "Regular exercise helps you sleep better and lowers the risk of heart disease. You don't need "
    "a gym: a brisk walk of half an hour, five times a week, is enough for most adults.",
    "for (int i = 0; i < n; ++i) {\n  if (values[i] == nullptr) {\n    throw "
    'std::runtime_error("missing value");\n  }\n  total += values[i]->size();  // in bytes\n}\n',
]
REQUESTS = [
    "Explain how vaccines work, in simple terms.",
    "Write a Python function that counts the words in a file, and explain it.",
    "Tell me a short story about a child who finds a map.",
    "A train covers 180 km in 2.5 hours. How far does it go in 4 hours? Show your steps.",
    "What were the main causes of the First World War?",
    "Write a polite email to ask my manager for two days off.",
    "What is the difference between a process and a thread?",
    "I have trouble sleeping. What can I do?",
    "Translate into French and Spanish: We are looking for a quiet hotel near the station.",
    "Compare renting a home with buying one, as a list of pros and cons.",
    "Plan a weekend in Rome for a family with two children.",
    "Describe how a database index works, and when it does not help.",
]


def endless(tokenizer: Any, vocabulary: int) -> Iterator[str]:
    """The texts, and then mixtures of them. Some words are drawn from all the model's tokens, so
    that the languages and subjects which are missing here count too."""
    yield from TEXTS
    generator = random.Random(0)
    for _ in itertools.count():
        texts = generator.sample(TEXTS + REQUESTS, generator.choice([1, 1, 2, 3, 5]))
        words, share = " ".join(texts).split(" "), generator.choice([0.1, 0.3, 0.6])
        for at in range(len(words)):
            if generator.random() < share:
                token = generator.randrange(min(vocabulary, len(tokenizer)))
                words[at] = tokenizer.decode([token], skip_special_tokens=True).strip(" #")
        yield " ".join(words)
