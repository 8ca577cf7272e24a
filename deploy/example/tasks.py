"""A small Celery app that keeps a ledger in Redis. It knows nothing of Headroom.

python tasks.py send COUNT SECONDS
python tasks.py ledger
"""

import json
import os
import sys
import time

from celery import Celery
from redis import Redis

app = Celery("tasks")
ledger = Redis.from_url(os.environ.get("LEDGER_URL") or os.environ["CELERY_BROKER_URL"])


@app.task(name="work", bind=True)
def work(task, seconds):
    ledger.rpush("ledger:starts", time.time())
    time.sleep(seconds)
    ledger.hincrby("ledger:finishes", task.request.id)


def send(count, seconds):
    for _ in range(int(count)):
        ledger.sadd("ledger:sent", work.delay(float(seconds)).id)


def balance():
    sent, finishes = ledger.smembers("ledger:sent"), ledger.hgetall("ledger:finishes")
    return {
        "sent": len(sent),
        "started": ledger.llen("ledger:starts"),
        "finished": len(finishes),
        "unfinished": len(sent - finishes.keys()),
        "duplicated": sum(int(count) > 1 for count in finishes.values()),
    }


def report():
    print(json.dumps(balance()))


if __name__ == "__main__":
    {"send": send, "ledger": report}[sys.argv[1]](*sys.argv[2:])
