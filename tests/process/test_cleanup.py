import signal
import subprocess
import sys

CHILD = """
import signal, time
from farm.process.cleanup import close_at_exit, run_then_exit

class Frame:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def serve():
    close_at_exit(lambda: print("closed"))
    Frame()
    time.sleep(60)

run_then_exit(serve)
"""


def test_a_signal_that_arrives_in_a_destructor_still_ends_the_child_quietly():
    done = subprocess.run([sys.executable, "-c", CHILD], capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, "closed\n", "")
