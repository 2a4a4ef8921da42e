"""The threads that learn from finished turns and watch the `learned` file, so that no request waits for either."""

import logging
import threading
import time
import weakref
from collections.abc import Callable

from rag_tools.selection.learning.example_store import LabeledQuery

logger = logging.getLogger(__name__)

_MAX_PENDING_EXAMPLE_COUNT = 1000
_POLL_INTERVAL_SECONDS = 0.5
_MAX_RETRY_DELAY_SECONDS = 300


class LearningQueue:
    """Passes examples to `learn` in batches, in a thread that runs only while there are some.

    The thread is not a daemon, so that a program which exits after its last turn still learns from that turn.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._pending: list[LabeledQuery] = []
        self._is_running = False

    def submit(self, example: LabeledQuery, learn: Callable[[list[LabeledQuery]], None]) -> None:
        """Queue `example`, or drop it if the queue is full. `learn` must be the same in every call."""
        with self._condition:
            if len(self._pending) == _MAX_PENDING_EXAMPLE_COUNT:
                logger.debug("A turn is not learned, because %d turns are queued.", len(self._pending))
                return
            self._pending.append(example)
            if not self._is_running:
                try:
                    threading.Thread(target=self._drain, args=(learn,), name="rag-tools-learn", daemon=False).start()
                    self._is_running = True
                except RuntimeError as error:  # The interpreter is exiting, or the process has too many threads.
                    logger.warning("A finished turn stays queued, because no thread could be started: %s", error)

    def wait_until_empty(self, timeout: float | None) -> bool:
        """Return True once every queued example has been processed, or False after `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._is_running, timeout)

    def _drain(self, learn: Callable[[list[LabeledQuery]], None]) -> None:
        while batch := self._take_batch():
            try:
                learn(batch)
            except Exception as error:  # No caller could handle it, and later turns must still be learned.
                logger.warning("%d finished turns were not learned: %s", len(batch), error)

    def _take_batch(self) -> list[LabeledQuery]:
        with self._condition:
            batch, self._pending = self._pending, []
            self._is_running = bool(batch)
            self._condition.notify_all()
            return batch


def start_polling(reference: weakref.WeakMethod[Callable[[], None]]) -> threading.Thread:
    """Call the referenced method twice a second in a daemon thread, until its object is garbage collected."""
    thread = threading.Thread(target=_poll, args=(reference,), name="rag-tools-learned", daemon=True)
    thread.start()
    return thread


def _poll(reference: weakref.WeakMethod[Callable[[], None]]) -> None:
    delay_seconds = _POLL_INTERVAL_SECONDS
    while True:
        time.sleep(delay_seconds)
        if (method := reference()) is None:
            return
        try:
            method()
            delay_seconds = _POLL_INTERVAL_SECONDS
        except Exception as error:
            delay_seconds = min(2 * delay_seconds, _MAX_RETRY_DELAY_SECONDS)
            logger.warning("Reading new examples failed, and is retried in %d s: %s", delay_seconds, error)
        del method
