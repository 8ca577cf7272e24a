"""Lists and variables, as people type them."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aggregator import keda_celery_scaler
from aggregator.fleet.celery.queue_map import QueueMapEntry, parse_queue_map
from aggregator.model.ordering import OrderMode
from aggregator.ordering.modes import parse_modes
from aggregator.ordering.seeds import read_seeds
from aggregator.settings import AggregatorSettings
from headroom.simulation.trace import read_trace
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.redis_address import parse_redis_url
from heartbeat.settings import split_names
from tests.support.strategies import HOSTS, NAMES, NO_OPTIONS, PORTS, SECRETS, soup, untidy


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
    expected = tuple(QueueMapEntry(name, tuple(queues), slots) for name, queues, slots in entries)
    assert parse_queue_map(data.draw(untidy(items, ";"))) == expected


@given(st.dictionaries(NAMES, st.sampled_from(OrderMode), min_size=1), st.data())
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
    address = parse_redis_url(keda_celery_scaler.translate(variables, given=set())["redis_url"], NO_OPTIONS)
    assert [str(server) for server in address.servers] == [f"{host}:{port}" for host, port in servers]
    assert (address.login.password, address.sentinels.login.password) == (password, f"{password}!")


@settings(max_examples=200)
@given(
    st.sampled_from(["REDIS_SERVER", "REDIS_DB", "REDIS_TIMEOUTS_READ", "REDIS_TLS_ENABLED", "LOG_LEVEL"]),
    soup(*":,[]/.-", "host", "1", "nan", "1e999"),
)
def test_a_kcs_variable_gives_a_valid_url_or_is_named(name, text):
    try:
        parse_redis_url(
            keda_celery_scaler.translate({f"KCS_{name}": text}, given=set())["redis_url"], NO_OPTIONS
        )
    except UsageError as error:
        assert str(error).startswith(f"KCS_{name} should")


@given(text=soup("timestamp", "duration", *',;\t\n"{}:', "1", "-1", "1e999", "2030-01-01", "\0"))
def test_any_trace_or_seed_file_is_read_or_refused_in_words(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "input"
    path.write_text(f"timestamp,duration\n{text}")
    with suppress(HeadroomError):
        assert read_trace(path)
    path.write_text(f'{{"a": {text}}}')
    with suppress(ValueError):
        assert all(seconds >= 0 for seconds in read_seeds(str(path)).values())


@pytest.mark.parametrize("between", [" ", ";", "\n", ", "])
def test_a_list_may_be_parted_by_spaces_semicolons_or_lines(between):
    given = {
        "order": "a=active|b=shadow",
        "watch": "a=5|b=30",
        "requeue_parked": "a|b",
        "worker_namespaces": "a|b",
    }
    found = AggregatorSettings(
        redis_url="redis://r", **{key: each.replace("|", between) for key, each in given.items()}
    )
    assert (len(found.order), [each.queue for each in found.watch]) == (2, [("a",), ("b",)])
    assert found.requeue_parked == found.worker_namespaces == ("a", "b")


def test_requeue_parked_is_no_switch():
    with pytest.raises(ValueError, match="should be all"):
        AggregatorSettings(redis_url="redis://r", requeue_parked="True")
