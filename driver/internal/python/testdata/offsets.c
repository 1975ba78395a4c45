// Prints the offsets of fixedLayout, from the headers of Python 3.10, 3.11 or 3.12.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION > 10
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, type, field) printf(name "=%zu ", offsetof(type, field))

int main(void) {
    SHOW("runtime.interpreters", _PyRuntimeState, interpreters.head);
    SHOW("interpreter.next", PyInterpreterState, next);
    SHOW("thread.next", PyThreadState, next);
    SHOW("thread.cframe", PyThreadState, cframe);
    SHOW("thread.threadID", PyThreadState, thread_id);
    SHOW("code.firstLine", PyCodeObject, co_firstlineno);
    SHOW("code.file", PyCodeObject, co_filename);
    SHOW("code.lineTable", PyCodeObject, co_linetable);
#if PY_MINOR_VERSION == 10
    SHOW("interpreter.threads", PyInterpreterState, tstate_head);
    SHOW("thread.frame", PyThreadState, frame);
    SHOW("cframe.previous", CFrame, previous);
    SHOW("frame.previous", PyFrameObject, f_back);
    SHOW("frame.code", PyFrameObject, f_code);
    SHOW("frame.globals", PyFrameObject, f_globals);
    SHOW("frame.generator", PyFrameObject, f_gen);
    SHOW("frame.instruction", PyFrameObject, f_lasti);
    SHOW("code.name", PyCodeObject, co_name);
#else
    SHOW("interpreter.threads", PyInterpreterState, threads.head);
    SHOW("thread.exceptions", PyThreadState, exc_info);
    SHOW("frame.owner", _PyInterpreterFrame, owner);
    SHOW("cframe.frame", _PyCFrame, current_frame);
    SHOW("cframe.previous", _PyCFrame, previous);
    SHOW("frame.previous", _PyInterpreterFrame, previous);
    SHOW("frame.code", _PyInterpreterFrame, f_code);
    SHOW("frame.instruction", _PyInterpreterFrame, prev_instr);
    SHOW("code.name", PyCodeObject, co_qualname);
    SHOW("code.instructions", PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 11
    SHOW("frame.isEntry", _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION == 12
    SHOW("interpreter.gil", PyInterpreterState, ceval.gil);
    SHOW("interpreter.modules", PyInterpreterState, imports.modules);
#else
    SHOW("runtime.gil", _PyRuntimeState, ceval.gil);
    SHOW("interpreter.modules", PyInterpreterState, modules);
#endif
    puts("");
}
