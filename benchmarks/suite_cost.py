"""The time and peak memory of `harness run ARGUMENTS`, and of running it again (Linux)."""

import os
import subprocess
import sys
import time

if __name__ == "__main__":
    for name in ("first run", "cached rerun"):
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "harness", "run", *sys.argv[1:]])
        _, status, usage = os.wait4(process.pid, 0)
        seconds, gigabytes = time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9
        print(f"{name}: {seconds:.0f} s, peak {gigabytes:.2f} GB (target: under 4)", flush=True)
        if status:
            sys.exit(os.waitstatus_to_exitcode(status))
