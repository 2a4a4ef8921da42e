"""The main loop of a reader worker process."""

import os
import pickle
import shutil
import signal
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn

from execnet import Channel

from rag_tools.documents.readers.common.outline import FileText
from rag_tools.documents.readers.common.worker_context import worker_context
from rag_tools.documents.readers.execution.dispatch import read_in_process
from rag_tools.errors import ReadError


def serve_requests(channel: Channel, temporary_directory: str) -> NoReturn:
    """Reply to each path received on `channel` with a pickled `FileText` or `ReadError`.

    Before the reply, None is sent for each page that needs OCR.
    """
    worker_context.report_ocr_page = lambda: channel.send(pickle.dumps(None))
    worker_context.temporary_directory = Path(temporary_directory)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and then stops its workers.
    requests: SimpleQueue[bytes] = SimpleQueue()

    def enqueue_request(encoded_path: bytes | None) -> None:
        if encoded_path is None:  # The parent is gone. This runs on the receiver thread, so also during a read.
            shutil.rmtree(temporary_directory, ignore_errors=True)
            os._exit(0)
        requests.put(encoded_path)

    channel.setcallback(enqueue_request, endmarker=None)
    while True:
        channel.send(pickle.dumps(_read_or_return_error(Path(os.fsdecode(requests.get())))))


def _read_or_return_error(path: Path) -> FileText | ReadError:
    try:
        return read_in_process(path, {})
    except ReadError as error:
        return error
