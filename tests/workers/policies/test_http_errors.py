"""The status and the delay in the errors of real clients, which call a loopback server."""

import botocore.config
import botocore.session
import openai
import pytest
from botocore.exceptions import ClientError

from planstream.workers.policies.http_errors import retry_after, status_of


def test_retry_after_ms_is_read(wire):
    """anthropic and openai, _base_client.py: their own retries prefer this header."""
    wire.replies = [(429, "Slow down.")]
    with openai.OpenAI(max_retries=0) as client, pytest.raises(openai.RateLimitError) as caught:
        client.responses.create(model="any", input="Hi")
    assert (status_of(caught.value), retry_after(caught.value)) == (429, 0.001)


@pytest.mark.parametrize(
    ("status", "code", "read_as"),
    [
        (404, "ResourceNotFoundException", 404),
        (400, "ProvisionedThroughputExceededException", 429),
        (400, "TransactionInProgressException", 409),
    ],
)
def test_botocores_errors_are_read(wire, status, code, read_as):
    """botocore, retries/standard.py: throttling is told by its code, whatever the status."""
    wire.replies = [(status, "No.", {"__type": code})]
    client = botocore.session.get_session().create_client(
        "dynamodb",
        "eu-west-1",
        endpoint_url=wire.url,
        aws_access_key_id="test",
        aws_secret_access_key="test",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    )
    with pytest.raises(ClientError) as caught:
        client.list_tables()
    client.close()
    assert (status_of(caught.value), retry_after(caught.value)) == (read_as, 0.001)
