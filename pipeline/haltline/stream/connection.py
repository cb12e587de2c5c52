"""aiokafka's connection to a broker, made safe under uvloop."""

from typing import Any

from aiokafka import conn
from aiokafka.errors import KafkaConnectionError


class Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        """After a reset, aiokafka takes some rounds of the loop to close, and uvloop raises `RuntimeError` meanwhile.

        That would end whichever of the client's own tasks was writing, unseen, and the client would then wait for it
        for good (aiokafka's issue 1038).
        """
        if self._writer is not None and self._writer.is_closing():
            self.close(reason=conn.CloseReason.CONNECTION_BROKEN)
            raise KafkaConnectionError(f"the connection to {self.host}:{self.port} was reset")
        return super().send(request, expect_response)


def install() -> None:
    """For every client of this process, Faust's too: aiokafka has no setting for it."""
    conn.AIOKafkaConnection = Connection
