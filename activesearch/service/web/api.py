"""The HTTP API of the operator's page. Responses are JSON, and an error is `{"error": MESSAGE}`."""

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, StrictBool, ValidationError

from activesearch.errors import ActiveSearchError, InputError, get_first_issue
from activesearch.service.search_controller import ZoneConflictError
from activesearch.service.web.access_control import AccessControl, build_error_response
from activesearch.service.web.backend import WebBackend
from activesearch.service.web.live_feed import LiveFeed
from activesearch.service.web.object_queries import ObjectListQuery, ObjectQueries
from activesearch.settings import Settings
from activesearch.wire.control import ControlRequest
from activesearch.zones.zone import Zone


class _SignInRequest(Settings):
    token: str


class _FeedbackRequest(Settings):
    object: str
    is_target: StrictBool


class _ZoneEditRequest(Settings):
    """Zones are identified by value, so that a client with a stale list cannot overwrite another's edit."""

    remove: Zone | None = None
    add: Zone | None = None


class _HistoryQuery(Settings):
    object: str
    before: int | None = None


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Convert invalid input to status 400, a zone conflict to 409, and other expected errors to 503."""
    try:
        return await handler(request)
    except ValidationError as error:
        return build_error_response(400, str(get_first_issue(error)))
    except ZoneConflictError as error:
        return build_error_response(409, str(error))
    except ActiveSearchError as error:
        return build_error_response(400 if isinstance(error, InputError) else 503, str(error))


async def _parse_body[M: BaseModel](request: web.Request, model: type[M]) -> M:
    if request.content_type != "application/json":  # An HTML form cannot send this type, which prevents CSRF.
        raise InputError("send JSON, with Content-Type: application/json")
    return model.model_validate_json(await request.read())


class WebApi:
    def __init__(
        self, backend: WebBackend, access_control: AccessControl, queries: ObjectQueries, live_feed: LiveFeed
    ) -> None:
        self._backend = backend
        self._access_control = access_control
        self._queries = queries
        self._live_feed = live_feed

    def build_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/session", self._get_session),
            web.post("/api/session", self._sign_in),
            web.delete("/api/session", self._sign_out),
            web.get("/api/live", self._live_feed.handle_websocket),
            web.get("/api/objects", self._list_objects),
            web.get("/api/history", self._get_object_history),
            web.get(r"/api/crops/{seq:\d{1,18}}.jpg", self._get_crop),
            web.post("/api/control", self._execute_command),
            web.post("/api/feedback", self._apply_feedback),
            web.post("/api/zones", self._edit_zones),
        ]

    async def _get_session(self, request: web.Request) -> web.Response:
        return web.json_response(
            {
                "requires_token": self._access_control.requires_token,
                "is_authorized": self._access_control.is_authorized(request),
            }
        )

    async def _sign_in(self, request: web.Request) -> web.Response:
        body = await _parse_body(request, _SignInRequest)
        return self._access_control.sign_in(request, body.token)

    async def _sign_out(self, request: web.Request) -> web.Response:
        previous_salt = self._access_control.session_salt
        response = self._access_control.sign_out(request)
        if self._access_control.session_salt != previous_salt:
            self._live_feed.request_update()
            await self._backend.save_session_salt(self._access_control.session_salt)
        return response

    async def _list_objects(self, request: web.Request) -> web.Response:
        query = ObjectListQuery.model_validate(dict(request.query))
        return web.json_response(body=await self._queries.list_objects(query))

    async def _get_object_history(self, request: web.Request) -> web.Response:
        query = _HistoryQuery.model_validate(dict(request.query))
        if body := await self._queries.get_object_history(query.object, query.before):
            return web.json_response(body=body)
        return build_error_response(404, f"object {query.object!r} is no longer stored")

    async def _get_crop(self, request: web.Request) -> web.Response:
        seq = int(request.match_info["seq"])
        if jpeg := await self._queries.get_crop(seq):
            return web.Response(body=jpeg, content_type="image/jpeg")
        return build_error_response(404, f"no crop is available for event {seq}")

    async def _execute_command(self, request: web.Request) -> web.Response:
        control_request = await _parse_body(request, ControlRequest)
        if control_request.command == "replay":
            raise InputError("the command 'replay' is available only on the control socket; use /api/objects")
        await self._backend.execute_command(control_request)
        self._live_feed.request_update()
        return web.json_response(text=self._backend.get_status().model_dump_json())

    async def _apply_feedback(self, request: web.Request) -> web.Response:
        feedback = await _parse_body(request, _FeedbackRequest)
        await self._backend.apply_feedback(feedback.object, feedback.is_target)
        self._live_feed.request_update()
        return web.json_response({})

    async def _edit_zones(self, request: web.Request) -> web.Response:
        edit = await _parse_body(request, _ZoneEditRequest)
        await self._backend.edit_zones(edit.remove, edit.add)
        self._live_feed.request_update()
        return web.json_response({})
