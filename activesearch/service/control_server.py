"""Serves the ZeroMQ control socket."""

import asyncio

import zmq.asyncio
from pydantic import ValidationError

from activesearch.errors import ActiveSearchError, get_first_issue
from activesearch.service.daemon import Daemon
from activesearch.wire.control import ControlReply, ControlRequest


class ControlServer:
    """`socket` is a ROUTER. It drops replies that a client does not read, so no client can block it."""

    def __init__(self, socket: zmq.asyncio.Socket, daemon: Daemon) -> None:
        self._socket = socket
        self._daemon = daemon
        self._purge_task: asyncio.Task[None] | None = None
        self.refused_request_count = 0

    async def serve_requests(self) -> None:
        """Reply to each request until cancelled."""
        try:
            while True:
                *envelope, body = await self._socket.recv_multipart()
                await self._dispatch_request(envelope, body)
                await asyncio.sleep(0)  # `recv_multipart` does not yield if a request is already queued.
        finally:
            if self._purge_task:
                self._purge_task.cancel()

    async def _dispatch_request(self, envelope: list[bytes], body: bytes) -> None:
        try:
            request = ControlRequest.model_validate_json(body)
        except ValidationError as error:
            await self._send_error(envelope, str(get_first_issue(error)))
            return
        if request.command != "purge":
            await self._handle_request(envelope, request)
        elif self._purge_task and not self._purge_task.done():
            await self._send_error(envelope, "a purge is running already")
        else:  # A purge may take minutes, so it must not delay other requests.
            self._purge_task = asyncio.create_task(self._handle_request(envelope, request))

    async def _handle_request(self, envelope: list[bytes], request: ControlRequest) -> None:
        try:
            reply, event_frames = await self._execute_request(request)
        except (ActiveSearchError, OSError) as error:
            await self._send_error(envelope, str(error))
        else:
            await self._socket.send_multipart([*envelope, reply.model_dump_json().encode(), *event_frames])

    async def _execute_request(self, request: ControlRequest) -> tuple[ControlReply, list[bytes]]:
        """Return the reply, and the event frames that follow it."""
        daemon = self._daemon
        if request.command == "replay":
            stored_events, last_seq = await daemon.journal.read_events_after(request.after or 0)
            events = await daemon.privacy_filter.filter_for_output(stored_events)
            # Report the `seq` at the time of the read: a later event would look like a gap to the client.
            status = daemon.get_status().model_copy(update={"seq": last_seq})
            return ControlReply(status=status), [frame for event in events for frame in event.to_frames()]
        if request.command == "purge":
            result = await daemon.controller.purge_private_data()
            return ControlReply(purged=result, status=daemon.get_status()), []
        await daemon.controller.execute_command(request)
        return ControlReply(status=daemon.get_status()), []

    async def _send_error(self, envelope: list[bytes], message: str) -> None:
        self.refused_request_count += 1
        reply = ControlReply(error=message, status=self._daemon.get_status())
        await self._socket.send_multipart([*envelope, reply.model_dump_json().encode()])
