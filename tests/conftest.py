import asyncio
import gc
import json
import os
import threading
import uuid
from pathlib import Path

import hypothesis
import looptime
import pytest
import trio
import trio.testing

from tests.postgres import pgbouncer, programs, running_pooler, running_postgres
from tests.shop import Shop
from tests.wire import Wire

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# llama.cpp's threads otherwise spin while they wait for each other, which takes minutes on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


SLOW = (
    "test_packaging",
    "test_examples",
    "test_crashes",
    "test_ledger",
    "test_docs",
    "test_temporal",
    "cli/",
)


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not any(name in item.nodeid.partition("::")[0] for name in SLOW))


def pytest_collection_finish():
    """The tests import millions of objects, which each full collection would otherwise walk."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def on_asyncio(main):
    with asyncio.Runner(
        loop_factory=lambda: looptime.patch_event_loop(asyncio.new_event_loop(), noop_cycles=0)
    ) as runner:
        return runner.run(main())


def on_trio(main, *, virtual=True):
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0) if virtual else None)


@pytest.fixture(params=[on_asyncio, on_trio], ids=["asyncio", "trio"])
def virtually(request):
    """Runs an async function on a virtual clock."""
    return request.param


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(scope="session")
def local_model():
    from planstream.models import LocalModel

    model = LocalModel(SMALLEST_MODEL)
    model.load()
    return model


@pytest.fixture(scope="session")
def public_data():
    """Reads one of the public data sets that are not part of the repository."""

    def read(name):
        path = Path(os.environ.get("PLANSTREAM_TEST_DATA", "")) / name
        if not path.is_file():
            pytest.skip(f"{name} is missing: set PLANSTREAM_TEST_DATA to the folder that holds it")
        return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]

    return read


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        pytest.skip("PostgreSQL is not installed: its initdb and pg_ctl are needed")
    with running_postgres() as url:
        yield url


@pytest.fixture(scope="session")
def pooler(postgres):
    if not pgbouncer():
        pytest.skip("pgbouncer is not installed: Debian and conda-forge have it")
    with running_pooler(postgres) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """An empty store of each kind. A test may also ask for "pooler", which is PostgreSQL behind pgbouncer."""
    return new_store(request, tmp_path)


def new_store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    import psycopg

    url, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        if request.param == "pooler":  # which passes on no options, and so no schema
            connection.execute(f"CREATE DATABASE {name}")
            return f"{request.getfixturevalue('pooler').rpartition('/')[0]}/{name}"
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{url}?options=-csearch_path%3D{name}"


@pytest.fixture
def wire(monkeypatch):
    """Points both providers at a scripted loopback server."""
    with Wire() as server:
        for provider in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", "sk-secret")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
