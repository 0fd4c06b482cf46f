import json

import pandas as pd
import pytest
import torch

from harness import Dataset
from harness.data.texts import decode_texts, encode_texts
from harness.features import example_cache
from harness.features.text import SentenceEmbedding, Tfidf
from harness.results.publishing import published_record

CPU = torch.device("cpu")
WORDS = ["good", "fine", "great", "bad", "awful", "poor"]
TEXTS = [
    f'<b>{WORDS[n % 2 * 3 + n % 3]}</b>, "{WORDS[n % 2 * 3 + n // 2 % 3]}"\nfilm' for n in range(80)
]
FRAME = pd.DataFrame({"review": TEXTS, "stars": ["yes", "no"] * 40})
TABLE = "{kind: table, path: reviews.csv, label: stars, text: review}"


@pytest.fixture
def reviews(project):
    FRAME.to_csv(project.folder / "reviews.csv", index=False)
    return project


@pytest.fixture
def encoder(tmp_path):
    """A tiny model, saved by its own library. It reads six tokens."""
    library = pytest.importorskip("sentence_transformers")
    from transformers import BertConfig, BertModel, BertTokenizerFast

    torch.manual_seed(0)
    folder, tokens = tmp_path / "bert", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    BertModel(BertConfig(vocab_size=len(tokens), initializer_range=1.0, **sizes)).save_pretrained(
        folder
    )
    (folder / "vocab.txt").write_text("\n".join(tokens))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    model = library.SentenceTransformer(str(folder), device="cpu")
    model.max_seq_length = 6
    model.save(str(tmp_path / "encoder"), create_model_card=False)
    return tmp_path / "encoder"


def test_empty_long_and_differently_saved_texts():
    texts = [None, "", "aé€", "Zu\u0308 \r\n\0x", "a" * 200_000]
    first, second = encode_texts([texts, ["b"]], 5)
    assert first.shape == (5, 5) and second.shape == (1, 5)
    assert decode_texts(first) == ["", "", "aé", "Zü x", "aaaaa"]


def test_csv_parquet_and_a_hub_folder_give_the_same_texts(tmp_path):
    import datasets

    frame = pd.concat([FRAME, pd.DataFrame({"review": [None, "long " * 40_000], "stars": "no"})])
    frame.to_csv(tmp_path / "a.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_parquet(tmp_path / "a.parquet", index=False)
    rows = datasets.Dataset.from_pandas(frame, preserve_index=False).class_encode_column("stars")
    for split in ("train", "test"):
        rows.to_parquet(tmp_path / "hub" / f"{split}.parquet")
    table = {"kind": "table", "label": "stars", "text": "review"}
    given = [
        table | dict.fromkeys(("path", "test"), tmp_path / name) for name in ("a.csv", "a.parquet")
    ]
    given.append({"kind": "huggingface", "name": tmp_path / "hub"})
    first, *others = (Dataset.model_validate(keys).load().train for keys in given)
    assert all(first.x.equal(other.x) and first.y.equal(other.y) for other in others)
    assert [len(text) for text in decode_texts(first.x[-2:])] == [0, 4096]


def test_tfidf_learns_from_the_training_texts_alone():
    train, test = encode_texts([["cat dog", "cat"], ["cat cat bird", "", "dog"]], 99)
    fitted, others = Tfidf().apply(train, test, CPU)
    assert fitted[0, 1] > fitted[0, 0] > 0, "the rarer word counts more"
    assert others.tolist() == [[1, 0], [0, 0], [0, 1]]


def test_a_witness_shows_its_texts_escaped(reviews):
    assert (
        reviews.run("{kind: knn_vote, k: 9}", dataset=TABLE, features="[{kind: tfidf}]").exit_code
        == 0
    )
    assert reviews.rows(budget=2)[0]["certified"] > 0.9
    assert "&lt;/b&gt;," in (pages := reviews.row_pages()) and "</b>," not in pages
    exhibit = reviews.results().records[0].summary.exhibits[0]
    for _, label, _, text in exhibit.table.rows:
        assert (label == "yes") == any(word in text for word in WORDS[:3])
    assert "film" not in published_record(reviews.results().records[0]).model_dump_json()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dataset": TABLE}, "is text. Make tfidf or sentence_embedding"),
        ({"features": "[{kind: tfidf}]"}, "on a data set of text"),
        ({"dataset": TABLE.replace("text: review", "text: revue")}, "no column 'revue'"),
        (
            {
                "dataset": TABLE,
                "features": "[{kind: tfidf}]",
                "threat_model": "{kind: poisoning, budgets: [1]}",
            },
            "learns from the training texts",
        ),
    ],
)
def test_text_and_its_steps_must_match(reviews, keys, message):
    result = reviews.run(**keys)
    assert result.exit_code == 2 and message in result.stderr


def test_embeddings_are_the_library_s_and_resume(encoder, monkeypatch):
    from sentence_transformers import SentenceTransformer

    texts = ["good", "", "bad film", "good " * 4 + "bad", "good " * 4 + "poor", "awful"]
    expected = SentenceTransformer(str(encoder), device="cpu").encode(texts, convert_to_tensor=True)
    train, test = encode_texts([texts[:4], texts[4:]], 99)
    step, encode, calls = SentenceEmbedding(model=encoder), SentenceTransformer.encode, []

    def interrupted(model, given, **options):
        calls.append(given)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return encode(model, given, **options)

    monkeypatch.setattr(example_cache, "CHUNK", 2)
    monkeypatch.setattr(SentenceTransformer, "encode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step.apply(train, test, CPU)
    features = torch.cat(step.apply(train, test, CPU))
    assert features.allclose(expected, atol=1e-5) and calls[2:] == [texts[2:4], texts[4:]]
    assert features[3].allclose(features[4], atol=1e-5) and not features[0].allclose(features[2])

    before, pooling = step.identity(), encoder / "1_Pooling" / "config.json"
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | {"include_prompt": False}))
    assert step.identity() != before
