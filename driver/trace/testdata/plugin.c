static volatile int sink;

__attribute__((noipa, constructor)) static void plugin_load(void) { sink = 1; }
__attribute__((noipa)) static int plugin_step(int n) { return sink += n; }
__attribute__((noipa)) int plugin_unused(void) { return sink; }

int plugin_run(int n) { return plugin_step(n) + plugin_step(n); }
