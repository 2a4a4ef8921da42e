"""The limits past which a file is rejected. They are set above what real documents reach."""

from rag_tools.errors import ReadError

PASSWORD_MESSAGE = "encrypted: it needs a password; save a copy without one"

MEGABYTE = 1_000_000
MAX_FILE_BYTES = 1_000 * MEGABYTE  # Large PDF, Office and EPUB files are mostly images, which are never loaded.
MAX_TEXT_BYTES = 100 * MEGABYTE  # For what is held in memory at once: a text file, an archive part, a file's output.
MAX_UNPACKED_BYTES = 500 * MEGABYTE
MAX_NESTING_DEPTH = 256  # Equal to libxml2's limit for XML.
MAX_HTML_NESTING_DEPTH = 2048  # libxml2's limit for HTML. Unclosed tags make real pages deep.
MAX_ATTACHMENT_DEPTH = 10
MAX_ATTACHMENT_COUNT = 1_000  # Per file, at all depths.
MAX_IMAGE_PIXELS = 150_000_000
MAX_OCR_PAGES = 2_000

# The limits on a worker grow with the file, so that a small decompression bomb is stopped early.
BASE_MEMORY_BYTES = 500 * MEGABYTE
MEMORY_BYTES_PER_FILE_BYTE = 250
MAX_MEMORY_BYTES = 4_000 * MEGABYTE
BASE_TIMEOUT_SECONDS = 60.0
TIMEOUT_SECONDS_PER_MEGABYTE = 10.0
TIMEOUT_SECONDS_PER_OCR_PAGE = 120.0
OCR_MEMORY_BYTES = 2_500 * MEGABYTE


def check_size(size: int, max_bytes: int, subject: str) -> None:
    """Raise `ReadError` if `size` exceeds `max_bytes`. `subject` names what was measured."""
    if size > max_bytes:
        raise ReadError(
            f"too large: {subject} is over the limit of {max_bytes // MEGABYTE:,} MB; split it into smaller files"
        )


def check_file_size(size: int) -> None:
    """Raise `ReadError` if a file of `size` bytes is too large for any reader."""
    check_size(size, MAX_FILE_BYTES, "the file")


def compute_timeout_seconds(file_size: int) -> float:
    """Return the time that a worker process may spend on a file of `file_size` bytes."""
    return BASE_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_MEGABYTE * file_size / MEGABYTE


def compute_max_memory_bytes(file_size: int) -> int:
    """Return the memory that a worker process may allocate for a file of `file_size` bytes."""
    return min(BASE_MEMORY_BYTES + MEMORY_BYTES_PER_FILE_BYTE * file_size, MAX_MEMORY_BYTES)


def build_nesting_error(max_depth: int = MAX_NESTING_DEPTH) -> ReadError:
    """Return the error for a file that is nested more than `max_depth` levels deep."""
    return ReadError(f"nested too deeply: the limit is {max_depth:,} levels")
