"""Check the installed TPOT version, because the integration uses TPOT's private API."""

from importlib.metadata import PackageNotFoundError, version

SUPPORTED_VERSION = "1.1"
# TPOT's metadata requires Python < 3.14, so pip must be told to ignore it.
_INSTALL_COMMAND = (
    f"pip install --no-deps --ignore-requires-python 'tpot=={SUPPORTED_VERSION}.*' "
    "&& pip install 'pipeseer[tpot]'"
)


def require_tpot() -> None:
    """Check without importing TPOT, which takes seconds and makes a network request."""
    try:
        installed = version("tpot")
    except PackageNotFoundError:
        raise ImportError(f"TPOT is not installed: {_INSTALL_COMMAND}") from None
    if installed.split(".")[:2] != SUPPORTED_VERSION.split("."):
        raise ImportError(
            f"pipeseer supports TPOT {SUPPORTED_VERSION}, but {installed} is installed: "
            f"{_INSTALL_COMMAND}"
        )
