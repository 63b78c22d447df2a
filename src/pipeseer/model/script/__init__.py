"""Export a model as a training script that imports only third-party libraries."""

from pipeseer.model.script.document import render_script

__all__ = ["render_script"]
