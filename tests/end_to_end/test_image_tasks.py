"""Images with texts, in one space and in a chat; depth and segmentation."""

import base64
import io

import numpy as np
import pytest

import symtrace
from support import originals
from support.compiled import succeed
from support.serving import NAME, client_for, refusal_of
from support.tiny_models import TEXTS, picture
from symtrace import InputError
from symtrace._export.command import export_model

PICTURES = [picture(97, 61), picture(40, 130), picture(50, 50)]


def asking(text, *images):
    parts = [{"type": "image", "image": image} for image in images]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_images_and_texts_in_one_space(tiny, name):
    source, folder = tiny(name)
    originals.assert_matches(symtrace.pretrained(folder), source, PICTURES, [TEXTS[0], "storm"])


def test_a_name_of_a_file_is_not_taken_for_a_text(tiny, tmp_path):
    folder, file = tiny("clip")[1], tmp_path / "a.png"
    model = symtrace.pretrained(folder)
    PICTURES[0].save(file)
    with pytest.raises(InputError, match="is a text, and the name of a file too"):
        model.encode(str(file))
    row = model.encode(PICTURES[0])
    mixed = model.encode(["storm", file, "radio"], normalize_embeddings=True)
    assert mixed[1] == pytest.approx(row / np.linalg.norm(row), abs=1e-6)
    assert not np.allclose(model.encode(str(file), as_text=True), row)
    assert (
        '"storm"' in succeed("symtrace", "run", folder, file, "--label=storm", "--label=x").stdout
    )
    with pytest.raises(InputError, match="labels: a model for image-text needs them"):
        model.classify(file)


@pytest.mark.parametrize("name", ["llava", "gemma3", "tiled"])
def test_a_chat_about_images(tiny, name):
    source, folder = tiny(name)
    first, second, third = PICTURES
    later = [
        {"role": "assistant", "content": [{"type": "text", "text": "storm"}]},
        asking("and?", third),
    ]
    talks = [
        [asking("what is it?", first)],
        [asking("what is it?", second)],  # the same tokens, and another image
        [asking("what is it?", first), *later],
        [asking("no image")],
        # The first part of the prompt ends within an image.
        *([asking("x" * count), later[0], asking("which?", second, first)] for count in (470, 480)),
    ]
    originals.assert_image_chats(symtrace.pretrained(folder), source, talks, 8)


def test_an_image_that_comes_again_is_found_in_the_cache(tiny):
    model = symtrace.pretrained(tiny("tiled")[1])
    PICTURES[0].save(file := io.BytesIO(), "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    first = model.generate("what?", 5, chat=True, images=PICTURES[0], details=True)
    talk = [
        {
            "role": "user",
            "content": [
                {"type": "image_url", "image_url": {"url": url}},
                asking("what?")["content"][0],
            ],
        }
    ]
    again = model.generate(talk, 5, details=True)
    assert (again.tokens, again.cached_tokens) == (first.tokens, first.prompt_tokens - 1)
    other = model.generate([asking("what?", PICTURES[0].rotate(180))], 5, details=True)
    assert other.cached_tokens < 30 < other.prompt_tokens


def test_the_server_reads_only_images_that_the_request_holds(tiny, tmp_path):
    folder, file = tiny("tiled")[1], tmp_path / "a.png"
    PICTURES[0].save(file)

    def talk(url):
        parts = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": "what?"},
        ]
        return [{"role": "user", "content": parts}]

    with client_for(folder) as client:
        url = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
        answer = client.chat.completions.create(model=NAME, messages=talk(url), max_tokens=6)
        wanted = symtrace.pretrained(folder).generate([asking("what?", file)], 6, details=True)
        assert answer.choices[0].message.content == wanted.text
        assert answer.usage.prompt_tokens == wanted.prompt_tokens
        for wrong in (str(file), f"file://{file}", "data:image/png;base64,AAAA", "data:;base64,?"):
            status, param, _ = refusal_of(client.chat.completions.create, messages=talk(wrong))
            assert (status, param) == (400, "messages[0].content[0].image_url.url")
        refused = refusal_of(client.chat.completions.create, messages=talk(url) * 17)
        assert refused[:2] == (400, "messages[16].content[0].image_url.url")


def test_images_that_do_not_fit_the_text_are_refused(tiny):
    model = symtrace.pretrained(tiny("gemma3")[1])
    for given, options, message in [
        ("<boi> what?", {}, "the text has <boi> for 1 images, but got 0"),
        ("what?", {"images": PICTURES[0]}, "for 0 images, but got 1"),
        ([asking("<image>", PICTURES[0])], {}, "stands for a part of an image"),
        ([asking("what?", "https://example.invalid/a.png")], {}, "symtrace fetches none"),
        ([asking("what?", None)], {}, "has no image"),
        ([asking("what?", b"no image")], {}, "cannot read the image"),
    ]:
        with pytest.raises(InputError, match=message):
            model.generate(given, 2, **options)
    with pytest.raises(InputError, match="this model takes no part of the type image"):
        symtrace.pretrained(tiny("llama")[1]).generate([asking("what?", PICTURES[0])], 2)


def test_depth_at_any_resolution(tiny):
    source, folder = tiny("depth")
    pictures = [*PICTURES, picture(1203, 801), picture(20, 17), picture(28, 28)]
    originals.assert_depths(symtrace.pretrained(folder), source, pictures)


def test_segmentation_at_any_resolution(tiny):
    source, folder = tiny("segmenter")
    pictures = [*PICTURES, picture(1203, 801), picture(9, 5), picture(30, 1)]
    originals.assert_segments(symtrace.pretrained(folder), source, pictures)


@pytest.mark.parametrize("name", ["gemma3", "clip", "depth", "answerer"])
def test_a_lossy_export_is_calibrated_and_checked(tiny, tmp_path, name):
    export_model(str(tiny(name)[0]), str(tmp_path), flags=["--weights=int8"])
    checked = symtrace.pretrained(tmp_path).description["checked"].values()
    assert 1e-4 < max(each["error"] for each in checked) < 0.2
