"""What a reader of the whole system needs: the live tables and the store."""

from haltline.model.sessions import Session, SessionState
from haltline.runtime.context import Runtime
from haltline.state.incidents import Controls, IncidentTable
from haltline.state.registry import Registry
from haltline.state.store_reader import StoreReader
from haltline.state.uptime import Uptime


class LiveState:
    runtime: Runtime
    registry: Registry
    incidents: IncidentTable
    controls: Controls
    store: StoreReader
    uptime: Uptime

    def state(self, session: Session) -> SessionState:
        decided = self.incidents.session_state(session.uid)
        if decided and decided != "active":
            return decided
        return "ended" if session.uid in self.registry.ended else "active"
