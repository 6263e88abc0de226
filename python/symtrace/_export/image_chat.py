"""The recipe for a language model that has images among its tokens.

An encoder makes rows of each tile of an image, and the step takes those in place of embeddings.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from symtrace._export import chat, feeders, generation, images, replay, text
from symtrace._export.recipe import (
    Call,
    Check,
    Program,
    Recipe,
    Sizes,
    Unsupported,
    floats,
    integers,
)
from symtrace._export.source import Source
from symtrace._export.step_parts import Part, Rows
from symtrace._pretrained.chat import Chat
from symtrace._pretrained.images import read_image

_CLASS = "AutoModelForImageTextToText"
_IMAGE = {"type": "image"}
_WORDS = "Mark"
_CALIBRATED_TILES = 6


class Tiles(Part):
    def __init__(self, model: Any, tokens: int, width: int, is_seen_whole: bool) -> None:
        self._model, self._width = model, width
        self._settings = {"tokens": tokens, "width": width, "is_seen_whole": is_seen_whole}
        self.inputs = {
            "features": floats("feature_count", width),
            "feature_rows": integers("tokens"),
        }
        self.inputs["blocks"] = integers("tokens", 2)

    def sizes(self, turn: int) -> Sizes:
        return {"feature_count": (7, 2, 64)[turn % 3]}

    def description(self) -> dict[str, Any]:
        return {"tiles": self._settings}

    def for_plain_texts(self, lengths: list[int]) -> Callable[[Rows], list[Any]]:
        def inputs(rows: Rows) -> list[Any]:
            blocks = torch.stack([rows.positions] * 2, 1)
            return [torch.zeros(2, self._width), torch.full_like(rows.positions, -1), blocks]

        return inputs

    @contextlib.contextmanager
    def applied(self, rows: Rows, *inputs: Any) -> Iterator[Tensor | None]:
        features, places, blocks = inputs

        def put_in(_: Any, __: Any, embedded: Tensor) -> Tensor:
            return torch.where(places[:, None] >= 0, features[places.clamp_min(0)], embedded)

        with self._model.get_input_embeddings().register_forward_hook(put_in):
            yield blocks if self._settings["is_seen_whole"] else None


class _WholeTile(torch.overrides.TorchFunctionMode):
    """An encoder may pick out what is not padding by a mask. The engine gives it no padding."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        has_mask = len(args) > 1 and torch.is_tensor(args[1]) and args[1].dtype == torch.bool
        if has_mask and func is Tensor.__getitem__:
            return args[0].flatten(0, args[1].ndim - 1)
        if has_mask and func is Tensor.__setitem__ and torch.is_tensor(args[2]):
            args[0].copy_(args[2].view_as(args[0]))
            return None
        return func(*args, **kwargs or {})


def _talk(*parts: Any) -> list[dict[str, Any]]:
    content = [{"type": "text", "text": at} if isinstance(at, str) else at for at in parts]
    return [{"role": "user", "content": content}]


def _processor(source: Source) -> Any:
    processor = source.processor("AutoProcessor")
    if not getattr(processor, "chat_template", None) or not hasattr(processor, "image_processor"):
        raise Unsupported("it has no processor with a chat template for images")
    processor.image_processor = source.processor("AutoImageProcessor", backend="pil")
    return processor


def _grids(steps: dict[str, Any]) -> Iterator[tuple[int, int]]:
    tiles = steps.get("tiles", {})
    most = -(-tiles["longest"] // steps["size"][0]) if tiles.get("splits") else 1
    for count in range(1, most + 1):
        yield from {(count, most), (most, count)}


def _text_for(processor: Any, mark: str, grid: tuple[int, int]) -> str:
    """What the processor hands to its tokenizer in place of the mark."""
    kind = type(processor.tokenizer)
    with mock.patch.object(kind, "__call__", autospec=True, side_effect=kind.__call__) as tokenize:
        processor(text=[mark], images=[[images.picture(40 * grid[1], 40 * grid[0])]])
    given = tokenize.call_args
    return str((given.args[1] if len(given.args) > 1 else given.kwargs["text"])[0])


def _layout(settings: dict[str, Any], mark: str) -> dict[str, str] | None:
    """What the template does with images that open a message, beside a plain text with marks."""
    template = Chat(settings).template_for({})
    plain, one, two = (template.render(_talk(*[_IMAGE] * n, _WORDS), False) for n in range(3))
    before, _, after = plain.partition(_WORDS)
    opening, _, follows = one.partition(_WORDS)[0].partition(mark)
    if before.startswith(opening) and two == f"{opening}{(mark + follows) * 2}{_WORDS}{after}":
        return {"drops": before[len(opening) :], "follows": follows}
    return None


def _pictures(processor: Any, token: int, steps: Any, settings: Any, tokens: int) -> dict[str, Any]:
    spelled = processor.tokenizer.convert_ids_to_tokens(token)
    rendered = Chat(settings).template_for({}).render(_talk(_IMAGE, _WORDS), False)
    marks = [
        str(getattr(processor, name, None) or spelled) for name in ("boi_token", "image_token")
    ]
    if (mark := next((each for each in marks if rendered.count(each) == 1), None)) is None:
        raise Unsupported("its chat template has no one token that stands for an image")
    texts = []
    for grid in _grids(steps):
        rows, columns = (0, 0) if grid == (1, 1) else grid
        whole = _text_for(processor, mark, grid)
        short = whole.replace(spelled * tokens, spelled)
        if (short.count(spelled), whole.count(spelled) / tokens) != (rows * columns + 1,) * 2:
            raise Unsupported(f"its processor does not give each tile of an image {tokens} tokens")
        texts.append({"rows": rows, "columns": columns, "text": short})
    first = processor.tokenizer.bos_token
    layout = _layout(settings, mark)
    return {"mark": mark, "token": token, "texts": texts, "first_token": first, "layout": layout}


def _checks(source: Source, is_split: bool) -> list[Check]:
    processor = _processor(source)

    def prepare(_: Any, talk: Any) -> dict[str, Any]:
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return dict(processor.apply_chat_template(talk, add_generation_prompt=True, **options))

    def image(*size: int) -> dict[str, Any]:
        return _IMAGE | {"image": images.picture(*size)}

    # A narrow image has the fewest tiles, each of which takes a real model seconds.
    talks = {"a conversation": _talk("Yes"), "an image": _talk(image(420, 97), "What is it?")}
    if not is_split:
        talks["two images"] = _talk(image(90, 131), image(64, 64), "Which is larger?")
    original = replay.Original(source, _CLASS, prepare)
    return [replay.check(label, original, [talk]) for label, talk in talks.items()]


def image_chat(source: Source) -> Recipe:
    model, processor = source.model(_CLASS), _processor(source)
    token = getattr(model.config, "image_token_id", None)
    if not hasattr(model, "get_image_features") or token is None:
        raise Unsupported("it does not put the features of an image in the place of tokens")
    try:
        steps = images.steps_of(source, model)[0]
    except Unsupported as reason:
        raise Unsupported(f"{reason}; --task generation exports it for text alone") from reason
    probe = processor.image_processor(images.picture(64, 16), return_tensors="pt")["pixel_values"]
    shape = probe.shape[-3:]

    def encode(tile: Tensor) -> Any:
        given = tile.view(*[1] * (probe.ndim - 3), *shape)
        with _WholeTile():
            return model.get_image_features(given, return_dict=True).pooler_output[0]

    tokens, width = encode(torch.ones(1, *shape)).shape
    settings = chat.describe(processor.tokenizer, processor.chat_template)
    is_seen_whole = text.takes(model, "token_type_ids")
    tiles = Tiles(model, tokens, width, is_seen_whole)
    recipe = generation.decoder(source, _CLASS, model, processor.tokenizer, tiles)
    recipe.programs["encode"] = Program(model, encode, {"tile": floats(1, *shape)}, {}, [])
    pictures = _pictures(processor, token, steps, settings, tokens)
    recipe.description |= {"chat": settings, "image": steps, "pictures": pictures}
    recipe.checks += _checks(source, len(pictures["texts"]) > 1)
    of_texts = recipe.feeder
    assert of_texts is not None

    def calls(given: list[Any], sampler: Any) -> Iterator[Call]:
        yield from of_texts.calls(given, sampler)
        for one in itertools.islice(feeders.images_after([]), _CALIBRATED_TILES):
            yield Call("encode", [images.tiles(read_image(one), steps)[-1:]])

    return dataclasses.replace(recipe, feeder=of_texts._replace(calls=calls))
