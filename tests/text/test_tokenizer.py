import json
import pickle
import shutil
import sys
from collections import Counter
from itertools import pairwise

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from knn import InputError
from knn.text import Tokenizer, tokenizer
from knn.text.words import split_whitespace
from tests.support.programs import SAMPLES

SAMPLE = SAMPLES / "tokenizer-0.2"
HUGS = "hug " * 10 + "pug " * 5 + "pun " * 12 + "bun " * 4 + "hugs " * 5
CORPUS = [
    "안녕하세요 세계 여러분 안녕히 가세요 한국어를 공부하세요",
    "Zażółć gęślą jaźń, żółty żółw źle żuje źdźbło",
    "👩‍👩‍👧 🇵🇱 🇰🇷 👍🏽👍🏽 😀😀😀 ❤️❤️",
    '#hash #hashtag ## # #version #versions #version: <unk> <unk>s "quoted" back\\slash',
    "no\xa0break\u3000wide\x85next unit\x1fseparator\x1c zero\u200bwidth",
] * 2
UNSEEN = ["안녕 żółwie 😀👍 привет", "<unk>ж ж<unk> жs", "#versions", "", " \t"]
few_letters = st.lists(st.text("abc", min_size=1, max_size=14), min_size=1, max_size=10)


def recounted_merges(words):
    """The definition: count every pair afresh before each merge."""
    tokens, words, merges = sorted(set("".join(words))), [list(word) for word in words], []
    while counts := Counter(pair for word in words for pair in pairwise(word)):
        best = min(counts, key=lambda pair: (-counts[pair], *map(tokens.index, pair)))
        for word in words:
            for place in range(len(word)):
                if tuple(word[place : place + 2]) == best:
                    word[place : place + 2] = ["".join(best)]
        tokens.append("".join(best))
        merges.append(best)
    return merges


def theirs(model):
    peer = tokenizers.Tokenizer(model)
    peer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return peer


def theirs_from(folder):
    files = str(folder / "vocab.json"), str(folder / "merges.txt")
    return theirs(tokenizers.models.BPE.from_file(*files, unk_token="<unk>"))


def train_theirs(folder, texts, size, **options):
    options = {"special_tokens": ["<unk>"], "show_progress": False} | options
    peer = theirs(tokenizers.models.BPE(unk_token="<unk>"))
    peer.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=size, **options))
    peer.model.save(str(folder))


def assert_agree(ours, peer, texts):
    for text in texts:
        encoding = peer.encode(text)
        assert (ours.tokens(text), ours.ids(text)) == (encoding.tokens, encoding.ids)


def test_hugs():
    hugs = Tokenizer.learn(HUGS, 11)
    assert hugs.merges == (("u", "g"), ("u", "n"), ("h", "ug"))
    assert " ".join(hugs.tokens("pug bug mug")) == "p ug b ug <unk> ug"
    assert hugs.ids("hug mmug") == [10, 0, 0, 8]


def test_overlapping_pairs():
    learned = Tokenizer.learn("aaabdaaabac", 8)
    assert len(learned.merges) == 3
    assert " ".join(learned.tokens("aaabdaaabac")) == "aaab d aaab a c"


@given(few_letters)
def test_updated_counts_give_the_merges_that_recounting_gives(words):
    assert list(Tokenizer.learn(words, 1000).merges) == recounted_merges(words)


@given(few_letters, st.text("abcd ", max_size=60))
def test_merges_apply_by_rank_as_in_tokenizers(words, text):
    ours = Tokenizer.learn(words, 20)
    model = tokenizers.models.BPE(dict(ours.vocab), list(ours.merges), unk_token="<unk>")
    assert_agree(
        ours, theirs(model), [text, *words, "".join([*words, text]) * tokenizer.SHORT_WORD]
    )


@pytest.mark.parametrize("size", [110, 150, 1000])
def test_tokenizers_loads_our_files(tmp_path, size):
    ours = Tokenizer.learn(CORPUS, size)
    ours.save(tmp_path)
    assert_agree(ours, theirs_from(tmp_path), CORPUS + UNSEEN)
    assert_agree(Tokenizer.load(tmp_path), theirs_from(tmp_path), CORPUS + UNSEEN)


@pytest.mark.parametrize("size", [110, 150, 1000])
def test_we_load_the_files_that_tokenizers_trains(tmp_path, size):
    # It cannot read its own merge of "#version" back.
    corpus = [text.replace("#version", "#v") for text in CORPUS]
    train_theirs(tmp_path, corpus, size, special_tokens=["<pad>", "<unk>"])
    assert_agree(Tokenizer.load(tmp_path), theirs_from(tmp_path), CORPUS + UNSEEN)


def test_ties_fall_as_in_tokenizers(tmp_path):
    train_theirs(tmp_path, CORPUS[:3], 100)
    ours, loaded = Tokenizer.learn(CORPUS[:3], 100), Tokenizer.load(tmp_path)
    assert (ours.vocab, ours.merges) == (loaded.vocab, loaded.merges)


def test_a_vocabulary_without_unk_gains_it(tmp_path):
    train_theirs(tmp_path, [HUGS], 10, special_tokens=[])
    loaded = Tokenizer.load(tmp_path)
    assert (loaded.tokens("mug"), loaded.ids("m")) == (["<unk>", "ug"], [10])


@pytest.mark.parametrize("mark", ["end_of_word_suffix", "continuing_subword_prefix"])
def test_models_that_mark_the_ends_of_words_are_refused(tmp_path, mark):
    train_theirs(tmp_path, [HUGS], 20, **{mark: "##"})
    with pytest.raises(InputError, match=r"merges\.txt:\d: .*##"):
        Tokenizer.load(tmp_path)


def test_byte_level_models_are_refused(tmp_path):
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    train_theirs(tmp_path, [HUGS], 300, initial_alphabet=alphabet)
    with pytest.raises(InputError, match="byte-level"):
        Tokenizer.load(tmp_path)


def test_whitespace_is_what_tokenizers_takes_it_to_be():
    spaces = [c for c in map(chr, range(sys.maxunicode)) if c.isspace()] + ["\u180e", "\ufeff"]
    split = tokenizers.pre_tokenizers.WhitespaceSplit().pre_tokenize_str
    for text in [f"a{space}b" for space in spaces] + ["x".join(spaces)]:
        assert split_whitespace(text) == [word for word, _ in split(text)]


def test_unk_in_the_corpus_stays_apart_from_unknown_characters():
    learned = Tokenizer.learn("<unk> <unk> <unk>s", 100)
    assert sorted(learned.vocab.values()) == list(range(len(learned.vocab)))
    assert "".join(learned.tokens("<unk>")) == "<unk>"
    assert learned.vocab["<unk>"] not in learned.ids("<unk> <unk>s")
    assert learned.tokens("жs") == ["<unk>", "s"]


def test_the_vocabulary_has_the_size_asked_for_while_pairs_last():
    assert [len(Tokenizer.learn(HUGS, size).vocab) for size in (8, 12, 99)] == [8, 12, 15]


@pytest.mark.parametrize(
    ("text", "size", "cause"),
    [(HUGS, 7, "already make 8"), (" \n", 9, "no words"), (HUGS, 9.5, "whole number")],
)
def test_what_cannot_be_learned_is_refused(text, size, cause):
    with pytest.raises(InputError, match=cause):
        Tokenizer.learn(text, size)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "«Żółw», don't $5!!"),
        ({"lowercase": True}, "«żółw», don't $5!!"),
        ({"split_punctuation": True}, "« Żółw » , don ' t $ 5 ! !"),
    ],
)
def test_options_survive_saving(tmp_path, options, expected):
    text = "«Żółw», don't $5!!"
    Tokenizer.learn(text, 99, **options).save(tmp_path / "new" / "folder")
    assert " ".join(Tokenizer.load(tmp_path / "new" / "folder").tokens(text)) == expected


def test_one_very_long_word():
    word = "ab" * 2**15
    assert Tokenizer.learn(word, 18).tokens(word + "a") == ["ab" * 2**14] * 2 + ["a"]


def test_the_cache_of_words_is_bounded(monkeypatch):
    monkeypatch.setattr(tokenizer, "CACHED_CHARACTERS", 10)
    hugs = Tokenizer.learn(HUGS, 11)
    assert "".join(hugs.tokens(HUGS)) == HUGS.replace(" ", "")
    assert sum(map(len, hugs._cache)) <= 10


def test_a_tokenizer_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(Tokenizer.learn(HUGS, 11))).tokens("hugs") == ["hug", "s"]


def test_the_stored_sample_is_still_read_and_written(tmp_path):
    assert Tokenizer.load(SAMPLE).tokens("Hugs, pun!") == ["hug", "s", "<unk>", "p", "un", "!"]
    Tokenizer.learn(HUGS + "!", 12, lowercase=True, split_punctuation=True).save(tmp_path)
    for name in ("vocab.json", "merges.txt"):
        assert (tmp_path / name).read_text() == (SAMPLE / name).read_text()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.json", '{\n"a": ', "vocab.json:2: this is not JSON"),
        pytest.param("vocab.json", "[" * 10**5, "vocab.json: expected a JSON object", id="deep"),
        ("vocab.json", "[]", "vocab.json: expected a JSON object"),
        ("vocab.json", json.dumps({"a": "1"}), "the id of 'a' is not"),
        ("vocab.json", json.dumps({"a": 1, "b": 1}), "share the id 1"),
        ("merges.txt", "", "merges.txt: the file is empty"),
        ("merges.txt", "#version: 0.3\n", "merges.txt:1: only version 0.2"),
        ("merges.txt", "#version: 0.2 options: stem\n", "merges.txt:1: there is no option 'stem'"),
        ("merges.txt", "u g\nu n 7\n", "merges.txt:2: a merge is two tokens"),
        ("merges.txt", "u g\n\nu s\n", "merges.txt:3: 'us' is not in vocab.json"),
    ],
)
def test_damaged_files_are_refused(tmp_path, name, content, message):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Tokenizer.load(tmp_path)
