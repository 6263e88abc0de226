"""A compiled model as a Python callable."""

import os
from typing import Any, NamedTuple

from symtrace import _arrays
from symtrace._errors import Error
from symtrace._library import Library, load_library
from symtrace._structure import Signature


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...]
    """None for a size that depends on data."""


class Query(NamedTuple):
    outputs: Any
    """Nested as the result is, with a TensorType for each tensor."""
    workspace_bytes: int | None
    """None if it depends on data."""


class Choice(NamedTuple):
    variant: int
    missed: list[str]
    """For each earlier variant, the check that failed and its owner."""


def check_limit(name: str, value: Any, bits: int) -> None:
    if value is not None and not (isinstance(value, int) and 0 < value < 2 ** (bits - 1)):
        raise Error(f"{name}: got {value!r}, expected a positive int or None")


class Model:
    """Takes and gives what the exported module does. Calls from several threads take turns."""

    __module__ = "symtrace"

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        device: int = 0,
        workspace_limit: int | None = None,
        check: bool = True,
    ) -> None:
        check_limit("threads", threads, bits=32)
        check_limit("workspace_limit", workspace_limit, bits=64)
        if not (isinstance(device, int) and 0 <= device < 2**31):
            raise Error(f"device: got {device!r}, expected the number of a GPU")
        library = load_library(path, (threads or 0, device, workspace_limit or 0), bool(check))
        self.__setstate__((library, 0))

    def __getstate__(self) -> tuple[Library, int]:
        return self._library, self._entry

    def __setstate__(self, state: tuple[Library, int]) -> None:
        self._library, self._entry = state
        self._session = self._library.session
        self.manifest: dict[str, Any] = self._library.manifest
        entry = self.manifest["entries"][self._entry]
        self._inputs, self._outputs = entry["inputs"], entry["outputs"]
        self._signature = Signature(entry)
        self._is_on_gpu = "cuda" in self.manifest["targets"]
        self._mutated = [at for at, port in enumerate(self._inputs) if port.get("mutated")]
        # A call of a small model takes a microsecond or two, so the usual one skips all it can.
        is_plain = self._signature.is_flat and not (
            self._mutated or any(port.get("dtype") in ("i64", "bf16") for port in self._outputs)
        )
        self._plain_count = len(self._inputs) if is_plain and self._inputs else -1

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == self._plain_count and _arrays.are_plain_numpy(args):
            return self._signature.nest(self._session.run(self._entry, list(args), False, 0))
        leaves = self._signature.flatten(args, kwargs)
        as_torch = _arrays.wants_torch(leaves)
        shared, stream = self._shareable(leaves), 0
        if self._is_on_gpu:
            stream = _arrays.current_stream(leaves)
            shared = [_arrays.ready_on(stream, each) for each in shared]
        results = self._session.run(self._entry, shared, as_torch, stream)
        for index in self._mutated:
            _arrays.note_write(leaves[index])
        if not as_torch:
            results = [
                _arrays.with_numpy_type(result, port.get("dtype"), self._session.follow)
                for result, port in zip(results, self._outputs, strict=True)
            ]
        return self._signature.nest(results, (*args, *kwargs.values()))

    @property
    def entries(self) -> list[str]:
        """The names of the library's entry points. A model that was just loaded runs the first."""
        return [entry["name"] for entry in self.manifest["entries"]]

    def entry(self, name: str) -> "Model":
        """A model that runs that entry point, on the same state as this one."""
        if name not in self.entries:
            raise Error(f"the model has no entry point {name!r}; it has {', '.join(self.entries)}")
        return model_on(self._library, self.entries.index(name))

    @property
    def target(self) -> str:
        """The instruction set that was chosen for this CPU."""
        return self._session.target()

    def query(self, /, *args: Any, **kwargs: Any) -> Query:
        """Checks the arguments, and says what a call would give and need, without computing."""
        results, workspace = self._session.query(
            self._entry, self._shareable(self._signature.flatten(args, kwargs))
        )
        for index, port in enumerate(self._outputs):
            if port["kind"] == "tensor":
                shape = tuple(size if size >= 0 else None for size in results[index])
                results[index] = TensorType(port["dtype"], shape)
        return Query(self._signature.nest(results), workspace if workspace >= 0 else None)

    def explain(self, /, *args: Any, **kwargs: Any) -> Choice:
        """Says which variant a call would run, and why not an earlier one, without computing."""
        variant, why = self._session.explain(
            self._entry, self._shareable(self._signature.flatten(args, kwargs))
        )
        return Choice(variant, why.splitlines())

    @property
    def variant_hits(self) -> list[int]:
        """How many calls have run each variant."""
        return self._session.variant_hits(self._entry)

    def seed(self, value: int) -> None:
        """Restarts the numbers that the model's random operators draw."""
        self._session.seed(value % 2**64)

    def reset(self) -> None:
        """Gives the buffers that the model mutates the values that they had at export.

        After a call that was stopped in the middle of an update, the model runs only once this
        has been called.
        """
        self._session.reset()

    def trim(self) -> None:
        """Gives back the memory that is kept for later calls. The state stays."""
        self._session.trim()

    def cancel(self) -> bool:
        """Makes the call that another thread is in raise Cancelled. False if there is none."""
        return self._session.cancel()

    @property
    def timeout(self) -> float | None:
        """The seconds after which a call raises TimedOut. Entry points share it."""
        return self._library.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise Error(f"timeout: got {seconds!r}, expected a positive number of seconds or None")
        self._session.set_timeout(seconds or 0)
        self._library.timeout = seconds

    def _inspect(self, /, *args: Any, **kwargs: Any) -> list[tuple[str, str, int, bytes]]:
        """Runs a call. For each step: its last node, and its result's type, columns and bytes."""
        leaves = self._signature.flatten(args, kwargs)
        return self._session.inspect(self._entry, self._shareable(leaves))

    def _shareable(self, leaves: list[Any]) -> list[Any]:
        return [_arrays.shareable(*pair) for pair in zip(leaves, self._inputs, strict=True)]


def model_on(library: Library, entry: int = 0) -> Model:
    model = object.__new__(Model)
    model.__setstate__((library, entry))
    return model


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    device: int = 0,
    workspace_limit: int | None = None,
    check: bool = True,
) -> Model:
    """Loads a library that symtracec wrote. By default it uses every CPU, or the first GPU.

    It reads the whole model, and raises Error if that is damaged. `check=False` skips this.
    """
    return Model(path, threads, device, workspace_limit, check)
