// A worker that detects bright red regions, as docs/protocol.md describes.
//
//   node worker.mjs [ADDRESS [WORKER.key_secret DAEMON.key...]]

import { readFileSync } from "node:fs";
import jpeg from "jpeg-js";
import { Reply, Router } from "zeromq";

const [address = "tcp://127.0.0.1:5601", secretKeyFile, ...allowedKeyFiles] = process.argv.slice(2);
const MIN_PX = 16;
const READY = { type: "ready", labels: ["red"], min_px: MIN_PX };

// Replace this with your own model. `data` is RGBA.
function recognize({ width, height, data }) {
  const isRed = (i) => data[4 * i] > 150 && data[4 * i + 1] < 80 && data[4 * i + 2] < 80;
  const visited = new Uint8Array(width * height);
  const hits = [];
  for (let start = 0; start < visited.length; start++) {
    if (visited[start] || !isRed(start)) continue;
    let [left, top, right, bottom] = [width, height, 0, 0];
    for (const stack = [start]; stack.length > 0; ) {
      const i = stack.pop();
      if (visited[i] || !isRed(i)) continue;
      visited[i] = 1;
      const [x, y] = [i % width, Math.floor(i / width)];
      [left, right] = [Math.min(left, x), Math.max(right, x + 1)];
      [top, bottom] = [Math.min(top, y), Math.max(bottom, y + 1)];
      if (x > 0) stack.push(i - 1);
      if (x < width - 1) stack.push(i + 1);
      if (y > 0) stack.push(i - width);
      if (y < height - 1) stack.push(i + width);
    }
    const box = [left, top, right - left, bottom - top];
    if (Math.max(box[2], box[3]) >= MIN_PX) hits.push({ label: "red", score: 1, box });
  }
  return hits;
}

function buildReply(header, image) {
  let message;
  try {
    message = JSON.parse(header);
    if (message.v !== 1 || message.type === "hello") return READY;
    if (message.type !== "look") throw new Error(`unknown message type ${message.type}`);
    const hits = recognize(jpeg.decode(image, { useTArray: true, maxResolutionInMP: 40 }));
    return { type: "answer", request: message.request, hits };
  } catch (error) {
    return message?.request && { type: "failed", request: message.request, reason: error.message };
  }
}

const readKey = (file, kind) => readFileSync(file, "utf8").match(`${kind}-key = "(.{40})"`)[1];

function encodeZ85(bytes) {
  const digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
  let text = "";
  for (let i = 0; i < bytes.length; i += 4) {
    for (const power of [4, 3, 2, 1, 0]) text += digits[Math.floor(bytes.readUInt32BE(i) / 85 ** power) % 85];
  }
  return text;
}

// libzmq sends a ZAP request to this socket for each client that connects.
async function authenticateClients(zapSocket, allowedKeys) {
  for await (const [version, id, , , , mechanism, clientKey] of zapSocket) {
    const isAuthorized =
      !secretKeyFile || (String(mechanism) === "CURVE" && allowedKeys.has(encodeZ85(clientKey)));
    await zapSocket.send([version, id, isAuthorized ? "200" : "400", "", "", ""]);
  }
}

if (!secretKeyFile && !/^(ipc:\/\/|tcp:\/\/127(\.\d+){3}:)/.test(address)) {
  console.error(`${address} is not local, so it needs keys`);
  process.exit(1);
}
const zapSocket = new Reply();
await zapSocket.bind("inproc://zeromq.zap.01");
authenticateClients(zapSocket, new Set(allowedKeyFiles.map((file) => readKey(file, "public"))));

const socket = new Router({
  linger: 0,
  maxMessageSize: 32 * 2 ** 20,
  zapDomain: "worker",
  ...(secretKeyFile && { curveServer: true, curveSecretKey: readKey(secretKeyFile, "secret") }),
});
await socket.bind(address);
console.log(socket.lastEndpoint);

for await (const [peerId, header, image] of socket) {
  const reply = buildReply(header, image);
  if (reply) await socket.send([peerId, JSON.stringify({ v: 1, ...reply })]);
}
