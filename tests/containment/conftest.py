import pytest

from tests.conftest import BACKENDS, use_backend
from tests.containment.probes import Probe
from tests.egress import servers
from tests.kubernetes import cluster

authority, listen, start_site, www = servers.authority, servers.listen, servers.start_site, servers.www


@pytest.fixture(params=[name for name in BACKENDS if name != "gvisor"])
def backend(request, clean_environment, monkeypatch):
    """Podman too: it takes Docker's requests, but has other defaults."""
    return use_backend(request.param, monkeypatch)


@pytest.fixture
def probe(backend, project):
    return Probe(project)


@pytest.fixture
def data_of(clean_environment):
    """The host's path of a plugin's data folder, once the plugin has run."""
    return lambda name: next(clean_environment.glob(f"sandboxes/*/{name}/data"))


@pytest.fixture
def live_data_of(project, data_of):
    """Where that folder's writes show at once. Those in a pod reach the host only after a run."""
    if cluster.in_pods():
        return lambda name: cluster.on_node(cluster.pod_of(project, name), data_of(name))
    return data_of
