"""Runs Python's realtime package for libraries.test.mjs.

Each line of input is a new token. Each line of output is a report, as JSON.
"""

import asyncio
import json
import logging
import sys

from realtime import AsyncRealtimeClient


def report(kind: str, value: object) -> None:
    print(json.dumps([kind, value]), flush=True)


class ErrorReporter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report("errors", record.getMessage())


async def main(url: str, key: str, token: str, topic: str) -> None:
    logging.getLogger().addHandler(ErrorReporter(logging.ERROR))
    client = AsyncRealtimeClient(url, key, max_retries=10)
    await client.connect()
    await client.set_auth(token)
    channel = client.channel(topic, {"config": {"private": True}})
    channel.on_broadcast("count", lambda message: report("messages", message["payload"]["n"]))
    channel.on_presence_sync(lambda: report("members", list(channel.presence_state())))
    await channel.subscribe(lambda status, _: report("statuses", status.value))
    while line := await asyncio.to_thread(sys.stdin.readline):
        await client.set_auth(line.strip())
        await channel.track({"name": "Python"})


asyncio.run(main(*sys.argv[1:]))
