"""The `headroom` command. It imports only the command that runs, which keeps the sidecar small."""

import argparse
import gc
import os
import re
import sys
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from heartbeat.errors import HeadroomError, UsageError

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141

_OWN_FLAGS = ("--help", "--version")
COMMANDS = {
    "sidecar": "watch a pod's workers: publish heartbeats, answer probes, drain",
    "aggregator": "count the fleet's tasks, plan its pods, and answer KEDA",
    "drain": "drain this pod's workers, and return when that is over",
    "prepare": "lay out the tap and the hook, where the sidecar does not start before the worker",
    "inject": "wire the sidecar into your manifests, or take it out again",
    "webhook": "wire the sidecar into labelled pods, as Kubernetes makes them",
    "preview": "say what the webhook would do with your workloads, and change nothing",
    "unmark": "take Headroom's marks against eviction off every pod, before an uninstall",
    "doctor": "list what is wrong with a fleet, each with its fix",
    "status": "show an aggregator's queues, workers and pools",
    "report": "show whether each pool kept its wait target, and what that cost",
    "advise": "say what to change in each pool, and what that would gain",
    "trace": "export the history of a queue or a pool as a CSV file for `simulate`",
    "parked": "list, requeue or drop the early-ack tasks that a dead worker was running",
    "order": "run a queue's shortest tasks first, try that in shadow, or stop",
    "simulate": "replay a trace or a scenario through the planner, beside the alternatives",
    "demo": "scale real workers out and back in, on this machine",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def parse_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        parsed, extra = self.parse_known_intermixed_args(args, namespace)
        if extra:
            # A stray value may be a URL with its password.
            flags = [word.partition("=")[0] for word in extra if word.startswith("-")]
            self.error(f"unknown flag {flags[0]}" if flags else "a value has no flag before it")
        return parsed


def main() -> int:
    """Run the command that the arguments name, and return its exit code."""
    name, *arguments = sys.argv[1:] or ["--help"]
    try:
        if name not in COMMANDS:
            _explain(name)
        parser = _Parser(prog=f"headroom {name}", description=COMMANDS[name], allow_abbrev=False)
        exit_code: int = _load(name).main(parser, arguments)
        sys.stdout.flush()
    except HeadroomError as error:
        print(f"headroom: {_without_logins(str(error))}", file=sys.stderr)
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
    except BrokenPipeError:  # As after `| head`. What is still buffered goes nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_PIPE_CLOSED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return exit_code


def _without_logins(message: str) -> str:
    """A message with any URL of the arguments taken out, which could otherwise show its password."""
    for word in sys.argv:
        if "://" in word and ("@" in word or "password" in word):
            message = re.sub(re.escape(word), "a URL", message, flags=re.IGNORECASE)
    return message


def _load(command: str) -> ModuleType:
    """Import a command. The collector is kept off what imports make, which is there for good."""
    gc.disable()
    module = import_module(f"headroom.commands.{command}")
    gc.freeze()
    gc.enable()
    return module


def _explain(word: str) -> NoReturn:
    """Answer --help or --version, or say that there is no such command."""
    from importlib.metadata import version

    parser = _Parser(prog="headroom", description="Scale and drain task workers on Kubernetes.")
    parser.add_argument("--version", action="version", version=f"headroom {version('celery-headroom')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if word.startswith("--") and not COMMANDS.keys().isdisjoint(sys.argv) and word not in _OWN_FLAGS:
        parser.error("name the command first, and its flags after it")
    parser.parse_known_args([word])
    parser.error("name a command")
