/* While it shuts down, Python before 3.13 ends a thread that asks for the GIL, by unwinding it.
 * That would abort in the C++ frames above, so this stops the thread first. It is C, since only
 * there does a cleanup handler run without the C++ runtime's help. */
#include <Python.h>
#include <pthread.h>
#include <unistd.h>

static void sleep_for_ever(void* unused) {
  (void)unused;
  for (;;) {
    pause();
  }
}

void symtrace_retake_gil(PyThreadState* state) {
  pthread_cleanup_push(sleep_for_ever, NULL);
  PyEval_RestoreThread(state);
  pthread_cleanup_pop(0);
}

/* These two are for a hook. Python code gives up the GIL and asks for it again at any time. */
PyGILState_STATE symtrace_ensure_gil(void) {
  volatile PyGILState_STATE state = PyGILState_UNLOCKED;
  pthread_cleanup_push(sleep_for_ever, NULL);
  state = PyGILState_Ensure();
  pthread_cleanup_pop(0);
  return state;
}

PyObject* symtrace_call(PyObject* function, PyObject* arguments) {
  PyObject* volatile result = NULL;
  pthread_cleanup_push(sleep_for_ever, NULL);
  result = PyObject_CallObject(function, arguments);
  pthread_cleanup_pop(0);
  return result;
}
