"""Works 25 calls deep, as a request does under a web framework, beside an idle pool."""
import threading
from concurrent.futures import ThreadPoolExecutor


def layer_25() -> int:
    return sum(i % 7 for i in range(1000))


for number in range(25):
    exec(f"def layer_{number}():\n    return layer_{number + 1}()")

pool = ThreadPoolExecutor(8)
together = threading.Barrier(8)
list(pool.map(lambda _: together.wait(), range(8)))
print("ready", flush=True)
while True:
    globals()["layer_0"]()
