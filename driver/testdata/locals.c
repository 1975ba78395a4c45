// A library with thread-local variables.
static __thread long fixed_first = 5, fixed_second = 6;

long count(void) { return fixed_second++ + fixed_first++; }
