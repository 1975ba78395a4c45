// A parent that only passes each line on to a child, which it has forked before. The child calls work, and answers.
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) int work(int n) { return n + 1; }

int main(void) {
  int ends[2];
  char line[64];
  if (pipe(ends)) return 1;
  if (!fork()) {
    close(ends[1]);
    while (read(ends[0], line, 1) == 1) printf("%d\n", work(1)), fflush(stdout);
    return 0;
  }
  puts("ready"), fflush(stdout);
  while (fgets(line, sizeof line, stdin) && write(ends[1], line, 1) == 1) {}
  return 0;
}
