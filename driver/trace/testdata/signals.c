// Has a signal come soon after each call of work begins: under a tracer, while it is at the breakpoint.
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

static volatile int worked, handled;

__attribute__((noipa)) void work(void) { worked++; }
__attribute__((noipa)) void handle(int signal) { handled += signal != 0; }

int main(void) {
  signal(SIGALRM, handle);
  for (int i = 0; i < 20; i++) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL);
    work();
    while (handled <= i) {}
  }
  printf("%d %d\n", worked, handled);
  return 0;
}
