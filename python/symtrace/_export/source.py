"""A model on the hub or in a folder: what it is for, and how to load it."""

import contextlib
import copy
import importlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import cached_file

from symtrace._errors import Error
from symtrace._export import adapters, mapped, pillow_processors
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
    "ForQuestionAnswering": "question-answering",
    "ForQuestionAnsweringSimple": "question-answering",
    "ForDepthEstimation": "depth",
    "ForSemanticSegmentation": "segmentation",
    "ForUniversalSegmentation": "segmentation",
    "VisionModelWithProjection": "image-features",
}
_SENTENCE_TASKS = {"SentenceTransformer": "embedding", "CrossEncoder": "reranking"}
# The head that an adapter for such a task brings to its base model.
_ADAPTED_HEADS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}


def _first_paragraph(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:600]


class Source:
    def __init__(
        self,
        name: str,
        scratch: Path | None = None,
        on_load: Callable[[Any], Any] = lambda _: None,
        takes_adapters: bool = False,
    ) -> None:
        """`scratch` is for weights that transformers rearranges. `on_load` gets the first model."""
        self._scratch, self._on_load, self.takes_adapters = scratch, [on_load], takes_adapters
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
        self._adapter, self._base = self._find_adapter()
        self._settings = self._json("config.json") or self._json("config.json", self._base)
        if self._settings is None and self._adapter:
            raise Error(
                f"the base model of '{name}', '{self._base}', is neither a folder with a "
                "config.json nor a model that can be fetched from the Hugging Face hub"
            )
        if self._settings is None and self.modules is None:
            raise Error(
                f"'{name}' is neither a folder with a config.json nor a model that can be fetched "
                "from the Hugging Face hub"
            )

    def _find_adapter(self) -> tuple[dict[str, Any] | None, str]:
        """Gives PEFT's settings, and the model that has the weights."""
        with self.loading("modules.json"):
            folder = self.modules[0]["path"] if self.modules else ""
        adapter = self._json(str(Path(folder, "adapter_config.json")))
        if adapter is None:
            return None, self.name
        if not adapter.get("base_model_name_or_path"):
            raise Error(f"the adapter_config.json of {self.name} has no base_model_name_or_path")
        with self.loading("the adapter"):
            importlib.import_module("peft")  # or transformers would pass over the adapter
            file = cached_file(self.name, str(Path(folder, adapters.WEIGHTS)))
            return adapter | {"shapes": adapters.shapes_in(file)}, adapter[
                "base_model_name_or_path"
            ]

    def _path(self, file: str, name: str) -> Any:
        return cached_file(
            name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )

    def _json(self, file: str, name: str | None = None) -> Any:
        with self.loading(file):
            path = self._path(file, name or self.name)
            return path and json.loads(Path(path).read_bytes())

    def _owner(self, *files: str) -> str:
        """An adapter takes from its base model what its own folder lacks."""
        has_one = self._adapter is None or any(self._path(file, self.name) for file in files)
        return self.name if has_one else self._base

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
        with self.loading("the configuration"):
            owner = self._owner("config.json")
            config = transformers.AutoConfig.from_pretrained(owner, trust_remote_code=False)
        shapes = self._adapter["shapes"].items() if self._adapter and self._adapted_head() else ()
        rows = [shape[0] for name, shape in shapes if len(shape) == 2 and "lora_" not in name]
        if rows and min(rows) != config.num_labels:
            config.num_labels = min(rows)
        return config

    def _adapted_head(self) -> str | None:
        return _ADAPTED_HEADS.get((self._adapter or {}).get("task_type") or "")

    def task(self) -> str:
        if self.modules is not None:
            about = self._json("config_sentence_transformers.json") or {}
            kind = about.get("model_type", "SentenceTransformer")
            if kind not in _SENTENCE_TASKS:
                raise Unsupported(f"there is no task for a {kind} of sentence-transformers")
            return _SENTENCE_TASKS[kind]
        config = self.config()
        name = self._adapted_head() or (config.architectures or ["Model"])[0]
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
        if (
            type(config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING
            and is_bare
        ):
            return "image-text"
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not is_bare:
            return "image-chat"
        reads_text, reads_images = hasattr(config, "vocab_size"), hasattr(config, "num_channels")
        if is_bare and reads_text != reads_images and not hasattr(config, "conv_dim"):
            return "embedding" if reads_text else "image-features"
        raise Unsupported(
            f"there is no task for a {name}. The tasks are {', '.join(TASKS)}. "
            "--task chooses one, and symtracec compiles any export of your own"
        )

    def insist_on_both_halves(self, task: str) -> None:
        settings = self._settings or {}
        name = (settings.get("architectures") or ["model"])[0]
        has_halves = {"text_config", "vision_config"} <= settings.keys() and name.endswith("Model")
        if has_halves and task != "image-text":
            raise Unsupported(f"a {name} reads both text and images; its task is image-text")

    def _whole(self, kind: Any, may_lack: str | None, **options: Any) -> Any:
        with self.loading("the weights"), mapped.loading(self._scratch):
            model, report = kind.from_pretrained(
                self._base,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # they are refused below, by name
                trust_remote_code=False,
                **options,
            )
        for kind_of_fault in "missing_keys", "mismatched_keys":  # an adapter may bring its own head
            report[kind_of_fault] = [
                each
                for each in report[kind_of_fault]
                if (each if isinstance(each, str) else each[0]) not in self._brought()
            ]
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
        model = self._adapted(self._whole(getattr(transformers, auto_class), may_lack, **options))
        if self._adapter:
            adapters.merge(model)
        return model

    def _brought(self) -> Any:
        return self._adapter["shapes"] if self._adapter else ()

    def _adapted(self, model: Any) -> Any:
        with self.loading("the adapter"):
            return adapters.attached(model, self.name) if self._adapter else model

    def notes(self) -> list[str]:
        heads = sorted({name.partition(".")[0] for name in self._left_out})
        return [f"left out, as the head of another task: {', '.join(heads)}"] if heads else []

    def reference(self, auto_class: str) -> Any:
        """The original for checks to call: loaded afresh, at the first call. Never change it.

        A weight that transformers made up differs from that of `model`, so a check finds it.
        """
        if auto_class not in self._references:
            more = (
                {"config": self.config(), "ignore_mismatched_sizes": True} if self._adapter else {}
            )
            with self.loading("the weights"), mapped.loading(self._scratch):
                model = getattr(transformers, auto_class).from_pretrained(
                    self._base, dtype=torch.float32, trust_remote_code=False, **more
                )
            self._references[auto_class] = self._adapted(model)
        return self._references[auto_class]

    def processor(self, auto_class: str, **options: Any) -> Any:
        """Each call loads another, so a check can have one that no recipe has touched."""
        with self.loading("the tokenizer" if "Tokenizer" in auto_class else "the preprocessor"):
            # At its top level, transformers asks for torchvision even for Pillow's processors.
            is_for_images = auto_class == "AutoImageProcessor"
            kind = AutoImageProcessor if is_for_images else getattr(transformers, auto_class)
            files = ["preprocessor_config.json", "processor_config.json"]
            owner = self._owner(*["tokenizer_config.json"] if "Tokenizer" in auto_class else files)
            with pillow_processors.found():
                return kind.from_pretrained(owner, trust_remote_code=False, **options)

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
        folder = self.modules[0]["path"] if self.modules and not self._adapter else ""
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
        if self._adapter:
            adapters.merge(outer)
        return outer


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]
