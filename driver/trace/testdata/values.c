// Calls store with values that take each way of reading them. All signals are blocked, as in a server's workers.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

struct request {
  const char *path;
  double weight;
};
struct pair {
  int a, b;
};
enum verdict { REFUSED, TAKEN };

const char *names[] = {"zero", "one", "two", "three"};
static volatile int sink;

KEEP enum verdict store(int slot, const struct request *request, const struct pair *pair) { return sink = slot + pair->a + *request->path, slot != 1; }

KEEP void serve(struct request *request, int slot) {
  struct pair *pair = malloc(sizeof *pair);
  *pair = (struct pair){slot, -slot};
  store(slot, request, pair);
  free(pair);
  sink = *request->path;
}

int main(void) {
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGTRAP);
  sigprocmask(SIG_BLOCK, &all, NULL);
  for (int slot = 0; slot < 4; slot++) {
    struct request request = {strdup(names[3 - slot]), slot / 2.0};
    serve(&request, slot);
  }
  return 0;
}
