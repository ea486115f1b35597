"""Runs the command in its arguments, and prints what that cost as JSON.

A child's peak memory starts at its parent's size, so this process must stay small.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading

PATIENCE_SECONDS = 60


def cost(command: list[str]) -> tuple[float, float] | str:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    timer = threading.Timer(PATIENCE_SECONDS, process.kill)
    timer.start()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode, is_late = status, not timer.is_alive()
    timer.cancel()
    if status:
        return f"over {PATIENCE_SECONDS} s" if is_late else "failed"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    print(json.dumps(cost(sys.argv[1:])))
