"""What a runner or a hook reads from the machine at registration."""

import os
import subprocess

import pytest
from pydantic import ValidationError

from haltline.model.sessions import Registration
from haltline.offline.implied_hosts import find_implied_hosts


def test_remotes_and_settings_give_hosts_and_never_logins(tmp_path):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PIP_INDEX_URL": "https://u:pw@py.example.com/s"}
    shop = tmp_path / "shop"
    subprocess.run(["git", "init", "-q", shop], env=environment, check=True)
    remotes = ["https://u:pw@Forge.example.com/a", "git@ssh.example.com:a", "../b", "https://pw/pw@x.example.com/a"]
    for number, url in enumerate(remotes):
        subprocess.run(["git", "-C", shop, "remote", "add", f"r{number}", url], env=environment, check=True)
    (tmp_path / ".npmrc").write_text("registry=https://js.example.com/\n")
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_bytes(b"Host staging *.corp !a\r\n  HostName=www.example.com # ours\r\nHost *\r\n")
    bare = find_implied_hosts(tmp_path / "missing", {}, tmp_path / "missing")  # what this machine's /etc names
    found = find_implied_hosts(shop, environment, tmp_path)
    assert set(found) - set(bare) == {
        "staging",
        *(f"{name}.example.com" for name in ("forge", "ssh", "py", "js", "www")),
    }
    assert Registration(approved_by="dana", implied_hosts=found).allowed_hosts == []


@pytest.mark.parametrize("entry", ["*", "*.example.com", "0.0.0.0/0"])
def test_an_implied_host_is_one_host(entry):
    with pytest.raises(ValidationError, match="is not one host"):
        Registration(approved_by="dana", implied_hosts=[entry])
