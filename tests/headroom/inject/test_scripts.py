"""Workers that a shell script starts, and pods that also run a server."""

import pytest

from headroom.inject.workloads import Container
from sidecar.celery.command_line import reading_of
from tests.headroom.inject.test_fleet import notes
from tests.headroom.webhook.test_preview import previewed
from tests.support.manifests import injected, names_injected, refusal, wired, workload

WEB = {"name": "web", "image": "app", "command": ["gunicorn", "app.wsgi"]}


def in_a_shell(script):
    return Container(name="worker", command=["sh", "-c", script])


@pytest.mark.parametrize(
    "script",
    [
        "celery -A $(APP) worker -Q a -B",
        "celery -A app worker --concurrency=$(( $(nproc) * 2 )) -Q a --beat",
        "celery -A app worker -n w@`hostname -s` -B -Q a>>/tmp/log",
        "echo 'a `'; celery -A app worker -Q a -B -c \"$(nproc)\"; echo '`'",
        'celery -A app worker 2>&1 > "$LOGS/a b" -Q a -B',
    ],
)
def test_a_substitution_or_a_redirection_does_not_end_a_command(script):
    [launch] = in_a_shell(script).launches
    assert (reading_of(launch, hostname="").queues.value, launch.runs_beat) == (("a",), True)


def test_sidekiqs_flags_are_read_past_a_substitution_and_when_run_together():
    [flags] = in_a_shell("bundle exec sidekiq -vq a -c $(THREADS) -q b -t 900").sidekiqs
    assert (flags.queues, flags.timeout) == (("a", "b"), 900)


@pytest.mark.parametrize(
    "script",
    [
        'mkdir /run/celery; if [ "$ROLE" = worker ]; then exec celery worker; else exec gunicorn app; fi',
        '[ "$ROLE" = worker ] && exec celery worker; exec gunicorn app',
        'if [ "$ROLE" = web ]; then exec gunicorn app; fi; exec celery worker',
    ],
)
def test_a_site_is_not_taken_for_the_worker_that_shares_its_script(script):
    site, worker = (workload(name, command=["sh", "-c", script]) for name in ("site", "worker"))
    assert names_injected([site, worker], "--workload=*") == ["worker"]
    assert [each["sidecar"] for each in previewed([site])] == [False]


def test_a_pod_that_also_serves_traffic_stays_ready_without_the_broker():
    beside, within = workload(), workload(command=["sh", "-c", "celery worker & exec gunicorn app"])
    beside["spec"]["template"]["spec"]["containers"].append(WEB)
    for each in beside, within:
        assert {"readinessProbe", "livenessProbe"} & wired(each)["containers"][0].keys() == {"livenessProbe"}
        assert "gets no readiness probe" in notes(each)


@pytest.mark.parametrize(
    "words", ["-b redis://redis-server:6379", "-Q nginx-logs", "-Q a,puma", "-b redis://nginx/0"]
)
def test_a_server_that_is_only_mentioned_is_not_taken_to_run(words):
    assert not in_a_shell(f"celery worker {words}").runs_a_server


def test_a_mount_that_the_sidecar_could_not_make_is_refused():
    mounts = [{"name": "v", "mountPath": "/v", "subPathExpr": "$(POD)"}]
    assert "subPathExpr" in refusal([workload(volumeMounts=mounts)], "--mount=v")


def test_a_question_mark_is_quoted_since_kubernetes_would_end_a_string_at_it():
    assert '"redis://r/0?db=1"' in injected([workload()], "--redis-url=redis://r/0?db=1")


def test_a_template_that_its_controller_completes_does_not_stop_a_preview():
    service = workload("site") | {"apiVersion": "serving.knative.dev/v1", "kind": "Service"}
    del service["spec"]["template"]["spec"]["containers"][0]["name"]
    assert [each["sidecar"] for each in previewed([service, workload()])] == [False, True]
