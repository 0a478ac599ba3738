"""`tachy serve` on a tiny decoder, against transformers' replies."""

import pytest
from harness import Server
from scripted_model import client_of

import replies

CASES = replies.read()


@pytest.fixture(scope="module")
def client(language_model):
    with Server(language_model, "--name", "tiny") as server, client_of(server) as connected:
        yield connected


def test_a_conversation_is_transformers_and_reuses_its_tokens(client):
    first, second = CASES["question"], CASES["follow_up"]
    chunks = client.chat.completions.create(model="tiny", stream=True, **first.request)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == first.content
    reply = client.chat.completions.create(model="tiny", **second.request)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (second.content, second.prompt_tokens)
    assert reply.usage.prompt_tokens_details.cached_tokens >= first.prompt_tokens


def test_a_text_is_transformers(client):
    case = CASES["raw"]
    reply = client.completions.create(model="tiny", prompt=case.request["raw_prompt"], max_tokens=replies.MAX_TOKENS)
    assert reply.choices[0].text == case.content


def test_a_download_is_served_under_its_id(language_model, hub_cache):
    snapshot = hub_cache / "models--owner--tiny--2/snapshots" / ("1" * 40)
    snapshot.parent.mkdir(parents=True)
    snapshot.symlink_to(language_model)
    with Server(snapshot) as server, client_of(server) as client:
        assert [model.id for model in client.models.list()] == ["owner/tiny--2"]


def test_the_flags_of_the_other_kind_of_model_are_refused(tachy, language_model, tiny):
    for model, flag in ((language_model, "--max-batch"), (tiny, "--context")):
        result = tachy("serve", model, "--port", 0, flag, 4)
        assert result.returncode == 1
        assert f"{flag} does not apply" in result.stderr
