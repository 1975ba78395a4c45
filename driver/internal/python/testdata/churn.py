"""Calls and returns without pause, in every way that Python has.

Each line that leads to a Python function says so in a comment, which lets a test check every link of a stack.
"""
import gc
import marshal
import types
from collections.abc import Callable, Generator, Iterator


def leaf(n: int) -> int:
    return n + 1


def other_leaf(n: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> int:
    return n + a + b + c + d


def wide(n: int) -> int:
    a = b = c = d = e = f = g = h = i = j = k = m = n
    return other_leaf(a + b + c + d + e + f + g + h + i + j + k + m)  # calls other_leaf


def narrow(n: int) -> int:
    return leaf(n)  # calls leaf


def twice_narrow(n: int) -> int:
    return narrow(n)  # calls narrow


def yielded_leaf(n: int) -> int:
    return n


def numbers() -> Iterator[int]:
    yield yielded_leaf(1)  # calls yielded_leaf
    yield yielded_leaf(2)  # calls yielded_leaf


def delegate() -> Iterator[int]:
    yield from numbers()  # calls numbers


def iterate() -> int:
    total = leaf(0)  # calls leaf
    for n in delegate():  # calls delegate
        total += n
    return total + sum(numbers())  # calls numbers


def key(n: int) -> int:
    return narrow(n)  # calls narrow


def through_c() -> None:
    sorted((1, 2), key=key)  # calls key
    wide(1)  # calls wide
    list(map(twice_narrow, (1, 2)))  # calls twice_narrow


class Thing:
    def __init__(self) -> None:
        self.n = leaf(1)  # calls leaf

    def __del__(self) -> None:
        self.n = 0

    @property
    def size(self) -> int:
        return self.n

    def __getitem__(self, index: int) -> int:
        return wide(index)  # calls wide


def objects() -> int:
    return Thing().size + Thing()[0]  # calls Thing.__init__ Thing.size Thing.__getitem__ Thing.__del__


def fail() -> None:
    raise KeyError


def catch() -> None:
    try:
        fail()  # calls fail
    except KeyError:
        narrow(1)  # calls narrow


@types.coroutine
def pause() -> Generator[None, None, None]:
    yield


async def task() -> None:
    await pause()  # calls pause
    await pause()  # calls pause


def drive() -> None:
    coroutine = task()  # calls task
    coroutine.send(None)  # calls task
    try:
        coroutine.throw(KeyError)  # calls task pause
    except KeyError:
        pass


# These two are made and freed all the time, and so take each other's addresses, as their names do.
EVEN = marshal.dumps(leaf.__code__).replace(b"leaf", b"aaaa")
ODD = marshal.dumps(leaf.__code__).replace(b"leaf", b"bbbb")


def even() -> int:
    reborn: Callable[[int], int] = types.FunctionType(marshal.loads(EVEN), {})
    return reborn(1)  # calls aaaa


def odd() -> int:
    reborn: Callable[[int], int] = types.FunctionType(marshal.loads(ODD), {})
    return reborn(1)  # calls bbbb


def main(rounds: int) -> None:
    for _ in range(rounds):
        twice_narrow(1)  # calls twice_narrow
        wide(1)  # calls wide
        iterate()  # calls iterate
        through_c()  # calls through_c
        objects()  # calls objects
        catch()  # calls catch
        drive()  # calls drive
        even()  # calls even
        odd()  # calls odd


gc.disable()
main(100)  # calls main
print("ready", flush=True)
main(10**15)  # calls main
