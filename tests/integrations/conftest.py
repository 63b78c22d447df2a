import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def client():
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
