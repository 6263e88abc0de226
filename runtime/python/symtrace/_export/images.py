"""Works out what an image processor does, as steps that need only Pillow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from symtrace._export.recipe import BATCHES, Program, Reader, Unsupported, floats
from symtrace._export.source import Source
from symtrace._pretrained.images import pixels


def _picture(width: int, height: int) -> Image.Image:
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
    size, crop = dict(processor.size or {}), dict(getattr(processor, "crop_size", None) or {})
    steps: dict[str, Any] = {"resample": int(processor.resample)}
    if getattr(processor, "do_center_crop", False) and "height" in crop:
        steps["crop"] = [crop["height"], crop["width"]]
    if not processor.do_resize:
        yield steps
    elif "height" in size:
        yield steps | {"size": [size["height"], size["width"]]}
    elif side := size.get("shortest_edge"):
        longest = {"longest": size["longest_edge"]} if size.get("longest_edge") else {}
        yield steps | {"shortest": side} | longest
        yield steps | {"size": [side, side]}
        share = getattr(processor, "crop_pct", None) or 224 / 256
        yield {"crop": [side, side]} | steps | {"shortest": int(side / share)}


def _colors(prepare: Any) -> dict[str, Any]:
    """The affine map of each pixel, read from what becomes of four plain images."""

    def middle(color: tuple[int, int, int]) -> Any:
        result = prepare(Image.new("RGB", (64, 64), color))["pixel_values"][0].double()
        return result[:, result.shape[1] // 2, result.shape[2] // 2]

    black = middle((0, 0, 0))
    primaries = torch.stack([middle((255, 0, 0)), middle((0, 255, 0)), middle((0, 0, 255))])
    return {"black": black.tolist(), "colors": ((primaries - black) / 255).tolist()}


def _find_steps(processor: Any, prepare: Any) -> dict[str, Any]:
    probes = [
        _picture(*size) for size in [(333, 250), (201, 467), (97, 97), (1290, 403), (302, 300)]
    ]
    wanted = [prepare(probe)["pixel_values"][0].numpy() for probe in probes]
    colors = _colors(prepare)
    half_a_level = np.abs(colors["colors"]).max() / 2
    for geometry in _geometries(processor):
        for rounds in (False, True):
            steps = geometry | colors | {"rounds_crop": rounds}
            if all(
                ours.shape == theirs.shape and np.abs(ours - theirs).max() < half_a_level
                for ours, theirs in zip(
                    (pixels(each, steps) for each in probes), wanted, strict=True
                )
            ):
                return steps
    raise Unsupported(
        f"its {type(processor).__name__} does more than resize, crop and normalise an image"
    )


def reader(source: Source, model: Any) -> Reader:
    is_timm = model.config.model_type == "timm_wrapper"
    processor = source.processor("AutoImageProcessor", **({} if is_timm else {"backend": "pil"}))

    def prepare(image: Image.Image) -> dict[str, Any]:
        return {"pixel_values": processor(image, return_tensors="pt")["pixel_values"]}

    steps = _find_steps(processor, prepare)
    samples = {"one image": [_picture(320, 240)]}
    channels, height, width = pixels(samples["one image"][0], steps).shape
    program = Program(
        model,
        lambda values: {"pixel_values": values},
        {"pixel_values": floats("batch", channels, height, width)},
        {"batch": 2},
        [{"batch": batch} for batch in BATCHES],
    )
    if "crop" in steps or "size" in steps:
        samples["three images"] = [_picture(180, 410), _picture(640, 480), _picture(50, 50)]
    else:
        samples["two tall images"] = [_picture(100, 450), _picture(200, 900)]
        shapes = [(height + extra, width + 5 * extra) for extra in range(66)] + [(height, height)]
        shapes += [(short, width) for short in range(height // 4, height, 7)]
        program.inputs = {"pixel_values": floats("batch", channels, "height", "width")}
        program.example |= {"height": height, "width": width}
        program.needed = [
            {"batch": batch, "height": sides[0], "width": sides[1]}
            for shape in shapes
            for sides in (shape, shape[::-1])
            for batch in (2, 1)
        ]
    return Reader({"image": steps}, program, samples, prepare)
