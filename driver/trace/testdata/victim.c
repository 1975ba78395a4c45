// Calls work before and after a child that calls it without end, until someone kills it.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) long work(long n) { return n + 1; }

int main(void) {
  int status;
  work(1);
  if (!fork())
    for (;;) work(2);
  wait(&status);
  work(3);
  printf("signal %d\n", WTERMSIG(status));
  return 0;
}
