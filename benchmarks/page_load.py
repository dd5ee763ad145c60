"""Measures the search's slowdown with 20 open pages and 100,000 stored events, and the page's response times.

    python -m benchmarks.page_load [SECONDS]

The simulated camera runs ten times faster than a typical one, so the daemon's CPU time largely sets the look
rate. Intervals with and without pages alternate. The 20 pages are scripts that send a page's requests, since
browsers would use the cores that are being measured. A real browser then replaces one, for response times.
"""

import asyncio
import json
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import aiohttp

from activesearch.service.store import EventStore
from tests.browser import expect, launch_chromium, open_page
from tests.service.daemon_harness import DaemonHarness, make_event

PAGE_COUNT, EVENT_COUNT, INTERVAL_COUNT = 20, 100_000, 4
MIN_REFRESH_INTERVAL_S = 2


async def simulate_page(url: str, stop_event: threading.Event) -> None:
    """Read the live feed, and fetch the object list and new crops when it changes, until `stop_event`."""
    async with aiohttp.ClientSession(url) as session, session.ws_connect("/api/live") as websocket:
        version, next_refresh_time, fetched_seqs = "", 0.0, set()
        while not stop_event.is_set():
            await websocket.send_str("")
            state = (await websocket.receive_json())["state"]
            if state["version"] != version and time.monotonic() > next_refresh_time:
                version, next_refresh_time = state["version"], time.monotonic() + MIN_REFRESH_INTERVAL_S
                listing = await (await session.get("/api/objects")).json()
                for seq in {summary["seq"] for summary in listing["objects"]} - fetched_seqs:
                    await (await session.get(f"/api/crops/{seq}.jpg")).read()
                    fetched_seqs.add(seq)


@contextmanager
def run_simulated_pages(url: str, page_count: int) -> Iterator[None]:
    async def simulate_pages() -> None:
        await asyncio.gather(*(simulate_page(url, stop_event) for _ in range(page_count)))

    stop_event = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[simulate_pages()])
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def measure_look_rate(harness: DaemonHarness, page_count: int, duration_s: float) -> float:
    """Return the looks per second over `duration_s`, with `page_count` simulated pages open."""
    with run_simulated_pages(harness.url, page_count):
        start_status = harness.get_status()
        time.sleep(duration_s)
        end_status = harness.get_status()
    return (end_status.looks - start_status.looks) / (end_status.uptime_s - start_status.uptime_s)


def measure_response_times(harness: DaemonHarness) -> dict[str, float]:
    """Return the seconds from each action in a browser until its result is visible."""
    response_times = {}
    with (
        run_simulated_pages(harness.url, PAGE_COUNT - 1),
        launch_chromium() as browser,
        open_page(browser, harness.url) as page,
    ):
        cards, label_filter = page.locator("#cards .object"), page.locator("[name=label]")
        buttons = {
            name: page.get_by_role("button", name=name) for name in ("Older", "Close", "Pause", "Resume")
        }
        actions = {
            "load": (page.reload, cards.nth(23)),
            "older": (buttons["Older"].click, page.locator("#newer")),
            "filter": (lambda: label_filter.select_option("rare"), cards.get_by_text("rare").first),
            "history": (cards.first.click, page.locator("#history tbody tr").first),
            "close": (buttons["Close"].click, page.locator("#pause")),
            "pause": (buttons["Pause"].click, buttons["Resume"]),
        }
        for name, (perform_action, expected_element) in actions.items():
            start_time = time.perf_counter()
            perform_action()
            expect(expected_element).to_be_visible()
            response_times[name] = round(time.perf_counter() - start_time, 2)
    return response_times


def main(harness: DaemonHarness, interval_s: float) -> None:
    harness.state_directory.mkdir()
    start_time = time.time() - EVENT_COUNT
    events = (
        make_event(seq, "object.gone", time=start_time + seq, label="boat" if seq % 1000 else "rare")
        for seq in range(1, EVENT_COUNT + 1)
    )
    with closing(EventStore(harness.state_directory)) as store:
        store.append_events(*events)
    harness.settings["camera"] = {"driver": "sim", "sensor_width": 1280, "speed": 10}
    harness.start(recognizer={"name": "codes"}, patrol={"sweep_share": 1})
    harness.wait_for_status(lambda status: status.looks > 60)
    rates = {0: [], PAGE_COUNT: []}
    for page_count in [0, PAGE_COUNT, PAGE_COUNT, 0] * (INTERVAL_COUNT // 2):
        rates[page_count].append(round(measure_look_rate(harness, page_count, interval_s), 2))
    slowdown = round(1 - statistics.mean(rates[PAGE_COUNT]) / statistics.mean(rates[0]), 3)
    response_times = measure_response_times(harness)
    print(json.dumps({"looks_per_second": rates, "slowdown": slowdown, "response_s": response_times}))


if __name__ == "__main__":
    with closing(DaemonHarness()) as daemon_harness:
        main(daemon_harness, float(sys.argv[1]) if sys.argv[1:] else 15)
