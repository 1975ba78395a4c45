// Each way to leave a function. The argument picks one.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static jmp_buf env;
static volatile int sink;

KEEP int fib(int n) {
  if (n < 2) return n;
  int sum = fib(n - 1) + fib(n - 2);
  sink = sum;
  return sum;
}

KEEP int leaper(int n) {
  if (n == 1) longjmp(env, 1);
  return n;
}
KEEP int thrower(int n) {
  if (n == 1) throw n;
  return n;
}
KEEP int passer(int (*f)(int), int n) { return sink = f(n) + 100; }

// These go on at the very address to which the call would have returned.
KEEP int setter(int n) {
  if (!setjmp(env)) passer(leaper, n);
  return 7;
}
KEEP int catcher(int n) {
  try {
    passer(thrower, n);
  } catch (int) {
  }
  return 8;
}

KEEP int last(int n) { return n + 1; }
KEEP int middle(int n) { return last(n * 2); }
KEEP int first(int n) { return middle(n + 3); }
KEEP void discards(int n) { last(n); }

KEEP const char *text() { return "a \"b\"\n"; }
KEEP double half(int n) { return n / 2.0; }
KEEP int nap() { return usleep(50000) + 1; }

// Its first instruction is the head of its loop.
KEEP int spin(int n) {
  do sink = sink + 1;
  while (sink < n);
  return n;
}

KEEP void *quitter(void *) { pthread_exit(nullptr); }

KEEP int forker() {
  if (!fork()) _exit(last(1));
  int status;
  wait(&status);
  return WEXITSTATUS(status) + WEXITSTATUS(system("exit 3"));
}

KEEP void handler(int n) { sink = last(n); }
KEEP int signaller() { return raise(SIGUSR1) + 4; }

int main(int, char **argv) {
  std::string way = argv[1];
  pthread_t id;
  signal(SIGUSR1, handler);
  if (way == "recursion") fib(3);
  for (int n = 1; n <= 2; n++) {
    if (way == "longjmp") setter(n);
    if (way == "exception") catcher(n);
  }
  if (way == "tail") first(1), discards(1);
  if (way == "values") text(), half(3), nap();
  if (way == "exit") pthread_create(&id, nullptr, quitter, nullptr), pthread_join(id, nullptr);
  for (int n = 1; way == "loop" && n <= 2; n++) spin(4 * n);
  if (way == "fork") forker();
  if (way == "signal") signaller();
  return 0;
}
