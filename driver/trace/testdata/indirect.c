// A parent and its child call ifuncs: strlen, and pick, which is in a library if LIBRARY made one.
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int pick(int n);

#ifndef PROGRAM
static volatile int fast = 1;
__attribute__((noipa)) static int slow(int n) { return n + 1; }
static int quick(int n) { return n > 1 ? slow(n) : n + 1; }
static void *resolve(void) { return fast ? quick : slow; }
int pick(int n) __attribute__((ifunc("resolve")));
#endif

#ifndef LIBRARY
__attribute__((noipa)) int use(const char *text) { return pick(strlen(text)) + 1; }

int main(void) {
  if (!fork()) _exit(use("a") + use("bc") != 7);
  int status;
  wait(&status);
  return status || use("c") != 3;
}
#endif
