// A small store that is meant to flush its log once for each batch.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static FILE *journal;

__attribute__((noinline)) int flush_log(const char *why) {
  fprintf(journal, "# %s\n", why);
  fflush(journal);
  return fdatasync(fileno(journal)) != 0;
}

__attribute__((noinline)) int put(const char *key) {
  int length = fprintf(journal, "%s\n", key);
  if (strncmp(key, "session", 7) == 0 && flush_log("urgent key")) return -1;
  return length;
}

__attribute__((noinline)) int write_batch(int batch) {
  char key[32];
  int bytes = 0;
  for (int i = 0; i < 10; i++) {
    snprintf(key, sizeof key, i % 5 ? "user:%d" : "session:%d", batch * 10 + i);
    bytes += put(key);
  }
  return flush_log("end of batch") ? -1 : bytes;
}

int main(void) {
  int failed = (journal = tmpfile()) == NULL;
  for (int batch = 0; batch < 4 && !failed; batch++) failed = write_batch(batch) < 0;
  return failed;
}
