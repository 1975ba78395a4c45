// Runs Python from libpython, as a server that embeds it does.
#include <Python.h>

__attribute__((noinline)) int serve(const char *script) { return PyRun_SimpleString(script) != 0; }

int main(int argc, char **argv) {
    Py_Initialize();
    // This puts a copy of the type object into a program that is not position-independent.
    if (argc != 2 || PyCode_Type.tp_name == NULL) return 2;
    return serve(argv[1]) + 1;
}
