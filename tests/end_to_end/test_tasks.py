"""Each task that reads its input once, from a tiny model's folder to `symtrace.pretrained`."""

import pickle

import numpy as np
import pytest
import transformers as hf
from PIL import Image

import symtrace
from support import originals
from support.tiny_models import PROSE, TEXTS, picture, sound

LONG = PROSE * 9
PICTURES = [picture(70, 45), picture(33, 90), picture(70, 45), picture(20, 20)]


def test_embeddings(tiny):
    source, folder = tiny("sentences")
    model = symtrace.pretrained(folder)
    originals.assert_embeddings(model, source, [*TEXTS, LONG])
    originals.assert_embeddings(model, source, TEXTS[:2], prompt_name="query")
    assert model.encode("one").shape == (24,)
    assert model.encode([]).shape == (0, 24)
    assert (pickle.loads(pickle.dumps(model)).encode(TEXTS) == model.encode(TEXTS)).all()
    assert [each["name"] for each in model.library.manifest["entries"][0]["symbols"]] == [
        "batch",
        "seq",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.encode(["a", None]), "input 1: got a NoneType, expected a string"),
        (lambda model: model.encode(b"bytes"), "got a bytes"),
        (lambda model: model.encode(["\ud800"]), "not valid Unicode"),
        (lambda model: model.encode(["a"], batch_size=0), "batch_size: got 0"),
        (lambda model: model.encode(["a"], prompt_name="other"), "prompt_name: got 'other'"),
        (lambda model: model.generate("a"), "for embedding has no generate; it has encode"),
    ],
)
def test_a_wrong_call_is_refused(tiny, call, message):
    with pytest.raises(symtrace.Error, match=message):
        call(symtrace.pretrained(tiny("sentences")[1]))


def test_a_library_behind_a_sentence_transformer(tiny):
    from sentence_transformers import SentenceTransformer

    source, folder = tiny("sentences")
    ours, theirs = symtrace.pretrained(folder), SentenceTransformer(str(source), device="cpu")
    calls = [{}, {"prompt_name": "query", "truncate_dim": 8}]
    wanted = [theirs.encode(TEXTS[:2], **options) for options in calls]
    tokens = theirs.encode(TEXTS[0], output_value="token_embeddings")
    assert ours.attach(theirs) is theirs
    assert (theirs.encode(TEXTS[0], output_value="token_embeddings") == tokens).all()
    theirs[2].linear.weight.data.neg_()  # only the library can still give the old embeddings
    for options, rows in zip(calls, wanted, strict=True):
        assert theirs.encode(TEXTS[:2], **options) == pytest.approx(rows, abs=1e-4)
    del theirs.forward
    with pytest.raises(symtrace.Error, match="other embeddings than the library"):
        ours.attach(theirs)


def test_reranking(tiny):
    source, folder = tiny("reranker")
    originals.assert_ranks(symtrace.pretrained(folder), source, "old ferry", [*TEXTS, LONG])


def test_text_classification(tiny):
    source, folder = tiny("classifier")
    model, pipeline = symtrace.pretrained(folder), hf.pipeline("text-classification", str(source))
    originals.assert_labels(model, pipeline, [*TEXTS, ("the storm", "an hour")])
    with pytest.warns(UserWarning, match="only 64 tokens of input 1 were classified"):
        model.classify(["short", LONG])


def test_token_classification(tiny):
    source, folder = tiny("tagger")
    model = symtrace.pretrained(folder)
    originals.assert_tags(model, source, TEXTS)
    with pytest.raises(symtrace.InputError, match=r"input 0: got \d+ tokens, expected at most 64"):
        model.classify([LONG])


def test_masked_words(tiny):
    source, folder = tiny("masked")
    model = symtrace.pretrained(folder)
    originals.assert_words(model, source, ["the [MASK] left", "[MASK] played the [MASK] radio"])
    with pytest.raises(symtrace.InputError, match=r"input 0 has no \[MASK\]"):
        model.classify(["nothing is missing"])


def test_image_classification(tiny):
    source, folder = tiny("resnet")
    originals.assert_labels(symtrace.pretrained(folder), originals.image_pipeline(source), PICTURES)


def test_image_features_from_files_as_cameras_save_them(tiny, tmp_path):
    source, folder = tiny("vit")
    model, upright = symtrace.pretrained(folder), PICTURES[0]
    originals.assert_features(model, source, PICTURES)
    turned = Image.Exif()
    turned[0x0112] = 6  # the orientation
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(np.asarray(upright)[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    same = [tmp_path / "turned.png", (tmp_path / "deep.png").read_bytes(), upright.convert("RGBA")]
    assert model.encode(same) == pytest.approx(model.encode([np.asarray(upright)] * 3), abs=1e-6)
    with pytest.raises(symtrace.InputError, match=r"cannot read the image '.*symtrace\.json'"):
        model.encode([folder / "symtrace.json"])


def test_detection(tiny):
    source, folder = tiny("detr")
    model = hf.AutoModelForObjectDetection.from_pretrained(source)
    originals.assert_objects(symtrace.pretrained(folder), model, source, PICTURES, 0.01)


def test_speech_by_ctc(tiny):
    source, folder = tiny("wav2vec2")
    model = symtrace.pretrained(folder)
    originals.assert_letters(model, source, [sound(3000), sound(3000)[::-1], sound(7001)])
    with pytest.raises(symtrace.InputError, match=r"got 9, expected at least \d+ \(length"):
        model.generate(sound(9))
