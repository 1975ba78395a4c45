// Indexes made-up documents, for ever. It should be quick, and is not.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEP __attribute__((noinline))
enum { WORDS = 3000, WORD_SIZE = 12 };
static char text[WORDS * WORD_SIZE], known[WORDS][WORD_SIZE];
static int known_count;

STEP void fetch_document(void) {
	for (char *end = text; end < text + sizeof text - WORD_SIZE;) end += sprintf(end, "w%d ", rand() % WORDS);
}

static inline int is_known(const char *word) {
	for (int i = 0; i < known_count; i++)
		if (strcmp(known[i], word) == 0) return 1;
	return 0;
}

STEP void add_word(const char *word) {
	if (!is_known(word)) strcpy(known[known_count++], word);
}

STEP void index_document(void) {
	for (char *word = strtok(text, " "); word; word = strtok(NULL, " ")) add_word(word);
}

static int compare(const void *a, const void *b) { return strcmp(a, b); }

STEP void write_index(void) {
	qsort(known, known_count, WORD_SIZE, compare);
	known_count = 0;
}

int main(void) {
	puts("indexing");
	for (fflush(stdout);;) {
		fetch_document();
		index_document();
		write_index();
	}
}
