"""Images and sound, as users really hold and save them."""

import io
import os
import struct

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from PIL import Image

import symtrace
from support import originals
from support.tiny_models import LAYERS, picture, sound
from support.variants import edit, variant
from symtrace._export import images
from symtrace._export.command import export_model
from symtrace._export.recipe import Unsupported
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement
from symtrace._pretrained.audio import read_audio, recordings_in
from symtrace._pretrained.images import is_image, read_image

GREY = np.arange(240, dtype=np.uint8).reshape(12, 20)
COLOR = np.stack([GREY, GREY[::-1], GREY // 2], 2)
DEEP = GREY.astype(np.uint16) * 257


def saved(array, form, mode=None, **options):
    image = Image.fromarray(array)
    image.convert(mode or image.mode).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


GREYS = {
    "PNG of 16 bits": saved(DEEP, "PNG"),
    "PNG of 16 bits that holds 8": saved(GREY.astype(np.uint16), "PNG"),
    "PNG with alpha": saved(GREY, "PNG", "LA"),
    "PGM of 16 bits": b"P5 20 12 65535\n" + DEEP.astype(">u2").tobytes(),
    "PGM of 10 bits": b"P5 20 12 1020\n" + (GREY.astype(np.uint16) * 4).astype(">u2").tobytes(),
    "TIFF, big-endian": saved(DEEP.astype(">u2"), "TIFF"),
    "TIFF whose 0 is white": saved(65535 - DEEP, "TIFF", tiffinfo={262: 0}),
    "TIFF of int32": saved(DEEP.astype(np.int32), "TIFF"),
    "TIFF of floats to 1": saved(GREY / np.float32(255), "TIFF"),
    "TIFF of floats to 255": saved(GREY.astype(np.float32), "TIFF"),
    "PFM": saved(GREY / np.float32(255), "PPM"),
    "GIF": saved(GREY, "GIF"),
    "a bytearray": bytearray(saved(GREY, "BMP")),
    "an image of floats": Image.fromarray(GREY / np.float32(255)),
    "one channel": GREY[..., None],
    "one channel first": GREY[None],
    "int64": GREY.astype(np.int64),
    "uint16": DEEP,
}
COLORS = {
    "CMYK": saved(COLOR, "TIFF", "CMYK"),
    "floats": COLOR / 255,
    "half floats": (COLOR / 255).astype(np.float16),
    "uint16": COLOR.astype(np.uint16) * 257,
    "a tensor": torch.tensor(COLOR).permute(2, 0, 1) / 255,
}


@pytest.mark.parametrize("name", GREYS)
def test_a_grey_image(name):
    assert is_image(GREYS[name])
    assert (np.asarray(read_image(GREYS[name])) == GREY[..., None]).all()


@pytest.mark.parametrize("name", COLORS)
def test_a_colour_image(name):
    assert is_image(COLORS[name])
    assert (np.asarray(read_image(COLORS[name])) == COLOR).all()


def test_an_open_file_and_a_mask():
    assert (np.asarray(read_image(io.BytesIO(saved(COLOR, "PNG")))) == COLOR).all()
    assert (np.asarray(read_image(GREY > 99).convert("L")) == (GREY > 99) * 255).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (saved(GREY.astype(np.uint16) * 16, "PNG"), "uint16 run from 0 to 3824"),
        (saved(GREY / np.float32(60) - 2, "TIFF"), "float32 run from -2 to 1.98"),
        (GREY / 60, "run from 0 to 3.98"),
        (GREY.astype(np.int16) - 100, "run from -100"),
        (np.where(GREY > 0, 0.5, np.nan), "run from nan"),
        (np.dstack([COLOR * 0, GREY]), "in its transparency alone"),
        (np.zeros((9, 9, 9), np.uint8), "1, 3 or 4 channels"),
        (np.zeros((0, 9)), "no pixels"),
        (saved(COLOR, "PNG")[:60], "cannot read the image"),
        (b"<svg/>", "no format that Pillow knows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_image_is_refused(image, message):
    with pytest.raises(symtrace.InputError, match=message):
        read_image(image)


def save_vit(folder, channels, **settings):
    config = hf.ViTConfig(**LAYERS, image_size=16, patch_size=8, num_channels=channels)
    model = hf.ViTForImageClassification(config).eval()
    processor = hf.ViTImageProcessorPil(size={"height": 16, "width": 16}, **settings)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def test_a_model_of_one_channel(tmp_path):
    model, processor = save_vit(tmp_path / "source", 1, image_mean=[0.2], image_std=[0.3])
    export_model(str(tmp_path / "source"), str(tmp_path / "folder"))
    ours, image = symtrace.pretrained(tmp_path / "folder"), picture(40, 30).convert("L")
    wanted = model(**processor(image, return_tensors="pt")).logits.softmax(1)[0, 0].item()
    found = [each["LABEL_0"] for each in ours.classify([image, image.convert("RGB")])]
    assert found == pytest.approx([wanted] * 2, abs=1e-4)


@pytest.mark.parametrize(
    ("channels", "settings", "message"),
    [
        (5, {}, "images of 5 channels"),
        (1, {}, "fails on an image in mode L"),
        (1, {"do_convert_rgb": True}, "gives 3 channels, and the model takes 1"),
    ],
)
def test_channels_that_do_not_fit_are_refused(tmp_path, channels, settings, message):
    model, _ = save_vit(tmp_path, channels, **settings)
    with pytest.raises(Unsupported, match=message):
        images.reader(Source(str(tmp_path)), model)


@pytest.mark.parametrize("fault", [{"resample": 0}, {"black": [-1, -1, -0.99]}, {"crop": [15, 16]}])
def test_the_check_finds_a_wrong_step(tmp_path, monkeypatch, fault):
    (model, _), find = save_vit(tmp_path, 3), images._find_steps
    monkeypatch.setattr(images, "_find_steps", lambda *args: find(*args) | fault)
    with pytest.raises(Disagreement, match="how they prepare an image"):
        images.reader(Source(str(tmp_path)), model)


WAVE = sound(80_001)
PCM = (WAVE * 32768).round().astype(np.int16)
STEREO = np.stack([1.5 * WAVE, WAVE / 2], 1)
ANY_LENGTH = {"rate": 16000, "most_samples": None}


def recorded(samples, form="WAV", subtype=None, rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=form)
    return file.getvalue()


def piped_wave(riff, data, subtype=None):
    file = bytearray(recorded(STEREO, "WAV", subtype))
    struct.pack_into("<I", file, 4, riff)
    struct.pack_into("<I", file, file.index(b"data") + 4, data)
    return bytes(file)


def piped_flac():
    """The count of samples is the last 36 bits before the checksum."""
    file = bytearray(recorded(STEREO, "FLAC"))
    file[21] &= 0xF0
    file[22:42] = bytes(20)
    return bytes(file)


RECORDINGS = {
    "samples by channels": STEREO,
    "one channel first": WAVE[None],
    "a tensor": torch.tensor(WAVE),
    "int16": PCM,
    "int32": PCM.astype(np.int32) << 16,
    "int16 in int64": PCM.astype(np.int64),
    "int16 in floats": PCM.astype(np.float32),
    "floats at its scale": STEREO * 32767.5,
    "such floats in a file": recorded(WAVE * 32768, "WAV", "FLOAT"),
    "24 bits": recorded(STEREO, "WAV", "PCM_24"),
    "AIFF": recorded(STEREO, "AIFF"),
    "WAV of no length": piped_wave(0, 0),
    "WAV of its header's length": piped_wave(36, 0),
    "WAV of floats and no length": piped_wave(0, 0, "FLOAT"),
    "WAV of its first block's length": piped_wave(36 + 4096, 4096),
    "WAV with a long note": recorded(WAVE) + b"note" + struct.pack("<I", 9000) + b"a" * 9000,
    "WAV with a long tag": recorded(WAVE) + b"ID3" + b"a" * 9000,
    "WAV from ffmpeg": piped_wave(2**32 - 1, 2**32 - 1),
    "WAV from sox": piped_wave(0x7FFFF024, 0x7FFFF000),
    "FLAC of no length": piped_flac(),
    "a pipeline's dict": {"raw": WAVE, "sampling_rate": 16000},
    "a dict of channels by samples": {"array": STEREO.T, "sampling_rate": 16000},
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording(name):
    [source], is_one = recordings_in(RECORDINGS[name])
    heard = read_audio(source, {"rate": 16000, "most_samples": WAVE.size})
    assert is_one and heard.dtype == np.float32
    np.testing.assert_allclose(heard, WAVE, atol=1e-4)
    with pytest.raises(symtrace.InputError, match=r"s of audio, expected at most 0\.5 s"):
        read_audio(source, {"rate": 16000, "most_samples": 8000})


def test_audio_of_any_rate():
    wave = sound(44100, 44100)
    for source in recorded(wave, "FLAC", rate=44100), {"array": wave, "sampling_rate": 44100}:
        heard = read_audio(source, ANY_LENGTH)
        np.testing.assert_allclose(heard[100:-100], sound(16000)[100:-100], atol=1e-3)


def test_a_file_of_many_blocks_is_resampled_as_one():
    stereo = np.stack([sound(200_001, 44100), -sound(200_001, 44100) / 3], 1) * 32768
    from_file = read_audio(recorded(stereo, "WAV", "FLOAT", 44100), ANY_LENGTH)
    whole = read_audio({"array": stereo, "sampling_rate": 44100}, ANY_LENGTH)
    np.testing.assert_array_equal(from_file, whole)


@pytest.mark.parametrize("form", ["OGG", "MP3"])
def test_lossy_audio(form):
    heard = read_audio(io.BytesIO(recorded(WAVE, form)), ANY_LENGTH)
    assert np.abs(heard - WAVE).mean() < 0.02


def test_audio_from_a_pipe():
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(recorded(WAVE[:900]))
    with open(reading):
        heard = read_audio(f"/dev/fd/{reading}", ANY_LENGTH)
    np.testing.assert_allclose(heard, WAVE[:900], atol=1e-4)


def test_the_scale_of_quiet_loud_and_unsigned_samples():
    quiet, unsigned = (PCM // 1000).astype(np.float32), (PCM // 256 + 128).astype(np.uint8)
    assert (read_audio(quiet, ANY_LENGTH) == quiet / 32768).all()
    assert (read_audio(WAVE * 4, ANY_LENGTH) == WAVE * 4).all()
    assert (read_audio(WAVE * 99, ANY_LENGTH | {"normalizes": True}) == WAVE * 99).all()
    np.testing.assert_allclose(read_audio(unsigned, ANY_LENGTH), WAVE, atol=1 / 128)


def test_the_rows_of_an_array():
    assert len(recordings_in(np.zeros((20, 900)))[0]) == 20
    assert len(recordings_in([STEREO.T, STEREO])[0]) == 2
    with pytest.raises(symtrace.InputError, match="may be 2 channels or 2 recordings"):
        recordings_in(STEREO.T)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (WAVE * 99, "scale is not clear"),
        (WAVE * 2**23, "scale is not clear"),
        (recorded(WAVE * np.nan, "WAV", "FLOAT"), "not finite"),
        (WAVE[:0], "no samples"),
        (recorded(WAVE[:0]), "no samples"),
        (recorded(WAVE[:0]) + b"LIST\4\0\0\0INFO", "no samples"),
        (recorded(WAVE, "OGG") + recorded(WAVE, "OGG"), "OGG holds more than its header"),
        (recorded(WAVE, "MP3") * 2, "MP3 holds more than its header"),
        (recorded(WAVE, "MP3").replace(b"Xing", bytes(4)), "MP3 holds more than its header"),
        (WAVE > 0, "got bool"),
        ({"array": WAVE, "sampling_rate": 16}, "expected hertz"),
        (b"no sound at all", "Format not recognised"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_recording_is_refused(source, message):
    with pytest.raises(symtrace.InputError, match=message):
        read_audio(source, ANY_LENGTH)


@pytest.mark.parametrize("name", ["whisper", "wav2vec2"])
def test_a_stereo_array_is_one_recording(tiny, name):
    model = symtrace.pretrained(tiny(name)[1])
    assert model.generate(np.stack([WAVE[:9000]] * 2, 1)) == model.generate(WAVE[:9000])


@pytest.fixture
def punctuated(tiny, tmp_path):
    """A CTC model whose tokenizer has punctuation, and cleans up the spaces before it."""
    source, folder = tiny("wav2vec2")
    made = variant((source, folder), tmp_path / "first", "tokenizer_config.json")
    marks = {"E": ".", "T": ",", "A": "?"}
    edit(made.source / "vocab.json", lambda ids: ids.update({marks[k]: ids.pop(k) for k in marks}))
    settings = {"clean_up_tokenization_spaces": True, "do_lower_case": True}
    return variant(made[:2], tmp_path, "tokenizer_config.json", **settings)


def test_ctc_cleans_up_spaces(punctuated):
    punctuated.check()
    assert punctuated.open().detokenize([8, 4, 5, 4, 8]) == "o. o"
    originals.assert_letters(punctuated.open(), punctuated.source, [WAVE[:30000]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"cleans_up_spaces": False}, "how they spell"),
        ({"lowers": False}, "how they spell"),
        ({"audio": {"rate": 16000, "most_samples": 8000}}, "s of audio"),
    ],
)
def test_the_check_finds_a_wrong_ctc_setting(punctuated, fault, message):
    edit(punctuated.folder / "symtrace.json", lambda description: description.update(fault))
    with pytest.raises(symtrace.Error, match=message):
        punctuated.check()


def test_the_check_finds_other_ctc_weights(punctuated):
    model = hf.AutoModelForCTC.from_pretrained(punctuated.source)
    model.lm_head.bias.data[3] += 0.1
    model.save_pretrained(punctuated.source)
    with pytest.raises(Disagreement, match="error"):
        punctuated.check()


def test_the_check_finds_another_spectrogram(tiny, tmp_path):
    made = variant(tiny("whisper"), tmp_path, "preprocessor_config.json", n_fft=320)
    edit(made.folder / "symtrace.json", lambda about: about["audio"].update(fft_samples=400))
    with pytest.raises(Disagreement):
        made.check()


def test_an_array_of_fourteen_bits_is_refused():
    with pytest.raises(symtrace.InputError, match="not clear what is black and white"):
        read_image(np.arange(1 << 14, dtype=np.uint16).reshape(128, 128))
