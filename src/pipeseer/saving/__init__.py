"""Model files: written atomically, versioned, and loaded without running code from them."""

from pipeseer.saving.archive import ModelFileError
from pipeseer.saving.model_file import load_models, read_library_versions, save_models

__all__ = ["ModelFileError", "load_models", "read_library_versions", "save_models"]
