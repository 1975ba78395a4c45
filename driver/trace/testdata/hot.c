// Calls leaf as often as its argument says, from two callers in the ratio 1 to 3, and prints the nanoseconds of a call.
// Without an argument it calls leaf without end, and answers each line.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noipa))

static volatile long sink;

KEEP long leaf(long n) { return sink = n; }
KEEP void rare_caller(long n) { leaf(n), sink++; }
KEEP void usual_caller(long n) { leaf(n), sink++; }
KEEP void down(int depth, long n) { depth ? down(depth - 1, n) : n % 4 ? usual_caller(n) : rare_caller(n), sink++; }

static void *spin(void *unused) {
  for (long n = 0;; n++) down(5, n);
  return unused;
}

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    long calls = atol(argv[1]);
    double start = now();
    for (long n = 0; n < calls; n++) down(5, n);
    printf("%.0f ns\n", (now() - start) / calls);
    return 0;
  }
  pthread_t id;
  pthread_create(&id, NULL, spin, NULL);
  puts("ready"), fflush(stdout);
  for (char line[64]; fgets(line, sizeof line, stdin);) puts("ok"), fflush(stdout);
  return 0;
}
