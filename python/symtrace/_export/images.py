"""Works out what an image processor does, as steps that the engine can take."""

import io
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image
from transformers.image_utils import load_image

from symtrace import _native
from symtrace._export.recipe import BATCHES, Program, Reader, Unsupported, floats
from symtrace._export.source import Source
from symtrace._export.verdict import Disagreement
from symtrace._pretrained.images import rgb_of

_MODES = {1: "L", 3: "RGB"}  # by the count of channels


def tiles(image: Any, steps: dict[str, Any]) -> Any:
    """Gives f32[tiles, channels, height, width], as the engine prepares them."""
    planes = np.stack(_native.prepare_image(json.dumps(steps), rgb_of(image)).values())
    return planes.reshape(-1, len(steps["black"]), *planes.shape[1:])


def pixels(image: Any, steps: dict[str, Any]) -> Any:
    """For steps that make one tile."""
    return tiles(image, steps)[0]


def picture(width: int, height: int) -> Image.Image:
    """Patches of colour with some grain, so that a shift of one pixel shows."""
    generator = np.random.default_rng(width)
    patches = Image.fromarray(generator.integers(30, 226, (6, 7, 3), np.uint8))
    smooth = np.asarray(patches.resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray((smooth + generator.integers(-25, 26, smooth.shape)).astype(np.uint8))


def _timm_geometry(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    crop = list(settings["input_size"][1:])
    larger = [int(side / settings["crop_pct"]) for side in crop]
    steps = {"crop": crop, "resample": int(Image.Resampling[settings["interpolation"].upper()])}
    yield steps | {"shortest": larger[0]}
    yield steps | {"size": larger}


def _geometries(processor: Any) -> Iterator[dict[str, Any]]:
    """The ways in which processors are known to read their settings."""
    if hasattr(processor, "data_config"):
        yield from _timm_geometry(processor.data_config)
        return
    size, crop = (
        dict(getattr(processor, "size", None) or {}),
        dict(getattr(processor, "crop_size", None) or {}),
    )
    steps: dict[str, Any] = {"resample": int(processor.resample)}
    if getattr(processor, "do_center_crop", False) and "height" in crop:
        steps["crop"] = [crop["height"], crop["width"]]
    if hasattr(processor, "pad_to_square") and processor.do_pad:
        steps["square_fill"] = [int(255 * mean) for mean in processor.image_mean]
    multiple = getattr(processor, "ensure_multiple_of", None)
    if not processor.do_resize:
        yield steps
    elif (tile := getattr(processor, "max_image_size", None)) and size.get("longest_edge"):
        cutting = {"longest": size["longest_edge"], "splits": bool(processor.do_image_splitting)}
        yield steps | {"size": [tile["longest_edge"]] * 2, "tiles": cutting}
    elif not size and getattr(processor, "size_divisor", None):
        yield steps | {"multiple": processor.size_divisor}
    elif "height" in size and multiple and (multiple > 1 or processor.keep_aspect_ratio):
        rounding = {"multiple": multiple, "keeps_ratio": bool(processor.keep_aspect_ratio)}
        yield steps | {"size": [size["height"], size["width"]]} | rounding
    elif "height" in size:
        yield steps | {"size": [size["height"], size["width"]]}
    elif side := size.get("shortest_edge"):
        longest = {"longest": size["longest_edge"]} if size.get("longest_edge") else {}
        yield steps | {"shortest": side} | longest
        yield steps | {"size": [side, side]}
        share = getattr(processor, "crop_pct", None) or 224 / 256
        yield {"crop": [side, side]} | steps | {"shortest": int(side / share)}


def _colors(prepare: Any, mode: str) -> dict[str, Any]:
    """The affine map of each pixel, read from what becomes of plain images."""

    def middle(color: Any) -> Any:
        result = prepare(Image.new(mode, (64, 64), color))["pixel_values"][0].double()
        return result[:, result.shape[1] // 2, result.shape[2] // 2]

    black = middle(0)
    primaries = torch.stack(
        list(map(middle, ["white"] if mode == "L" else ["red", "lime", "blue"]))
    )
    if len(black) != len(primaries):
        raise Unsupported(
            f"its preprocessor gives {len(black)} channels, and the model takes {len(primaries)}"
        )
    return {"black": black.tolist(), "colors": ((primaries - black) / 255).tolist()}


def _agree(ours: Any, theirs: Any, steps: dict[str, Any]) -> bool:
    half_a_level = np.abs(steps["colors"]).max() / 2
    return bool(ours.shape == theirs.shape and np.abs(ours - theirs).max() < half_a_level)


def _find_steps(processor: Any, prepare: Any, mode: str) -> dict[str, Any]:
    probes = [
        picture(*size) for size in [(333, 250), (201, 467), (97, 97), (1290, 403), (302, 300)]
    ]
    wanted = [prepare(probe)["pixel_values"].numpy() for probe in probes]
    colors = _colors(prepare, mode)
    for geometry in _geometries(processor):
        if geometry["resample"] > Image.Resampling.HAMMING:
            name = Image.Resampling(geometry["resample"]).name
            raise Unsupported(f"its preprocessor resizes by {name}, which is not supported")
        # An older Pillow always resizes the width first.
        for width_first, rounds in itertools.product((False, True), repeat=2):
            steps = geometry | colors | {"rounds_crop": rounds, "width_first": width_first}
            if all(
                _agree(tiles(probe, steps), theirs, steps)
                for probe, theirs in zip(probes, wanted, strict=True)
            ):
                return steps
    raise Unsupported(
        f"its {type(processor).__name__} does more than resize, crop and normalise an image"
    )


def _check_steps(steps: dict[str, Any], prepare: Any) -> None:
    """On files that the steps were not fitted to. A model's result could hide a small shift."""
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for size, mode in [
        ((413, 271), "RGB"),
        ((123, 350), "P"),
        ((45, 38), "L"),
        ((500, 375), "RGBA"),
    ]:
        picture(*size).convert(mode).save(file := io.BytesIO(), "PNG", exif=turned)
        ours = tiles(file.getvalue(), steps)
        if not _agree(ours, prepare(Image.open(file))["pixel_values"].numpy(), steps):
            raise Disagreement(
                "the library and the original model differ in how they prepare an image of "
                f"{size[0]} by {size[1]} pixels in mode {mode}; please report this"
            )


def _mode_of(model: Any, processor: Any) -> str:
    if hasattr(processor, "data_config"):
        channels = processor.data_config["input_size"][0]
    else:
        half = getattr(model.config, "encoder", None) or getattr(
            model.config, "vision_config", None
        )
        channels = getattr(half or model.config, "num_channels", 3)
    if channels not in _MODES:
        raise Unsupported(f"it takes images of {channels} channels; only 1 or 3 are supported")
    return _MODES[channels]


def _preparer(source: Source, processor: Any, mode: str) -> Any:
    """As a pipeline does, which knows only RGB."""

    def prepare(image: Image.Image) -> dict[str, Any]:
        try:
            values = processor(load_image(image).convert(mode), return_tensors="pt")
        except (ValueError, TypeError, RuntimeError) as error:
            raise Unsupported(
                f"the preprocessor of {source.name} fails on an image in mode {mode}, "
                f"which the model takes: {error}"
            ) from error
        if values["pixel_values"].ndim < 4:
            raise Unsupported(
                f"its {type(processor).__name__} cuts an image into a list of patches"
            )
        return {"pixel_values": values["pixel_values"].flatten(0, -4)}

    return prepare


def steps_of(source: Source, model: Any) -> tuple[dict[str, Any], Any]:
    """Also gives the original's way, from an image to the model's arguments."""
    options = {} if model.config.model_type == "timm_wrapper" else {"backend": "pil"}
    processor, theirs = (source.processor("AutoImageProcessor", **options) for _ in range(2))
    mode = _mode_of(model, processor)
    steps = _find_steps(processor, _preparer(source, processor, mode), mode)
    prepare = _preparer(source, theirs, mode)
    _check_steps(steps, prepare)
    return steps, prepare


def _shapes(steps: dict[str, Any], height: int, width: int) -> list[tuple[int, int]]:
    """Some that images may get, around the example's."""
    if multiple := steps.get("multiple"):
        sides = range(max(2, height // multiple // 4), 3 * height // multiple)
        return [(height, multiple * count) for count in sides] + [(width, width)]
    shapes = [(height + extra, width + 5 * extra) for extra in range(66)] + [(height, height)]
    return shapes + [(short, width) for short in range(height // 4, height, 7)]


def reader(source: Source, model: Any) -> Reader:
    steps, prepare = steps_of(source, model)
    samples = {"one image": [picture(320, 240)]}
    channels, height, width = pixels(samples["one image"][0], steps).shape
    program = Program(
        model,
        lambda values: {"pixel_values": values},
        {"pixel_values": floats("batch", channels, height, width)},
        {"batch": 2},
        [{"batch": batch} for batch in BATCHES],
    )
    if "crop" in steps or ("size" in steps and not steps.get("keeps_ratio")):
        samples["three images"] = [picture(180, 410), picture(640, 480), picture(50, 50)]
    else:
        samples["two tall images"] = [picture(100, 450), picture(200, 900)]
        program.inputs = {"pixel_values": floats("batch", channels, "height", "width")}
        # A side as long as the model was trained on may take a path of its own.
        step = steps.get("multiple", 0)
        program.example |= {"height": height + step, "width": width + 2 * step}
        program.needed = [
            {"batch": batch, "height": sides[0], "width": sides[1]}
            for shape in _shapes(steps, height, width)
            for sides in (shape, shape[::-1])
            for batch in (2, 1)
        ]
    return Reader({"image": steps}, program, samples, prepare)
