"""Has a thread in each kind of wait. Each thread's name says what it does."""
import asyncio
import ctypes
import functools
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

held = threading.Lock()
libc = ctypes.CDLL(None)


def start(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(name=name, target=target, daemon=True)
    thread.start()
    return thread


def logged(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def wrapper(*args: object) -> None:
        function(*args)

    return wrapper


class Ledger:
    @staticmethod
    @logged
    def größe() -> None:
        def nested() -> None:
            held.acquire()  # the line of the lock

        nested()


async def handler() -> None:
    time.sleep(1000)


async def idle_server() -> None:
    await asyncio.sleep(1000)


def compare(a: int, b: int) -> int:
    time.sleep(1000)
    return 0


def sort_in_c() -> None:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    libc.qsort((ctypes.c_int * 2)(), 2, 4, callback)


def from_c(argument: int) -> None:
    time.sleep(1000)


def descend(depth: int) -> None:
    if depth == 0:
        time.sleep(1000)
    descend(depth - 1)


def take(work: "queue.SimpleQueue[int]") -> None:
    work.get()


held.acquire()
pool = ThreadPoolExecutor(3, "pool")
together = threading.Barrier(3)
list(pool.map(lambda _: together.wait(), range(3)))
full: "queue.Queue[int]" = queue.Queue(1)
full.put(1)
locked = start("locked", Ledger.größe)
start("joins", locked.join)
start("queue-get", queue.Queue().get)
start("simple-get", lambda: take(queue.SimpleQueue()))
start("queue-put", lambda: full.put(2))
start("future", Future().result)
start("stuck-loop", lambda: asyncio.run(handler()))
start("idle-loop", lambda: asyncio.run(idle_server()))
start("callback", sort_in_c)
start("deep", lambda: descend(800))
entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(from_c)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, entry, None)
print("ready", flush=True)
for line in sys.stdin:
    locked.name = line.strip()
    print("renamed", flush=True)
