"""The virtual camera's device and media services."""

from yarl import URL

from activesearch_onvif.messages import DEVICE, MEDIA, MEDIA2, PTZ, Element, get_text, tds, tr2, trt, tt
from activesearch_sim.device.authentication import Authenticator
from activesearch_sim.device.ptz import OperationFault, PtzService
from activesearch_sim.device.sensor import Sensor

_SERVICE_PATHS = {
    DEVICE: "/onvif/device_service",
    MEDIA: "/onvif/media",
    MEDIA2: "/onvif/media2",
    PTZ: "/onvif/ptz",
}
SNAPSHOT_PATH = "/snapshot.jpg"


class DeviceMediaServices:
    """Each capitalised method handles the ONVIF operation of that name, for a client of `origin`."""

    def __init__(
        self,
        ptz: PtzService,
        sensor: Sensor,
        authenticator: Authenticator,
        quirks: frozenset[str],
        origin: URL,
        stream_url: URL | None,
        snapshot_port: int | None = None,
    ) -> None:
        self._ptz, self._size, self._authenticator, self._quirks = ptz, sensor.size, authenticator, quirks
        self._origin, self._stream_url = origin, stream_url and stream_url.with_user(None)
        if "wrong-address" in quirks:  # Nothing listens at this loopback address.
            self._origin = URL("http://127.0.0.2:9")
            self._stream_url = self._stream_url and self._stream_url.with_host("127.0.0.2")
        self._snapshot_origin = self._origin.with_port(snapshot_port) if snapshot_port else self._origin
        self.service_paths = {
            namespace: path
            for namespace, path in _SERVICE_PATHS.items()
            if namespace != MEDIA or "media2-only" not in quirks
        }

    def GetSystemDateAndTime(self, request: Element) -> list[Element]:
        now = self._authenticator.get_camera_time()
        time = tt.Time(tt.Hour(str(now.hour)), tt.Minute(str(now.minute)), tt.Second(str(now.second)))
        date = tt.Date(tt.Year(str(now.year)), tt.Month(str(now.month)), tt.Day(str(now.day)))
        clock_settings = tt.DateTimeType("Manual"), tt.DaylightSavings("false")
        return [tds.SystemDateAndTime(*clock_settings, tt.UTCDateTime(time, date))]

    def GetDeviceInformation(self, request: Element) -> list[Element]:
        product = tds.Manufacturer("activesearch"), tds.Model("virtual camera"), tds.FirmwareVersion("1")
        return [*product, tds.SerialNumber("1"), tds.HardwareId("1")]

    def GetServices(self, request: Element) -> list[Element]:
        if "no-get-services" in self._quirks:
            raise OperationFault("Action", "Action failed")
        return [
            tds.Service(
                tds.Namespace(namespace),
                tds.XAddr(self._build_service_url(namespace)),
                tds.Version(tt.Major("2"), tt.Minor("60")),
            )
            for namespace in self.service_paths
        ]

    def GetCapabilities(self, request: Element) -> list[Element]:
        media = []
        if MEDIA in self.service_paths:
            media.append(tt.Media(tt.XAddr(self._build_service_url(MEDIA)), tt.StreamingCapabilities()))
        return [tds.Capabilities(*media, tt.PTZ(tt.XAddr(self._build_service_url(PTZ))))]

    def _build_service_url(self, service: str) -> str:
        return str(self._origin.with_path(_SERVICE_PATHS[service]))

    def GetProfiles(self, request: Element) -> list[Element]:
        width, height = self._size
        profiles = [self._build_profile(request, "main", width, height, has_ptz=True)]
        if "odd-profiles" in self._quirks:
            profiles.insert(0, self._build_profile(request, "overview", 2 * width, 2 * height, has_ptz=False))
        return profiles

    def _build_profile(self, request: Element, token: str, width: int, height: int, has_ptz: bool) -> Element:
        is_media2 = request.get("service") == MEDIA2
        size = tt.Resolution(tt.Width(str(width)), tt.Height(str(height)))
        encoder = (tr2.VideoEncoder if is_media2 else tt.VideoEncoderConfiguration)(
            tt.Name("video"), tt.UseCount("1"), tt.Encoding("H264"), size, tt.Quality("5"), token="video"
        )
        configurations = [] if "h265" in self._quirks else [encoder]
        configurations += [
            self._ptz.build_configuration(tr2.PTZ if is_media2 else tt.PTZConfiguration)
        ] * has_ptz
        if is_media2:
            return tr2.Profiles(tr2.Name(token), tr2.Configurations(*configurations), token=token)
        return trt.Profiles(tt.Name(token), *configurations, token=token)

    def GetStreamUri(self, request: Element) -> list[Element]:
        if self._stream_url is None:
            raise OperationFault("ActionNotSupported", "There is no stream; start the camera with --rtsp")
        return self._build_uri_response(request, self._stream_url)

    def GetSnapshotUri(self, request: Element) -> list[Element]:
        return self._build_uri_response(request, self._snapshot_origin.with_path(SNAPSHOT_PATH))

    def _build_uri_response(self, request: Element, url: URL) -> list[Element]:
        if get_text(request, "ProfileToken") != "main":
            raise OperationFault("InvalidArgVal", "That profile has no video")
        if "password-in-url" in self._quirks:
            url = url.with_query(user=self._authenticator.user, password=self._authenticator.password)
        if request.get("service") == MEDIA2:
            return [tr2.Uri(str(url))]
        validity = tt.InvalidAfterConnect("false"), tt.InvalidAfterReboot("false"), tt.Timeout("PT0S")
        return [trt.MediaUri(tt.Uri(str(url)), *validity)]
