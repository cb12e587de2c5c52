"""The worker process, fed as the API feeds it."""

import io
import subprocess
import sys

import orjson

from tests.replay.recording import SHIPPED, Recording, command, rule


def job(recording, bundles, **changes):
    header = {"session": recording.session.public(), "changes": changes, "current": SHIPPED.model_dump()}
    return [
        b"job " + orjson.dumps(header | {"now": recording.now}),
        *(b"bundle " + bundle.model_dump_json().encode() for bundle in bundles),
        *(b"record " + record.encode() for record in recording.records),
        b"end",
    ]


def test_each_record_gets_the_rules_of_its_time_and_one_job_does_not_spoil_the_next():
    recording = Recording({"rules": rule("apple", "alert")}).send(command("echo apple"), command("echo banana"))
    recording.configure(rules=rule("banana", "alert"))
    recording.send(command("echo apple"), command("echo banana")).wait(60)
    first, second = recording.bundles.values()
    jobs = [
        job(recording, [first, second], policy="nonsense: 1"),
        job(recording, [first, second]),
        job(recording, [second]),
        job(recording, [first, second], base="current"),
    ]
    worker = [sys.executable, "-m", "haltline.replay.worker"]
    lines = b"".join(line + b"\n" for lines in jobs for line in lines)
    output = io.BytesIO(subprocess.run(worker, input=lines, stdout=subprocess.PIPE, check=True).stdout)
    refused, *replies = (output.read(int(output.readline().split()[1])) for _ in jobs)
    exact, lacking, current = map(orjson.loads, replies)

    assert b'unknown key "nonsense"' in refused
    assert [finding["event_id"] for finding in exact["findings"]] == ["auto-1", "auto-4"]
    assert exact["findings"] == recording.live_findings()
    assert f"{first.version} could not be used" in lacking["notes"][0]
    assert (len(lacking["findings"]), current["findings"]) == (1, [])
