"""The demo, from the checkout and as users install it."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.demo import Demo
from tests.support.stage import ROOT, eventually


@pytest.mark.slow
def test_the_demo_scales_out_and_back_in_and_loses_nothing(stage):
    Demo(stage).assert_succeeds()


@pytest.mark.optional
@pytest.mark.timeout(300)
def test_the_recurring_demo_has_its_pods_ready_for_the_fourth_burst(stage):
    demo = Demo(stage, "--recurring")
    assert demo.process.wait(280) == 0
    rows = re.findall(r"^ +\d +(\d) +[\d.]+ s +(\w+)", demo.output(), re.MULTILINE)
    assert (rows[0][1], int(rows[3][0]) > 1, rows[3][1]) == ("nothing", True, "about")


@pytest.mark.optional
@pytest.mark.timeout(400)
def test_the_advice_demo_ends_with_a_split(stage):
    demo = Demo(stage, "--advice")
    assert demo.process.wait(380) == 0
    assert 'task_routes = {"reports.build": {"queue": "celery-slow"}}' in demo.output()


INTERRUPTED_AT_A_START = """
import signal, subprocess, sys
from headroom.cli import main
def start(child, command, start=subprocess.Popen.__init__, **options):
    start(child, command, **options)
    if "aggregator" in command:
        signal.raise_signal(signal.SIGINT)
subprocess.Popen.__init__ = start
sys.exit(main())
"""


def test_ctrl_c_while_a_process_is_being_started_leaves_none_behind(stage):
    demo = Demo(stage, command=[sys.executable, "-c", INTERRUPTED_AT_A_START])

    assert demo.process.wait(30) == 130
    eventually(demo.survivors, [], seconds=5)


def test_ctrl_c_leaves_no_process_behind(stage):
    demo = Demo(stage)
    eventually(lambda: len(demo.survivors()) > 8, True)

    os.killpg(demo.process.pid, signal.SIGINT)

    assert demo.process.wait(30) == 130
    assert "Traceback" not in demo.output()
    eventually(demo.survivors, [], seconds=5)


@pytest.mark.install
@pytest.mark.timeout(500)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(stage, source):
    environment = stage.folder / "environment"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip = [environment / "bin/pip", "-q"]
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", stage.folder, ROOT], check=True)
        [target] = stage.folder.glob("*.whl")
    subprocess.run([*pip, "install", "-c", ROOT / "constraints.txt", target], check=True)

    Demo(stage, command=[environment / "bin/headroom"]).assert_succeeds()
