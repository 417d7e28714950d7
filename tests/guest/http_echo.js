// With HOST:PORT, a server that echoes request bodies. With CONNECTIONS and BYTES too, a client
// that checks it.

const assert = require("node:assert");
const crypto = require("node:crypto");
const events = require("node:events");
const http = require("node:http");
const consumers = require("node:stream/consumers");

const [address, connections, bytes] = process.argv.slice(2);
const [host, port] = address.split(":");

async function check() {
  const body = crypto.randomBytes(Number(bytes));
  const request = http.request({ host, port, method: "POST", agent: false }).end(body);
  const [response] = await events.once(request, "response");
  assert(body.equals(await consumers.buffer(response)));
}

if (connections === undefined) {
  http.createServer((request, response) => request.pipe(response)).listen(port, host);
} else {
  process.exitCode = 1;
  Promise.all(Array.from({ length: connections }, check)).then(() => (process.exitCode = 0));
}
