"""A TCP relay on loopback, which can be cut or turned into a black hole."""

import asyncio
import threading
from contextlib import suppress

from headroom.local.processes import LOOPBACK, free_port


class Relay:
    def __init__(self, to_port):
        self.to_port, self.port = to_port, free_port()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server, self._swallows = None, False
        self._writers, self._doomed = set(), set()
        self.mend()

    def mend(self):
        """For new connections. Those that were swallowed stay silent for good, as behind a lost NAT entry."""
        self._swallows = False
        if not self._server:
            self._server = self._run(asyncio.start_server(self._serve, LOOPBACK, self.port))

    def swallow(self):
        self._swallows = True
        self._loop.call_soon_threadsafe(lambda: self._doomed.update(self._writers))

    def cut(self):
        self._run(self._cut())

    def close(self):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        if self._server:
            # asyncio leaks a connection that it is still accepting as its server closes.
            self._loop.remove_reader(self._server.sockets[0].fileno())
            await asyncio.sleep(0.02)
            self._server.close()
            self._server = None
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for writer in self._writers:
                writer.transport.abort()
            await asyncio.wait(others, timeout=0.05)
        await asyncio.sleep(0)

    async def _serve(self, reader, writer):
        ends = {writer}
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self.to_port)
            ends.add(far_writer)
            self._writers |= ends
            self._doomed |= ends if self._swallows else set()
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        for each in ends:
            each.transport.abort()
        self._writers -= ends

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if writer not in self._doomed:
                    writer.write(data)
                    await writer.drain()
        if writer not in self._doomed:
            writer.close()
