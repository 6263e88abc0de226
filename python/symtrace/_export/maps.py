"""Recipes for the tasks that give each pixel of an image a depth or a class."""

import dataclasses
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from symtrace._export import feeders, images
from symtrace._export.recipe import Call, Check, Program, Reader, Recipe, Unsupported, floats
from symtrace._export.source import Source, labels_of

_NO_SIZE = 1, 1
_MOST_MOVED = 1e-3  # of the pixels: two classes may tie at an edge


def _of_one_image(reader: Reader, function: Any) -> Program:
    """The results of two images differ in size, so there is no batch."""
    program = reader.program
    pixels: Any = program.inputs["pixel_values"]

    def unbatched(sizes: dict[str, int]) -> dict[str, int]:
        return {name: size for name, size in sizes.items() if name != "batch"}

    return dataclasses.replace(
        program,
        function=function,
        inputs={"pixel_values": floats(1, *pixels.shape[1:])},
        example=unbatched(program.example),
        needed=[unbatched(sizes) for sizes in program.needed if sizes["batch"] == 1],
    )


def _processor(source: Source, method: str) -> Any:
    processor = source.processor("AutoImageProcessor", backend="pil")
    if not hasattr(processor, method):
        raise Unsupported(f"its {type(processor).__name__} has no {method}")
    return getattr(processor, method)


def depth(source: Source) -> Recipe:
    kind = "AutoModelForDepthEstimation"
    model, enlarge = source.model(kind), _processor(source, "post_process_depth_estimation")
    reader = images.reader(source, model)

    def estimate(estimator: Any, pixels: Tensor, rows: int, columns: int) -> Any:
        return enlarge(estimator(pixels), [(rows, columns)])[0]["predicted_depth"]

    def exported(pixels: Tensor, rows: int, columns: int) -> Any:
        with mock.patch.object(Tensor, "squeeze", _squeeze_fixed_axes):
            return estimate(model, pixels, rows, columns)[None]

    def check(label: str, given: list[Any]) -> Check:
        def wanted(one: Any) -> Any:
            pixels = reader.original(one)["pixel_values"]
            return estimate(source.reference(kind), pixels, *one.size[::-1])

        def run(ours: Any) -> tuple[Any, Any]:
            both = ours.depth(given), map(wanted, given)
            mine, theirs = (np.concatenate(list(map(np.ravel, maps))) for maps in both)
            return mine, theirs

        return Check(label, run)

    program, own = _of_one_image(reader, exported), {"rows": 240, "columns": 320}
    program.inputs |= {"rows": "rows", "columns": "columns"}
    program.example |= own
    program.needed = [sizes | own for sizes in program.needed]
    program.needed += [program.example | {"rows": rows, "columns": rows + 1} for rows in (2, 4000)]
    plain = feeders.of_images(reader, check)

    def calls(given: list[Any], sampler: Any) -> Iterator[Call]:
        for call in plain.calls(given, sampler):
            yield call._replace(arguments=[*call.arguments, *own.values()])

    checks = [check(*sample) for sample in reader.samples.items()]
    return Recipe(
        {"forward": program}, reader.description, checks, feeder=plain._replace(calls=calls)
    )


def _squeeze_fixed_axes(values: Tensor, *axes: Any, **named: Any) -> Tensor:
    """With no axis it would drop the rows of an image that has only one."""
    if axes or named:
        return torch.squeeze(values, *axes, **named)
    return values.view(*(size for size in values.shape if type(size) is not int or size != 1))


class _Scores(Exception):
    pass


def _grid_of(enlarge: Any, result: Any) -> Any:
    """The scores that a processor would enlarge to the image, with the classes last."""
    resize = torch.nn.functional.interpolate

    def catch(scores: Tensor, size: Any = None, **options: Any) -> Any:
        if size is _NO_SIZE:
            raise _Scores(scores)
        return resize(scores, size, **options)

    try:
        with mock.patch.object(torch.nn.functional, "interpolate", catch):
            enlarge(result, target_sizes=[_NO_SIZE])
    except _Scores as caught:
        return caught.args[0].permute(0, 2, 3, 1)
    raise Unsupported("its processor does not enlarge the scores of a grid")


def segmentation(source: Source) -> Recipe:
    own = (source.config().architectures or [""])[0]
    kind = own if own.endswith("Segmentation") else "AutoModelForSemanticSegmentation"
    model, enlarge = source.model(kind), _processor(source, "post_process_semantic_segmentation")
    reader = images.reader(source, model)

    def original(one: Any) -> Any:
        return source.reference(kind)(**reader.original(one))

    def check(label: str, given: list[Any]) -> Check:
        def run(ours: Any) -> tuple[Any, Any]:
            wanted = [_grid_of(enlarge, original(one)).flatten(0, 2) for one in given]
            return np.concatenate(ours._grids(given)), torch.cat(wanted)

        return Check(label, run)

    def classes(ours: Any) -> tuple[Any, Any]:
        one = images.picture(331, 257)
        [wanted] = enlarge(original(one), target_sizes=[one.size[::-1]])
        return [np.mean(ours.segment(one) != wanted.numpy()) <= _MOST_MOVED], [True]

    checks = [check(*sample) for sample in reader.samples.items()]
    return Recipe(
        {"forward": _of_one_image(reader, lambda pixels: _grid_of(enlarge, model(pixels)))},
        reader.description | {"labels": labels_of(model.config)},
        [*checks, Check("the class of each pixel", classes, suits_lossy=False)],
        feeder=feeders.of_images(reader, check),
    )
