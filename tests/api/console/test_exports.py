import csv
import io
import json
from functools import cache

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from haltline.ingest.formats.ocsf import Ocsf
from haltline.record.ocsf import VERSION
from haltline_api.console.examples import EXAMPLES
from tests.api.console.visitor import links, register, stored, words

EVENTS = [
    {
        "type": "command",
        "command": "=HYPERLINK(1)",
        "cwd": "/w",
        "pid": 2,
        "ppid": 1,
        "process": "/bin/sh",
        "user": "a",
    },
    {"type": "file", "op": "rename", "path": "/workspace/shop/a", "new_path": "/workspace/shop/b", "pid": 2},
    {"type": "network", "host": "git.example.com", "ip": "203.0.113.5", "port": 443, "bytes_out": 7, "bytes_in": 9},
    {"type": "network", "host": "git.example.com", "outcome": "blocked"},
    {"type": "network", "direction": "listen", "port": 80},
    {"type": "dns", "query": "git.example.com", "record_type": "A", "answers": ["203.0.113.5"]},
]


@pytest.fixture(scope="module")
def agent(common_system):
    odd = [{"type": "command", "argv": ["ls"]}, {"type": "network", "url": "https://git.example.com/", "ip": "none"}]
    return stored(register(common_system), *EVENTS, *odd)


@cache
def validator(class_uid):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(VERSION))
    name = schema.lookup_class_name_from_uid(class_uid)
    return jsonschema.Draft202012Validator(schema.get_class_schema(name, ["host", "security_control"]))


def valid_ocsf(text):
    events = [json.loads(line) for line in text.splitlines()]
    for event in events:
        validator(event["class_uid"]).validate(event)
    return events


def test_a_session_as_ocsf_meets_the_schema_and_reads_back(admin, agent, wiper):
    events = valid_ocsf(admin.page(f"/sessions/{agent.id}/download", format="ocsf"))
    read = [event for each in events for event in Ocsf().convert(each)]
    assert [{name: back[name] for name in sent} for sent, back in zip(EVENTS, read, strict=False)] == EVENTS
    findings = valid_ocsf(admin.page(f"/sessions/{wiper.id}/download", format="ocsf"))
    assert wiper.incident["finding_id"] in [each["finding_info"]["uid"] for each in findings if "finding_info" in each]


def test_a_session_as_csv_and_json_lines_holds_every_record(admin, agent):
    here = f"/sessions/{agent.id}/download"
    lines = [json.loads(line) for line in admin.page(here, format="jsonl").splitlines()]
    assert len(lines) > len(EVENTS) and lines == agent.records()[: len(lines)]
    rows = list(csv.DictReader(io.StringIO(admin.get(here, params={"format": "csv"}).content.decode("utf-8-sig"))))
    assert [int(row["seq"]) for row in rows[: len(lines)]] == [line["seq"] for line in lines]
    assert [json.loads(row["other"])["cwd"] for row in rows if row["command"] == "'=HYPERLINK(1)"] == ["/w"]
    assert "signature" in admin.page(here, format="signed")


def test_a_query_exports_in_each_format(admin, agent, wiper):
    page = admin.page("/sql", sql=f"SELECT * FROM events WHERE session_id = '{agent.id}' AND command LIKE '=%'")
    as_csv, as_lines, as_ocsf = map(admin.page, links(page, "/sql/download"))
    assert '"\'=HYPERLINK(1)"' in as_csv and json.loads(as_lines)["command"] == "=HYPERLINK(1)"
    assert valid_ocsf(as_ocsf)[0]["process"]["cmd_line"] == "=HYPERLINK(1)"
    findings = admin.page("/sql/download", format="ocsf", sql=f"SELECT * FROM findings WHERE session_id = '{wiper.id}'")
    assert {event["class_uid"] for event in valid_ocsf(findings)} == {2004}


@pytest.mark.parametrize("sql", ["SELECT 1", "SELECT 1 AS id, 2 AS event", "SELECT 1 AS id, '{}' AS event"])
def test_rows_that_are_not_records_are_not_passed_off_as_ocsf(admin, sql):
    response = admin.get("/sql/download", params={"format": "ocsf", "sql": sql})
    assert response.status_code == 422 and "SELECT * FROM events" in response.text


def test_a_result_that_was_cut_says_so(admin):
    page = admin.page("/sql", sql="SELECT arrayJoin(range(10001)) AS n")
    assert "cut at 10,000 rows" in page
    assert "first-10000-rows" in admin.get(links(page, "/sql/download")[0]).headers["content-disposition"]


def test_every_example_runs(admin, wiper):
    examples = links(admin.page("/sql"), "/sql?")
    pages = dict(zip(EXAMPLES, map(admin.page, examples), strict=True))
    assert all('id="result"' in page for page in pages.values())
    assert wiper.incident["title"] in words(pages["The noisiest rules"])


def test_a_refused_query_is_kept_with_the_reason(admin):
    response = admin.get("/sql", params={"sql": "DROP TABLE events\n-- </textarea>"})
    assert response.status_code == 422 and "only SELECT is allowed" in response.text
    assert "DROP TABLE events\n-- &lt;/textarea&gt;</textarea>" in response.text
