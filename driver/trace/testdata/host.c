// Loads each library that it is given, calls it, and unloads it.
#include <dlfcn.h>
#include <stddef.h>
#include <sys/sdt.h>

static volatile int sink;

__attribute__((noipa)) int lookup(const char *key, int *slot) {
  sink = *key; // the traced line
  return slot != NULL;
}

int main(int argc, char **argv) {
  int slots[] = {1, 2, 3};
  for (int i = 0; i < 3; i++) {
    STAP_PROBE1(host, round, i);
    lookup(i ? "pear" : "apple", &slots[i]);
  }
  lookup("none", NULL);
  for (int i = 1; i < argc; i++) {
    void *library = dlopen(argv[i], RTLD_NOW);
    ((int (*)(int))dlsym(library, "plugin_run"))(i);
    dlclose(library);
  }
  return 0;
}
