"""A trigger's metadata, as people type it."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aggregator.model.errors import BadTriggerError
from aggregator.model.trigger import MAX_QUEUES, Trigger, parse_trigger
from aggregator.scaling import modes
from tests.support.strategies import soup


def test_metadata_as_people_type_it_means_the_same():
    clean = parse_trigger({"queue": "a,b", "mode": "TargetWait", "targetWaitSeconds": "5"})
    typed = {
        "Queue ": ' "a", b ,,a\r\n',
        "MODE": "'targetwait'",
        "targetWaitSecondsFromEnv": " 5.0 ",
        "pool": "",
    }
    assert (
        parse_trigger(typed | {"scalerAddress": "x:6000", "enableTLS": "false", "unsafeSsl": "true"}) == clean
    )
    assert parse_trigger({"queueName": "a,b", "targetWaitSeconds": "5"}) == clean
    assert parse_trigger({}).queue == ("celery",)


def test_a_length_from_kedas_own_scalers_gives_the_mode_unless_another_is_chosen():
    redis = {"listName": "q", "listLength": "5", "activationListLength": "2"}
    ours = {"queue": "q", "mode": "QueueLength", "value": "5"}
    assert parse_trigger(redis) == parse_trigger(ours | {"activationValue": "2"})
    assert parse_trigger({"queueName": "q", "queueLength": "5"}) == parse_trigger(ours)
    assert parse_trigger(redis | {"scaleLoadValue": "70"}) == parse_trigger(
        {"queue": "q", "scaleLoadValue": "70"}
    )


def test_what_was_learned_while_watching_carries_over():
    watching, acting = (
        parse_trigger({"mode": mode, "targetWaitSeconds": "5"}) for mode in ("Load", "TargetWait")
    )
    assert watching.plan_id == acting.plan_id != parse_trigger({"targetWaitSeconds": "6"}).plan_id


@pytest.mark.parametrize(
    ("metadata", "key"),
    [
        ({"scaleLoadValue": "0"}, "scaleLoadValue"),
        ({"scaleLoadValue": "70%"}, "scaleLoadValue"),
        ({"activationLoadValue": "nan"}, "activationLoadValue"),
        ({"mode": "Fastest"}, "mode"),
        ({"value": "5"}, "mode"),
        ({"mode": "MessageRate"}, "value"),
        ({"mode": "TargetWait"}, "targetWaitSeconds"),
        ({"queue": ","}, "queue"),
        ({"queueName": "mail.*", "useRegex": "true"}, "useRegex"),
        ({"queues": "a"}, "did you mean queue"),
        ({"targetWait": "10"}, "did you mean targetWaitSeconds"),
        ({"wait-seconds": "10"}, "did you mean targetWaitSeconds"),
        ({"queue": "a", "queueName": "b"}, "queue"),
        ({"queue": ",".join(map(str, range(MAX_QUEUES + 1)))}, "queue"),
    ],
)
def test_bad_metadata_names_the_key(metadata, key):
    with pytest.raises(BadTriggerError, match=key):
        parse_trigger(metadata)


@given(
    st.dictionaries(st.sampled_from(["queue", "mode", "value", "pool", "slotsPerPod"]) | st.text(), st.text())
)
def test_any_metadata_gives_a_usable_trigger_or_a_clear_error(metadata):
    with suppress(BadTriggerError):
        assert modes.spec(parse_trigger(metadata)).target > 0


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


@pytest.mark.parametrize(
    "text", ["reports=300,mail=5", ' "reports" = 300 , mail=5.0, ', "reports=300\nmail=5\n"]
)
def test_each_queue_has_its_own_target_or_else_the_triggers(text):
    trigger = parse_trigger({"queue": "mail,reports,other", "targetWaitSeconds": "30", "queueTargets": text})
    assert [trigger.target_of(name) for name in trigger.queue] == [5, 300, 30]
    assert (
        trigger.plan_id != parse_trigger({"queue": "mail,reports,other", "targetWaitSeconds": "30"}).plan_id
    )


def test_targets_alone_make_a_trigger_for_their_queues():
    trigger = parse_trigger({"queueTargets": "tenant-*=60,tenant-vip=5"})
    assert (trigger.mode, trigger.queue) == ("TargetWait", ("tenant-*", "tenant-vip"))
    assert [trigger.target_of(name) for name in ("tenant-7", "tenant-vip")] == [60, 5]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"queueTargets": "mail:5"}, "queueTargets: 'mail:5' should be a queue and a number"),
        ({"queueTargets": "mail=5m"}, "should be a queue and a number"),
        ({"queueTargets": "mail=0"}, "above 0"),
        ({"queueTargets": "mail=5,mail=6"}, "given twice"),
        ({"queue": "mail,reports", "queueTargets": "report=5,mail=1"}, "did you mean 'reports'"),
        ({"queue": "mail,reports", "queueTargets": "mail=5"}, "targetWaitSeconds: is required"),
        ({"queueTarget": "mail=5"}, "did you mean queueTargets"),
        ({"queueLength": "5", "value": "6"}, "value: given twice"),
    ],
)
def test_a_target_or_a_length_that_could_be_ignored_is_refused(metadata, cause):
    with pytest.raises(BadTriggerError, match=cause):
        parse_trigger(metadata)


@pytest.mark.parametrize("mode", [{}, {"mode": "QueueLength"}, {"mode": "queuelength", "value": "5"}])
@pytest.mark.parametrize("key", ["queueLength", "listLength"])
def test_a_length_from_kedas_own_scalers_counts_with_or_without_the_mode(mode, key):
    trigger = parse_trigger({key: "5", "activationListLength": "2"} | mode)
    assert (trigger.mode, trigger.value, trigger.activation_value) == ("QueueLength", 5, 2)


def test_the_queue_url_of_kedas_own_scaler_is_not_ignored():
    with pytest.raises(BadTriggerError, match="did you mean queue"):
        parse_trigger({"queueURL": "https://sqs/1/mail", "queueLength": "5"})


@pytest.mark.parametrize("targets", ["*=300,mail-*=5,mail-us=9", "mail-us=9 mail-*=5;*=300"])
def test_the_pattern_that_spells_most_of_a_name_gives_its_target_however_they_are_listed(targets):
    trigger = parse_trigger({"pool": "p", "targetWaitSeconds": "30", "queueTargets": targets})
    assert [trigger.target_of(each) for each in ("mail-eu", "mail-us", "reports")] == [5, 9, 300]
    assert set(parse_trigger({"queueTargets": targets}).queue) == {"celery", "mail-*", "mail-us"}
