import gzip
import unicodedata

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier

from knn import InputError
from knn.text import Tokenizer, classifier, jobs, lines
from knn.text.classifier import Classifier
from knn.text.labelled import read_labelled
from knn.text.lines import in_batches, read_lines
from knn.text.vectors import TfIdf, token_counts
from knn.text.words import Options
from tests.support.programs import SAMPLES

TICKETS = str(SAMPLES / "tickets.csv")
PLAIN = Options()


def sentences(count, seed):
    random = np.random.default_rng(seed)
    words = [a + b + c for a in "bdgkp" for b in "aeiou" for c in "lmnr"]
    return [" ".join(random.choice(words, random.integers(6, 20))) for _ in range(count)]


def cosines(rows):
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return units @ units.T


def their_tfidf(tokenizer, texts):
    return TfidfVectorizer(analyzer=tokenizer.tokens, sublinear_tf=True).fit(texts)


@pytest.mark.parametrize("vocab_size", [70, 1000])
def test_vectors_are_tfidf(vocab_size):
    texts, others = sentences(100, 0), [text + " ж" for text in sentences(20, 1)]
    tokenizer = Tokenizer.learn(texts, vocab_size)
    expected = their_tfidf(tokenizer, texts).transform(others).toarray()
    rows = TfIdf(token_counts(tokenizer, texts)).vectors(token_counts(tokenizer, others))
    found = sparse.csr_array((rows.data, rows.indices, rows.indptr), rows.shape).toarray()
    np.testing.assert_allclose(cosines(found), cosines(expected), atol=1e-5)


def test_labels_are_those_of_weighted_cosine_neighbours(device):
    texts, queries = sentences(200, 0), sentences(100, 1)
    labels = [text[0] for text in texts]
    tfidf = their_tfidf(Tokenizer.learn(texts, 2000), texts)
    peer = KNeighborsClassifier(classifier.NEIGHBOURS, metric="cosine", weights=lambda d: d**-2 - 1)
    expected = peer.fit(tfidf.transform(texts), labels).predict(tfidf.transform(queries))
    assert Classifier(texts, labels, PLAIN).classify(queries) == list(expected)


def test_a_tie_goes_to_the_numerically_smallest_label_and_empty_rows_do_not_vote(device, caplog):
    model = Classifier(["a", "a", "", "b", "b"], ["10", "9", "1", "20", "20"], PLAIN)
    assert model.classify(["a", "", "ж"]) == ["9", "", ""]
    assert "having no text: 1" in caplog.text


def test_sentences_with_nothing_in_common_cannot_outvote_one_that_matches(device):
    texts, labels = ["a b c d e f g h", *["z"] * 20], ["rare", *["common"] * 20]
    assert Classifier(texts, labels, PLAIN).classify(["a"]) == ["rare"]


def test_composed_and_decomposed_letters_are_the_same(device):
    texts = ["안녕", unicodedata.normalize("NFD", "감사"), "x", "x"]
    model = Classifier(texts, ["hello", "thanks", "other", "other"], PLAIN)
    assert model.classify([unicodedata.normalize("NFD", "안녕"), "감사"]) == ["hello", "thanks"]


def test_the_training_table_is_never_overwritten(tmp_path):
    table = tmp_path / "train"
    table.write_text("text,label\na,x\n")
    with pytest.raises(InputError, match="this is the input too"):
        jobs.classify_file(str(table), TICKETS, f"{tmp_path}/./train", PLAIN, label="label")
    assert table.read_text() == "text,label\na,x\n"


def test_a_table_in_place_of_lines_is_refused(device, tmp_path):
    with pytest.raises(InputError, match=r"tickets\.csv:1: this looks like a table"):
        jobs.classify_file(TICKETS, TICKETS, f"{tmp_path}/o", Options(True, True), label="category")


def test_the_default_vocabulary_grows_for_a_script_with_many_characters(device, monkeypatch):
    monkeypatch.setattr(classifier, "VOCAB_SIZE", 3)
    assert Classifier(["你好", "再见"], ["hello", "bye"], PLAIN).classify(["再见"]) == ["bye"]


def test_more_neighbours_than_sentences_are_refused():
    with pytest.raises(InputError, match="k is 3, but there are only 2"):
        Classifier(["a", "b"], ["x", "y"], PLAIN, k=3)


@pytest.mark.parametrize("repeats", [0, 5])
def test_lines_go_through_in_batches(device, tmp_path, monkeypatch, caplog, repeats):
    sizes, classify = [], Classifier.classify
    monkeypatch.setattr(jobs, "LINES_AT_ONCE", 4)
    monkeypatch.setattr(Classifier, "classify", lambda c, t: sizes.append(len(t)) or classify(c, t))
    source, out = tmp_path / "lines", tmp_path / "out"
    source.write_text("lost card\n\na refund\n" * repeats)
    jobs.classify_file(TICKETS, str(source), str(out), Options(True, True), label="category")
    assert out.read_text() == "card\n\nrefund\n" * repeats
    said = ["lines left without a label for having no known token: 5"] if repeats else []
    assert [line for line in caplog.messages if "token" in line] == said
    assert max(sizes) <= 4


def test_labels_that_look_alike_or_missing_are_refused_until_an_option_settles_it(tmp_path):
    (train := tmp_path / "train").write_text("text,label\na,card\nb,Card\nc,NA\n")
    with pytest.raises(InputError, match=r"train:4: .* has no value .*--na ''"):
        read_labelled(str(train), "label", None)
    with pytest.raises(InputError, match="--look-alikes"):
        read_labelled(str(train), "label", None, na=("",))
    _, labels = read_labelled(str(train), "label", None, na=("",), look_alikes="keep")
    assert labels == ["card", "Card", "NA"]


def test_long_lines_make_short_batches(monkeypatch):
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", 5)
    assert list(in_batches(["abc", "def", "g"], 100)) == [["abc", "def"], ["g"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_read_as_editors_save_them(tmp_path, encoding, end):
    content = ["żółw", "", "form\ffeed and\u2028separator"]
    (tmp_path / "lines").write_bytes(end.join(content).encode(encoding))
    assert list(read_lines(str(tmp_path / "lines"))) == content


def test_lines_may_be_gzipped(tmp_path):
    (tmp_path / "lines").write_bytes(gzip.compress("żółw\nb\n".encode("utf-16")))
    assert list(read_lines(str(tmp_path / "lines"))) == ["żółw", "b"]


@pytest.mark.parametrize("content", [b"text\n\0\0", b"\x89PNG\r\n", "text".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(tmp_path, content):
    (tmp_path / "lines").write_bytes(content)
    with pytest.raises(InputError, match=r"not plain text|--encoding"):
        list(read_lines(str(tmp_path / "lines")))


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("label,body\nx,my own card\n", None),
        ("notes,Text,label\nthis has many more words than the text has,my own card,x\n", None),
        ("id,body,label\n0b9e6a52-93b5-4f0e-8d0c,my own card,x\n", None),
        ("text,body,label\nanother one,my own card,x\n", "body"),
    ],
)
def test_the_text_column_is_found_or_named(tmp_path, table, text):
    (tmp_path / "train").write_text(table)
    assert read_labelled(str(tmp_path / "train"), "label", text) == (["my own card"], ["x"])


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [
        ("title,body,label\na b,c d e,x\n", None, "'body' or 'title': name it with --text"),
        ("label\nx\n", None, "no column of text"),
        ("text,label\n", None, "no rows"),
        ("text,label\n,x\n", None, "column 'text' is empty"),
        ("text,label\na,x\n", "label", "both text and label"),
        ("text,label\na,x\nb,\n", None, "train:3: column 'label' has no value"),
        ('text,label\na,"x\ny"\n', None, "train:2: the label has a line break"),
    ],
)
def test_unusable_tables_are_refused(tmp_path, table, text, message):
    (tmp_path / "train").write_text(table)
    with pytest.raises(InputError, match=message):
        read_labelled(str(tmp_path / "train"), "label", text)
