"""Which bad settings a sidecar runs with, so that its worker can start."""

import pytest
from pydantic import ValidationError

from sidecar.settings import SidecarSettings


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("redis://:s3c/ret@127.0.0.1:1/0", "percent-encoded"),
        ("rediss://:s3c@127.0.0.1:1/0?ssl_ca_certs=/not/mounted", "is its Secret mounted?"),
        ("redis://:s3c@127.0.0.1:1/0?credential_provider=app.Tokens", "credential_provider"),
    ],
)
def test_a_bad_url_in_a_pod_leaves_no_redis_and_a_reason_without_the_password(url, problem):
    settings = SidecarSettings(redis_url_secret="s:url", redis_url=url)
    assert settings.redis == SidecarSettings(redis_url_secret="s:url").redis
    assert problem in settings.redis_problem
    assert "s3c" not in settings.redis_problem
    assert SidecarSettings(pod_uid="u", redis_url=url).redis == settings.redis
    with pytest.raises(ValidationError):
        SidecarSettings(redis_url=url)


def test_the_secret_excuses_no_other_setting():
    with pytest.raises(ValidationError, match="grace_seconds"):
        SidecarSettings(redis_url_secret="s:url", redis_url="redis://127.0.0.1:1", grace_seconds=0)
