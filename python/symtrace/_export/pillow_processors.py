"""Makes transformers' Pillow processors load without torchvision.

transformers hides one whose file only mentions torchvision, in a comment or for training.
"""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from transformers.models.auto.configuration_auto import model_type_to_module_name

# The package has a stand-in under this name, until the module is imported.
auto: Any = importlib.import_module("transformers.models.auto.image_processing_auto")
_by_name = auto.get_image_processor_class_from_name


def class_named(name: str) -> Any:
    known = _by_name(name)
    for kind, names in auto.IMAGE_PROCESSOR_MAPPING_NAMES.items():
        if getattr(known, "is_dummy", False) and names.get("pil") == name:
            folder = model_type_to_module_name(kind)
            with contextlib.suppress(ImportError):
                file = f"transformers.models.{folder}.image_processing_pil_{folder}"
                return getattr(importlib.import_module(file), name)
    return known


@contextlib.contextmanager
def found() -> Iterator[None]:
    with mock.patch.object(auto, "get_image_processor_class_from_name", class_named):
        yield
