"""What a reader can ask of the worker process that runs it. Outside a worker, the defaults apply."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass
class WorkerContext:
    """The services of the current process.

    Attributes:
        report_ocr_page: Call before each page is recognized. The parent then raises the limits on time and memory.
        temporary_directory: Where to write temporary files. It may not exist yet. The parent deletes it, even if the
            worker is killed.
    """

    report_ocr_page: Callable[[], None] = lambda: None
    temporary_directory: Path | None = None


worker_context = WorkerContext()
