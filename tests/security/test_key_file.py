import pytest

from vitalward.errors import InputError
from vitalward.security.key_file import KeyFile, write_whole


def test_a_key_is_made_once_for_its_owner_alone(tmp_path):
    path = tmp_path / "keys/daemon.key"
    stored = KeyFile.open(path, create=True).encrypt(b"the secret", "device", "patch")
    write_whole(path, b"a second daemon's key", replace=False)
    assert KeyFile.open(path, create=True).decrypt(stored, "device", "patch") == b"the secret"
    assert b"the secret" not in stored
    assert [(p.name, p.stat().st_mode & 0o777) for p in path.parent.iterdir()] == [
        (path.name, 0o600)
    ]


def test_a_secret_opens_only_whole_under_its_own_key_and_owner():
    keys = KeyFile(bytes(32))
    stored = keys.encrypt(b"secret", "patch")
    assert stored != keys.encrypt(b"secret", "patch")
    for attempt in (
        lambda: KeyFile(b"x" * 32).decrypt(stored, "patch"),
        lambda: keys.decrypt(stored, "other"),
        lambda: keys.decrypt(b"\x02" + stored[1:], "patch"),
        lambda: keys.decrypt(b"", "patch"),
    ):
        with pytest.raises(InputError, match="altered, or the key file"):
            attempt()


def test_a_missing_exposed_or_damaged_file_is_refused_and_never_replaced(tmp_path):
    path = tmp_path / "daemon.key"
    with pytest.raises(InputError, match="cannot be read"):
        KeyFile.open(path)
    KeyFile.open(path, create=True)
    path.chmod(0o640)
    with pytest.raises(InputError, match="chmod 600"):
        KeyFile.open(path)
    path.write_text(path.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(InputError, match="version 1"):
        KeyFile.open(path, create=True)
