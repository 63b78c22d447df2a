"""Helpers for PyTorch, an optional dependency that only training needs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

INSTALL_COMMAND = "pip install 'pipeseer[learn]'"


def find_missing_packages(packages: Iterable[str]) -> list[str]:
    """Return the packages that are not installed, without importing any."""
    return [name for name in packages if find_spec(name) is None]


def require_packages(feature: str, packages: Iterable[str] = ("torch",)) -> None:
    """Raise ModuleNotFoundError with the install command if any of `packages` is missing."""
    if missing := find_missing_packages(packages):
        message = f"{feature} needs {', '.join(missing)}: {INSTALL_COMMAND}"
        raise ModuleNotFoundError(message, name=missing[0])


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Make PyTorch deterministic with one thread and `seed`, and restore its state on exit."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(thread_count)
