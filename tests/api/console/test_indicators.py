import pytest

from haltline_api.console.indicators import read_list


@pytest.mark.parametrize("kind", ["any", "host"])
@pytest.mark.parametrize(
    "pasted",
    [
        '"evil[.]example","203.0.113.9"',
        '["evil[.]example", "203.0.113.9"]',
        '[\n  "evil[.]example",\n  "203.0.113.9"\n]',
        "- `evil[.]example`\n* 203.0.113.9",
    ],
)
def test_a_list_from_json_csv_or_markdown_is_its_values(pasted, kind):
    assert read_list(pasted, kind) == read_list("evil[.]example\n203.0.113.9", kind)


def test_a_command_keeps_its_quotes_and_marks():
    assert list(read_list('rm -rf "a.txt" *', "any")) == ['rm -rf "a.txt" *']
