// gcc moves the slow part of lookup into lookup.part.0, and inlines the rest.
#include <stdio.h>

int cached;

int lookup(int n) {
  if (__builtin_expect(n == cached, 1)) return 0;
  for (int i = 0; i < n; i++) fprintf(stderr, "%.0d%.0s", 0, "a"), fprintf(stderr, "%.0s", "b"), fflush(stderr);
  for (int i = 0; i < n; i++) fprintf(stderr, "%.0d%.0s", 0, "c"), fprintf(stderr, "%.0s", "d"), fflush(stdout);
  return cached = n;
}

int other(int n) { return lookup(n) + lookup(n + 1); }

int main(void) {
  int (*volatile call)(int) = lookup;
  call(1), call(1), call(2);
  return 0;
}
