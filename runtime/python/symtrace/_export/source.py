"""A model on the hub or in a folder: what it is for, and how to load it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import image_processing_auto
from transformers.utils import cached_file

from symtrace._errors import Error
from symtrace._export.recipe import Unsupported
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
}
_SENTENCE_TASKS = {"SentenceTransformer": "embedding", "CrossEncoder": "reranking"}


def _first_paragraph(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:600]


class Source:
    def __init__(self, name: str) -> None:
        path = Path(name).expanduser()
        if path.is_file():
            raise Error(
                f"'{name}' is a file; name the folder that holds the model's config.json. "
                "For a .pt2 file, use symtracec"
            )
        if not path.exists() and name.startswith(("/", ".", "~")):
            raise Error(f"there is no folder '{name}'")
        self.name = str(path) if path.exists() else name.removeprefix("https://huggingface.co/")
        self._references: dict[str, Any] = {}
        self.modules = self._json("modules.json")
        self._settings = self._json("config.json")
        if self._settings is None and self.modules is None:
            raise Error(
                f"'{name}' is neither a folder with a config.json nor a model that can be fetched "
                "from the Hugging Face hub"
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

    def model(self, auto_class: str, may_lack: str | None = None, **options: Any) -> Any:
        """Refuses a checkpoint with weights missing, which transformers would make up.

        Those whose names have `may_lack` are left to the caller, in `self.lacking`.
        """
        options.setdefault("config", self.config())
        with self.loading("the weights"):
            model, report = getattr(transformers, auto_class).from_pretrained(
                self.name,
                dtype=torch.float32,
                output_loading_info=True,
                trust_remote_code=False,
                **options,
            )
        self.lacking = sorted(report["missing_keys"])
        # Only training reads the embedding that masks stretches of speech.
        excused = ["masked_spec_embed", *filter(None, [may_lack])]
        if missing := [key for key in self.lacking if not any(part in key for part in excused)]:
            raise Unsupported(
                f"{self.name} lacks {len(missing)} of the weights of a {type(model).__name__}, "
                f"such as {missing[0]}"
            )
        return model.eval()

    def reference(self, auto_class: str) -> Any:
        """The original for checks to call: loaded afresh, at the first call. Never change it.

        A weight that transformers made up differs from that of `model`, so a check finds it.
        """
        if auto_class not in self._references:
            with self.loading("the weights"):
                self._references[auto_class] = getattr(transformers, auto_class).from_pretrained(
                    self.name, dtype=torch.float32, trust_remote_code=False
                )
        return self._references[auto_class]

    def processor(self, auto_class: str, **options: Any) -> Any:
        """Each call loads another, so a check can have one that no recipe has touched."""
        with self.loading("the tokenizer" if "Tokenizer" in auto_class else "the preprocessor"):
            # At its top level, transformers asks for torchvision even for Pillow's processors.
            home = image_processing_auto if auto_class == "AutoImageProcessor" else transformers
            return getattr(home, auto_class).from_pretrained(
                self.name, trust_remote_code=False, **options
            )

    def sentence_model(self, kind: str) -> Any:
        if self._settings is not None:
            self.config()
        with self.loading("the modules"):
            import sentence_transformers

            return getattr(sentence_transformers, kind)(
                self.name, device="cpu", model_kwargs={"dtype": torch.float32}
            ).eval()


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def probabilities(logits: torch.Tensor, config: Any) -> torch.Tensor:
    """As transformers' pipelines give them."""
    if config.problem_type == "regression":
        return logits
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return logits.sigmoid()
    return logits.softmax(-1)
