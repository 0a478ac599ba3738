import importlib

import pytest


@pytest.fixture(scope="session")
def harness():
    return importlib.import_module("harness")


@pytest.fixture(scope="session")
def tiny(harness, tmp_path_factory):
    return harness.write_tiny(tmp_path_factory.mktemp("tiny") / "model")


@pytest.fixture(scope="session")
def slow(harness, tmp_path_factory):
    """A request takes long enough for others to arrive meanwhile."""
    return harness.write_tiny(tmp_path_factory.mktemp("slow") / "model", chunk=50, steps=40)


@pytest.fixture(scope="module")
def server(harness, tiny):
    with harness.Server(tiny) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


@pytest.fixture(scope="module")
def usual(harness, client):
    """The answer to `observation()`."""
    return client.infer(harness.observation())["actions"]


@pytest.fixture(scope="session")
def scripted_model(harness):
    return importlib.import_module("scripted_model")


@pytest.fixture(scope="session")
def chat_folder(scripted_model, tmp_path_factory):
    return scripted_model.write_folder(tmp_path_factory.mktemp("chat"))


@pytest.fixture
def scripted(scripted_model, chat_folder):
    with scripted_model.Scripted(chat_folder) as running:
        yield running
