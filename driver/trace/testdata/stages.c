// A parent with a thread forks two children, of which one forks and the other execs. Each runs some
// functions of its own, and some that its parent ran before or runs after.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// Has gcov keep each process's counters in a folder of its own.
#ifdef COUNTED
#define BECOME(name) setenv("GCOV_PREFIX", name, 1), setenv("GCOV_PREFIX_STRIP", "99", 1)
#else
#define BECOME(name)
#endif

static volatile int sink;

static void early(int n) { sink += n; }
static void late(int n) { sink -= n; }
static void first_child(void) { early(2), sink++; }
static void second_child(void) { late(3), sink++; }
static void wrap_up(void) { sink *= 3; }
void unreached(void) { sink = 9; }
static void *helper(void *unused) { return sink++, unused; }

static pid_t split(void) {
  pid_t child = fork();
  if (child) waitpid(child, NULL, 0);
  return child;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    BECOME("execed");
    early(4), wrap_up();
    return 0;
  }
  BECOME("parent");
  pthread_t id;
  early(1);
  pthread_create(&id, NULL, helper, NULL), pthread_join(id, NULL);
  if (!split()) {
    BECOME("first");
    first_child();
    if (!split()) {
      BECOME("grandchild");
      wrap_up();
    }
    return 0;
  }
  if (!split()) {
    BECOME("second");
    second_child();
    execl(argv[0], argv[0], "again", NULL);
  }
  late(1);
  return 0;
}
