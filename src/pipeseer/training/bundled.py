"""Locate the recorded runs that are bundled with pipeseer."""

from pathlib import Path


def get_bundled_run_paths() -> list[Path]:
    """Return Parquet archives in the format that `pipeseer store import` reads."""
    return sorted(Path(__file__).with_name("runs").glob("*.parquet"))


def get_bundled_curves_path() -> Path:
    """Return the archive with the learning curves that the bundled slice policy was trained on."""
    return Path(__file__).with_name("slicing") / "curves.parquet"
