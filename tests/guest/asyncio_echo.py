"""With HOST:PORT, an echo server. With CONNECTIONS and BYTES too, a client that checks it."""

import asyncio
import random
import sys


async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()


async def check(host: str, port: str, message: bytes) -> None:
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(message)
    writer.write_eof()
    assert await reader.read() == message
    writer.close()
    await writer.wait_closed()


async def main() -> None:
    host, port = sys.argv[1].split(":")
    if len(sys.argv) == 2:
        server = await asyncio.start_server(echo, host, port)
        await server.serve_forever()
    connections, size = map(int, sys.argv[2:])
    messages = (random.Random(seed).randbytes(size) for seed in range(connections))
    await asyncio.gather(*(check(host, port, message) for message in messages))


asyncio.run(main())
