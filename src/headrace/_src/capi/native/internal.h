/* What the library's own files share. */
#include "tensorflow/c/c_api.h"

/* Runs the function that `declaration` declares, in Python. `arguments` is a struct of its parameters. */
void headrace_call(const char* declaration, void* arguments, void* result, TF_Status* status);
