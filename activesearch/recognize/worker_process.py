"""The entry point of a supervised worker process.

The first line of standard input is the startup config as JSON, which keeps options out of the process list.
End of file on standard input means that the parent has exited. Standard output carries only the message of a
fatal error.
"""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from activesearch.errors import ActiveSearchError

_STDIN_FD, _STDOUT_FD, _STDERR_FD = 0, 1, 2
_MAX_ERROR_BYTES = 4000


def _exit_with_parent(parent_fd: int, socket_path: Path) -> None:
    """Block until end of file on `parent_fd`, then remove the socket and exit the process."""
    os.read(parent_fd, 1)
    with suppress(OSError):
        socket_path.unlink(missing_ok=True)
        socket_path.parent.rmdir()
    os._exit(0)


def main() -> None:
    startup_config = json.loads(sys.stdin.readline())
    socket_path = Path(startup_config["socket_path"])
    # Move the parent's pipes to other descriptors, because a recognizer may read or print.
    parent_fd, error_fd = os.dup(_STDIN_FD), os.dup(_STDOUT_FD)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN_FD)
    os.dup2(_STDERR_FD, _STDOUT_FD)
    threading.Thread(target=_exit_with_parent, args=(parent_fd, socket_path), daemon=True).start()
    os.environ.pop("NOTIFY_SOCKET", None)  # Only the parent notifies systemd.
    logging.basicConfig(level=logging.ERROR, format="worker: %(message)s")  # The pool logs the warnings.

    from activesearch.recognize.loading import build_recognizer
    from activesearch.recognize.worker import run_worker

    try:
        recognizer = build_recognizer(startup_config["name"], startup_config["options"])
        run_worker(recognizer, f"ipc://{socket_path}", stuck_timeout_s=startup_config["stuck_timeout_s"])
    except ActiveSearchError as error:
        os.write(error_fd, str(error).encode(errors="replace")[:_MAX_ERROR_BYTES])
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)  # Do not wait for the recognizer's thread.


if __name__ == "__main__":
    main()
