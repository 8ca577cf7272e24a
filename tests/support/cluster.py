"""A namespace of its own on the cluster that KUBECONFIG names, with a Redis, an app and a producer."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager

import yaml

from headroom.local.processes import LOOPBACK, Processes, free_port
from heartbeat.pod_metadata import INJECT
from tests.support.forking import headroom
from tests.support.stage import ROOT, eventually

IMAGE = os.environ.get("HEADROOM_TEST_IMAGE")
HOST = os.environ.get("HEADROOM_TEST_HOST")
"""For a cluster that cannot pull Redis's image: this machine's address, as its pods reach it."""
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def run(*command, stdin=None, check=True):
    result = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, check=False)
    assert not check or result.returncode == 0, result.stderr
    return result.stdout if check else result.stdout + result.stderr


class Namespace(ExitStack):
    def __init__(self, folder, broker_url=None):
        super().__init__()
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.name = f"headroom-test-{uuid.uuid4().hex[:8]}"
        self._processes = self.enter_context(Processes(folder))
        self._port = free_port()
        self.redis_url = f"redis://{HOST}:{self._port}/0" if HOST else "redis://redis:6379/0"
        urls = {"CELERY_BROKER_URL": broker_url, "LEDGER_URL": self.redis_url}
        self._env = urls if broker_url else {"CELERY_BROKER_URL": self.redis_url}
        run("kubectl", "create", "namespace", self.name)
        self.callback(self._delete)
        self.enforce("restricted")
        self.start_redis()
        files = [ROOT / "deploy/example/tasks.py", *(ROOT / "tests/cluster/in_pods").glob("*.py")]
        self.kubectl("create", "configmap", "app", *(f"--from-file={each}" for each in files))
        self.apply(self.bare_pod("producer", ["sleep", "3600"]))
        self._producer = None

    def enforce(self, level):
        labels = (f"pod-security.kubernetes.io/{mode}={level}" for mode in ("enforce", "warn"))
        run("kubectl", "label", "--overwrite", "namespace", self.name, *labels)

    def kubectl(self, *arguments, **options):
        return run("kubectl", "-n", self.name, *arguments, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def apply(self, *manifests):
        """Warnings are errors, so every template is shown to pass the namespace's Pod Security."""
        text = "---\n".join(each if isinstance(each, str) else yaml.safe_dump(each) for each in manifests)
        self.kubectl("apply", "--warnings-as-errors", "-f", "-", stdin=text)

    def start_redis(self):
        if HOST:
            self._redis = self._processes.start_redis(
                self._port, "--bind", LOOPBACK, HOST, "--protected-mode", "no"
            )
        else:
            self.apply((ROOT / "deploy/example/redis.yaml").read_text())
            self.roll_out("deployment/redis")

    def kill_redis(self):
        if HOST:
            self._processes.kill(self._redis)
        else:
            self.kubectl("delete", "deployment/redis", "--cascade=foreground")

    @contextmanager
    def frozen_redis(self):
        self._redis.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._redis.send_signal(signal.SIGCONT)

    def pod_spec(self, name, command):
        """Runs a command beside the app. Headroom's image stands in for the user's, as it has Celery."""
        container = {
            "name": name,
            "image": IMAGE,
            "command": command,
            "workingDir": "/app",
            "env": [{"name": name, "value": value} for name, value in self._env.items()],
            "volumeMounts": [{"name": "app", "mountPath": "/app"}],
            "securityContext": dict(CONFINED),
        }
        user = {"runAsUser": 1000, "runAsGroup": 1000, "runAsNonRoot": True}
        return {
            "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": "app", "configMap": {"name": "app"}}],
        }

    def bare_pod(self, name, command):
        metadata = {"name": name, "labels": {"app": name}}
        spec = self.pod_spec(name, command) | {"terminationGracePeriodSeconds": 0}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def plain_worker(self, flags, kind="Deployment"):
        """As a user has it before Headroom: behind a shell that swallows SIGTERM."""
        spec = self.pod_spec("worker", ["sh", "-c", f"celery -A gated worker {flags}; echo stopped"])
        labels = {"app": "worker"}
        template = {"metadata": {"labels": labels}, "spec": spec}
        return {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": "worker"},
            "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
        }

    def plain_sidekiq(self, flags, key="command"):
        self.kubectl("create", "configmap", "ruby", f"--from-file={ROOT / 'tests/cluster/in_pods/app.rb'}")
        worker = self.plain_worker("")
        spec = worker["spec"]["template"]["spec"]
        spec["volumes"][0]["configMap"]["name"] = "ruby"
        spec["containers"][0] |= {
            "image": os.environ["HEADROOM_TEST_SIDEKIQ_IMAGE"],
            "command": None,
            key: ["sh", "-c", f"sidekiq -r ./app.rb {flags}; echo stopped"],
            "env": [{"name": "REDIS_URL", "value": self.redis_url}],
        }
        return worker

    def send_job(self, jid, seconds):
        job = {"class": "Work", "args": [seconds], "queue": "default", "jid": jid, "enqueued_at": time.time()}
        self.ask(f"ledger.lpush('queue:default', {json.dumps(job)!r})")

    def listed(self, key):
        return self.ask(f"[each.decode() for each in ledger.lrange({key!r}, 0, -1)]")

    def injected(self, manifest, *flags):
        usual = f"--image={IMAGE}", f"--redis-url={self.redis_url}", "--grace-seconds=90"
        result = headroom("inject", "-", *usual, *flags, stdin=json.dumps(manifest))
        assert result.returncode == 0, result.stderr
        return yaml.safe_load(result.stdout)

    def install_chart(self, namespace=None, **values):
        values = {"image": IMAGE, "redis": {"url": self.redis_url}, "replicas": 1, "exposeApi": True} | values
        run(
            "helm",
            "install",
            "headroom",
            ROOT / "deploy/chart",
            "-n",
            namespace or self.name,
            "-f-",
            stdin=json.dumps(values),
        )

    def another_namespace(self, suffix):
        """An empty one, for a release named headroom. Returns its name."""
        run("kubectl", "create", "namespace", home := f"{self.name}-{suffix}")
        self.callback(run, "kubectl", "delete", "namespace", home, "--wait=false")
        self.callback(run, "helm", "uninstall", "headroom", "-n", home, "--no-hooks", "--ignore-not-found")
        return home

    def install_webhook(self, **values):
        """A release for this namespace, in another. Returns that one's name."""
        home = self.another_namespace("home")
        url = self.redis_url.replace("//redis:", f"//redis.{self.name}:")
        webhook = {"enabled": True, "replicas": 1}
        self.install_chart(home, redis={"url": url}, webhook=webhook, workerNamespaces=[self.name], **values)
        for each in ("headroom-webhook", "headroom"):
            run("kubectl", "-n", home, "rollout", "status", f"deployment/{each}", "--timeout=200s")
        self.wait_for_webhook()
        return home

    def wait_for_webhook(self):
        asks = self.plain_worker("")["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
        asks["metadata"] = {"name": "trial", "labels": {INJECT: "true"}}
        trial = "create", "--dry-run=server", "-oyaml", "-f-"
        eventually(lambda: "injected" in self.kubectl(*trial, stdin=json.dumps(asks)), True)

    def roll_out(self, workload="deployment/worker"):
        self.kubectl("rollout", "status", workload, "--timeout=200s")

    def wait_for_pod(self, name):
        self.kubectl("wait", "--for=condition=Ready", "--timeout=200s", f"pod/{name}")

    def ask(self, expression):
        """Of one long-lived Python in the producer's pod, since each start takes a second of CPU."""
        if self._producer is None:
            self.wait_for_pod("producer")
            command = [
                "kubectl",
                "-n",
                self.name,
                "exec",
                "-i",
                "producer",
                "--",
                "python",
                "-u",
                "producer.py",
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._producer = self.enter_context(subprocess.Popen(command, **pipes))
            self.callback(self._producer.terminate)
        print(expression, file=self._producer.stdin, flush=True)
        return json.loads(self._producer.stdout.readline())

    def headroom(self, *arguments, **options):
        self.wait_for_pod("producer")
        return self.kubectl("exec", "producer", "--", "headroom", *arguments, **options)

    def send(self, tasks, seconds):
        self.ask(f"send({tasks}, {seconds})")

    def ledger(self, *fields):
        balance = self.ask("balance()")
        return [balance[field] for field in fields]

    def drains(self, aggregator):
        [pool] = self.ask(f"api({aggregator!r}, 'queues')")["pools"]
        return pool["drains"]

    def assert_each_ran_once(self):
        eventually(lambda: self.ledger("unfinished", "duplicated"), [0, 0], seconds=120)
        sent, started = self.ledger("sent", "started")
        assert started == sent > 0

    def pods(self, selector="app=worker"):
        return self.get("pods", "-l", selector)["items"]

    def only_pod(self):
        eventually(lambda: len(self.pods()), 1)
        return self.pods()[0]["metadata"]["name"]

    def restarts(self, container):
        status = self.pods()[0]["status"]
        statuses = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
        return next((each["restartCount"] for each in statuses if each["name"] == container), None)

    def is_ready(self):
        conditions = self.pods()[0]["status"].get("conditions", [])
        return ("Ready", "True") in [(each["type"], each["status"]) for each in conditions]

    def _delete(self):
        # Shown only for a test that fails.
        print(self.kubectl("get", "pods,hpa,events", check=False)[-5000:])
        print(
            self.kubectl(
                "logs", "-l", "app!=producer", "--all-containers", "--prefix", "--tail=20", check=False
            )
        )
        everything = "deployments,statefulsets,pods"
        self.kubectl("delete", everything, "--all", "--grace-period=1", "--wait=false", check=False)
        run("kubectl", "delete", "namespace", self.name, "--wait=false")
