"""Words are found in every script."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.naive_bayes import MultinomialNB

import ssl_prob as sp
from ssl_prob.errors import FitWarning
from ssl_prob.features.matrix import Features, learn_features
from ssl_prob.features.transforms import tf_idf
from ssl_prob.features.words import content_lengths, words

# What stands between words, then words about food, about sport, and about neither.
SCRIPTS = {
    "Tamil": (" ", "சோறு பால் மீன் காய்கறி", "பந்து வீரர் போட்டி அணி", "இன்று நான் மிகவும் நல்ல"),
    "Hindi": (" ", "रोटी दूध चावल सब्ज़ी", "गेंद खिलाड़ी मैच टीम", "आज मैं बहुत अच्छा"),
    "Bengali": (" ", "ভাত দুধ মাছ সবজি", "বল খেলা দল মাঠ", "আজ আমি খুব ভালো"),
    "Arabic": (" ", "خبز حليب سمك أرز", "كرة لاعب مباراة فريق", "اليوم أنا جدا جيد"),
    "Hebrew": (" ", "לחם חלב דג אורז", "כדור שחקן משחק קבוצה", "היום אני מאוד טוב"),
    "Korean": (" ", "밥 빵 국 우유를", "공 팀 골 선수가", "오늘 나는 매우 좋다"),
    "Thai": ("", "ข้าว นม ปลา ผัก", "ฟุตบอล นักกีฬา ทีม สนาม", "วันนี้ ฉัน มาก ดี"),
    "Lao": ("", "ເຂົ້າ ນົມ ປາ ຜັກ", "ບານ ກິລາ ທີມ ສະໜາມ", "ມື້ນີ້ ຂ້ອຍ ຫຼາຍ ດີ"),
    "Khmer": ("", "បាយ ទឹកដោះ ត្រី បន្លែ", "បាល់ កីឡា ក្រុម ប្រកួត", "ថ្ងៃនេះ ខ្ញុំ ណាស់ ល្អ"),
    "Burmese": ("", "ထမင်း နို့ ငါး ဟင်း", "ဘောလုံး အားကစား အသင်း ပွဲ", "ဒီနေ့ ကျွန်တော် အရမ်း ကောင်း"),
    "Chinese": ("", "米饭 牛奶 鱼 蔬菜", "足球 队员 比赛 裁判", "今天 我 非常 好"),
    "Japanese": ("", "ごはん ミルク 魚 野菜", "サッカー 選手 試合 チーム", "今日は わたし とても いい"),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_two_topics_are_told_apart(script):
    space, *topics, common = SCRIPTS[script]
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    texts = [space.join(rng.choice(f"{topics[topic]} {common}".split(), 8)) for topic in truth]
    frame = pd.DataFrame({"body": texts})
    features = learn_features(frame[:100])
    assert features.kind == "text"
    x = features(frame)
    assert MultinomialNB().fit(x[:30], truth[:30]).score(x[100:], truth[100:]) > 0.9


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("தமிழ் மொழி", ["தமிழ்", "மொழி"]),
        (unicodedata.normalize("NFD", "Été à Hội"), ["été", "à", "hội"]),
        ("می\u200cخواهم", ["میخواهم"]),
        ("كَتَبَ שָׁלוֹם", ["كتب", "שלום"]),
        ("İzmir Stra\u00adße ＡＢ", ["izmir", "strasse", "ab"]),
        ("新iPhone手机。", ["新", "iphone", "手", "机", "手机"]),
        ("น้ำดี\u200bดี", ["น้ํา", "าดี", "น้ําดี", "ดี"]),
    ],
)
def test_words(text, found):
    assert words(text) == found


def test_english_is_split_alike_beside_other_letters():
    text = "It's a_b 42, x-ray 3rd C++ -5 3.11 1-2 $7 :) type 2?"
    single = [
        "it",
        "s",
        "a_b",
        "42",
        "x",
        "ray",
        "3rd",
        "c++",
        "-5",
        "3.11",
        "1",
        "2",
        "$",
        "7",
        ":)",
        "type",
        "2",
        "?",
    ]
    assert words(text) == [*single, "type 2"]
    assert words("é " + text) == ["é", *words(text)]


def told_apart(pair, length):
    """Accuracy on texts that are alike but for one of the pair."""
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    filler = [f"word{i}" for i in range(length)] + ["the", "of", "1", "2"]
    texts = [f"{pair[truth[i]]}, {' '.join(rng.permutation(filler))}" for i in range(200)]
    x = learn_features(texts[:100])(texts)
    return MultinomialNB().fit(x[:30], truth[:30]).score(x[100:], truth[100:])


ALWAYS_KEPT = [
    ("bill", "fire"),
    ("type 1", "type 2"),
    ("vitamin C", "vitamin D"),
    ("hepatitis A", "hepatitis B"),
    ("it works", "it never works"),
    ("it does", "it doesn't"),
    ("one came", "none came"),
    ("before", "after"),
    ("C", "C++"),
    ("C#", "C++"),
    ("A+", "A-"),
    ("-5", "5"),
    ("3.11", "11.3"),
    ("👍", "👎"),
    ("🇫🇷", "🇷🇴"),
    (":)", ":("),
    ("€", "£"),
]
KEPT_IN_SHORT_TEXTS = [("he", "she"), ("I can", "I can't"), ("A", "B"), ("7", "8"), ("<", ">"), ("so?", "so!")]


@pytest.mark.parametrize("pair", ALWAYS_KEPT + KEPT_IN_SHORT_TEXTS)
def test_short_texts_that_differ_in_one_token(pair):
    assert told_apart(pair, 5) == 1


@pytest.mark.parametrize("pair", ALWAYS_KEPT)
def test_long_texts_that_differ_in_one_token(pair):
    assert told_apart(pair, 100) == 1


def test_only_long_documents_lose_their_grammar():
    text = "the bill of 2 cats "
    assert learn_features([text] * 2).names == ("2", "bill", "cats", "of", "of 2", "the")
    assert learn_features([text * 20] * 2).names == ("bill", "cats")


@pytest.mark.slow
@pytest.mark.parametrize("pair", ALWAYS_KEPT[:2])
def test_auto_tells_such_texts_apart(pair):
    rng, truth = np.random.default_rng(0), np.arange(300) % 2
    filler = ["please", "look", "at", "this", "report", "today", "urgent", "office", "note", "team", "new", "case"]
    texts = [f"{' '.join(rng.choice(filler, 5))} {pair[k]}" for k in truth]
    fit = sp.fit("auto", texts[:200], np.where(np.arange(200) < 30, truth[:200], np.nan))
    assert np.mean(fit.predict(texts[200:]) == truth[200:]) >= 0.98


def test_a_vocabulary_of_the_second_rule_is_read_by_it():
    saved = Features("text", ("11", "type"), (0, 0), True, word_rule=2)
    assert saved(["type 3.11"]).toarray().tolist() == [[1, 1]]
    assert content_lengths(["the type 3.11 é"], 2).tolist() == [2]


def test_a_vocabulary_without_a_rule_is_read_by_the_first():
    saved = Features("text", ("straße", "手机", "机"), (0, 0, 0), True)
    assert saved(["Straße 手机"]).toarray().tolist() == [[1, 0, 1]]
    assert replace(saved, word_rule=2)(["Straße 手机"]).toarray().tolist() == [[0, 1, 1]]


def test_repeated_sentences_are_documents():
    texts = [f"the parcel number w{i} came late and the box was wet" for i in range(40)]
    assert learn_features(pd.DataFrame({"body": texts * 3})).kind == "text"
    assert learn_features(pd.DataFrame({"answer": texts[:4] * 30})).kind == "frame"


def test_documents_with_no_known_word_are_pointed_out():
    with pytest.warns(FitWarning, match=r"row 1, 2, 3 of X .* nothing to go on\."):
        learn_features(["red fox", "red hen"]).for_prediction(["a fox", "", None, "the zebra"])
    frame = pd.DataFrame({"body": [f"red fox jumps high w{i}" for i in range(10)], "n": range(10)})
    with pytest.warns(FitWarning, match="row 0 of X .* but the other columns"):
        learn_features(frame).for_prediction(pd.DataFrame({"body": ["", "fox"], "n": [1, 2]}))


def test_tf_idf_is_scikit_learns():
    counts = csr_array(np.random.default_rng(0).poisson(0.7, (30, 8)) * 1.0)
    for sublinear in (True, False):
        expected = TfidfTransformer(sublinear_tf=sublinear).fit_transform(counts).toarray()
        np.testing.assert_allclose(tf_idf(counts, sublinear=sublinear).toarray(), expected)
