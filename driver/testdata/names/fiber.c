// Spins on a stack of its own making. That begins with a return address of 0, or with an argument, in the
// way of Boost.Context.
#include <stdio.h>

static char stack[1 << 16] __attribute__((aligned(16)));
static volatile int forever = 1;

__attribute__((noipa)) void spin(void) {
	puts("ready");
	fflush(stdout);
	while (forever) {}
}

__attribute__((noipa)) void fiber(void) { spin(); forever++; }

void start_fiber(char *top, void *return_to, void (*function)(void)), finish(void);
__asm__(".text\n.globl start_fiber\n.type start_fiber, @function\n"
	"start_fiber: mov %rdi, %rsp; mov %rsi, %rbp; mov %rdx, %rbx; push %rbp; jmp *%rbx\n"
	"finish: xor %rdi, %rdi; call _exit@PLT\n.size start_fiber, . - start_fiber");

int main(int argc, char **argv) { start_fiber(stack + sizeof stack, argc > 1 ? finish : NULL, fiber); }
