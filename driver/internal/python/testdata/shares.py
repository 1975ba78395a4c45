"""Times three functions by its own clock. For each line that it reads, it prints the time and their totals."""
import random
import select
import sys
import time


def count(steps: int) -> int:
    total = 0
    for i in range(steps):
        total += i % 7
    return total


def parse() -> None:
    count(20_000)


class Page:
    def render(self) -> None:
        sorted(range(5_000), key=lambda n: -n)


def nap() -> None:
    time.sleep(random.uniform(0.00025, 0.00075))


def main() -> None:
    work = {"parse": parse, "Page.render": Page().render, "nap": nap}
    spent = dict.fromkeys(work, 0)
    print("ready", flush=True)
    while True:
        for name, function in work.items():
            start = time.perf_counter_ns()
            function()
            spent[name] += time.perf_counter_ns() - start
        if select.select([sys.stdin], [], [], 0)[0] and sys.stdin.readline():
            print(f"now={time.time_ns()}", *(f"{name}={total}" for name, total in spent.items()), flush=True)


main()
