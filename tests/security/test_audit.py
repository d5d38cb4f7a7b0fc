import msgspec
import pytest

from vitalward.errors import InputError
from vitalward.security.audit import AuditChain, read_checkpoint
from vitalward.security.key_file import KeyFile

CHAIN, FORGER = AuditChain(KeyFile(bytes(32))), AuditChain(KeyFile(b"f" * 32))


def extended(entries, count, chain=CHAIN):
    entries = list(entries)
    for _ in range(count):
        entries.append(chain.append(entries[-1] if entries else None, b"ada: GlucoseLow"))
    return entries


ENTRIES = extended([], 8)
EXPORTED = read_checkpoint(CHAIN.checkpoint(ENTRIES[5], 1_000).export(), "file")


def fault(entries, checkpoints=()):
    found = CHAIN.verify(iter(entries), checkpoints).fault
    assert found is None or str(found.number) in found.summary
    return found and (found.kind, found.number)


def test_a_sound_chain_verifies():
    assert CHAIN.verify(ENTRIES, [CHAIN.checkpoint(None, 0), EXPORTED]) == (8, 0, 6, None)
    assert CHAIN.verify([], []) == (0, 0, 0, None)
    assert len({entry.digest for entry in ENTRIES}) == 8


@pytest.mark.parametrize("field", ["digest", "link", "tag", "salt", "content"])
@pytest.mark.parametrize("at", [0, 3, 7])
def test_an_altered_entry_is_named(field, at):
    entries = list(ENTRIES)
    entries[at] = entries[at]._replace(**{field: getattr(entries[at], field)[:-1]})
    assert fault(entries, [EXPORTED]) == ("altered", at + 1)


def test_a_missing_entry_is_named_even_if_the_rest_are_renumbered():
    assert fault(ENTRIES[1:]) == ("missing", 1)
    assert fault(ENTRIES[:3] + ENTRIES[5:]) == ("missing", 4)
    closed_up = [entry._replace(number=entry.number - 1) for entry in ENTRIES[4:]]
    assert fault(ENTRIES[:3] + closed_up) == ("altered", 4)


def test_a_tail_rewritten_without_the_key_shows_where_it_begins():
    assert fault(extended(ENTRIES[:2], 6, FORGER)) == ("altered", 3)


def test_an_exported_checkpoint_catches_a_cut_tail_and_one_written_anew():
    assert fault(ENTRIES[:4]) is None
    assert fault(ENTRIES[:4], [EXPORTED]) == ("cut", 5)
    assert fault([], [EXPORTED]) == ("cut", 1)
    earlier = CHAIN.checkpoint(ENTRIES[1], 0)
    assert fault(extended(ENTRIES[:4], 9), [earlier, EXPORTED]) == ("rewritten", 3)


def test_a_forged_or_edited_checkpoint_is_a_fault():
    assert fault(ENTRIES, [FORGER.checkpoint(ENTRIES[5], 0)]) == ("checkpoint", 6)
    assert fault(ENTRIES, [msgspec.structs.replace(EXPORTED, time_ns=0)]) == ("checkpoint", 6)
    with pytest.raises(InputError, match=r"saved\.json: not an audit checkpoint"):
        read_checkpoint(b"{}", "saved.json")


def test_erasure_keeps_the_chain_sound_but_a_deletion_does_not_pass_for_it():
    def with_third(entry):
        return [*ENTRIES[:2], entry, *ENTRIES[3:]]

    erased = CHAIN.erase(CHAIN.erase(ENTRIES[2]))
    assert (erased.salt, erased.content) == (None, None)
    assert CHAIN.verify(with_third(erased), [EXPORTED]) == (8, 1, 6, None)
    assert fault(with_third(ENTRIES[2]._replace(salt=None, content=None))) == ("altered", 3)
    assert fault(with_third(erased._replace(content=b"planted"))) == ("altered", 3)
    assert fault(with_third(CHAIN.erase(ENTRIES[2]._replace(content=b"")))) == ("altered", 3)
