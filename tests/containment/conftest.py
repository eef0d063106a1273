import pytest

from tests.containment.probes import Probe
from tests.egress import servers

authority, listen, start_site, www = servers.authority, servers.listen, servers.start_site, servers.www


@pytest.fixture
def probe(backend, project):
    return Probe(project)


@pytest.fixture
def data_of(clean_environment):
    """The host's path of a plugin's data folder, once the plugin has run."""
    return lambda name: next(clean_environment.glob(f"sandboxes/*/{name}/data"))
