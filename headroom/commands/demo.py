"""`headroom demo`: real workers, scaled on this machine."""

import json
import signal
import tempfile
from argparse import ArgumentParser
from contextlib import ExitStack, closing
from pathlib import Path

from headroom import advice_demo, demo, ordering_demo, recurring_demo
from headroom.local.aggregator import LocalAggregator
from headroom.local.deployment import LocalDeployment
from headroom.local.ledger import Ledger
from headroom.local.processes import LOOPBACK, Processes, free_port, kill_descendants
from headroom.local.sidekiq import SidekiqLedger, require_sidekiq
from headroom.local.sqs import TRANSPORT_OPTIONS, require_moto, sqs_url, start_sqs
from heartbeat.kinds import KINDS

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Run a demo. It fails if any task was lost or ran twice."""
    others = parser.add_mutually_exclusive_group()
    others.add_argument(
        "--ordering", action="store_true", help="compare first in, first out with shortest job first"
    )
    others.add_argument("--recurring", action="store_true", help="show a recurring burst being learned")
    others.add_argument("--advice", action="store_true", help="show the advice to split a pool")
    parser.add_argument("--keep-running", action="store_true", help="go on with waves of tasks until Ctrl-C")
    parser.add_argument(
        "--kind", type=str.lower, choices=KINDS, default="celery", help="the kind of workers to run"
    )
    parser.add_argument(
        "--broker",
        type=str.lower,
        choices=("redis", "sqs"),
        default="redis",
        help="the broker to run; sqs is moto's stand-in",
    )
    flags = parser.parse_args(arguments)
    if flags.broker == "sqs":
        if flags.ordering or flags.kind == "sidekiq":
            parser.error("--ordering and --kind sidekiq need a Redis broker")
        require_moto()
    if is_sidekiq := flags.kind == "sidekiq":
        if flags.ordering or flags.recurring or flags.advice:
            parser.error("--ordering, --recurring and --advice are for Celery")
        require_sidekiq()
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt_once)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headroom-demo-")))
        stack.callback(kill_descendants)
        processes = stack.enter_context(Processes(folder))
        stack.callback(_ignore_interrupts)
        processes.start_redis(port := free_port())
        url = f"redis://{LOOPBACK}:{port}/0"
        options = ordering_demo.FLAGS if flags.ordering else [f"--kind={flags.kind}"]
        if flags.broker == "sqs":
            broker_url = sqs_url(start_sqs(processes))
            options = [f"--broker-url={broker_url}", f"--transport-options={json.dumps(TRANSPORT_OPTIONS)}"]
            ledger = Ledger(folder, broker_url, {"broker_transport_options": TRANSPORT_OPTIONS})
        else:
            ledger = (SidekiqLedger if is_sidekiq else Ledger)(folder, url)
        stack.enter_context(closing(ledger))
        aggregator = stack.enter_context(closing(LocalAggregator(processes, url, *options)))
        print(f"The dashboard is at http://{LOOPBACK}:{aggregator.http_port}/", flush=True)
        if flags.ordering:
            balance = ordering_demo.run(aggregator, processes, ledger)
            if flags.keep_running:
                print("The dashboard stays up until Ctrl-C.", flush=True)
                signal.pause()
        else:
            deployment = LocalDeployment(processes, ledger, url, is_tapped=not is_sidekiq)
            run = advice_demo.run if flags.advice else recurring_demo.run if flags.recurring else demo.run
            balance = run(aggregator, deployment, ledger)
            if flags.keep_running:
                demo.send_waves(aggregator, deployment, ledger)
    return int(bool(balance.lost or balance.duplicated))


def _interrupt_once(*_: object) -> None:
    _ignore_interrupts()
    raise KeyboardInterrupt


def _ignore_interrupts() -> None:
    """Ignore Ctrl-C and its like, which must not cut the cleaning up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
