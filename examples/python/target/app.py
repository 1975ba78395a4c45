"""Spends most of its time in one of two functions."""


def parse(lines: int) -> int:
    total = 0
    for i in range(lines):
        total += i % 7
    return total


def render(rows: int) -> int:
    total = 0
    for i in range(rows):
        total += i % 7
    return total


print("working", flush=True)
while True:
    parse(30_000)
    render(10_000)
