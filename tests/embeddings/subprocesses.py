import os
import subprocess
import sys


def run_python(code, **environment):
    """Run `code` in a new interpreter and return its output and errors."""
    process = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    return process.stdout + process.stderr
