"""One thread keeps the GIL within a single call, while three others want it."""
import re
import threading
import time


def hog() -> None:
    print("ready", flush=True)
    re.match(r"(a+)+$", "a" * 64 + "b")


def serve() -> None:
    while True:
        time.sleep(0.001)


for number in range(3):
    threading.Thread(name=f"server-{number}", target=serve).start()
threading.Thread(name="hog", target=hog).start()
