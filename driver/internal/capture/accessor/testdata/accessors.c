// Functions that only load and compute, and some that do more. The test lays a session out by hand.
struct text { const char *start; unsigned long length; };
struct inner { short level; signed char small; unsigned state; };
struct session {
	long first;
	struct inner *inner;
	struct text query;
	unsigned long options;
	int numbers[4];
	char far_apart[5000];
	long last;
};

struct text *query_address(struct session *s) { return &s->query; }
struct text query(struct session *s) { return s->query; }
long level(struct session *s) { return s->inner->level; }
long small(struct session *s) { return s->inner->small; }
long before(struct inner **inner) { return ((long *)inner)[-1]; }
void *last_address(struct session *s) { return &s->last; }
_Bool in_block(struct session *s) { return s->inner->state > 1; }
_Bool is_idle(struct session *s) { return s->inner->state == 0; }
_Bool is_low(struct session *s) { return s->inner->level < 5; }
unsigned long test_options(struct session *s, unsigned long mask) { return s->options & mask; }
unsigned low_options(struct session *s) { return s->options & 6; }
long number(struct session *s, long i) { return s->numbers[i]; }

void stores(struct session *s) { s->first = 1; }
long counts(struct session *s) { return s->first++; }
long calls(struct session *s, long (*f)(void)) { return f() + 1; }
long loops(struct session *s) { return s->first ? loops((struct session *)s->inner) * 3 : 1; }
void nothing(void) {}
