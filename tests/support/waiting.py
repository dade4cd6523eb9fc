import time


def wait_until(condition, process=None, patience_s=180):
    """Poll until the condition holds. The patience only keeps a broken test from hanging."""
    deadline = time.monotonic() + patience_s
    while not condition():
        assert process is None or process.poll() is None or condition(), f"The process ended first: {process.output}"
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.005)
