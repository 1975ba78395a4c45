// Prints all that a process inherits, and counts its own signals.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <unistd.h>

static volatile int received[NSIG];

__attribute__((noipa)) void count(int signal) { received[signal]++; }
// Not traced: a breakpoint that is hit while SIGTRAP is blocked makes the kernel drop its handler.
static void trapped(int signal) { received[signal] += 1; }

int main(int argc, char **argv, char **environment) {
  for (int i = 0; i < argc; i++) printf("argument %s\n", argv[i]);
  for (; *environment; environment++) printf("variable %s\n", *environment);
  for (int fd = 0; fd < 64; fd++)
    if (fcntl(fd, F_GETFD) >= 0) printf("descriptor %d\n", fd);
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  printf("personality %x, group %d, files %ld\n", personality(0xffffffff), getpgrp(), (long)files.rlim_cur);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  for (int n = 1; n < 32; n++)
    if (sigismember(&blocked, n) || signal(n, n == SIGTRAP ? trapped : count) == SIG_IGN) printf("signal %d is blocked or ignored\n", n);
  int raised[] = {SIGINT, SIGTRAP, SIGTRAP, SIGUSR1, SIGSEGV, SIGTERM};
  for (int i = 0; i < 6; i++) raise(raised[i]);
  for (int n = 1; n < 32; n++)
    if (received[n]) printf("signal %d came %d times\n", n, received[n]);
  for (int c; (c = getchar()) != EOF;) putchar(c);
  return 42;
}
