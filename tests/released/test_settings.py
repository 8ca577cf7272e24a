"""Every command, flag and variable of a release is still read, and has the default that it had."""

import re
from pathlib import Path

import pytest

from tests.released.installs import NEW
from tests.released.shapes import gone, values

pytestmark = pytest.mark.released

PROBE = Path(__file__).with_name("settings_probe.py").read_text()
REDIS = {"REDIS_URL": "redis://redis/0"}
LEAST = {
    "sidecar": ([], REDIS),
    "aggregator": ([], REDIS),
    "prepare": ([], {"RUN_DIR": "run"}),
    "inject": (["-"], REDIS | {"IMAGE": "headroom:1"}),
    "webhook": ([], REDIS | {"IMAGE": "headroom:1", "CERT_FILE": "tls.crt", "KEY_FILE": "tls.key"}),
    "unmark": ([], {"WORKER_NAMESPACES": "shop"}),
    "parked": (["list"], REDIS),
    "order": (["celery", "fifo"], REDIS),
    "simulate": ([], {"TRACE": "trace.csv"}),
}
"""The arguments and variables that a command cannot do without."""
SAMPLES = {
    "BROKER_URL": "redis://broker/7",
    "KIND": "sidekiq",
    "LOG_FORMAT": "json",
    "LOG_LEVEL": "debug",
    "MANAGEMENT_URL": "http://rabbit:15672",
    "ORDER": "mail=shadow",
    "OWN_PRESTOP": "keep",
    "OWN_PROBES": "replace",
    "PEERS": "peer:7",
    "PIDS": "shared",
    "PREFETCH": "fit",
    "POLICY": "headroom",
    "QUEUE_MAP": "mailer:mail:7",
    "REDIS_PASSWORD_SECRET": "redis:password",
    "REDIS_URL": "redis://redis/7",
    "REDIS_URL_SECRET": "redis:url",
    "SCALED_OBJECT": "headroom:6000",
    "SCENARIO": "steady",
    "TASK_SIGMA": "2",
    "TIME_UNIT": "seconds",
    "TRIGGERS": "[{type: cron, metadata: {timezone: UTC}}]",
    "TRANSPORT_OPTIONS": '{"master_name": "main"}',
    "UNDER": "1",
    "URL": "http://headroom:7",
    "WATCH": "mail=7",
}
"""For the variables that take neither a switch, a file nor 7."""
TLS = {"GRPC_CERT_FILE": "tls.crt", "GRPC_KEY_FILE": "tls.key"}
NEEDS = {
    **dict.fromkeys([*TLS, "GRPC_CLIENT_CA_FILE"], TLS),
    "MANAGEMENT_URL": {"BROKER_URL": "amqp://rabbit"},
    "PREFETCH": {"TAP": "true"},
    "TRIGGERS": {"SCALED_OBJECT": "headroom:6000"},
    "RESOURCES": {"PATCH": "true", "SCALED_OBJECT": "headroom:6000"},
    "SELF_SIGNED": {"POD_NAMESPACE": "headroom"},
    "SCENARIO": {"TRACE": ""},
}


def ask(install, cases):
    answers = install.evaluate(PROBE, list(cases.values()), COLUMNS="500")  # No default is wrapped.
    return dict(zip(cases, answers, strict=True))


def case(command, *flags, **variables):
    arguments, least = LEAST.get(command, ([], {}))
    return [command, *arguments, *flags], {f"HEADROOM_{k}": v for k, v in (least | variables).items()}


def read(answer):
    return {variable: each["value"] for variable, each in answer["settings"].items()}


def offers(usage):
    """Each flag and whether it takes a value, each choice, and each default that is shown."""
    found = {
        f"{flag} VALUE" if value else flag
        for flag, value in re.findall(r"(?:^  |, )(--[a-z-]+)( [A-Z{])?", usage, re.MULTILINE)
    }
    for entry in re.split(r"\n  (?=-)", usage)[1:]:
        default = re.search(r"\(default: (\S+)\)", " ".join(entry.split()))
        found |= {f"{entry.split()[0]} defaults to {default[1]}"} if default else set()
    return found | {word for words in re.findall(r"\{([a-z,]+)\}", usage) for word in words.split(",")}


def commands_of(install):
    return re.findall(r"^    ([a-z]+)\b", install.headroom("--help"), re.MULTILINE)


@pytest.fixture(scope="module")
def commands(release):
    found = commands_of(release)
    assert set(found) > LEAST.keys()
    return found


@pytest.fixture(scope="module")
def defaults(release, commands):
    """The release's answer for each command that has settings."""
    helps = ask(release, {name: ([name, "--help"], {}) for name in commands})
    found = ask(release, {name: case(name) for name in commands if "HEADROOM_SOME" in helps[name]["output"]})
    assert found.keys() > LEAST.keys() and all(each["settings"] for each in found.values())
    return found


def test_every_command_and_flag_is_still_offered(release, commands):
    assert gone(commands, commands_of(NEW)) == []
    cases = {name: ([name, "--help"], {}) for name in commands} | {"headroom": (["--help"], {})}
    old, new = (
        {
            f"{name} {each}"
            for name, answer in ask(install, cases).items()
            for each in offers(answer["output"])
        }
        for install in (release, NEW)
    )
    assert {"headroom --version", "parked requeue", "aggregator --grpc-port defaults to 6000"} < old
    changed = [f"{each} --pids defaults to shared" for each in ("inject", "webhook")]
    assert gone(old, new) == changed  # As the changelog says.


def test_every_default_is_as_it_was(defaults):
    new = ask(NEW, {name: case(name) for name in defaults})
    before, after = ({name: read(each) for name, each in answers.items()} for answers in (defaults, new))
    had_none = [
        f".{command}.HEADROOM_OWN_{each} = null"
        for command in ("inject", "webhook")
        for each in ("PRESTOP", "PROBES")
    ]
    assert gone(values(before), values(after)) == had_none


def test_every_variable_and_its_flag_still_change_their_setting(release, defaults, tmp_path):
    (file := tmp_path / "file").write_text('{"work": 7}')
    cases = {}
    for command, answer in defaults.items():
        for variable, setting in answer["settings"].items():
            name, flag, default = variable.removeprefix("HEADROOM_"), setting["flag"], setting["value"]
            if isinstance(default, bool):
                text, word = str(not default), f"--no-{flag[2:]}" if default else flag
            else:
                text = str(file) if name.endswith(("_FILE", "_DURATIONS")) else SAMPLES.get(name, "7")
                word = f"{flag}={text}"
            cases[command, variable, "variable"] = case(command, **NEEDS.get(name, {}) | {name: text})
            cases[command, variable, "flag"] = case(command, word, **NEEDS.get(name, {}))

    old, new = ask(release, cases), ask(NEW, cases)

    defaulted = {key: read(defaults[key[0]])[key[1]] for key in cases}
    unchanged = [key for key in cases if read(old[key]).get(key[1], defaulted[key]) == defaulted[key]]
    assert {key: old[key]["output"] for key in unchanged} == {}, "these need a sample"
    for key, default in defaulted.items():
        command, variable, _ = key
        assert variable in read(new[key]), f"{key} is not read: {new[key]['output']}"
        before, after = read(old[key])[variable], read(new[key])[variable]
        # How a list or an object is held is the code's own business.
        assert after != default if isinstance(before, list | dict) else after == before, key
        assert after == read(new[command, variable, "variable"])[variable], key


def test_the_variables_of_keda_celery_scaler_still_mean_the_same(release):
    shared = {
        "BROKER_TYPE": "redis",
        "LOG_LEVEL": "warn",
        "WORKER_STALE_TIME": "17",
        "WORKER_QUEUE_MAP": "mailer:mail:7",
        "REDIS_SERVER": "one:7,two:8",
        "REDIS_DB": "3",
        "REDIS_USERNAME": "me",
        "REDIS_PASSWORD": "mine",
        "REDIS_TIMEOUTS_DIAL": "11",
    }
    tls = {"REDIS_TLS_ENABLED": "true", "REDIS_TLS_SERVERNAME": "redis", "REDIS_TIMEOUTS_READ": "12"}
    sentinel = {
        "REDIS_TYPE": "sentinel",
        "REDIS_MASTER": "main",
        "REDIS_SENTINELUSERNAME": "you",
        "REDIS_SENTINELPASSWORD": "yours",
        "REDIS_TIMEOUTS_WRITE": "13",
    }
    cases = {
        name: (["aggregator"], {f"KCS_{key}": text for key, text in (shared | more).items()})
        for name, more in (("tls", tls), ("sentinel", sentinel))
    }

    old, new = ({name: read(each) for name, each in ask(one, cases).items()} for one in (release, NEW))

    assert [each["HEADROOM_STALE_SECONDS"] for each in old.values()] == [17, 17]
    assert gone(values(old), values(new)) == []
