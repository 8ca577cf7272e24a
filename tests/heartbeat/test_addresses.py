"""Addresses and passwords mean what they do to kombu, and no refusal quotes one."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kombu import Connection

from aggregator.brokers.rabbitmq.address import parse_amqp_url, parse_management_url
from heartbeat.credentials import Login, read_password
from heartbeat.redis_address import parse_redis_url
from heartbeat.settings import StoreSettings
from tests.support.strategies import HOSTS, NO_OPTIONS, PORTS, SECRETS, soup


@given(st.sampled_from(["redis", "amqp"]), SECRETS, SECRETS, HOSTS, PORTS, st.integers(0, 15))
def test_a_url_means_what_it_does_to_kombu(scheme, username, password, host, port, number):
    url = f"{scheme}://{quote(username, safe='')}:{quote(password, safe='')}@{host}:{port}/{number}"
    ours = parse_amqp_url(url) if scheme == "amqp" else parse_redis_url(url, NO_OPTIONS)
    theirs = Connection(url)
    assert (ours.servers, ours.login) == (((theirs.hostname, port),), Login(theirs.userid, theirs.password))
    assert str(ours.vhost if scheme == "amqp" else ours.database) == theirs.virtual_host


@pytest.mark.parametrize("path", ["", "/", "//", "/%2F", "/a", "/a/b", "//a"])
def test_a_vhost_is_kombus(path):
    assert parse_amqp_url(f"amqp://host{path}").vhost == (
        Connection(f"amqp://host{path}").virtual_host or "/"
    )


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:s3/cret@host/0", "percent-encoded"),
        ("redis://:123/cret@host/0", "percent-encoded"),
        ("redis://:s3#cret@host/0", "percent-encoded"),
        ("redis://:s3;cret@host/0", "percent-encoded"),
        ("redis://app:2024?cret@host/0", "percent-encoded"),
        ("redis://:a@one/0;redis://:b@two/0", "one user"),
        ("rediscluster://host", "Redis Cluster"),
        ("sentinel://host", "master_name"),
        ("rediss://host?ssl_ca_cert=x", "did you mean ssl_ca_certs"),
        ("rediss://host?ssl_ca_certs=missing", "not a file"),
        (f"rediss://host?ssl_ca_certs={__file__}", "PEM"),
        ("redis+socket://run/redis.sock", "redis+socket:///"),
    ],
)
def test_a_wrong_url_is_explained(url, cause):
    with pytest.raises(ValueError, match=cause.replace("+", r"\+")):
        parse_redis_url(url, NO_OPTIONS)


@settings(max_examples=300)
@given(
    st.sampled_from(["redis://", "sentinel://", "redis+socket://", "amqp://", "http://", ""]),
    soup(*":@/?#;&=[]%", "s3cret", "redis://", "master_name=", "db=", "socket_timeout=", "ssl_cert_reqs="),
)
def test_no_refusal_of_a_url_quotes_it(scheme, rest):
    for parse in (lambda url: parse_redis_url(url, NO_OPTIONS), parse_amqp_url, parse_management_url):
        try:
            parse(scheme + rest)
        except ValueError as error:
            assert str(error).startswith(("should ", "has "))
            assert "s3cret" not in str(error)


@given(password=SECRETS.filter(lambda text: set(text).isdisjoint("\r\n\0\ufeff")), data=st.data())
def test_a_password_file_gives_its_password_however_it_was_saved(tmp_path_factory, password, data):
    path = tmp_path_factory.getbasetemp() / "password"
    start, end = (
        data.draw(st.sampled_from(["", "\ufeff"])),
        data.draw(st.sampled_from(["", "\n", "\r\n\r\n"])),
    )
    path.write_bytes(f"{start}{password}{end}".encode())
    assert read_password(path) == password


def test_a_credential_provider_is_named_unless_a_password_stands_in_for_it():
    url = "redis://redis/0?credential_provider=app.Provider"
    assert StoreSettings(redis_url=url, redis_password="token").redis.login.password == "token"
    with pytest.raises(ValueError, match=r"code in your app.*--redis-password-file"):
        StoreSettings(redis_url=url)
    with pytest.raises(ValueError, match="ssl_password, but an encrypted key"):
        StoreSettings(redis_url="rediss://redis/0?ssl_password=x")
