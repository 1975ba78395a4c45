// Serves every request through the same code, so no stack tells them apart.
#include <stdio.h>
#include <string.h>

#define STEP __attribute__((noipa))
struct request {
	char path[64];
	int rows;
};
static volatile long sum;

STEP void scan_table(int rows) {
	for (int i = 0; i < rows; i++) sum += i;
}

STEP void respond(const struct request *request) { sum += strlen(request->path); }

STEP void handle(const struct request *request) {
	scan_table(request->rows);
	respond(request);
	sum++;
}

int main(void) {
	puts("serving");
	fflush(stdout);
	for (int id = 0;; id++) {
		struct request request = {.rows = id % 10 ? 100000 : 2700000};
		sprintf(request.path, id % 10 ? "/users/%d" : "/reports/%d", id);
		handle(&request);
	}
}
