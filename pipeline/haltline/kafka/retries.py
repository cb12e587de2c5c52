"""The one retry loop for Kafka and store outages."""

from collections.abc import AsyncIterator, Callable

import stamina

stamina.instrumentation.set_on_retry_hooks(())  # callers report an outage themselves, and not at every attempt


def until_it_works(
    on: type[Exception] | tuple[type[Exception], ...],
    longest_wait: float = 0.5,
    report: Callable[[Exception], object] = lambda _: None,
) -> AsyncIterator[stamina.Attempt]:
    """For `async for attempt in until_it_works(...): with attempt: ...`. `report` is given each error of type `on`."""

    def is_retried(error: BaseException) -> bool:
        if isinstance(error, on):
            report(error)
        return isinstance(error, on)

    return aiter(stamina.retry_context(is_retried, attempts=None, timeout=None, wait_max=longest_wait, wait_jitter=0))
