"""What many small apps cost in one aggregator. `python -m benchmarks.apps 50` runs another number of them."""

import sys
import time
from contextlib import ExitStack, closing

import grpc
import yaml

from benchmarks.bench import anonymous_mib, fresh_stage, judge, millicores, show
from headroom.local.keda import KedaClient
from tests.support.stage import eventually

SECONDS = 30
TASK_PAUSE_SECONDS, HPA_SECONDS = 2, 15
TRIGGER = {"targetWaitSeconds": "10"}


def pods_wanted(client: KedaClient) -> float | None:
    try:
        return client.metric(TRIGGER).metricValueFloat
    except grpc.RpcError:
        return None


def main(count: int) -> None:
    """Each app has its own Redis, a real tapped pod, a trigger, and a task every other second."""
    with ExitStack() as stack:
        stages = {f"app-{number}": stack.enter_context(fresh_stage()) for number in range(count)}
        for stage in stages.values():
            stage.fitted_pod("-P threads -c 4")
        path = stage.folder / "apps.yaml"
        apps = {name: {"redis-url": each.url, "namespaces": [name]} for name, each in stages.items()}
        path.write_text(yaml.safe_dump(apps))
        aggregator = stage.aggregator(f"--apps={path}", url="").ready()
        clients = [stack.enter_context(closing(KedaClient(aggregator.grpc_port, name))) for name in stages]
        eventually(lambda: None in list(map(pods_wanted, clients)), False)

        def run(*, has_tasks: bool) -> float:
            with millicores(aggregator.process.pid) as cpu:
                for second in range(SECONDS):
                    for each in list(stages.values())[second % TASK_PAUSE_SECONDS :: TASK_PAUSE_SECONDS]:
                        each.send(0.5, int(has_tasks))
                    assert None not in list(map(pods_wanted, clients[second % HPA_SECONDS :: HPA_SECONDS]))
                    time.sleep(1)
            return cpu[0]

        show(f"{count} idle apps, each with a pod", f"{run(has_tasks=False):.0f} millicores")
        judge(f"{count} small apps", run(has_tasks=True), "millicores", under=5 * count)
        judge("  anonymous memory", anonymous_mib(aggregator.process.pid), "MiB", under=200)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
