/* Starts Python at the first call that needs it, or joins the one that is running, and passes calls to it.

   Python is found with dlopen, so the library needs no Python headers, and its extension modules find Python's
   symbols however the library itself was loaded. It is never shut down: a program may call in from its destructors. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>
#include <wchar.h>

#include "internal.h"

typedef void (*Entry)(const char* declaration, void* arguments, void* result, TF_Status* status);

static _Atomic(Entry) entry;
static char problem[4608] = "Python has shut down.";
static void* python = RTLD_DEFAULT;
static bool is_ours;
static pthread_key_t thread_key;
static void (*log_listener)(const char*);

#define PYTHON(result, name, ...) ((result(*)(__VA_ARGS__))dlsym(python, #name))

/* Python calls this with its function when it is ready, and with NULL as it exits. */
TF_CAPI_EXPORT void headrace_attach(Entry function) { entry = function; }

void TF_RegisterLogListener(void (*listener)(const char*)) { log_listener = listener; }

/* Reports the failure of a function that has no status to set. */
TF_CAPI_EXPORT void headrace_log(const char* message) {
  if (log_listener) log_listener(message);
  else fprintf(stderr, "headrace: %s\n", message);
}

static void leave_python(void* thread) {
  PYTHON(void, PyEval_RestoreThread, void*)(thread);
  PYTHON(void, PyThreadState_Clear, void*)(thread);
  PYTHON(void, PyThreadState_DeleteCurrent, void)();
}

/* Keeps one Python thread state for the life of this thread, in place of one for each call. */
static void join_python(void) {
  static _Thread_local bool joined;
  if (!joined && !PYTHON(void*, PyGILState_GetThisThreadState, void)()) {
    PYTHON(int, PyGILState_Ensure, void)();
    pthread_setspecific(thread_key, PYTHON(void*, PyEval_SaveThread, void)());
  }
  joined = true;
}

static bool start_interpreter(void) {
  if (access(HEADRACE_PYTHON, X_OK) || !(python = dlopen(HEADRACE_LIBPYTHON, RTLD_NOW | RTLD_GLOBAL))) {
    const char* reason = access(HEADRACE_PYTHON, X_OK) ? HEADRACE_PYTHON " is gone" : dlerror();
    snprintf(problem, sizeof problem, "Cannot start Python: %s. Run `headrace build c-api` again.", reason);
    return false;
  }
  /* Made before Python's own key, so that it is destroyed while Python still knows the thread. */
  is_ours = !pthread_key_create(&thread_key, leave_python);
  /* The program's PYTHONHOME and PYTHONPATH may be for another Python. */
  const char* flags[] = {"Py_IgnoreEnvironmentFlag", "Py_UTF8Mode"};
  for (int i = 0; i < 2; i++) {
    int* flag = dlsym(python, flags[i]);
    if (flag) *flag = 1;
  }
  /* The locale and Ctrl-C stay the program's. Python takes the second over when its signal module first loads. */
  char* locale = strdup(setlocale(LC_CTYPE, NULL));
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  PYTHON(void, Py_SetProgramName, const wchar_t*)(HEADRACE_WIDE_PYTHON); /* Python finds its environment from this. */
  PYTHON(void, Py_InitializeEx, int)(0);
  PYTHON(void*, PyImport_ImportModule, const char*)("_signal");
  PYTHON(void*, PyEval_SaveThread, void)();
  sigaction(SIGINT, &interrupt, NULL);
  setlocale(LC_CTYPE, locale);
  free(locale);
  return true;
}

static void start(void) {
  int (*is_running)(void) = PYTHON(int, Py_IsInitialized, void);
  if (!(is_running && is_running()) && !start_interpreter()) return;
  Dl_info self;
  dladdr(problem, &self);
  char* code = malloc(sizeof HEADRACE_STARTUP + 2 * strlen(self.dli_fname) + 64);
  char* end = code + sprintf(code, "exec(%s, {'embedded': %d, 'library': '", HEADRACE_STARTUP, is_ours);
  for (const unsigned char* c = (const unsigned char*)self.dli_fname; *c; c++) end += sprintf(end, "%02x", *c);
  strcpy(end, "'})");
  int lock = PYTHON(int, PyGILState_Ensure, void)();
  if (PYTHON(int, PyRun_SimpleString, const char*)(code)) {
    snprintf(problem, sizeof problem, "Cannot import headrace in %s; standard error says why.", HEADRACE_PYTHON);
  }
  PYTHON(void, PyGILState_Release, int)(lock);
  free(code);
}

void headrace_call(const char* declaration, void* arguments, void* result, TF_Status* status) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static atomic_bool was_attached;
  if (!entry && !was_attached) pthread_once(&once, start);
  Entry function = entry;
  TF_SetStatus(status, function ? TF_OK : TF_FAILED_PRECONDITION, problem);
  if (function) {
    was_attached = true;
    if (is_ours) join_python();
    function(declaration, arguments, result, status);
  } else if (!status && !was_attached) {
    headrace_log(problem);
  }
}
