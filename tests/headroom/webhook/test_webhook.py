"""`headroom webhook`, called over TLS as the API server calls it."""

import json
import shutil
import ssl
from base64 import b64decode
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPSConnection

import jsonpatch
import pytest

from headroom.local.processes import HEADROOM, LOOPBACK, Processes, free_port
from headroom.webhook.routes import MAX_REVIEW_BYTES
from headroom.webhook.self_signed import LIFETIME, RENEWAL, renewed
from heartbeat.pod_metadata import INJECT, LEFT_OUT, NOTE, STATUS
from tests.headroom.inject.test_fleet import ours
from tests.support.certificates import Certificates
from tests.support.forking import headroom
from tests.support.manifests import PING, USUAL, injected, objects, variables, workload
from tests.support.stage import eventually

GRACE = "--grace-seconds=600"


class Webhook:
    def __init__(self, processes, folder):
        self.certificates, self.port = Certificates(folder), free_port()
        cert, key = self.certificates.server
        flags = f"--cert-file={cert}", f"--key-file={key}", f"--port={self.port}", f"--host={LOOPBACK}"
        processes.start("webhook", [*HEADROOM, "webhook", *USUAL, GRACE, *flags], {})
        eventually(self.is_up, True)

    def is_up(self):
        with suppress(OSError):
            return self.post(b"", "/healthz", "GET")[0] == 200
        return False

    def post(self, body, path="/mutate", method="POST", **headers):
        context = ssl.create_default_context(cafile=self.certificates.ca)
        context.check_hostname = False
        with closing(HTTPSConnection(LOOPBACK, self.port, context=context, timeout=20)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def admit(self, pod, path="/mutate", **request):
        """The pod as it would be made, and the warnings."""
        request = {"uid": "7", "operation": "CREATE", "namespace": "shop", "object": pod} | request
        status, text = self.post(json.dumps({"apiVersion": "admission.k8s.io/v1", "request": request}), path)
        response = json.loads(text)["response"]
        assert (status, response["uid"], response["allowed"]) == (200, "7", True)
        patch = json.loads(b64decode(response.get("patch", "W10=")))
        return jsonpatch.apply_patch(pod, patch), " ".join(response.get("warnings", ()))


@pytest.fixture(scope="module")
def webhook(tmp_path_factory):
    with Processes(folder := tmp_path_factory.mktemp("webhook")) as processes:
        yield Webhook(processes, folder)
        assert "Traceback" not in processes.log("webhook")


def pod(label="true", owner=("ReplicaSet", "mail-7d9c"), spec=None, annotations=None, **container):
    user = {"securityContext": {"runAsUser": 1, "runAsGroup": 1}, "terminationGracePeriodSeconds": 30}
    metadata = {
        "generateName": "mail-7d9c-",
        "labels": {"pod-template-hash": "7d9c"} | ({INJECT: label} if label else {}),
        "ownerReferences": [dict(zip(("kind", "name"), owner, strict=True))],
    }
    made = workload(kind="Pod", pod=user | (spec or {}), **container)
    return made | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def sidecars(made):
    return variables(made["spec"]["initContainers"][-1])


def test_it_gives_what_inject_gives_and_nothing_more_when_called_again(webhook):
    made, warnings = webhook.admit(pod(), dryRun=True)
    [by_hand] = objects(injected([pod() | {"metadata": {"name": "mail"}}], "--tap", GRACE))
    assert (made["spec"], made["metadata"]["annotations"], warnings) == (
        by_hand["spec"],
        {STATUS: "injected"},
        "",
    )
    assert webhook.admit(made) == (made, "")
    assert webhook.admit(by_hand, "/mutate/namespace") == (by_hand, "")


@pytest.mark.parametrize(
    ("given", "alone", "in_labelled_namespace"),
    [
        (pod(None), None, "injected"),
        (pod("false"), None, None),
        (pod(None, annotations={INJECT: " True"}), "injected", "injected"),
        (pod(command=["./start"]), "injected", "injected"),
        (pod(None, command=["gunicorn"]), None, None),
        (pod(None, command=["celery", "flower"]), None, None),
        (pod(None, command=["./start-celery.sh"]), None, "skipped"),
        (pod(None, command=["sh", "-c", "celery -A app $OPTS worker"]), None, "skipped"),
        (pod(None, command=["sh", "-c", "echo Waiting for celery worker; exec gunicorn"]), None, "skipped"),
        (
            pod(None, command=["sh", "-c", "if [ $W ]; then celery worker; else gunicorn; fi"]),
            None,
            "skipped",
        ),
        (pod(None, command=["sh", "-c", "if [ $M ]; then migrate; fi; celery worker"]), None, "injected"),
        (pod(annotations=ours(min_replicas="12")), "injected", "injected"),
        (pod(command=["sidekiq"], annotations=ours(kind="sidekiq")), "skipped", "skipped"),
        (pod(command=["sidekiq"], annotations=ours(kind="sidekiq", key_prefix="sk")), "injected", "injected"),
    ],
)
def test_a_pod_is_injected_if_it_asks_or_is_a_worker_in_a_labelled_namespace(
    webhook, given, alone, in_labelled_namespace
):
    made = (webhook.admit(given, path)[0] for path in ("/mutate", "/mutate/namespace"))
    assert [each["metadata"].get("annotations", {}).get(STATUS) for each in made] == [
        alone,
        in_labelled_namespace,
    ]
    assert (
        webhook.admit(given, namespace="kube-system")
        == webhook.admit(given, operation="UPDATE")
        == (given, "")
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (pod(spec={"hostPID": True}), "hostPID"),
        (pod(spec={"hostNetwork": True}), "celery-headroom/port"),
        (pod(spec={"os": {"name": "windows"}}), "Windows"),
        (pod(owner=("Job", "j")), "use a Deployment"),
        (pod(annotations=ours(redis_url_secret="redis-:url")), "should name a Secret"),
        (pod(annotations=ours(user="4294967294")), "should be numbers"),
        (pod(annotations=ours(sidecar_cpu="50")), "check its unit"),
        (pod("maybe"), 'should be "true" or "false"'),
        (pod(annotations=ours(grace_seconds="soon")), "celery-headroom/grace-seconds should be"),
    ],
)
def test_what_cannot_be_decided_is_left_alone_with_a_warning_and_a_note(webhook, given, cause):
    made, warnings = webhook.admit(given)
    assert (made["spec"], cause in warnings, cause in made["metadata"]["annotations"][NOTE]) == (
        given["spec"],
        True,
        True,
    )
    assert webhook.admit(made)[0] == made


@pytest.mark.parametrize(
    "given",
    [pod(command=None), pod(image="distroless/python3"), pod(env=[{"name": "app.mode", "value": "x"}])],
)
def test_the_tap_needs_nothing_of_the_image(webhook, given):
    made, warnings = webhook.admit(given)
    assert (sidecars(made)["HEADROOM_PREFETCH"], warnings) == ("fit", "")
    assert made["spec"]["containers"][0]["command"] == given["spec"]["containers"][0]["command"]


def test_what_is_left_out_is_noted_for_doctor(webhook):
    made, _ = webhook.admit(pod(livenessProbe=PING))
    assert "celery-headroom/own-probes replace" in made["metadata"]["annotations"][LEFT_OUT]


def test_a_pods_own_settings_win_and_its_secret_is_optional(webhook):
    own = ours(redis_url_secret="redis:url", prefetch="keep", quees="a")
    spec = {"terminationGracePeriodSeconds": 45, "hostname": "db-0"}
    given = pod(owner=("StatefulSet", "db"), spec=spec, annotations=own)
    given["metadata"]["name"] = "db-0"
    made, warnings = webhook.admit(given)
    found = sidecars(made)
    assert [found.get(f"HEADROOM_{name}") for name in ("POOL", "GRACE_SECONDS", "PREFETCH")] == [
        "db",
        "45",
        None,
    ]
    assert found["HEADROOM_REDIS_URL"] == {"secretKeyRef": {"name": "redis", "key": "url", "optional": True}}
    assert warnings.endswith("did you mean celery-headroom/queues?")


def test_a_review_that_is_malformed_or_too_large_is_refused_and_an_odd_pod_is_let_through(webhook):
    for body in (b"", b"\xff", b"[]", b'{"request": {}}', b"[" * 100_000):
        status, text = webhook.post(body)
        assert (status, text.startswith("this is no AdmissionReview"), len(text) < 200) == (400, True, True)
    assert webhook.post(b"", **{"Content-Length": MAX_REVIEW_BYTES + 1})[0] == 413
    for odd in ({"spec": 7}, pod(env=7), pod() | {"metadata": None}, pod(spec={"containers": [{}] * 999})):
        made, warnings = webhook.admit(odd)
        assert (made["spec"], "no sidecar was added" in warnings) == (odd["spec"], True)


def test_a_new_certificate_is_served_and_a_half_written_one_is_not(tmp_path):
    with Processes(tmp_path) as processes:
        webhook, new = Webhook(processes, tmp_path), Certificates.made_in(tmp_path / "new")
        shutil.copy(new.server[0], webhook.certificates.server[0])
        assert webhook.is_up()
        shutil.copy(new.server[1], webhook.certificates.server[1])
        webhook.certificates = new
        assert webhook.is_up()


def test_its_own_certificate_is_renewed_in_time_and_the_one_before_stays_trusted():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    first = renewed({"tls.crt": b"garbage"}, "host", now)
    assert renewed(first, "host", now + LIFETIME - 1.1 * RENEWAL) is first
    second = renewed(first, "host", now + LIFETIME - RENEWAL)
    assert second["ca.crt"] == second["tls.crt"] + first["tls.crt"] != 2 * first["tls.crt"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--redis-url=redis://:s3cret@a"], "--redis-password-secret"),
        (["--image="], "--image"),
        ([], "take PEM"),
    ],
)
def test_a_wrong_setting_is_one_line(flags, cause):
    result = headroom("webhook", *USUAL, "--cert-file=a", "--key-file=b", *flags)
    assert (result.returncode, result.stderr.count("\n"), "s3cret" in result.stderr) == (2, 1, False)
    assert cause in result.stderr
