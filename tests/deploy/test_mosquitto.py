"""The shipped Mosquitto settings and access rules, on a real Mosquitto."""

from contextlib import closing

from tests.daemon.mqtt.mosquitto import Mosquitto
from tests.daemon.running import Client, until


def test_a_device_publishes_and_hears_for_its_own_patient_only(tmp_path, free_port, program):
    with (
        Mosquitto(tmp_path, free_port(), program, patients=["ada", "bob"]) as broker,
        closing(Client(broker.url(), "vitalward/in/#")) as daemon,
        closing(Client(broker.url("nurse@ward"), "vitalward/#")) as nurse,
        closing(Client(broker.url("ada"), "vitalward/#")) as ada,
    ):
        # Each client's last message is allowed, so whatever would pass has passed before it.
        nurse.publish("vitalward/in/ada/glucose/json", "by a nurse")
        nurse.flush()
        for topic in ("in/bob/glucose/json", "alerts/ada", "out/ada/all", "in/ada/glucose/json"):
            ada.publish(f"vitalward/{topic}", topic)
        assert until(lambda: daemon.heard) == ["in/ada/glucose/json"]
        for topic in ("out/bob/all", "alerts/bob", "out/ada/all"):
            daemon.publish(f"vitalward/{topic}", f"our {topic}")
        assert until(lambda: ada.heard) == ["our out/ada/all"]
        assert until(lambda: nurse.heard) == ["our alerts/bob"]
