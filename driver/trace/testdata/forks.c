// Forks while another thread meets new functions, and has each child run them all. A breakpoint
// that goes from the parent during a fork must not stay in the child.
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEN(m, p) m(p##0) m(p##1) m(p##2) m(p##3) m(p##4) m(p##5) m(p##6) m(p##7) m(p##8) m(p##9)
#define ALL(m) TEN(m, 1) TEN(m, 2) TEN(m, 3) TEN(m, 4)
#define DEFINE(n) __attribute__((noipa)) int f##n(void) { return n; }
#define CALL(n) +f##n()
ALL(DEFINE)

static void *sum(void *unused) { return (char *)unused + (0 ALL(CALL)); }

int main(void) {
  // Page tables to copy make a fork last.
  mmap(NULL, 128 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  pthread_t id;
  pthread_create(&id, NULL, sum, NULL);
  for (int i = 0; i < 4; i++)
    if (!fork()) _exit(sum(NULL) != (void *)1180);
  pthread_join(id, NULL);
  int wrong = 0;
  for (int status; wait(&status) > 0;) wrong += status != 0;
  printf("%d wrong\n", wrong);
  return 0;
}
