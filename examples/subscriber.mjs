// Prints a daemon's events, each once and in order, as docs/events.md describes.
//
//   node subscriber.mjs [ADDRESS [SINCE [CLIENT.key_secret DAEMON.key]]]

import { readFileSync } from "node:fs";
import { Request, Subscriber } from "zeromq";

const [address = "tcp://127.0.0.1:7700", since = "0", secretKeyFile, serverKeyFile] = process.argv.slice(2);
const controlAddress = address.startsWith("ipc://")
  ? `${address}-control`
  : address.replace(/\d+$/, (port) => Number(port) + 1);

const readKey = (file, kind) => readFileSync(file, "utf8").match(`${kind}-key = "(.{40})"`)[1];
const options = {
  linger: 0,
  receiveTimeout: 2000,
  ...(secretKeyFile && {
    curvePublicKey: readKey(secretKeyFile, "public"),
    curveSecretKey: readKey(secretKeyFile, "secret"),
    curveServerKey: readKey(serverKeyFile, "public"),
  }),
};

let seq = Number(since);
let daemonStatus;

function deliverEvent(event, jpeg) {
  skipTo(event.seq - 1);
  seq = event.seq;
  console.log(JSON.stringify({ ...event, crop_bytes: jpeg.length }));
}

function skipTo(lastSkippedSeq) {
  if (lastSkippedSeq > seq) console.error(`events ${seq + 1} to ${lastSkippedSeq} are no longer kept`);
  seq = lastSkippedSeq;
}

// Returns the next message, or undefined after receiveTimeout.
async function receiveMessage(socket) {
  try {
    return await socket.receive();
  } catch (error) {
    if (error.code !== "EAGAIN") throw error;
  }
}

// Returns the frames of one page of events after `seq`, and retries until the daemon replies.
async function requestReplay() {
  for (;;) {
    const socket = new Request(options);
    socket.connect(controlAddress);
    await socket.send(JSON.stringify({ version: 1, command: "replay", after: seq }));
    const reply = await receiveMessage(socket);
    socket.close();
    if (reply) return reply;
  }
}

async function replayMissedEvents() {
  do {
    const [header, ...frames] = await requestReplay();
    const { error, status } = JSON.parse(header);
    if (error) throw new Error(error);
    const isStoreReplaced = status.seq < seq || (daemonStatus && daemonStatus.store !== status.store);
    daemonStatus = status;
    if (isStoreReplaced) seq = 0;
    else if (frames.length === 0) skipTo(status.seq);
    else for (let i = 0; i < frames.length; i += 3) deliverEvent(JSON.parse(frames[i + 1]), frames[i + 2]);
  } while (seq < daemonStatus.seq);
}

const subscriber = new Subscriber(options);
subscriber.subscribe("object.");
subscriber.connect(address);

await replayMissedEvents();
for (;;) {
  const [, body, jpeg] = (await receiveMessage(subscriber)) ?? [];
  const event = body && JSON.parse(body);
  if (!event || event.run !== daemonStatus.run || event.seq > seq + 1) await replayMissedEvents();
  else if (event.seq > seq) deliverEvent(event, jpeg);
}
