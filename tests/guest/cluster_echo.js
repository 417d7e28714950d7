// Echoes HTTP request bodies and datagrams on port 7000, from two workers. The primary accepts the
// connections and passes them on.

const cluster = require("node:cluster");
const dgram = require("node:dgram");
const events = require("node:events");
const http = require("node:http");

const PORT = 7000;

if (cluster.isPrimary) {
  const workers = [cluster.fork(), cluster.fork()];
  Promise.all(workers.map((it) => events.once(it, "message"))).then(() => console.log("serving"));
} else {
  const web = http.createServer((request, response) => request.pipe(response)).listen(PORT);
  const udp = dgram.createSocket("udp6").bind(PORT);
  udp.on("message", (data, peer) => udp.send(data, peer.port, peer.address));
  Promise.all([web, udp].map((it) => events.once(it, "listening"))).then(() => process.send("up"));
}
