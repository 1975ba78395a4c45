#include <pthread.h>

#include "_cgo_export.h"

__attribute__((noipa)) static void c_relay(void) {
  relay();
  asm volatile("");
}

__attribute__((noipa)) void c_loop(void) {
  for (;;) c_relay();
}

static void *c_thread(void *unused) {
  c_loop();
  return unused;
}

void c_start_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, c_thread, NULL);
  pthread_join(thread, NULL);
}
