from unittest.mock import Mock

from vitalward.daemon.intake import Intake
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Message
from vitalward.pipeline.pipeline import Pipeline
from vitalward.security.sealing import Opener
from vitalward.settings import load_settings


def test_a_fault_in_decoding_one_message_is_a_counted_refusal(caplog):
    pipeline, transport, metrics = Pipeline(load_settings(None)[1], "live"), Mock(), Metrics()
    faulty = Mock(**{"unpack.side_effect": IndexError})
    parts = Opener(), faulty, Mock(open={}), Mock()
    intake = Intake(pipeline, transport, metrics, pipeline.slot, *parts)
    packed = Message("vitalward/in/p/ecg/packed", b"")
    plain = Message("vitalward/in/p/spo2/json", b'{"time": 1, "value": 97}')
    assert [frame.signal for frame in intake.decode([packed, plain, packed], 0)] == ["spo2"]
    count = metrics.registry.get_sample_value
    assert count("vitalward_messages_refused_total", {"reason": "malformed"}) == 2
    assert (transport.refuse.call_count, len(caplog.records)) == (2, 1)
