"""A server whose requests are slow, though each has next to nothing to do."""
import re
import threading
import time


def answer() -> None:
    time.sleep(0.001)  # stands for a query


def check_address(address: str) -> bool:
    return re.fullmatch(r"(\w+\.?)+@example\.org", address) is not None


def import_customers() -> None:
    while True:
        check_address("accounts_payable_office")


def serve() -> None:
    while True:
        answer()


for number in range(4):
    threading.Thread(target=serve, name=f"server-{number}").start()
print("working", flush=True)
threading.Thread(target=import_customers, name="importer").start()
