"""Starts one worker process for the pool, and restarts it when it exits."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from activesearch.errors import InputError
from activesearch.recognize.settings import RecognizerSettings

log = logging.getLogger(__name__)

STARTUP_TIMEOUT_S = 600.0
"""The maximum time to load a recognizer."""
_MIN_RESTART_DELAY_S = 0.1
_MAX_RESTART_DELAY_S = 30.0
_STABLE_UPTIME_S = 10.0
"""The restart delay is reset if the process ran this much longer than the current delay."""
_EXIT_TIMEOUT_S = 1.5
"""The time between closing the process's standard input and killing the process."""


class Supervisor:
    """Runs a worker that listens at `socket_path`, and restarts it with exponential backoff."""

    def __init__(self, settings: RecognizerSettings, socket_path: Path) -> None:
        self.address = f"ipc://{socket_path}"
        self.has_started = False
        """Set by the pool once any worker was ready. Until then, an exit is a configuration error."""
        self.restart_count = 0
        self.exit_reason = ""
        self._settings = settings
        self._socket_path = socket_path
        self._process: asyncio.subprocess.Process | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.returncode is None else None

    def kill_process(self) -> None:
        """Kill the worker's process group. `run` then starts a new process."""
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def run(self) -> None:
        """Keep the process running until cancelled. Raise `InputError` if it exits before `has_started`."""
        if not self._settings.folder.is_dir():
            raise InputError(f"recognizer.folder={self._settings.folder} does not exist")
        restart_delay_s = _MIN_RESTART_DELAY_S
        while True:
            start_time = time.monotonic()
            try:
                self.exit_reason = await self._run_process()
            except OSError as error:
                self.exit_reason = f"cannot start a worker: {error}"
            if not self.has_started:
                raise InputError(self.exit_reason)
            if time.monotonic() - start_time > _STABLE_UPTIME_S + restart_delay_s:
                restart_delay_s = _MIN_RESTART_DELAY_S
            log.warning("%s; restarting it in %.1f s", self.exit_reason, restart_delay_s)
            await asyncio.sleep(restart_delay_s)
            restart_delay_s = min(2 * restart_delay_s, _MAX_RESTART_DELAY_S)
            self.restart_count += 1

    def _kill_unless_listening(self) -> None:
        if not self._socket_path.exists():
            self.kill_process()

    async def _run_process(self) -> str:
        """Run one worker process until it exits, and return the reason."""
        startup_config = self._settings.model_dump(mode="json", include={"name", "options"})
        startup_config["socket_path"] = str(self._socket_path)
        startup_config["stuck_timeout_s"] = 2 * self._settings.timeout_s
        self._socket_path.parent.mkdir(mode=0o700, exist_ok=True)  # A tmp cleaner may have removed it.
        self._socket_path.unlink(missing_ok=True)
        # With a new session, Ctrl-C reaches only the parent, which then stops the worker.
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "activesearch.recognize.worker_process"),
            stdin=PIPE,
            stdout=PIPE,
            cwd=self._settings.folder,
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        startup_timer = asyncio.get_running_loop().call_later(STARTUP_TIMEOUT_S, self._kill_unless_listening)
        try:
            process.stdin.write(json.dumps(startup_config).encode() + b"\n")
            error_output = await process.stdout.read()
        finally:
            startup_timer.cancel()
            process.stdin.close()
            try:
                await asyncio.wait_for(process.wait(), _EXIT_TIMEOUT_S)
            except TimeoutError:
                self.kill_process()
                await process.wait()
            self._process = None
        error_message = " ".join(error_output.decode(errors="replace").split())
        return error_message or f"the {self._settings.name} worker exited with status {process.returncode}"
