"""A model on the hub or in a folder: what it is for, and how to load it."""

import contextlib
import copy
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import cached_file

from symtrace._errors import Error
from symtrace._export import mapped
from symtrace._export.recipe import Unsupported
from symtrace._export.weights import hold_against_checkpoint
from symtrace._pretrained import TASKS

# The first ending that the name of the model's class has gives its task.
_ENDINGS = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForMaskedLM": "masked-words",
    "ForCausalLM": "generation",
    "LMHeadModel": "generation",
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
    "ForObjectDetection": "detection",
    "ForCTC": "ctc",
    "VisionModelWithProjection": "image-features",
}
_SENTENCE_TASKS = {"SentenceTransformer": "embedding", "CrossEncoder": "reranking"}


def _first_paragraph(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:600]


class Source:
    def __init__(
        self, name: str, scratch: Path | None = None, on_load: Callable[[Any], Any] = lambda _: None
    ) -> None:
        """`scratch` is for weights that transformers rearranges. `on_load` gets the first model."""
        self._scratch, self._on_load = scratch, [on_load]
        path = Path(name).expanduser()
        if path.is_file():
            raise Error(
                f"'{name}' is a file; name the folder that holds the model's config.json. "
                "For a .pt2 file, use symtracec"
            )
        if not path.exists() and name.startswith(("/", ".", "~")):
            raise Error(f"there is no folder '{name}'")
        self.name = str(path) if path.exists() else name.removeprefix("https://huggingface.co/")
        self.title = path.resolve().name if path.exists() else self.name
        """What an export may tell of it: of a folder, only the name."""
        self._references: dict[str, Any] = {}
        self._left_out: set[str] = set()
        self.modules = self._json("modules.json")
        self._refuse_adapter()
        self._settings = self._json("config.json")
        if self._settings is None and self.modules is None:
            raise Error(
                f"'{name}' is neither a folder with a config.json nor a model that can be fetched "
                "from the Hugging Face hub"
            )

    def _refuse_adapter(self) -> None:
        """transformers passes over an adapter unless peft is installed."""
        with self.loading("modules.json"):
            folders = {"", *(module["path"] for module in (self.modules or [])[:1])}
        for file in (str(Path(folder, "adapter_config.json")) for folder in folders):
            if self._json(file) is not None:
                raise Unsupported(
                    f"{self.name} has a PEFT adapter ({file}), such as a LoRA. Merge it into the "
                    "model with peft's merge_and_unload(), save that to a new folder, and export it"
                )

    def _json(self, file: str) -> Any:
        with self.loading(file):
            path = cached_file(
                self.name,
                file,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
            )
            return path and json.loads(Path(path).read_bytes())

    @contextlib.contextmanager
    def loading(self, what: str) -> Iterator[None]:
        """The libraries that load models raise errors of many classes."""
        try:
            yield
        except Error:
            raise
        except ImportError as error:
            raise Unsupported(f"{self.name} needs a package: {_first_paragraph(error)}") from error
        except Exception as error:
            raise Error(f"cannot load {what} of {self.name}: {_first_paragraph(error)}") from error

    def config(self) -> Any:
        settings = self._settings or {}
        kind = settings.get("model_type")
        if kind is not None and kind not in transformers.CONFIG_MAPPING:
            raise Unsupported(
                f"transformers {transformers.__version__} has no model type {kind!r}"
                + ("; symtrace runs no code from a model's files" * ("auto_map" in settings))
            )
        if method := settings.get("quantization_config"):
            raise Unsupported(
                f"its weights are quantised ({method.get('quant_method')}); "
                "export the original model, with --weights int8 or int4"
            )
        name = (settings.get("architectures") or ["model"])[0]
        if {"text_config", "vision_config"} <= settings.keys() and name.endswith("Model"):
            raise Unsupported(
                f"a {name} reads both text and images, and there is no task for that. Save its "
                "half for images alone, such as a CLIPVisionModelWithProjection, and export that"
            )
        with self.loading("the configuration"):
            return transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)

    def task(self) -> str:
        if self.modules is not None:
            about = self._json("config_sentence_transformers.json") or {}
            kind = about.get("model_type", "SentenceTransformer")
            if kind not in _SENTENCE_TASKS:
                raise Unsupported(f"there is no task for a {kind} of sentence-transformers")
            return _SENTENCE_TASKS[kind]
        config = self.config()
        name = (config.architectures or ["Model"])[0]
        if config.model_type == "timm_wrapper":
            return "image-classification" if config.num_labels > 0 else "image-features"
        task = next((task for ending, task in _ENDINGS.items() if name.endswith(ending)), None)
        if task == "text-classification" and config.num_labels == 1:
            return "reranking"
        is_bare = name.endswith("Model")
        if config.is_encoder_decoder and (is_bare or name.endswith("ForConditionalGeneration")):
            return "embedding" if name.endswith("EncoderModel") else "encoder-decoder"
        if task is not None:
            return task
        reads_text, reads_images = hasattr(config, "vocab_size"), hasattr(config, "num_channels")
        if is_bare and reads_text != reads_images and not hasattr(config, "conv_dim"):
            return "embedding" if reads_text else "image-features"
        raise Unsupported(
            f"there is no task for a {name}. The tasks are {', '.join(TASKS)}. "
            "--task chooses one, and symtracec compiles any export of your own"
        )

    def _whole(self, kind: Any, may_lack: str | None, **options: Any) -> Any:
        with self.loading("the weights"), mapped.loading(self._scratch):
            model, report = kind.from_pretrained(
                self.name,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # they are refused below, by name
                trust_remote_code=False,
                **options,
            )
        self.lacking = sorted(report["missing_keys"])
        self._left_out |= hold_against_checkpoint(self.name, model, report, may_lack)
        while self._on_load:
            self._on_load.pop()(model)
        return model.eval()

    def model(self, auto_class: str, may_lack: str | None = None, **options: Any) -> Any:
        """Refuses a checkpoint that lacks weights, or that has some which the model does not use.

        Those whose names have `may_lack` are left to the caller, in `self.lacking`.
        """
        options.setdefault("config", self.config())
        return self._whole(getattr(transformers, auto_class), may_lack, **options)

    def notes(self) -> list[str]:
        heads = sorted({name.partition(".")[0] for name in self._left_out})
        return [f"left out, as the head of another task: {', '.join(heads)}"] if heads else []

    def reference(self, auto_class: str) -> Any:
        """The original for checks to call: loaded afresh, at the first call. Never change it.

        A weight that transformers made up differs from that of `model`, so a check finds it.
        """
        if auto_class not in self._references:
            with self.loading("the weights"), mapped.loading(self._scratch):
                self._references[auto_class] = getattr(transformers, auto_class).from_pretrained(
                    self.name, dtype=torch.float32, trust_remote_code=False
                )
        return self._references[auto_class]

    def processor(self, auto_class: str, **options: Any) -> Any:
        """Each call loads another, so a check can have one that no recipe has touched."""
        with self.loading("the tokenizer" if "Tokenizer" in auto_class else "the preprocessor"):
            # At its top level, transformers asks for torchvision even for Pillow's processors.
            is_for_images = auto_class == "AutoImageProcessor"
            kind = AutoImageProcessor if is_for_images else getattr(transformers, auto_class)
            return kind.from_pretrained(self.name, trust_remote_code=False, **options)

    def sentence_reference(self, kind: str) -> Any:
        """As `reference`, for a class of sentence-transformers."""
        if kind not in self._references:
            self._references[kind] = self._sentence_model(kind)
        return self._references[kind]

    def _sentence_model(self, kind: str, **options: Any) -> Any:
        with self.loading("the modules"):
            import sentence_transformers

            with mapped.loading(self._scratch):
                return getattr(sentence_transformers, kind)(
                    self.name, device="cpu", model_kwargs={"dtype": torch.float32, **options}
                ).eval()

    def sentence_model(self, kind: str) -> Any:
        """As `model`. Its first module is a Transformer of text."""
        folder = self.modules[0]["path"] if self.modules else ""
        if self._settings is not None:
            self.config()
        outer = self._sentence_model(kind, ignore_mismatched_sizes=True)  # refused below, by name
        first = outer[0]
        if type(first).__name__ != "Transformer" or getattr(first, "tokenizer", None) is None:
            raise Unsupported(
                f"its first module is a {type(first).__name__}, not a Transformer of text"
            )
        # sentence-transformers does not tell which weights it made up, so they are loaded again.
        inner = first.auto_model
        reads_pooler = kind == "CrossEncoder" or "pooler_output" in str(first.modality_config)
        may_lack = None if reads_pooler else "pooler"
        self._whole(type(inner), may_lack, config=copy.deepcopy(inner.config), subfolder=folder)
        return outer


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]
