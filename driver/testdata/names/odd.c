/* Stacks that take more than CFI and one copy. The argument picks one. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) void
#define NO_TAIL_CALL asm volatile("")

static int asleep;

FUNCTION leaf(void) {
  puts("ready");
  fflush(stdout);
  for (;;)
    if (asleep) pause();
    else NO_TAIL_CALL;
}

/* Generated code without a frame pointer, which calls its argument. */
#ifdef __x86_64__
static const unsigned char glue_code[] = {0x48, 0x83, 0xec, 0x18, 0xff, 0xd7, 0x48, 0x83, 0xc4, 0x18, 0xc3};
#else
static const unsigned glue_code[] = {0xf81e0ffe, 0xd63f0000, 0xf84207fe, 0xd65f03c0};
#endif

FUNCTION through_glue(void) {
  char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, glue_code, sizeof glue_code);
  __builtin___clear_cache(code, code + sizeof glue_code);
  ((void (*)(void (*)(void)))code)(leaf);
  NO_TAIL_CALL;
}

/* Calls a function on another stack. Its CFI leads back through a register that the callee keeps. */
void call_on(void *top, void (*function)(void));
asm(".globl call_on; .type call_on, %function; call_on: .cfi_startproc\n"
#ifdef __x86_64__
    "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov %rsp, %rbp; .cfi_def_cfa_register rbp\n"
    "mov %rdi, %rsp; call *%rsi; ud2\n"
#else
    "stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8\n"
    "mov x29, sp; .cfi_def_cfa_register x29; mov sp, x0; blr x1; brk 0\n"
#endif
    ".cfi_endproc; .size call_on, . - call_on");

/* Three stacks with guard pages between them. The thread moves far down, a little up, and a little down. */
enum { STACK = 128 << 10 };
static char *stacks;
FUNCTION third(void) { call_on(stacks + STACK, leaf); NO_TAIL_CALL; }
FUNCTION second(void) { call_on(stacks + 3 * STACK, third); NO_TAIL_CALL; }
FUNCTION first(void) {
  stacks = mmap(NULL, 3 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int i = 0; i < 3; i++) mprotect(stacks + i * STACK, 4096, PROT_NONE);
  call_on(stacks + 2 * STACK, second);
  NO_TAIL_CALL;
}

/* Puts a return probe on a function of this process, as another tool would. It takes root. */
static void probe_at(unsigned long offset) {
  struct perf_event_attr event = {.size = sizeof event, .config = 1, .config1 = (unsigned long)"/proc/self/exe"};
  event.config2 = offset;
  FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
  if (!type || fscanf(type, "%u", &event.type) != 1 || syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) < 0) {
    perror("return probe");
    exit(1);
  }
}

/* The function's place is stored with one added, so that the program holds no pointer to it. */
#define probe(function)                                                                     \
  extern const unsigned past_##function;                                                    \
  asm(".pushsection .rodata; .balign 4; past_" #function ": .long " #function " + 1 - .; .popsection"); \
  probe_at((char *)&past_##function + (int)past_##function - 1 - &__executable_start)
extern char __executable_start;

/* Two functions call this one, with frames of the same size. */
FUNCTION probed_inner(void) { leaf(); NO_TAIL_CALL; }
FUNCTION bystander(void) { probed_inner(); NO_TAIL_CALL; }
FUNCTION probed_outer(void) { probed_inner(); NO_TAIL_CALL; }

/* This one is called through a pointer. */
FUNCTION probed_hook(void) { leaf(); NO_TAIL_CALL; }
static void (*volatile hook)(void) = probed_hook;
FUNCTION through_pointer(void) { hook(); NO_TAIL_CALL; }

FUNCTION probed_short(void) {
  for (volatile int i = 0; i < 3000; i++) continue;
}
static void (*volatile short_hook)(void) = probed_short;
FUNCTION repeat(void) {
  puts("ready");
  fflush(stdout);
  for (;;) short_hook();
}
static void (*volatile repeat_hook)(void) = repeat;

int main(int argc, char **argv) {
  asleep = argc > 2;
  if (strcmp(argv[1], "glue") == 0) through_glue();
  if (strcmp(argv[1], "stacks") == 0) first();
  probe(probed_inner);
  probe(probed_outer);
  probe(probed_hook);
  probe(probed_short);
  if (strcmp(argv[1], "hot") == 0) repeat_hook();
  if (strcmp(argv[1], "probes") == 0) probed_outer();
  if (strcmp(argv[1], "hook") == 0) through_pointer();
  bystander();
  return 0;
}
