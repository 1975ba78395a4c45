// Inlined copies: one in a caller's loop, one that begins with a loop, and one that a function begins with.
volatile int sink;

static inline void plain(int n) { sink = n; }
static inline void loop(int n) { do sink = n; while (--n > 0); }
static inline void head(int n) { sink = n; }

__attribute__((noipa)) void repeats(int n) { for (int i = 0; i < n; i++) plain(i); }
__attribute__((noipa)) void loops(int n) { loop(n); }
__attribute__((noipa)) int begins(int n) { head(n); return sink + 1; }

int main(void) {
  repeats(4), loops(5), begins(1), begins(2);
  return 0;
}
