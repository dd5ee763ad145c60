"""Exports escape untrusted text, and skip only the rows that are corrupt."""

import csv
import io
import json
import os
import pty
import sqlite3
import subprocess
from contextlib import closing

from activesearch.service.store import EventStore
from tests.common import COMMAND
from tests.service.daemon_harness import make_event
from tests.service.outputs import run_activesearch

ESCAPE_TEXT = "a\x1b[2J\x9b0mb"


def store_events(harness, *events):
    harness.state_directory.mkdir()
    with closing(EventStore(harness.state_directory)) as store:
        store.append_events(*events)
    harness.configure(recognizer={"addresses": [f"ipc://{harness.directory}/absent"]})


def test_csv_has_no_formula_cell_for_any_delimiter(daemon_harness):
    texts = ["x;=3+3;y", "x\t+3\ty", 'x;"=3+3";y', "x\n@SUM(1)", "x; -3+3;y", "x|=3|y", "a;b-c"]
    store_events(daemon_harness, *(make_event(seq, text=text) for seq, text in enumerate(texts, 1)))
    output = run_activesearch("events", "--state-dir", daemon_harness.state_directory, "--csv").stdout
    for delimiter in ";\t|":
        cells = [cell for row in csv.reader(io.StringIO(output), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]
    assert [row["text"].replace("'", "") for row in csv.DictReader(io.StringIO(output))] == texts


def test_csv_ends_with_capture_time_and_velocity(daemon_harness):
    fields = {"capture_time": "2027-01-04T21:40:12Z", "velocity": {"right": -1.5, "up": 0.25}}
    store_events(daemon_harness, make_event(1), make_event(2, **fields))
    output = run_activesearch("events", "--state-dir", daemon_harness.state_directory, "--csv").stdout
    assert [row[13:] for row in csv.reader(io.StringIO(output))] == [
        ["stored", "capture_time", "velocity_right", "velocity_up"],
        ["True", "", "", ""],
        ["True", "2027-01-04T21:40:12Z", "-1.5", "0.25"],
    ]


def test_commands_print_no_control_characters_to_a_terminal(daemon_harness):
    store_events(daemon_harness, make_event(1, label=ESCAPE_TEXT, text=ESCAPE_TEXT))
    daemon_harness.start()
    exports = ["events", "--no-follow"], ["events", "--no-follow", "--csv"]
    for arguments in (["ctl", "status"], ["ctl", "status", "--json"], *exports):
        primary, secondary = pty.openpty()
        with os.fdopen(primary, "rb", buffering=0) as terminal:
            subprocess.run(
                [*COMMAND, *arguments, "--address", daemon_harness.address], stdout=secondary, check=True
            )
            os.close(secondary)
            output = terminal.read(65536).decode()
        assert "[2J" in output
        assert not {"\x1b", "\x9b"} & set(output)


def test_corrupt_row_is_skipped_by_export_and_reported_as_a_problem(daemon_harness):
    store_events(daemon_harness, *(make_event(seq, "object.gone") for seq in (1, 2, 3)))
    with closing(sqlite3.connect(daemon_harness.state_directory / "events.sqlite")) as connection, connection:
        connection.execute("UPDATE events SET body = '{' WHERE seq = 2")
    result = run_activesearch("events", "--state-dir", daemon_harness.state_directory)
    assert [json.loads(line)["seq"] for line in result.stdout.splitlines()] == [1, 3]
    assert (result.stderr.count("\n"), "event 2 is corrupt" in result.stderr) == (1, True)
    assert [event.seq for event in daemon_harness.start().read_events()] == [1, 3]
    assert any("event 2 is corrupt" in problem for problem in daemon_harness.get_status().problems)
