"""Choose the executor for a handler."""

from math import inf
from typing import Any

from pipeseer.execution.executor import Executor, JobHandler
from pipeseer.execution.local import LocalExecutor


def create_executor[JobT, ResultT](
    handler: JobHandler[JobT, ResultT],
    slot_count: int,
    memory_limit: float,
    client: Any = None,
    deadline: float = inf,
) -> Executor[JobT, ResultT]:
    """Return a `DaskExecutor` for a Dask `client`, and a `LocalExecutor` if it is None."""
    if client is None:
        return LocalExecutor(handler, slot_count, memory_limit)
    from pipeseer.execution.dask import DaskExecutor  # asyncio is slow to import.

    return DaskExecutor(handler, client, memory_limit, deadline)
