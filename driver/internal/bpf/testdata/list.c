// Memory for a read plan that never changes: a linked list whose nodes lead to texts, and the bounds of a stack.
// For each line of input it prints where those two are.
#include <stdio.h>
#include <string.h>

static struct node { struct node *next; char **text; } nodes[100], *head = nodes;
static char letters[100][100], *texts[100], stack[10000], *bounds[2] = {stack, stack + sizeof stack};

int main(void) {
	memset(stack, 's', sizeof stack);
	for (int i = 0; i < 100; i++) {
		texts[i] = memset(letters[i], i, sizeof letters[i]);
		nodes[i] = (struct node){i < 99 ? &nodes[i + 1] : NULL, i % 3 ? &texts[i] : NULL};
	}
	setlinebuf(stdout);
	puts("ready");
	for (char line[80]; fgets(line, sizeof line, stdin);) printf("head=%zu bounds=%zu\n", (size_t)&head, (size_t)bounds);
}
