"""Chronos-Bolt, a pretrained forecasting model. It needs the extra `chronos`."""

import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from pipeseer.forecasting.arrays import divide, get_last_values
from pipeseer.forecasting.panel import Windows
from pipeseer.forecasting.statistical import LocalModel

MODEL_NAME = "amazon/chronos-bolt-tiny"
_LOCK = threading.Lock()  # PyTorch already uses every core for one batch.


def check_chronos_installed() -> None:
    if find_spec("chronos") is None:
        raise ImportError("chronos_bolt needs an extra: pip install 'pipeseer[chronos]'.")


@cache
def load_chronos_pipeline() -> Any:
    """Import PyTorch, and download the weights unless the Hugging Face cache has them."""
    check_chronos_installed()
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(MODEL_NAME, device_map="cpu")


class ChronosBolt(LocalModel):
    """Predicts the zero-shot median. A model file holds none of its weights."""

    def forecast(self, windows: Windows) -> np.ndarray:
        # The network standardizes its input too, but in float32.
        center = get_last_values(windows.values)[:, None]
        unit = np.fmax.reduce(np.abs(windows.values - center), axis=1)[:, None]
        with _LOCK:
            pipeline = load_chronos_pipeline()
            import torch

            context = torch.tensor(divide(windows.values - center, unit), dtype=torch.float32)
            medians, _ = pipeline.predict_quantiles(context, windows.schema.horizon, [0.5])
        return center + unit * medians.numpy()[..., 0]
