// Each thread waits for ever, in a function whose name says whether that is for a lock.
#include <condition_variable>
#include <cstdio>
#include <future>
#include <mutex>
#include <poll.h>
#include <shared_mutex>
#include <thread>
#include <unistd.h>

std::mutex held, spare;
std::shared_mutex written;
std::condition_variable never;
std::promise<int> unkept;

#define WAITER(name, body) __attribute__((noinline)) void name() { body; puts("woke"); }
WAITER(lock_mutex, std::lock_guard<std::mutex> guard(held))
WAITER(lock_shared, written.lock_shared())
WAITER(idle_condition, std::unique_lock<std::mutex> guard(spare); never.wait(guard, [] { return false; }))
WAITER(idle_future, unkept.get_future().get())
WAITER(idle_sleep, std::this_thread::sleep_for(std::chrono::hours(9)))
WAITER(idle_poll, poll(nullptr, 0, -1))
WAITER(idle_input, getchar())

int main() {
  held.lock();
  written.lock();
  for (auto waiter : {lock_mutex, lock_shared, idle_condition, idle_future, idle_sleep, idle_poll, idle_input})
    std::thread(waiter).detach();
  if (write(1, "ready\n", 6) > 0)
    for (;;) pause();
}
