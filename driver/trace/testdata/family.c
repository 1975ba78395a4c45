// Four threads and three forked children call square, each a number of times of its own, under a
// hail of timer signals. The children are forked while the threads run, and the last one execs.
// Two shells are spawned meanwhile.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static long total;

KEEP long square(long n) { return n * n; }

#define CALLER(name, times) \
  KEEP void *name(void *unused) { \
    for (long n = 1; n <= times; n++) __atomic_add_fetch(&total, square(n), __ATOMIC_RELAXED); \
    return unused; \
  }
CALLER(thread_a, 10)
CALLER(thread_b, 20)
CALLER(thread_c, 30)
CALLER(thread_d, 40)
CALLER(child_a, 5)
CALLER(child_b, 6)
CALLER(child_c, 7)
CALLER(after_exec, 8)
CALLER(never, 9)

KEEP void tick(int signal) { (void)signal; }

int main(int argc, char **argv) {
  if (argc > 2) never(NULL);
  if (argc > 1) return after_exec(NULL) != NULL;
  void *(*threads[])(void *) = {thread_a, thread_b, thread_c, thread_d};
  void *(*children[])(void *) = {child_a, child_b, child_c};
  pthread_t ids[4];
  signal(SIGALRM, tick);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 7000}, {0, 7000}}, NULL);
  for (int i = 0; i < 4; i++) pthread_create(&ids[i], NULL, threads[i], NULL);
  for (int i = 0; i < 3; i++) {
    if (fork()) continue;
    children[i](NULL);
    if (i == 2) execl(argv[0], argv[0], "again", NULL);
    _exit(0);
  }
  for (int i = 0; i < 2; i++)
    if (system("exit 0")) return 1;
  for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
  for (int status; wait(&status) > 0;)
    if (status) return 1;
  printf("%ld\n", total);
  return 0;
}
