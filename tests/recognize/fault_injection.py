"""Workers that fail on request, and the looks that select the failure.

A look's image is noise seeded by its id, and each hit's text is the image's checksum, so a test can verify
that a result belongs to its look. As a script, this module is a worker on raw sockets that sends faulty
replies: fault_injection.py ADDRESS SEED FAULT_PROBABILITY
"""

import ctypes
import json
import os
import random
import signal
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import zmq

from activesearch.geometry import Pose
from activesearch.recognize.protocol import Hit, Look, Needs

RECOGNIZER_NAME = f"{__file__}:FaultInjectingRecognizer"
LABEL = "object"
BOX = (1, 2, 10, 12)


def generate_image(seed):
    return np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)


def build_look(look_id, command=""):
    """Return a look whose camera name carries `command` to `FaultInjectingRecognizer`."""
    return Look(look_id, generate_image(look_id), Pose(), 60.0, command)


def compute_checksum(pixels):
    return str(zlib.crc32(bytes(pixels)))


class FaultInjectingRecognizer:
    """Executes the command in each look's camera name. It exits at startup if `crash_file` exists."""

    def __init__(self, labels: str = LABEL, delay_s: float = 0.0, crash_file: str = ""):
        if crash_file and Path(crash_file).exists():
            os._exit(3)
        self.needs = Needs(tuple(labels.split(",")), 8)
        self.delay_s = delay_s

    def recognize(self, look):
        command, _, duration_s = look.camera.partition(" ")
        label = self.needs.labels[0]
        time.sleep(float(duration_s) if command == "sleep" else self.delay_s)
        if command == "hold-gil":
            ctypes.PyDLL(None).usleep(int(float(duration_s) * 1e6))
        elif command == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif command == "raise":
            raise RuntimeError("first line\nsecond line")
        elif command == "print":
            print("recognizer output")
        elif command == "oversized":
            return [Hit(label, 1, BOX, "x" * 8000)] * 200
        elif command == "empty":
            return []
        score = np.float32("nan" if command == "nan" else 0.75)
        return [Hit(label, score, np.array(BOX), compute_checksum(look.image.tobytes()))]


def _build_faulty_replies(answer, previous_answer, rng):
    """Return lists of replies to send instead of `answer`. None contains a valid answer to its request."""
    wrong_hit = answer["hits"][0] | {"text": "wrong"}
    return [
        [],
        [rng.randbytes(40)],
        [json.dumps(answer).encode()[:-5]],
        [previous_answer],
        [answer | {"request": "unknown token", "hits": [wrong_hit]}],
        [answer | {"v": 2, "hits": [wrong_hit]}],
        [answer | {"hits": None}],
        [answer | {"hits": [wrong_hit | {"score": float("nan")}]}],
        [answer | {"hits": [wrong_hit | {"label": "undeclared"}]}],
        [answer | {"hits": [wrong_hit | {"box": [5000, 0, 4, 4]}]}],
        [answer | {"type": "failed"}],
        [b"x" * (2**20 + 1)],
    ]


def run_faulty_worker(address, seed, fault_probability):
    rng = random.Random(seed)
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind(address)
    previous_answer, delayed_answers = b"{}", []
    while True:
        peer_id, header, *image_frames = socket.recv_multipart()
        message = json.loads(header)
        replies = [{"v": 1, "type": "ready", "labels": [LABEL], "min_px": 8, "encodings": ["jpeg", "bgr"]}]
        if message["type"] == "look":
            hit = {"label": LABEL, "score": 1, "box": BOX, "text": compute_checksum(image_frames[0])}
            answer = {"v": 1, "type": "answer", "request": message["request"], "hits": [hit]}
            # A delayed answer arrives while the next request is pending.
            replies, delayed_answers = [*delayed_answers, answer], []
            if rng.random() < fault_probability:
                delayed_answers = [replies.pop()]
                replies += rng.choice(_build_faulty_replies(answer, previous_answer, rng))
            previous_answer = answer
            time.sleep(rng.uniform(0, 0.004))
        for reply in replies:
            frame = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            socket.send_multipart([peer_id, frame])


if __name__ == "__main__":
    run_faulty_worker(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
