import pytest

from haltline.model.errors import InvalidError
from haltline.record.evidence.signing import Keyring, PublicKeys, SignatureError
from haltline.settings import Settings


def test_a_signature_covers_every_field_whatever_their_order(keys):
    signed = keys.sign({"type": "receipt", "steps": [{"a": 1, "b": 2}]})
    keys.public().verify(dict(reversed(signed.items())))
    for change in ({"type": "erasure"}, {"steps": []}, {"extra": 1}, {"key_id": "0" * 16}, {"signature": None}):
        with pytest.raises(SignatureError):
            keys.public().verify(signed | change)


def test_after_a_rotation_a_running_role_uses_the_new_key_and_old_signatures_verify(tmp_path):
    running = Keyring.open(Settings(data_dir=tmp_path))
    before, old_pem, old_file = running.sign({"type": "x"}), running.public().pem(), running.path.read_text()
    new_id = Keyring(running.path).rotate()
    after = running.sign({"type": "x"})

    assert after["key_id"] == new_id != before["key_id"]
    for document in (before, after):
        PublicKeys.from_pem(running.public().pem()).verify(document)
    with pytest.raises(SignatureError, match=new_id):
        PublicKeys.from_pem(old_pem).verify(after)
    assert old_file not in running.path.read_text()
    assert "PRIVATE" not in running.public().pem()
    assert running.path.stat().st_mode & 0o077 == 0


def test_machines_that_share_the_secret_key_start_with_one_signing_key(tmp_path):
    one, two, other = (
        Keyring.open(Settings(data_dir=tmp_path / name, secret_key=secret)).public().ids
        for name, secret in (("a", "shared"), ("b", "shared"), ("c", "another"))
    )
    assert one == two != other


def test_a_named_key_file_is_used_and_never_made_up(tmp_path, monkeypatch, keys):
    monkeypatch.setenv("HALTLINE_SIGNING_KEY_FILE", str(keys.path))
    assert Keyring.open(Settings(data_dir=tmp_path)).public().ids == keys.public().ids
    (tmp_path / "public.pem").write_text(keys.public().pem())
    for name, cause in (("absent.pem", "cannot read"), ("public.pem", "private key")):
        monkeypatch.setenv("HALTLINE_SIGNING_KEY_FILE", str(tmp_path / name))
        with pytest.raises(InvalidError, match=cause):
            Keyring.open(Settings(data_dir=tmp_path))
