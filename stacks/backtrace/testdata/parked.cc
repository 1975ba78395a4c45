// Parks threads under the names and arguments that are hard to read back from a backtrace.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static pthread_barrier_t parked;

void park() {
  pthread_barrier_wait(&parked);
  for (;;) pause();
}

struct Pair {
  int at, from;
  void operator()(const char *why, char bracket) const { park(); }
};

template <class K, class V> struct Map {
  __attribute__((always_inline)) inline void insert(Pair pair) {
    int at = 1, from = 2;
    pair("read from disk (sda) at x.c:3", '(');
  }
};

void avoid_lock(Pair pair, const char *why) { Map<int, int>().insert(pair); }

void *construct_tree(void *) {
  pthread_setname_np(pthread_self(), "a \"(b) 1");
  avoid_lock({1, 2}, "(unclosed");
  return nullptr;
}

void handler(int) { park(); }

void *signalled(void *) {
  raise(SIGUSR1);
  return nullptr;
}

int main() {
  signal(SIGUSR1, handler);
  pthread_barrier_init(&parked, nullptr, 3);
  pthread_t thread;
  pthread_create(&thread, nullptr, construct_tree, nullptr);
  pthread_create(&thread, nullptr, signalled, nullptr);
  pthread_barrier_wait(&parked);
  puts("ready");
  fflush(stdout);
  for (;;) pause();
}
