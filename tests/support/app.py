"""The local app, with the habits of real ones: each is switched on by a variable."""

import asyncio
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time

import billiard
from celery.exceptions import Ignore
from celery.signals import task_received, worker_init, worker_process_init, worker_ready, worker_shutting_down
from celery.worker.control import control_command
from celery.worker.state import SOFTWARE_INFO
from kombu import Queue
from kombu.common import Broadcast

from headroom.local.app import app, record

if os.environ.get("APP_SWALLOWS_SIGTERM"):
    signal.signal(signal.SIGTERM, lambda *_: print("swallowed SIGTERM", flush=True))

if info := os.environ.get("APP_WORKER_INFO"):
    SOFTWARE_INFO["x_worker_info"] = json.loads(info)

if gate := os.environ.get("APP_IMPORT_GATE"):
    print("at the gate", flush=True)
    while not os.path.exists(gate):  # noqa: PTH110
        time.sleep(0.05)

if pause := os.environ.get("APP_PAUSES_WHILE"):

    @task_received.connect
    def on_received(**_):
        while os.path.exists(pause):  # noqa: PTH110
            time.sleep(0.05)


if os.environ.get("APP_BLOCKS_ON_RECEIPT"):

    @task_received.connect
    def block(request, **_):
        if request.name == "nothing":
            os.write(2, b"blocked\n")
            select.poll().poll(600_000)


if os.environ.get("APP_CHILD_HANDLES_SIGINT"):

    @worker_process_init.connect
    def handle_sigint_from_the_start(**_):
        install = signal.signal
        signal.signal = lambda number, how: install(number, print if number == signal.SIGINT else how)


for variable, moment in ("APP_CHILD_LOADS_UNTIL", worker_process_init), ("APP_LOADS_UNTIL", worker_ready):
    if path := os.environ.get(variable):

        @moment.connect(weak=False, dispatch_uid=variable)
        def load_a_model(path=path, **_):
            while not os.path.exists(path):  # noqa: PTH110
                time.sleep(0.05)


def help_for_ever():
    if os.environ.get("APP_HELPER_IGNORES_SIGINT"):  # As multiprocessing's manager does.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    time.sleep(600)


if moment := {"init": worker_init, "ready": worker_ready}.get(os.environ.get("APP_FORKS_A_HELPER_AT")):

    @moment.connect
    def fork_a_helper(**_):
        billiard.Process(target=help_for_ever, daemon=True).start()


if os.environ.get("APP_KILLS_CHILDREN"):

    @worker_shutting_down.connect
    def kill_children(**_):
        for child in billiard.active_children():
            os.kill(child.pid, int(os.environ["APP_KILLS_CHILDREN"]))


if queues := os.environ.get("APP_QUEUES"):
    app.conf.task_queues = [Queue.from_dict(name, **options) for name, options in json.loads(queues).items()]

if os.environ.get("APP_BROADCASTS"):
    app.conf.task_queues = [Queue("celery"), Broadcast("everyone", queue="everyone")]


@control_command()
def go_deaf(state, queue):
    """Stops consuming a queue, and goes on listing it, as after a fault."""
    state.consumer.call_soon(
        state.consumer.task_consumer.channel.basic_cancel, state.consumer.task_consumer._active_tags[queue]
    )
    return {"ok": "deaf"}


@app.task(name="leave_a_helper", bind=True)
def leave_a_helper(task, seconds):
    subprocess.Popen(["sleep", str(seconds)])
    record("finished", task)


@app.task(name="poll", bind=True, max_retries=None)
def poll(task, seconds):
    raise task.retry(countdown=seconds)


@app.task(name="meddle", bind=True)
def meddle(task, how):
    """Does to its child what some apps' tasks do, and then waits."""
    if how == "sigint":
        signal.signal(signal.SIGINT, print)
    record("started", task)
    if how == "exec":
        os.execvp("sleep", ["sleep", "600"])
    os.read(os.pipe()[0], 4) if how == "pipe" else time.sleep(600)


@app.task(name="shell_out", bind=True)
def shell_out(task, seconds):
    record("started", task)
    command = [sys.executable, "-c", f"import time; time.sleep({seconds})", "celery", "worker"]
    subprocess.run(command, stdout=subprocess.PIPE, check=True)
    record("finished", task)


@app.task(name="in_asyncio", bind=True)
def in_asyncio(task, seconds):
    record("started", task)
    asyncio.run(asyncio.sleep(seconds))
    record("finished", task)


@app.task(name="until", bind=True)
def until(task, path):
    record("started", task)
    while not os.path.exists(path):  # noqa: PTH110
        time.sleep(0.05)
    record("finished", task)
    return path


@app.task(name="nothing", ignore_result=True)
def nothing(seconds):
    pass


@app.task(name="exit")
def exit_(seconds):
    sys.exit()


@app.task(name="kill", bind=True)
def kill(task, whom):
    """Kills its own process or its whole worker, until the file `cured` is there."""
    record("started", task)
    time.sleep(0.1)
    if not os.path.exists("cured"):  # noqa: PTH110
        os.kill(os.getppid() if whom == "worker" else os.getpid(), signal.SIGKILL)
        time.sleep(60)
    record("finished", task)


@app.task(name="fork", bind=True)
def fork(task, seconds):
    os.fork()
    record("started", task)
    time.sleep(seconds)


@worker_shutting_down.connect
def on_shutting_down(**_):
    os.write(2, b"asked to shut down\n")


@app.task(name="collect", bind=True)
def collect(task, result):
    record("finished", task)
    return result


@app.task(name="fail", bind=True, max_retries=1)
def fail(task, seconds):
    raise task.retry(countdown=seconds)


@app.task(name="twice", bind=True, ignore_result=True)
def twice(task, seconds, countdown=3):
    record("started", task)
    time.sleep(seconds)
    if not task.request.retries:
        record("retried", task)
        raise task.retry(countdown=countdown)
    record("finished", task)


kept = []


def use(task, mib=0, leak_mib=0, cpu_seconds=0):
    record("started", task)
    taken, until = b"x" * int(mib * 2**20), time.thread_time() + cpu_seconds
    kept.append(b"x" * int(leak_mib * 2**20))
    while time.thread_time() < until:
        sum(range(1000))
    del taken
    record("finished", task)


@app.task(name="leak", bind=True, ignore_result=True)
def leak(task, mib):
    use(task, leak_mib=mib)


@app.task(name="burn", bind=True, ignore_result=True)
def burn(task, seconds):
    use(task, cpu_seconds=seconds)


@app.task(name="allocate", bind=True, ignore_result=True)
def allocate(task, mib):
    use(task, mib=mib)


class SkipError(Ignore):
    pass


@app.task(name="skip")
def skip(_):
    raise SkipError


@app.task(name="time_out")
def time_out(_):
    raise type("Timeout", (OSError,), {})


@app.task(name="use_up_descriptors")
def use_up_descriptors(seconds):
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, (limits := resource.getrlimit(resource.RLIMIT_NOFILE))[1]))
    time.sleep(seconds)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@app.task(name="die_afterwards", after_return=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
def die_afterwards(_):
    pass


if os.environ.get("APP_EVERY_TASK_IS_LATE"):
    for name in [each for each in app.tasks if not each.startswith("celery.")]:
        app.tasks[name].acks_late = True

if os.environ.get("APP_LATE_TASK"):
    app.task(name="late_until", acks_late=True, bind=True)(until.run.__func__)

    @app.task(name="late", bind=True, acks_late=True)
    def late(task, seconds):
        record("started", task)
        time.sleep(seconds)
        record("finished", task)
