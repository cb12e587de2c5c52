import os
import uuid

import psutil
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from haltline.kafka.cluster import Kafka
from haltline.settings import Settings


def listening(broker):
    return [each.laddr for each in psutil.Process(broker.pid).net_connections() if each.status == psutil.CONN_LISTEN]


def test_it_listens_on_loopback_only(broker):
    assert [address.ip for address in listening(broker)] == ["127.0.0.1"] * 2


def test_its_password_is_in_no_command_line_and_no_readable_file(broker):
    assert broker.env["HALTLINE_KAFKA_PASSWORD"] not in " ".join(psutil.Process(broker.pid).cmdline())
    assert (broker.folder / "server.properties").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("password", [None, "wrong"])
async def test_both_listeners_refuse_a_client_without_the_password(broker, password):
    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_plain_username": "haltline", "sasl_plain_password": password}
    for address in listening(broker):
        admin = AIOKafkaAdminClient(bootstrap_servers=f"127.0.0.1:{address.port}", **(login if password else {}))
        try:
            with pytest.raises(KafkaError):
                await admin.start()
        finally:
            await admin.close()


async def test_it_takes_a_record_of_nearly_eight_mebibytes(broker):
    kafka = Kafka(Settings(**broker.settings, kafka_prefix=uuid.uuid4().hex))
    await kafka.ensure_topics()
    topic, value = kafka.topics.name("health"), os.urandom(8 * 2**20 - 1024)
    async with kafka.producer() as producer:
        await producer.send_and_wait(topic, value)
    assert [record.value async for record in kafka.read(TopicPartition(topic, 0))] == [value]
