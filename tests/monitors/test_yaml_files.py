from pathlib import Path

import msgspec
import pytest

from vitalward.errors import InputError
from vitalward.monitors.yaml_files import MAX_BYTES, YamlFile


class Bed(msgspec.Struct):
    patient: str
    number: int = 0
    watched: bool = False


class Ward(msgspec.Struct):
    beds: list[Bed] = []
    notes: dict[str, str] = {}
    folder: Path | None = None


def read(folder, content):
    path = folder / "ward.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return YamlFile(path, Ward)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_scalar_is_read_as_its_field_asks(tmp_path, encoding):
    text = "beds:\r\n- {patient: 007, number: 7, watched: yes}\r\nnotes: {no: 1.10 µV}\r\nfolder: a"
    file = read(tmp_path, text.encode(encoding))
    file.check()
    assert file.value == Ward([Bed("007", 7, True)], {"no": "1.10 µV"}, Path("a"))


def test_merged_keys_give_way_to_written_ones(tmp_path):
    file = read(tmp_path, "beds:\n- &a {patient: a, number: 1}\n- {<<: *a, patient: b}")
    file.check()
    assert file.value.beds[1] == Bed("b", 1)


def test_a_later_error_finds_its_line_past_a_refused_item(tmp_path):
    file = read(tmp_path, "beds:\n- number: 1\n- number: 2\n  patient: b\nnotes:\nnotes:\nbed: 1")
    with file.at("beds", 0, "patient"):
        raise InputError("discharged; remove the bed")
    with pytest.raises(InputError) as caught:
        file.check()
    assert str(caught.value).replace(str(file.path), "").splitlines() == [
        ":2: patient is missing; add `patient:`",
        ":4: discharged; remove the bed",
        ":6: notes is already on line 5; keep one of them",
        ":7: unknown key 'bed'; did you mean beds?",
    ]


DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DOUBLING, "values, with aliases"),
        ("beds: &a [*a]", "values, with aliases"),
        ("[" * 100 + "]" * 100, "deep"),
        (" " * (MAX_BYTES + 1), "over 8 MB"),
        ("beds:\n\t- a", ":2: not YAML"),
        ("beds: []\n---\nbeds: []", ":2: not YAML"),
        ("folder: !!python/name:os.getcwd", "as a tag"),
        ("beds: []\nfolder: é\n".encode("cp1252"), ":2: .* save it as UTF-8"),
        ("- a", "`key: value` lines"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
