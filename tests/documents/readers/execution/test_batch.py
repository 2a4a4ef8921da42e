import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from rag_tools.documents.readers import TransientReadError, read_file, read_files
from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.execution.batch import MAX_READ_AHEAD_FILES
from rag_tools.errors import ReadError
from tests.support.sample_files import write_pdf_bomb


def list_workers():
    children = psutil.Process().children()
    return [child for child in children if child.status() == psutil.STATUS_ZOMBIE or "-P" in child.cmdline()]


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not (value := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def get_texts(results):
    return [result.sections[0].text for result in results]


@pytest.fixture(autouse=True)
def check_workers_are_stopped():
    wait_until(lambda: not list_workers())
    yield
    wait_until(lambda: not list_workers())


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{index}.md" for index in range(12)]
    for index, path in enumerate(paths):
        path.write_text(f"text {index}")
    return paths


def test_results_keep_the_input_order_and_errors_have_the_path(paths, tmp_path):
    damaged, missing, unsupported = tmp_path / "a.docx", tmp_path / "b.pdf", tmp_path / "c.mp4"
    damaged.write_text("not a zip file")
    results = list(read_files([damaged, missing, unsupported, *paths]))
    assert not list_workers()
    assert [(type(error), error.path) for error in results[:3]] == [
        (ReadError, damaged),
        (TransientReadError, missing),
        (ReadError, unsupported),
    ]
    assert get_texts(results[3:]) == [f"text {index}" for index in range(12)]


def test_read_ahead_is_bounded_and_closing_stops_the_workers(paths):
    remaining_paths = iter(paths)
    with closing(read_files(remaining_paths)) as results:
        next(results)
        assert list_workers()
    assert not list_workers()
    assert len(list(remaining_paths)) == len(paths) - MAX_READ_AHEAD_FILES - 1


def test_custom_reader_runs_in_the_calling_thread_and_starts_no_process(paths):
    readers = {".md": lambda path: f"{os.getpid()} {threading.get_ident()} {list_workers()}"}
    assert get_texts(read_files(paths[:2], readers)) == [f"{os.getpid()} {threading.get_ident()} []"] * 2


def test_custom_reader_that_exits_fails_only_its_file(paths):
    error, result = read_files(paths[:2], {"md": lambda path: sys.exit(3) if path == paths[0] else "text"})
    assert (str(error), error.path) == ("its reader exited (SystemExit: 3)", paths[0])
    assert get_texts([result]) == ["text"]


def test_decompression_bomb_fails_only_its_file(paths, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMORY_BYTES", 200 * limits.MEGABYTE)
    bomb = write_pdf_bomb(tmp_path / "bomb.pdf")
    error, *results = read_files([bomb, *paths[:3]])
    assert (type(error), error.path) == (ReadError, bomb)
    assert "memory needed to read it is over the limit of 200 MB" in str(error)
    assert get_texts(results) == ["text 0", "text 1", "text 2"]


def test_read_file_times_out_and_the_next_read_succeeds(paths, tmp_path, monkeypatch):
    bomb = write_pdf_bomb(tmp_path / "bomb.pdf")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "compute_timeout_seconds", lambda size: 0.3)
        with pytest.raises(ReadError, match="timed out"):
            read_file(bomb)
    assert not list_workers()
    assert get_texts([read_file(paths[0])]) == ["text 0"]


def test_read_file_reports_a_crash_and_the_next_read_succeeds(paths, tmp_path):
    bomb = write_pdf_bomb(tmp_path / "bomb.pdf")
    with ThreadPoolExecutor() as executor:
        future = executor.submit(read_file, bomb)
        (worker,) = wait_until(list_workers)
        wait_until(lambda: worker.memory_info().rss > 100 * limits.MEGABYTE)
        worker.kill()
        with pytest.raises(TransientReadError, match="crashed"):
            future.result()
    assert get_texts([read_file(paths[0])]) == ["text 0"]


def test_file_name_need_not_be_valid_unicode(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.md")
    path.write_text("text")
    assert get_texts(read_files([path])) == ["text"]


def test_unguarded_script_reads_in_forked_and_daemonic_processes(paths, tmp_path):
    script = tmp_path / "scripts" / "main.py"
    script.parent.mkdir()
    script.write_text(
        textwrap.dedent("""
            import multiprocessing, os, sys
            from rag_tools.documents.readers import read_file, read_files

            def print_text(name):
                assert [read_file(name)] == list(read_files([name]))
                print(read_file(name).sections[0].text, flush=True)

            print_text("0.md")
            process = multiprocessing.get_context("fork").Process(target=print_text, args=["1.md"], daemon=True)
            process.start()
            process.join()
            print_text("2.md")
            if (child_pid := os.fork()) == 0:
                print_text("3.md")
                sys.exit()
            os.waitpid(child_pid, 0)
            print_text("4.md")
        """)
    )
    (tmp_path / "struct.py").write_text("raise SystemExit('imported from the working directory')")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", script]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (process.stdout.splitlines(), process.stderr) == ([f"text {index}" for index in range(5)], "")
