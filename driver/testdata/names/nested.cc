// The type of serve's argument holds the one before it twice, 32 times over. Its symbol is short, but written out
// it would take 40 GB. Build this without -g, or the compiler writes it out.
#include <cstdio>
#include <unistd.h>

template <class First, class Second> struct Pair {};
template <class T, int depth> struct Nest : Nest<Pair<T, T>, depth - 1> {};
template <class T> struct Nest<T, 0> { using Type = T; };

namespace app {
__attribute__((noipa)) void rest(int) { pause(); asm volatile(""); }
}

template <class T> __attribute__((noipa)) void serve(T *) {
  for (;;) app::rest(0);
}

int main() {
  puts("ready");
  fflush(stdout);
  serve(static_cast<Nest<int, 32>::Type *>(nullptr));
}
