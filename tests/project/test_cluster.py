import pytest

import vesseltrace as vt
from vesseltrace.project import cluster


def test_cluster_scheduler_without_workers_raises_after_the_timeout(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.1)
    with (
        distributed.LocalCluster(n_workers=0, processes=False, dashboard_address=None) as local_cluster,
        pytest.raises(vt.InputError, match="no workers"),
        cluster.connect_cluster(local_cluster.scheduler_address),
    ):
        pass
