"""Text classifiers that show their reasons."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from protositex.classifier import Classifier
    from protositex.data.documents import Columns, Document, Span
    from protositex.data.reading import read_documents, read_texts
    from protositex.editing.applying import edit
    from protositex.errors import UserError
    from protositex.folder import load, save
    from protositex.training.local import train

__all__ = [
    "Classifier",
    "Columns",
    "Document",
    "Span",
    "UserError",
    "edit",
    "load",
    "read_documents",
    "read_texts",
    "save",
    "train",
]

# Imported on first use, so that `protositex --help` does not wait for PyTorch.
_HOMES = {
    "Classifier": "classifier",
    "Columns": "data.documents",
    "Document": "data.documents",
    "Span": "data.documents",
    "UserError": "errors",
    "edit": "editing.applying",
    "load": "folder",
    "read_documents": "data.reading",
    "read_texts": "data.reading",
    "save": "folder",
    "train": "training.local",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'protositex' has no attribute {name!r}")
    return getattr(import_module(f"protositex.{_HOMES[name]}"), name)
