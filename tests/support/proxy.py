"""A loopback proxy in front of a storage server, which counts requests and makes some slow, refused or cut off."""

import asyncio
import json
import random
import re
import threading
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import urlopen

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
_QUOTED_MATCH = re.compile(rb'\r\nIf-Match: "', re.IGNORECASE)
_CONDITIONAL = re.compile(
    r"DELETE (/storage/\S+)\?ifGenerationMatch=(\d+)|POST (/storage/\S+)/rewriteTo/\S+ifSourceGenerationMatch=(\d+)"
)


class Proxy:
    """`latency` delays every request. A share `faults` of those that `match` get `status`, or are cut off.

    A refusal has the text `body`. Only the first `most` faults happen. With `lose`, every fault is a lost answer.

    It checks the generation that a GCS deletion or copy asks for, as Google does and fake-gcs-server 1.56 does not.
    With `ceph`, it answers 412 to an If-Match in quotes, as Ceph's gateway does.
    """

    def __init__(
        self,
        upstream,
        latency=0.0,
        faults=0.0,
        status=503,
        cut=True,
        match="",
        body=b"",
        most=1e9,
        lose=False,
        ceph=False,
    ):
        self._body, self._most, self._lose, self._ceph = body, most, lose, ceph
        self._port = int(upstream.rpartition(":")[2])
        self._latency, self._faults, self._status, self._cut, self._match = latency, faults, status, cut, match
        self._random = random.Random(0)
        self.requests, self.refused, self.severed = [], 0, 0
        self.url = ""

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        sever = asyncio.Event()
        directions = [
            asyncio.create_task(self._ask(from_client, to_server, to_client, sever)),
            asyncio.create_task(self._answer(from_server, to_client, sever)),
        ]
        with suppress(asyncio.CancelledError):
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        for direction in directions:
            direction.cancel()
        to_server.close()
        to_client.close()

    async def _ask(self, from_client, to_server, to_client, sever):
        with suppress(ConnectionError):
            while data := await from_client.read(1 << 18):
                if request := _REQUEST.match(data):
                    self.requests.append((request[1].decode(), request[2].decode()))
                    line = " ".join(self.requests[-1])  # Other connections add theirs while this one waits.
                    await asyncio.sleep(self._latency)
                    if (self._ceph and _QUOTED_MATCH.search(data)) or await self._has_other_generation(line):
                        await self._refuse(request[1], from_client, to_client, 412)
                        return
                    is_due = self._match in line and self.refused + self.severed < self._most
                    if is_due and self._random.random() < self._faults:
                        if not self._lose and (not self._cut or self._random.random() < 0.5):
                            self.refused += 1
                            await self._refuse(request[1], from_client, to_client, self._status)
                            return
                        sever.set()
                to_server.write(data)
                await to_server.drain()

    async def _has_other_generation(self, request):
        if not (match := _CONDITIONAL.match(request)):
            return False
        path, generation = filter(None, match.groups())
        try:
            with await asyncio.to_thread(urlopen, f"http://127.0.0.1:{self._port}{path}") as answer:
                return json.load(answer)["generation"] != generation
        except HTTPError as absent:
            absent.close()
            return False

    async def _refuse(self, method, from_client, to_client, status):
        head = b"HTTP/1.1 %d No\r\nContent-Length: %d\r\nConnection: close\r\n\r\n" % (status, len(self._body))
        to_client.write(head if method == b"HEAD" else head + self._body)
        while await from_client.read(1 << 18):  # Closing during an upload would hide the answer.
            pass

    async def _answer(self, from_server, to_client, sever):
        with suppress(ConnectionError):
            while data := await from_server.read(1 << 18):
                if sever.is_set():  # The server has acted, and the client gets only part of the answer.
                    self.severed += 1
                    to_client.write(data[: max(len(data) // 2, len(data) - 100)])
                    return
                to_client.write(data)
                await to_client.drain()


@contextmanager
def proxying(upstream, **behaviour):
    proxy, started = Proxy(upstream, **behaviour), threading.Event()
    loop, stop = None, asyncio.Event()

    async def main():
        nonlocal loop
        loop = asyncio.get_running_loop()
        server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0, backlog=256)
        proxy.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        started.set()
        await stop.wait()
        server.close()

    thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
    thread.start()
    started.wait()
    try:
        yield proxy
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
