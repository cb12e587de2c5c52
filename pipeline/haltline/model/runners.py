"""The messages between the responder and a `haltline run` process."""

from typing import Annotated, Literal

from pydantic import Field

from haltline.model.base import Strict


class RunnerOrder(Strict):
    id: str
    verb: Literal["terminate", "freeze", "resume"]
    reason: str = ""


class RunnerProof(Strict):
    """A state that the runner has read back from the kernel."""

    state: Literal["running", "frozen", "terminated"]
    order: Annotated[str, Field(max_length=1024)] | None = None
    """The id of the order that led to it. `None` if the command ended by itself."""
