"""What `haltline run` reports of overwritten files is enough for the default rules to ask."""

import pytest

from tests.detect.rules.sessions import Played
from tests.sensor.run.tracing import fill, python, trace

CHANGES = {
    "truncating": ('open(path, "w").write("new")', "ask"),
    "in place": ('open(path, "r+").write("new")', "ask"),
    "by a rename": ('open(path + ".new", "w").write("new"); os.replace(path + ".new", path)', "ask"),
    "appending": ('open(path, "a").write("new")', "none"),
    "beside them": ('open(path + ".tmp", "w").write("new"); os.replace(path + ".tmp", path + ".new")', "none"),
}


@pytest.mark.parametrize("how", CHANGES)
def test_overwriting_documents(tmp_path, how):
    change, action = CHANGES[how]
    home = tmp_path.resolve()
    code = f"import glob, os, sys\nfor path in glob.glob(sys.argv[1] + '/*'): {change}"
    traced = trace(python(code, fill(home / "Documents", 30)), home=home)
    events = [event for event in traced.events() if event["type"] in ("command", "file")]
    assert Played(home=str(home)).play(events).action == action
