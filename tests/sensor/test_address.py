import pytest

from vitalward.errors import InputError
from vitalward.sensor import Address, parse_url


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtt://ward.example", Address("ward.example", 1883)),
        (" MQTT://d:p%2F%40@127.0.0.1:99/\n", Address("127.0.0.1", 99, "d", "p/@")),
        ("mqtt://nurse@ward:a:b@[::1]:99", Address("::1", 99, "nurse@ward", "a:b")),
    ],
)
def test_url_gives_its_parts(url, address):
    assert parse_url(url) == address


def test_tls_checks_the_host_and_credentials_are_never_shown():
    address = parse_url("mqtts://ada:hunter2@[::1]")
    assert address.tls.check_hostname
    assert str(address) == "mqtts://[::1]:8883"
    assert "hunter2" not in repr(address)


@pytest.mark.parametrize(
    "url",
    [
        "d:hunter2@h:1",
        "http://d:hunter2@h",
        "mqtt://d:hunter2",
        "mqtt://d:1/hunter2@h",
        "mqtt://a..b",
    ],
)
def test_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="must look like") as caught:
        parse_url(url)
    assert "hunter2" not in str(caught.value)


def test_a_mistyped_pairing_code_does_not_become_a_file_name():
    with pytest.raises(InputError, match="with & between") as caught:
        parse_url("mqtt://d:p@h?key=patch.key?pair=HUNTER2")
    assert "HUNTER2" not in str(caught.value)


def test_ca_file_must_be_a_certificate_and_needs_tls(tmp_path):
    (path := tmp_path / "ca.pem").write_text("not a certificate")
    for ca_file in (path, tmp_path / "absent.pem"):
        with pytest.raises(InputError, match=f"{ca_file.name}: not a readable PEM"):
            parse_url("mqtts://h", ca_file)
    with pytest.raises(InputError, match="mqtts://"):
        parse_url("mqtt://h", path)


def test_a_user_without_a_password_takes_it_from_the_environment(monkeypatch):
    monkeypatch.setenv("VITALWARD_MQTT_PASSWORD", "p%2F@\n")
    assert parse_url("mqtt://d@h?key=k").password == "p%2F@"
    assert parse_url("mqtt://d:own@h").password == "own"
    assert parse_url("mqtt://h").password is None


def test_a_key_in_the_home_of_an_unknown_user_is_an_ordinary_path():
    assert str(parse_url("mqtt://d:p@h?key=~nobody-here/x").key_file) == "~nobody-here/x"
