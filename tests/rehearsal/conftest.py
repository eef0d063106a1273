from tests.plugins.fixtures import host  # noqa: F401
