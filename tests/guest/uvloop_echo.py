"""Echoes HTTP request bodies and datagrams on port 7000, on uvloop."""

import asyncio
import re

import uvloop

PORT = 7000


async def echo_body(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(re.search(rb"Content-Length: (\d+)", head)[1])
    writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + await reader.readexactly(length))
    await writer.drain()
    writer.close()


class EchoDatagrams(asyncio.DatagramProtocol):
    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, peer):
        self.transport.sendto(data, peer)


async def main():
    server = await asyncio.start_server(echo_body, port=PORT)
    await asyncio.get_running_loop().create_datagram_endpoint(EchoDatagrams, ("::", PORT))
    print("serving", flush=True)
    await server.serve_forever()


uvloop.run(main())
