"""Each parser gives back what was written, and meets any other input with its own error alone."""

import json
import re
from contextlib import suppress
from urllib.parse import quote

import pytest
from amqp import Message
from hypothesis import given, settings
from hypothesis import strategies as st
from kombu import Connection
from pydantic import ValidationError

from aggregator import kcs
from aggregator.answers import QUESTION, Answer, with_reply
from aggregator.broker import MalformedError, Reply
from aggregator.envelopes import identity_of
from aggregator.errors import BadTriggerError
from aggregator.ordering.modes import Mode, parse_modes
from aggregator.ordering.seeds import read_seeds
from aggregator.queue_map import Entry, parse_queue_map
from aggregator.rabbit_broker.address import parse_amqp_url, parse_management_url
from aggregator.rabbit_broker.management import name_patterns, statistics_of
from aggregator.rabbit_broker.own_queues import body_of
from aggregator.rabbit_broker.returns import message_of
from aggregator.redis_broker import messages
from aggregator.skips import Skips
from aggregator.triggers import Trigger, parse_trigger
from aggregator.voices import Voices, event_of
from headroom.simulation.trace import read_trace
from heartbeat.credentials import Login, read_password
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.redis_address import SentinelOptions, parse_redis_url
from heartbeat.settings import split_names
from tests.support.queued import message

NO_OPTIONS = SentinelOptions()
SECRETS = st.text(min_size=1, max_size=20)
NAMES = st.text("abz09._-é", min_size=1, max_size=6)
HOSTS = st.sampled_from(["redis", "a.b.svc", "10.0.0.1", "[::1]"])
PORTS = st.integers(1, 65535)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=10).map("".join)


def damaged(value):
    """The same JSON, with one part of it replaced."""
    if not (isinstance(value, dict) and value):
        return JSON
    return JSON | st.sampled_from(sorted(value)).flatmap(
        lambda key: damaged(value[key]).map(lambda part: value | {key: part})
    )


def untidy(items, separator):
    spaced = st.tuples(*(st.sampled_from([item, f" {item} ", f"{item}\r\n"]) for item in items))
    return st.builds(lambda parts, end: separator.join(parts) + end, spaced, st.sampled_from(["", separator]))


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


@given(
    st.lists(
        st.tuples(NAMES, st.lists(NAMES, min_size=1, max_size=3, unique=True), st.integers(1, 99)),
        min_size=1,
        max_size=3,
    ),
    st.data(),
)
def test_a_queue_map_gives_its_entries(entries, data):
    items = [
        f"{name}:{data.draw(untidy(queues, ','))}" + f":{slots}" * (slots > 1)
        for name, queues, slots in entries
    ]
    expected = tuple(Entry(name, tuple(queues), slots) for name, queues, slots in entries)
    assert parse_queue_map(data.draw(untidy(items, ";"))) == expected


@given(st.dictionaries(NAMES, st.sampled_from(Mode), min_size=1), st.data())
def test_lists_of_names_and_of_modes_give_their_items(modes, data):
    assert split_names(data.draw(untidy(modes, ","))) == tuple(modes)
    items = [f"{queue}={mode.upper()}" for queue, mode in modes.items()]
    assert dict(parse_modes(data.draw(untidy(items, ",")))) == modes


@given(soup(*":;,=\"' ", "a", "1", "²", "9" * 5000, "active"))
def test_any_other_list_is_refused_in_words(text):
    for parse in (parse_queue_map, parse_modes):
        try:
            parse(text)
        except ValueError as error:
            assert str(error).startswith(("should ", "gives "))


@given(
    SECRETS.filter(lambda text: text[-1] not in "\r\n"),
    st.lists(st.tuples(HOSTS, PORTS), min_size=1, max_size=3, unique=True),
)
def test_kcs_variables_reach_the_address_whole(password, servers):
    variables = {
        "KCS_REDIS_TYPE": "Sentinel",
        "KCS_REDIS_MASTER": "main",
        "KCS_REDIS_SERVER": ", ".join(f"{host}:{port}" for host, port in servers),
        "KCS_REDIS_PASSWORD": password,
        "KCS_REDIS_SENTINELPASSWORD": f"{password}!",
    }
    address = parse_redis_url(kcs.translate(variables, given=set())["redis_url"], NO_OPTIONS)
    assert [str(server) for server in address.servers] == [f"{host}:{port}" for host, port in servers]
    assert (address.login.password, address.sentinels.login.password) == (password, f"{password}!")


@settings(max_examples=200)
@given(
    st.sampled_from(["REDIS_SERVER", "REDIS_DB", "REDIS_TIMEOUTS_READ", "REDIS_TLS_ENABLED", "LOG_LEVEL"]),
    soup(*":,[]/.-", "host", "1", "nan", "1e999"),
)
def test_a_kcs_variable_gives_a_valid_url_or_is_named(name, text):
    try:
        parse_redis_url(kcs.translate({f"KCS_{name}": text}, given=set())["redis_url"], NO_OPTIONS)
    except UsageError as error:
        assert str(error).startswith(f"KCS_{name} should")


@settings(max_examples=200)
@given(
    st.dictionaries(
        st.sampled_from([field.alias for field in Trigger.model_fields.values()]) | st.text(max_size=8),
        soup("1", "-", "e9", "nan", ",", "TargetWait", "true"),
        max_size=3,
    )
)
def test_any_metadata_gives_a_trigger_that_can_be_stored_or_is_refused(metadata):
    with suppress(BadTriggerError):
        trigger = parse_trigger(metadata)
        assert Trigger.model_validate_json(trigger.model_dump_json()) == trigger


@settings(max_examples=200)
@given(damaged(json.loads(message(eta="2030-01-01T00:00:00")) | {"content-type": "application/json"}))
def test_any_message_is_read_or_called_malformed(value):
    text, held = json.dumps(value).encode(), json.dumps([value, "", "q"]).encode()
    assert 0 <= messages.priority_of(text) <= 9
    for parse in (messages.queued_task, messages.held_task, messages.held_message, messages.redelivered):
        for each in (text, held, text[:-1]):
            with suppress(MalformedError):
                parse(each)
    for parse in (identity_of, message_of, messages.unwrap):
        with suppress(MalformedError, messages.UnreadableError):
            parse(text)


@settings(max_examples=200)
@given(
    damaged(
        {"type": "worker-heartbeat", "hostname": "w", "active": 1, "freq": 2}
        | {"x_worker_info": {"queues": ["q"], "concurrency": 2}}
    )
)
def test_any_event_is_heard_or_counted_as_skipped(event):
    voices = Voices(skips := Skips())
    if valid := event_of(event, skips):
        voices.hear(valid, 0)
    assert len(voices.all()) + skips.counts.total() == (not isinstance(event, list))


@given(
    st.sampled_from(list(QUESTION)), damaged({"pid": 7, "pool": {"max-concurrency": 2}, "prefetch_count": 8})
)
def test_any_reply_gives_an_answer_or_is_invalid(command, body):
    with suppress(ValidationError):
        assert with_reply(Answer(7, 0), Reply("w", command, body), scheduled_tasks=0).pid == 7


@given(text=soup("timestamp", "duration", *',;\t\n"{}:', "1", "-1", "1e999", "2030-01-01", "\0"))
def test_any_trace_or_seed_file_is_read_or_refused_in_words(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "input"
    path.write_text(f"timestamp,duration\n{text}")
    with suppress(HeadroomError):
        assert read_trace(path)
    path.write_text(f'{{"a": {text}}}')
    with suppress(ValueError):
        assert all(seconds >= 0 for seconds in read_seeds(str(path)).values())


@given(
    damaged(
        {"name": "q", "messages_unacknowledged": 1, "message_stats": {"publish_details": {"avg_rate": -1}}}
    )
)
def test_any_answer_of_the_management_api_gives_sound_numbers_or_is_refused(queue):
    with suppress(OSError):
        [found] = statistics_of(json.dumps({"items": [queue]}).encode()).values()
        assert all(0 <= number < float("inf") for number in (found.unacknowledged or 0, *(found.rates or ())))


@given(st.text(min_size=1, max_size=60), st.integers(1, 600))
def test_the_management_api_is_asked_for_each_queue_once_in_short_requests(stem, count):
    patterns = list(name_patterns([f"{stem}{number}" for number in range(count)]))
    assert all(len(pattern.encode()) <= 1024 for pattern in patterns)
    for number, matches in ((0, 1), (count - 1, 1), (count, 0)):
        assert sum(bool(re.match(pattern, f"{stem}{number}")) for pattern in patterns) == matches


@given(st.binary(max_size=20) | JSON.map(json.dumps), st.sampled_from(["application/json", "pickle", None]))
def test_only_json_is_read_from_an_amqp_message(body, content_type):
    with suppress(MalformedError):
        body_of(Message(body, content_type=content_type))
        assert content_type == "application/json"


def test_the_map_may_have_a_catch_all_and_gives_a_concurrency_that_the_heartbeat_lacks():
    voices = Voices(Skips(), queue_map=parse_queue_map("beat:none:0;:mapped:8"))
    info = {"queues": ["said"], "concurrency": None}
    body = {"type": "worker-heartbeat", "hostname": "w", "active": 0, "x_worker_info": info}
    voices.hear(event_of(body, Skips()), 0)
    [voice] = voices.all()
    assert (voice.declared.queues.value, voice.declared.concurrency.value) == (("said",), 8)
