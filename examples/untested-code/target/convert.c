// Converts each file that it is given, in a worker process of its own.
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int decode_png(const char *name) { return printf("%s: png\n", name) < 0; }
int decode_jpeg(const char *name) { return printf("%s: jpeg\n", name) < 0; }
int decode_gif(const char *name) { return printf("%s: gif\n", name) < 0; }
int reject(const char *name) { return fprintf(stderr, "%s: unknown format\n", name) >= 0; }

int convert(const char *name) {
  if (strstr(name, ".png")) return decode_png(name);
  if (strstr(name, ".jpg")) return decode_jpeg(name);
  if (strstr(name, ".gif")) return decode_gif(name);
  return reject(name);
}

int main(int argc, char **argv) {
  int failed = 0, status;
  for (int i = 1; i < argc; i++) {
    if (fork() == 0) return convert(argv[i]);
    failed |= wait(&status) < 0 || status != 0;
  }
  return failed;
}
