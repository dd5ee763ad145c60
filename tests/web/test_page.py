"""The operator's page in a real browser, against a real daemon."""

import json
import re
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from activesearch.geometry import Lens, Pose
from activesearch.service.store import EventStore
from tests.browser import PHONE, has_horizontal_overflow, open_page
from tests.service.daemon_harness import SQUARE_CENTRES, make_event, render_square_scene, wait_until

LENS = Lens(1280, 720, 60)
MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


def get_map_point(page, x_fraction, y_fraction):
    page.locator("#map").scroll_into_view_if_needed()
    box = page.locator("#map").bounding_box()
    return box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]


def wait_for_map(page):
    expect(page.locator("#map .view").first).to_be_attached()
    expect(page.locator("#panorama")).to_be_visible()


def has_looked_at(harness, pan, tilt):
    """Whether the log shows a zoomed look in that direction."""
    looks = re.findall(r"look \d+ at pan (\S+), tilt (\S+), zoom (?!1\.0)", harness.log)
    return any(
        np.hypot(float(look_pan) - pan, float(look_tilt) - tilt) < 0.3 for look_pan, look_tilt in looks
    )


def read_stored_zones(harness):
    return [
        entry["zone"] for entry in json.loads((harness.state_directory / "zones.json").read_text())["zones"]
    ]


def seed_store(harness, events):
    harness.state_directory.mkdir()
    with closing(EventStore(harness.state_directory)) as store:
        store.append_events(*events)


@pytest.mark.parametrize("viewport", [{"width": 1366, "height": 900}, PHONE], ids=["desktop", "phone"])
def test_page_shows_map_view_objects_and_health(browser, running_daemon, viewport):
    with open_page(browser, running_daemon.url, viewport) as page:
        wait_for_map(page)
        expect(page.locator("#cards .object")).to_have_count(len(SQUARE_CENTRES))
        expect(page.locator("#map .marker")).to_have_count(len(SQUARE_CENTRES))
        markers = [marker.bounding_box() for marker in page.locator("#map .marker").all()]
        box = page.locator("#map").bounding_box()
        marker_xs = sorted(
            (marker["x"] + marker["width"] / 2 - box["x"]) * 1280 / box["width"] for marker in markers
        )
        assert marker_xs == pytest.approx(sorted(x for x, _ in SQUARE_CENTRES), abs=12)
        expect(page.locator("#latest img")).not_to_have_js_property("naturalWidth", 0)
        expect(page.locator("#look")).to_contain_text(re.compile(r"Look \d+: [a-z ]+, .*zoom"))
        expect(page.locator("#health")).to_contain_text(re.compile(r"320×180.*3 square.*Worker 1"))
        assert page.evaluate("heat.getContext('2d').getImageData(0, 0, 140, 80).data.some(Boolean)")
        page.get_by_label("Priority map").uncheck()
        expect(page.locator("#heat")).to_be_hidden()
        assert not has_horizontal_overflow(page)


def test_pause_and_look_work_by_mouse_and_keyboard(browser, daemon_harness):
    daemon_harness.start(log={"level": "debug"}, camera={"speed": 3})
    with open_page(browser, daemon_harness.url) as page:
        expect(page.locator("#map .planned-view").first).to_be_attached()
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#state")).to_have_text("paused")
        assert daemon_harness.get_status().paused
        page.mouse.click(*get_map_point(page, 0.9, 0.9))
        expect(page.locator("#toast")).to_contain_text("resume it first")

        page.get_by_role("button", name="Resume").press("Enter")
        daemon_harness.wait_for_status(lambda status: not status.paused)
        page.mouse.click(*get_map_point(page, 0.9, 0.9))
        wait_until(lambda: has_looked_at(daemon_harness, *LENS.to_directions(Pose(), 0.9 * 1280, 0.9 * 720)))
        for key in ["ArrowUp"] * 10 + ["Enter"]:
            page.keyboard.press(key)
        wait_until(lambda: has_looked_at(daemon_harness, *LENS.to_directions(Pose(), 0.9 * 1280, 0.5 * 720)))

        daemon_harness.stop()
        expect(page.locator("#offline")).to_be_visible()
        daemon_harness.start(web={"port": int(page.url.rstrip("/").rpartition(":")[2])})
        expect(page.locator("#offline")).to_be_hidden()


def test_drawn_privacy_zone_masks_map_and_stored_crops_until_deleted(browser, daemon_harness):
    daemon_harness.start().wait_for_status(lambda status: status.present.get("square") == len(SQUARE_CENTRES))
    x, y = SQUARE_CENTRES[0][0] / 1280, SQUARE_CENTRES[0][1] / 720
    red_channel_script = (
        f"panorama.getContext('2d').getImageData({x} * panorama.width, {y} * panorama.height, 1, 1).data[0]"
    )
    with open_page(browser, daemon_harness.url) as page:
        wait_for_map(page)
        assert page.evaluate(red_channel_script) > 200
        page.get_by_role("button", name="Draw a zone").click()
        page.mouse.move(*get_map_point(page, x - 0.06, y - 0.1))
        page.mouse.down()
        page.mouse.move(*get_map_point(page, x + 0.06, y + 0.1))
        page.mouse.up()
        page.get_by_label("Name").fill(MARKUP)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#zones li")).to_contain_text(MARKUP)
        expect(page.locator("#cards").get_by_text("Private")).to_have_count(1)
        wait_until(lambda: page.evaluate(red_channel_script) < 10)
        [zone] = read_stored_zones(daemon_harness)
        pan, tilt = LENS.to_directions(Pose(), *SQUARE_CENTRES[0])
        assert (np.mean(zone["pan"]), np.mean(zone["tilt"])) == pytest.approx((pan, tilt), abs=0.5)
        private_event = next(
            event for event in daemon_harness.read_events() if abs(event.direction.pan - pan) < 1
        )
        assert daemon_harness.get_http(f"/api/crops/{private_event.seq}.jpg")[0] == 404

        page.get_by_role("button", name=re.compile("Change")).click()
        page.get_by_label("Right pan").fill("-90")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#zone .error")).to_contain_text("must be [left, right]")
        page.get_by_role("button", name="Delete").click()
        expect(page.locator("#zones li")).to_have_count(0)
        assert read_stored_zones(daemon_harness) == []


def test_zones_are_drawn_on_panorama_by_keyboard_and_touch(browser, daemon_harness):
    cv2.imwrite(str(daemon_harness.directory / "scene.png"), cv2.resize(render_square_scene(), (2880, 1440)))
    full_circle_zone = {"kind": "search", "pan": [-180, 180], "tilt": [-10, 10]}
    daemon_harness.start(camera={"hfov": 360}, zones=[full_circle_zone])
    with open_page(browser, daemon_harness.url, PHONE, has_touch=True) as page:
        wait_for_map(page)
        assert not has_horizontal_overflow(page)
        page.get_by_role("button", name="Draw a zone").press("Enter")
        for key in ["Enter", *["ArrowRight"] * 9, *["ArrowDown"] * 3, "Enter"]:
            page.keyboard.press(key)
        page.get_by_label("Kind").select_option("prefer")
        page.get_by_label("Name").press("Enter")
        expect(page.locator("#zones li")).to_have_count(2)

        page.get_by_role("button", name="Draw a zone").tap()
        page.touchscreen.tap(*get_map_point(page, 0.48, 0.3))
        page.touchscreen.tap(*get_map_point(page, 0.52, 0.6))
        page.get_by_label("Kind").select_option("ignore")
        page.get_by_role("button", name="Save").tap()
        expect(page.locator("#zones li")).to_have_count(3)
    _, prefer_zone, ignore_zone = read_stored_zones(daemon_harness)
    assert (prefer_zone["kind"], prefer_zone["pan"][0]) == ("prefer", pytest.approx(0, abs=0.2))
    assert (ignore_zone["kind"], ignore_zone["pan"]) == ("ignore", pytest.approx([-7.2, 7.2], abs=0.6))


def test_objects_are_filtered_paginated_and_escaped(browser, daemon_harness):
    now = time.time()
    old_events = [make_event(index, "object.gone", time=now - 3 * 86_400 + index) for index in range(1, 31)]
    topics = ["object.new", *["object.update"] * 23, "object.gone"]
    tag_fields = {"object": "tag", "label": MARKUP, "text": MARKUP}
    seed_store(
        daemon_harness,
        old_events
        + [make_event(31 + index, topic, time=now - 60, **tag_fields) for index, topic in enumerate(topics)],
    )
    daemon_harness.start().wait_for_status(lambda status: status.present.get("square") == len(SQUARE_CENTRES))
    with open_page(browser, daemon_harness.url) as page:
        cards = page.locator("#cards .object")
        expect(cards).to_have_count(24)
        page.get_by_role("button", name="Older").click()
        expect(cards).to_have_count(10)
        for period, count in ("There now", 3), ("Last hour", 4), ("Between…", 24):
            page.get_by_label("When").select_option(label=period)
            expect(cards).to_have_count(count)
        page.locator("[name=until]").fill("2001-01-01T00:00")
        expect(page.locator("#no-cards")).to_have_text("No object matches.")
        page.get_by_label("When").select_option("any")
        page.locator("[name=label]").select_option(MARKUP)
        expect(cards).to_have_count(1)

        cards.press("Enter")
        expect(page.locator("#history .text")).to_have_text(MARKUP)
        expect(page.locator("#history tbody tr")).to_have_count(20)
        page.get_by_role("button", name="Earlier events").click()
        expect(page.locator("#history tbody tr").nth(24)).to_contain_text("found")
        assert page.locator("b, [onerror]").count() == 0


def test_feedback_is_stored_and_updates_site_memory(browser, daemon_harness):
    daemon_harness.start().wait_for_status(lambda status: status.present.get("square") == len(SQUARE_CENTRES))
    with open_page(browser, daemon_harness.url) as page:
        for card_index, button_name in enumerate(["Wrong", "Good example"]):
            page.locator("#cards .object").nth(card_index).click()
            page.get_by_role("button", name=button_name, exact=True).click()
            expect(page.get_by_role("button", name=button_name, pressed=True)).to_be_visible()
            page.keyboard.press("Escape")
        expect(page.locator("#cards")).to_contain_text(re.compile("marked wrong.*good example"))
        wrong_object, good_object, _ = json.loads(daemon_harness.get_http("/api/objects")[1])["objects"]
    look_count = daemon_harness.get_status().looks
    daemon_harness.wait_for_status(lambda status: status.looks > look_count + 2)
    assert daemon_harness.stop() == 0
    with np.load(daemon_harness.state_directory / "memory.npz") as memory:
        pans = memory["finds"]["pan"]
    assert [int((abs(pans - summary["pan"]) < 1).sum()) for summary in (wrong_object, good_object)] == [0, 2]


def test_sign_in_requires_token_and_sign_out_ends_session(browser, daemon_harness):
    daemon_harness.start(web={"token": "0123456789 abcdef"})
    with open_page(browser, daemon_harness.url) as page:
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in .error")).to_have_text("The token is incorrect")
        page.get_by_label("Token").fill("0123456789 abcdef")
        page.keyboard.press("Enter")
        wait_for_map(page)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
