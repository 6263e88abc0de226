"""A causal language model as one step over a flat list of tokens, with its cache in pages."""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from symtrace._export import text
from symtrace._export.recipe import Array, Program, Sizes, Unsupported, integers, lengths, tokens
from symtrace._export.step_parts import Part, Rows
from symtrace._paged_attention import PAGE_TOKENS, Heads, paged_attention

_IMPLEMENTATION = "symtrace"
_FARTHEST = 2**22  # of the positions at which a mask is read


class Reach(NamedTuple):
    """How far back a layer sees: without limit, through a window, or to the start of a chunk."""

    size: int | None = None
    is_chunk: bool = False

    def firsts(self, positions: Tensor) -> Tensor:
        if self.size is None:
            return torch.zeros_like(positions)
        if self.is_chunk:
            return positions - positions % self.size
        return (positions - (self.size - 1)).clamp_min(0)


class _Mask:
    """What the model's layers get for a mask. A layer that looks into it fails."""

    def __init__(self, mask_function: Callable[..., Tensor], **_: Any) -> None:
        self._function = mask_function
        self._reach: Reach | None = None

    def _shows(self, query: int, keys: Tensor) -> Tensor:
        zero = torch.tensor(0)
        return self._function(zero, zero, torch.tensor(query), keys)

    def _has(self, reach: Reach, end: int) -> bool:
        size = reach.size or PAGE_TOKENS
        turns = [times * size + step for times in (0, 1, 2, 3) for step in (-1, 0, 1, size // 2)]
        for query in {min(max(each, 0), end - 1) for each in [*turns, end // 3, end]}:
            keys = torch.arange(min(query + PAGE_TOKENS, end))
            wanted = (keys >= reach.firsts(torch.tensor(query))) & (keys <= query)
            if not torch.equal(self._shows(query, keys), wanted):
                return False
        return True

    def reach(self, end: int) -> Reach:
        if self._reach is None:
            start = torch.tensor([0])
            size = bisect.bisect(range(end), False, key=lambda at: not self._shows(at, start))
            kinds = [Reach(size), Reach(size, True)] if 0 < size < end else [Reach()]
            self._reach = next((kind for kind in kinds if self._has(kind, end)), None)
        if self._reach is None:
            raise Unsupported("its mask is not causal, with at most a window or chunks")
        return self._reach


class Layer(NamedTuple):
    heads: Heads
    reach: Reach


class FlatStep:
    """Calling it runs the model, whose attention it replaces for that while."""

    def __init__(self, model: Any, context: int | None, parts: Sequence[Part] = ()) -> None:
        self.model, self.context, self.parts = model, context, list(parts)
        # Of transformers' attentions, only the model's own applies a cap that the model asks for.
        self._caps = model.config._attn_implementation == "eager"
        self.layers: list[Layer] = []

        try:
            self.probe(2)
        except (TypeError, AttributeError) as error:
            if _Mask.__name__ not in str(error):
                raise
            raise Unsupported("it has its own code for attention") from error
        if not self.layers and "states" not in self.description(32):
            raise Unsupported("it has its own code for attention")

    def probe(self, count: int) -> None:
        """Runs so many tokens with no cache, and notes the layers."""

        def note(query: Tensor, key: Tensor, value: Tensor, mask: Any, **_: Any) -> Tensor:
            if not isinstance(mask, _Mask):
                raise Unsupported("it makes a mask of its own")
            reach = mask.reach(min(self.context or _FARTHEST, _FARTHEST))
            self.layers.append(Layer(Heads(key.shape[1], key.shape[2], value.shape[2]), reach))
            return query.new_zeros(*query.shape[:2], value.shape[2])

        self.layers, rows = [], Rows(torch.arange(count), torch.tensor([0, count]))
        with self.applying(rows, self.for_plain_texts([count])(rows)):
            self.run(note, torch.ones(count, dtype=torch.int64), rows.positions, torch.tensor([1]))

    def for_plain_texts(self, lengths: list[int]) -> Callable[[Rows], list[Any]]:
        """Gives the inputs after the cache, for each step through prompts of those lengths."""
        makers = [part.for_plain_texts(lengths) for part in self.parts]
        return lambda rows: [each for make in makers for each in make(rows)]

    @contextlib.contextmanager
    def applying(self, rows: Rows, inputs: Sequence[Any]) -> Iterator[Tensor | None]:
        """Yields the first and last position of each token's block, if a part has blocks."""
        rest = iter(inputs)
        with contextlib.ExitStack() as stack:
            yielded = [
                stack.enter_context(part.applied(rows, *itertools.islice(rest, len(part.inputs))))
                for part in self.parts
            ]
            yield next((each for each in yielded if each is not None), None)

    @contextlib.contextmanager
    def _attending_with(self, attend: Callable[..., Tensor]) -> Iterator[None]:
        def attention(
            module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
        ) -> tuple[Tensor, None]:
            rows = (each[0].transpose(0, 1) for each in (query, key, value))
            return attend(*rows, attention_mask, **options)[None], None

        AttentionInterface.register(_IMPLEMENTATION, attention)
        AttentionMaskInterface.register(_IMPLEMENTATION, _Mask)
        config = self.model.config
        before, config._attn_implementation = config._attn_implementation, _IMPLEMENTATION
        try:
            yield
        finally:
            config._attn_implementation = before

    def run(
        self, attend: Callable[..., Tensor], ids: Any, positions: Any, wanted: Any, **more: Any
    ) -> Any:
        """The model sees one sequence. `attend` gets and gives [tokens, heads, width]."""
        picks = text.takes(self.model, "logits_to_keep")
        more |= {"position_ids": positions[None]} if text.takes(self.model, "position_ids") else {}
        with self._attending_with(attend):
            logits = self.model(
                input_ids=ids[None],
                attention_mask=torch.ones_like(ids)[None],
                **{"use_cache": False} | ({"logits_to_keep": wanted} if picks else {}) | more,
            ).logits[0]
        return logits if picks else logits[wanted]

    def attention(
        self, rows: Rows, pages: Tensor, bits: int, cache: list[Tensor], blocks: Any = None
    ) -> Callable[..., Tensor]:
        """For `run`, once."""
        layers, (positions, starts) = zip(self.layers, cache, strict=True), rows
        firsts = {reach: reach.firsts(positions) for _, reach in self.layers}
        if blocks is not None:
            firsts = {reach: first.minimum(blocks[:, 0]) for reach, first in firsts.items()}

        def attend(query: Tensor, key: Tensor, value: Tensor, _: Any, **options: Any) -> Any:
            layer, array = next(layers)
            scale = options.get("scaling")
            return paged_attention(
                *(query, key, value, array, firsts[layer.reach], positions, starts, pages, bits),
                scale=query.shape[2] ** -0.5 if scale is None else float(scale),
                cap=float((self._caps and options.get("softcap")) or 0),
                sinks=options.get("s_aux"),
                lasts=None if blocks is None else blocks[:, 1],
            )

        return attend

    def __call__(self, *inputs: Any) -> Any:
        ids, positions, starts, pages, wanted, bits, cache, *more = inputs
        # With this, the compiler can prove that it saves work to pick the rows early.
        torch._check(wanted.shape[0] <= ids.shape[0])
        with self.applying(rows := Rows(positions, starts), more) as blocks:
            return self.run(
                self.attention(rows, pages, bits, cache, blocks), ids, positions, wanted
            )

    def description(self, bits: int) -> dict[str, Any]:
        page_bytes = [layer.heads.page_bytes(bits) for layer in self.layers]
        own = {"page_tokens": PAGE_TOKENS, "bits": bits, "page_bytes": page_bytes}
        return own | {name: at for part in self.parts for name, at in part.description().items()}

    def program(self) -> Program:
        kinds = dict.fromkeys(layer.heads for layer in self.layers)
        names = {kind: "page_bytes" + f"_{at + 1}" * (at > 0) for at, kind in enumerate(kinds)}
        inputs: dict[str, Any] = {
            "ids": tokens("tokens"),
            "positions": integers("tokens"),
            "starts": integers("bounds"),
            "pages": integers("sequences", "width"),
            "wanted": integers("rows"),
            "bits": "bits",
            "cache": [Array(torch.uint8, ["page_count", names[each]]) for each, _ in self.layers],
        }
        for part in self.parts:
            inputs |= part.inputs
        counter = itertools.count()

        def sizes(count: int, sequences: int, rows: int, width: int, bits: int) -> Sizes:
            step = {"tokens": count, "sequences": sequences, "bounds": sequences + 1, "rows": rows}
            cache = {"width": width, "page_count": width * min(sequences, 3), "bits": bits}
            turn = next(counter)
            step |= {name: size for part in self.parts for name, size in part.sizes(turn).items()}
            return step | cache | {name: kind.page_bytes(bits) for kind, name in names.items()}

        example = sizes(48, 3, 5, 2, 32)
        turns = itertools.cycle(itertools.product((1, 2, 5), (32, 16, 8)))
        needed = [
            sizes(count, sequences, rows, *next(turns))
            for count in lengths(None)[::-1]
            for sequences, rows in [
                (count, count),
                (min(count, 2), min(count, 2)),
                (1, count),
                (1, 1),
            ]
        ]
        return Program(self.model, self, inputs, example, needed)
