// Threads call work without end while the main one answers lines: "fork" runs a child that calls it
// too, "spawn" runs a shell, "exec" starts the program anew,
// and any line is answered once every thread has moved on.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef REST
#define REST usleep(100)
#endif

static volatile long rounds[3];

__attribute__((noipa)) long work(long n) { return n + 1; }
__attribute__((noipa)) long rare(long n) { return n + 2; }

static void *spin(void *count) {
  for (;; REST) *(volatile long *)count = work(*(volatile long *)count);
}

int main(int argc, char **argv) {
  pthread_t id;
  char line[64];
  (void)argc;
#ifdef BLOCK_SIGCHLD
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGCHLD);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
#endif
  for (int i = 0; i < 3; i++) pthread_create(&id, NULL, spin, (void *)&rounds[i]);
  puts("ready"), fflush(stdout);
  while (fgets(line, sizeof line, stdin)) {
    int status = 0;
    if (!strcmp(line, "exec\n")) execv(argv[0], argv);
    if (!strcmp(line, "spawn\n")) status = system("exit 0");
    if (!strcmp(line, "rare\n")) status = rare(1) != 3;
    if (!strcmp(line, "fork\n")) {
      if (!fork()) _exit(work(1) != 2);
      wait(&status);
    }
    for (int i = 0; i < 3; i++)
      for (long before = rounds[i]; rounds[i] < before + 2;) usleep(100);
    puts(status ? "wrong" : "ok"), fflush(stdout);
  }
  return 0;
}
