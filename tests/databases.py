"""Real PostgreSQL databases for tests."""

import os
import secrets
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url


def administer(statement):
    import psycopg

    with psycopg.connect(os.environ["SANDBOXER_TEST_POSTGRES_URL"], autocommit=True) as connection:
        connection.execute(statement)


@contextmanager
def fresh_postgres():
    """The URL of an empty database, which is dropped afterwards."""
    if not (server := os.environ.get("SANDBOXER_TEST_POSTGRES_URL")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SANDBOXER_TEST_POSTGRES_URL is not set")
    name = f"sandboxer_test_{secrets.token_hex(6)}"
    administer(f"CREATE DATABASE {name}")
    try:
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        administer(f"DROP DATABASE {name} WITH (FORCE)")
