import pytest

from haltline_api.cli.output import visible


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ls" + " " * 3000 + "; git push", "ls [3,000 spaces] ; git push"),
        ("echo \x1b[2J\r\u202e", "echo \\x1b[2J\\r\\u202e"),
        ("echo  é", "echo  é"),
    ],
)
def test_padding_and_control_characters_are_shown_and_not_obeyed(text, shown):
    assert visible(text) == shown
