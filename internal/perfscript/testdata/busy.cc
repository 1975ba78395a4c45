// Keeps two threads busy for a quarter of a second of CPU time each. One computes under a name with
// spaces and digits, partly in an inlined function; the other spends its time in the kernel.
#include <fcntl.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;

static bool has_time_left() {
  timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec == 0 && used.tv_nsec < 250000000;
}

__attribute__((always_inline)) static inline void step() {
  for (int i = 0; i < 1000000; i++) sink = sink + i;
}

template <class K, class V> struct Map {
  __attribute__((noinline)) static void compute() {
    while (has_time_left()) step();
  }
};

static void *work(void *) {
  pthread_setname_np(pthread_self(), "a b: 12");
  Map<int, int>::compute();
  return nullptr;
}

int main() {
  static char buffer[1 << 16];
  pthread_t thread;
  pthread_create(&thread, nullptr, work, nullptr);
  int random = open("/dev/urandom", O_RDONLY);
  while (has_time_left()) sink = read(random, buffer, sizeof buffer);
  return pthread_join(thread, nullptr);
}
