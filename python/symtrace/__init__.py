"""Runs models that symtracec compiled. Importing this imports neither PyTorch nor NumPy."""

from symtrace._errors import Cancelled, CompileError, Error, InputError, TimedOut
from symtrace._model import Choice, Model, Query, TensorType, load
from symtrace._names import save
from symtrace._pretrained import pretrained
from symtrace._pretrained.base import Pretrained
from symtrace._pretrained.streams import Completion, Logprob, Stream
from symtrace._structure import Record
from symtrace._tokenizer import Encoding, Tokenizer
from symtrace._tools import compile

__all__ = [
    "Cancelled",
    "Choice",
    "CompileError",
    "Completion",
    "Encoding",
    "Error",
    "InputError",
    "Logprob",
    "Model",
    "Pretrained",
    "Query",
    "Record",
    "Stream",
    "TensorType",
    "TimedOut",
    "Tokenizer",
    "compile",
    "load",
    "pretrained",
    "save",
]
