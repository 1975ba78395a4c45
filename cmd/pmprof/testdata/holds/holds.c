// Four threads take turns at one lock. Each holds it for 300 µs, in site_a three times out of four and else in
// site_b, and then thinks for 200 µs. For each line of input it prints the microseconds spent in the two sites.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long in_a, in_b, thought;

static long now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

static long spin(long length) {
  long start = now(), spent;
  while ((spent = now() - start) < length) {}
  return spent;
}

__attribute__((noinline)) static void site_a(void) { in_a += spin(300); }
__attribute__((noinline)) static void site_b(void) { in_b += spin(300); }
__attribute__((noinline)) static void think(void) { thought = spin(200); }

static void *work(void *number) {
  for (unsigned seed = (size_t)number;; think()) {
    int rare = rand_r(&seed) % 4 == 0;
    pthread_mutex_lock(&lock);
    if (rare) site_b(); else site_a();
    pthread_mutex_unlock(&lock);
  }
  return NULL;
}

int main(void) {
  pthread_t thread;
  for (size_t i = 1; i <= 4; i++) pthread_create(&thread, NULL, work, (void *)i);
  char line[64];
  do {
    printf("a=%ld b=%ld\n", in_a, in_b);
    fflush(stdout);
  } while (fgets(line, sizeof line, stdin));
}
