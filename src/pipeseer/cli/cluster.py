"""The connection behind `--scheduler`."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 10


def connect_to_scheduler(address: str) -> Client:
    try:
        from distributed import Client
    except ImportError:
        raise click.ClickException("--scheduler needs Dask: pip install 'pipeseer[dask]'") from None
    return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
