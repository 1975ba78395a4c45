// Stacks that are hard to walk. Each argument starts a thread of that name, which builds its stack
// and spins in rest, or sleeps there if the argument ends in "-asleep".
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

#define FRAME __attribute__((noinline, used))
// AFTER keeps the call before it from becoming a jump.
#define AFTER __asm__ volatile("")

static sem_t built;
static __thread int asleep;
static volatile int forever = 1, size = 100;
static volatile long sink;

FRAME void rest(void) {
	sem_post(&built);
	while (forever)
		if (asleep) pause();
}

FRAME void use(void *memory) { sink += (long)memory; }

static inline __attribute__((always_inline)) void inner(void) {
	rest(); // the line of inner
	AFTER;
}

static inline __attribute__((always_inline)) void outer(void) {
	sink++;
	inner(); // the line of outer
}

FRAME void inlined(void) {
	outer(); // the line of inlined
}

FRAME void with_alloca(void) { use(__builtin_alloca(size)); rest(); AFTER; }

FRAME void realigned(void) {
	_Alignas(256) char aligned[256];
	use(aligned);
	use(__builtin_alloca(size));
	rest();
	AFTER;
}

FRAME void large(void) { char room[1 << 20]; use(room); rest(); AFTER; }

FRAME void handler(int number) { rest(); AFTER; }

FRAME void signalled(void) {
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
	raise(SIGUSR1);
	AFTER;
}

FRAME void altstack(void) {
	sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
	signalled();
	AFTER;
}

#ifdef __GLIBC__
FRAME void coroutine_body(void) { rest(); AFTER; }

FRAME void coroutine(void) {
	ucontext_t context, back;
	getcontext(&context);
	context.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
	context.uc_link = &back;
	makecontext(&context, coroutine_body, 0);
	swapcontext(&back, &context);
}
#else
FRAME void coroutine(void) { rest(); AFTER; }
#endif

FRAME void recurse(int depth) {
	if (depth) recurse(depth - 1);
	else rest();
	AFTER;
}

FRAME void deep(void) { recurse(100000); AFTER; }
FRAME void nested(void) { recurse(2000); AFTER; }

FRAME void smash(char *caller_frame) { memset(caller_frame, 0x41, 64); rest(); AFTER; }
FRAME void smashed(void) { char local[8]; smash(local); AFTER; }

FRAME void vforked(void) {
	sem_post(&built);
	if (vfork() == 0)
		for (;;) syscall(SYS_ppoll, NULL, 0, NULL, NULL);
	AFTER;
}

FRAME void relay(void (*next)(void)) { next(); AFTER; }

// Maps a part of its own code a second time, and runs relay from there.
FRAME void remapped(void) {
	extern char __executable_start[];
	size_t offset = (char *)relay - __executable_start;
	char *pages = mmap(NULL, 2 * getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), offset & -getpagesize());
	((void (*)(void (*)(void)))(pages + offset % getpagesize()))(rest);
	AFTER;
}

#ifdef __x86_64__
// Two generated functions that keep frame pointers; the first calls the second, which calls rest.
FRAME void jit(void) {
	static const unsigned char code[] = {
		0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, 0xe8, 0x03, 0, 0, 0, 0xc9, 0xc3, 0x90,
		0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x10, 0xff, 0xd7, 0xc9, 0xc3};
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
	memcpy(page += 64, code, sizeof code);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx 10 old name\r\n\n%lx 10 jit outer\n%p c jit inner\n", (long)page, (long)page, page + 16);
	fclose(map);
	((void (*)(void (*)(void)))page)(rest);
	AFTER;
}

// Hand-written code without CFI or a frame pointer, which only gdb's look at the code gets past.
void bare(void);
__asm__(".text\n.globl bare\n.type bare, @function\nbare: call rest\n ret\n.size bare, .-bare");
#elif defined __aarch64__
FRAME void jit(void) {
	// stp x29, x30, [sp, #-16]!; mov x29, sp; sub sp, sp, #32; bl or blr x0; mov sp, x29; ldp x29, x30, [sp], #16; ret
	static const unsigned code[] = {
		0xa9bf7bfd, 0x910003fd, 0xd10083ff, 0x94000004, 0x910003bf, 0xa8c17bfd, 0xd65f03c0,
		0xa9bf7bfd, 0x910003fd, 0xd10083ff, 0xd63f0000, 0x910003bf, 0xa8c17bfd, 0xd65f03c0};
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
	memcpy(page += 64, code, sizeof code);
	__builtin___clear_cache(page, page + sizeof code);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx 1c jit outer\n%p 1c jit inner\n", (long)page, page + 28);
	fclose(map);
	((void (*)(void (*)(void)))page)(rest);
	AFTER;
}

void bare(void);
__asm__(".text\n.globl bare\n.type bare, @function\nbare: str x30, [sp, #-16]!\n bl rest\n ldr x30, [sp], #16\n ret\n.size bare, .-bare");
#endif

#ifndef __i386__
FRAME void calls_bare(void) { bare(); AFTER; }
#endif

static int compare(const void *a, const void *b) { return strcmp(a, b); }

// Runs through much code: libc, PLT stubs, the vDSO, a signal handler, prologues and epilogues.
FRAME void ignore(int number) { use(&number); }

FRAME void mixed(void) {
	sigaction(SIGUSR2, &(struct sigaction){.sa_handler = ignore}, NULL);
	sem_post(&built);
	for (char words[64][32]; forever;) {
		struct timespec now;
		for (int i = 0; i < 64; i++) {
			clock_gettime(CLOCK_MONOTONIC, &now);
			snprintf(words[i], sizeof words[i], "%g", now.tv_nsec / 7.0);
		}
		qsort(words, 64, sizeof words[0], compare);
		use(__builtin_alloca(0));
		raise(SIGUSR2);
	}
}

static struct shape {
	const char *name;
	void (*build)(void);
} shapes[] = {
	{"inlined", inlined}, {"alloca", with_alloca}, {"realigned", realigned}, {"large", large},
	{"signalled", signalled}, {"altstack", altstack}, {"coroutine", coroutine}, {"deep", deep},
	{"smashed", smashed}, {"vforked", vforked}, {"mixed", mixed}, {"remapped", remapped}, {"nested", nested},
#ifndef __i386__
	{"jit", jit}, {"bare", calls_bare},
#endif
	{0},
};

FRAME void *start(void *argument) {
	struct shape *shape = shapes;
	while (strncmp(shape->name, argument, strlen(shape->name))) shape++;
	asleep = strstr(argument, "-asleep") != NULL;
	prctl(PR_SET_NAME, shape->name);
	shape->build();
	AFTER;
	return NULL;
}

int main(int argc, char **argv) {
	pthread_attr_t roomy;
	pthread_attr_init(&roomy);
	pthread_attr_setstacksize(&roomy, 16 << 20);
	sem_init(&built, 0, 0);
	int leave = 0;
	for (int i = 1; i < argc; i++) {
		pthread_t thread;
		if (!strcmp(argv[i], "main-exits")) leave = 1;
		else if (!pthread_create(&thread, &roomy, start, argv[i])) sem_wait(&built);
	}
	puts("ready");
	fflush(stdout);
	if (leave) pthread_exit(NULL);
	while (forever) pause();
}
