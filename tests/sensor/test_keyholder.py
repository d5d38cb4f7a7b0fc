import asyncio

import pytest

from vitalward.errors import InputError
from vitalward.security.keys import DeviceKey, Grant
from vitalward.sensor.pairing import Keyholder

KEY = DeviceKey(Grant("patch", "ada", ("ecg",)), bytes(32))


@pytest.mark.parametrize("has_file", [True, False])
def test_a_key_is_renewed_only_if_the_new_one_would_outlast_a_restart(tmp_path, has_file):
    async def answers():
        holder = Keyholder(KEY, tmp_path / "key" if has_file else None, None)
        called = asyncio.Event()
        holder.invite("renewal", KEY.grant)
        renewing = asyncio.create_task(holder.keep_renewing(lambda *_: called.set()))
        await asyncio.wait([asyncio.create_task(called.wait())], timeout=30 if has_file else 1)
        renewing.cancel()
        return called.is_set()

    assert asyncio.run(answers()) == has_file


@pytest.mark.parametrize("name", ["", "file/patch.key"])
def test_a_sensor_does_not_pair_for_a_key_that_it_could_not_keep(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="could not be kept"):
        Keyholder(None, tmp_path / name, "heartbeat")
    assert Keyholder(None, tmp_path / "new/patch.key", "heartbeat").is_pairing
