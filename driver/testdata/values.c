// Keeps values of every kind alive in an outer function, which has another inlined where it calls the leaf.
// It compiles as C and as C++. With the argument "sleep" the leaf waits, and otherwise it spins.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#ifdef __cplusplus
#include <string>
#include <string_view>
#endif

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif
#define KEEP(value) ({ __asm__ volatile("" : : "r"(value) : "memory"); })

enum color { RED, GREEN = 5, BLUE, NONE = -1 };
struct slice { size_t len; const char *data; };
struct point { int x, y; };

struct job {
	struct job *next;
	int small : 3;
	unsigned wide : 13;
	enum color color, odd;
	double ratio;
	float share;
	bool urgent;
	char letter;
	uint8_t byte;
	short negative;
	uint64_t huge;
	char name[16], full[4], after[4];
	const char *text, *absent;
	struct slice slice;
	struct point point;
	int counts[3];
#ifdef __cplusplus
	std::string brief, lengthy, empty;
	std::string_view view;
#endif
} first, second;

long generation = 42;
static int hidden = -7;
__thread int own_number = 1;
__thread const char *own_text;
static volatile int sleeps, done;

APART void leaf(void) {
	while (!done)
		if (sleeps) pause();
}

static inline __attribute__((always_inline)) void inner(struct job *job, int depth) {
	KEEP(job);
	leaf();
	KEEP(job);
	KEEP(depth);
}

APART void outer(struct job *job, long id, int depth) {
	int local[3] = {depth, 20, 30};
	char label[12] = "on stack";
	double scale = 2.5;
#ifdef __cplusplus
	const std::string &alias = job->next->lengthy;
	const int &amount = job->counts[1];
#endif
	KEEP(local), KEEP(label), KEEP(&scale);
	fflush(stdout); // Until its first call, clang says that the arguments are where they arrived.
	inner(job->next, depth + 1);
	KEEP(job), KEEP(id), KEEP(local), KEEP(label), KEEP(&scale), KEEP(&hidden), KEEP(&own_number), KEEP(&own_text);
#ifdef __cplusplus
	KEEP(&alias), KEEP(&amount);
#endif
}

APART void start(const char *path, unsigned size) {
	fflush(stdout);
	outer(&first, -1234567890123, size);
	KEEP(path), KEEP(size);
}

// Clang's debug info has the argument in its register throughout this call.
APART void relay(const char *path) {
	start(path, 10 + done);
	KEEP(path);
}

int main(int argc, char **argv) {
	first.next = &second, second.next = &first;
	first.small = -3, first.wide = 5000;
	first.color = BLUE, first.odd = (enum color)3, second.color = NONE;
	first.ratio = 0.1, first.share = -1.5e-7f, first.urgent = true;
	first.letter = 'q', first.byte = 200, first.negative = -2, first.huge = UINT64_MAX;
	strcpy(first.name, "first"), strcpy(second.name, "second");
	memcpy(first.full, "abcd", 4), strcpy(first.after, "xyz");
	first.text = "a \"quoted\" caf\xc3\xa9\n";
	first.slice.len = 6, first.slice.data = "sliced here";
	first.point.x = 1, first.point.y = 2;
	first.counts[1] = 8, first.counts[2] = 9;
#ifdef __cplusplus
	first.brief = "short", second.lengthy = "too long to lie within the object", first.view = std::string_view("viewed here", 6);
#endif
	sleeps = argc > 1;
	own_number = 77, own_text = "mine";
	optind = 31;
	puts("ready");
	fflush(stdout);
	relay(done ? "" : "/index");
	return 0;
}
