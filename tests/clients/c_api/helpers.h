/* What the C programs here share: checks, and short ways to build and run things. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api.h"

static _Atomic int checks, failures;
static _Thread_local TF_Status* s;

static void check(int passed, int line, const char* what) {
  checks++;
  failures += !passed;
  if (!passed) printf("line %d: %s (status %d: %s)\n", line, what, TF_GetCode(s), TF_Message(s));
  fflush(stdout);
}
#define CHECK(condition) check(!!(condition), __LINE__, #condition)
#define GIVES(code, call) (TF_SetStatus(s, TF_OK, ""), (call), check(TF_GetCode(s) == code, __LINE__, #call " gives " #code))
#define OK(call) GIVES(TF_OK, call)
#define BAD(call) GIVES(TF_INVALID_ARGUMENT, call)
#define SAME(a, b) (!strcmp(a, b))
#define OUT(op) ((TF_Output){op, 0})
#define OUTS(...) ((TF_Output[]){__VA_ARGS__})
#define FLOATS(tensor) ((float*)TF_TensorData(tensor))

static TF_Tensor* tensor_of(TF_DataType type, const void* data, int rank, const int64_t* dims) {
  size_t size = TF_DataTypeSize(type);
  for (int i = 0; i < rank; i++) size *= dims[i];
  TF_Tensor* t = TF_AllocateTensor(type, dims, rank, size);
  memcpy(TF_TensorData(t), data, size);
  return t;
}
static TF_Tensor* scalar(float x) { return tensor_of(TF_FLOAT, &x, 0, NULL); }
static TF_Tensor* integer(int x) { return tensor_of(TF_INT32, &x, 0, NULL); }
static TF_Tensor* square(void) { return tensor_of(TF_FLOAT, (float[]){1, 2, 3, 4}, 2, (int64_t[]){2, 2}); }

static TF_Output finish(TF_OperationDescription* d) {
  TF_Operation* op;
  OK(op = TF_FinishOperation(d, s));
  return OUT(op);
}

static TF_OperationDescription* describe(TF_Graph* g, const char* type, const char* name, int n, TF_Output* inputs) {
  TF_OperationDescription* d = TF_NewOperation(g, type, name);
  for (int i = 0; i < n; i++) TF_AddInput(d, inputs[i]);
  return d;
}
#define DESCRIBE(g, type, name, ...) describe(g, type, name, sizeof OUTS(__VA_ARGS__) / sizeof(TF_Output), OUTS(__VA_ARGS__))
#define ADD(...) finish(DESCRIBE(__VA_ARGS__))

static TF_Output placeholder(TF_Graph* g, const char* name, TF_DataType type) {
  TF_OperationDescription* d = TF_NewOperation(g, "Placeholder", name);
  TF_SetAttrType(d, "dtype", type);
  return finish(d);
}

static TF_Output constant(TF_Graph* g, const char* name, TF_Tensor* value) {
  TF_OperationDescription* d = TF_NewOperation(g, "Const", name);
  TF_SetAttrTensor(d, "value", value, s);
  TF_SetAttrType(d, "dtype", TF_TensorType(value));
  TF_DeleteTensor(value);
  return finish(d);
}

static TF_Session* session_of(TF_Graph* g) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session;
  OK(session = TF_NewSession(g, options, s));
  TF_DeleteSessionOptions(options);
  return session;
}

/* The first element of `y`, with `value` fed for `x` if that has an operation. NaN if the run fails. */
static float run(TF_Session* session, TF_Output x, float value, TF_Output y) {
  TF_Tensor *fed = scalar(value), *got = NULL;
  TF_SessionRun(session, NULL, &x, &fed, x.oper != NULL, &y, &got, 1, NULL, 0, NULL, s);
  float result = got ? *FLOATS(got) : NAN;
  TF_DeleteTensor(fed), TF_DeleteTensor(got);
  return result;
}
static const TF_Output NONE;

static float run_once(TF_Graph* g, TF_Output x, float value, TF_Output y) {
  TF_Session* session = session_of(g);
  float result;
  OK(result = run(session, x, value, y));
  TF_DeleteSession(session, s);
  return result;
}

/* cube(x) = x * x * x. */
static TF_Function* cube(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "In-put", TF_FLOAT), y = ADD(g, "Mul", "y", x, ADD(g, "Square", "square", x));
  TF_Function* f;
  BAD(TF_GraphToFunction(g, "cube", 0, -1, NULL, 2, OUTS(x, x), 1, &y, NULL, NULL, NULL, s));
  BAD(TF_GraphToFunction(g, "cube", 0, 1, (const TF_Operation*[]){y.oper}, 1, &x, 1, &y, NULL, NULL, NULL, s));
  GIVES(TF_OUT_OF_RANGE, TF_GraphToFunction(g, "cube", 0, -1, NULL, 1, &x, 1, OUTS({y.oper, 1}), NULL, NULL, NULL, s));
  OK(f = TF_GraphToFunction(g, "cube", 0, -1, NULL, 1, &x, 1, &y, NULL, NULL, "Cubes.", s));
  TF_DeleteGraph(g);
  return f;
}

static TFE_Context* context;

static TFE_TensorHandle* handle_of(TF_Tensor* t) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(t, s);
  TF_DeleteTensor(t);
  return handle;
}

static TFE_Op* eager_op(const char* name, TFE_TensorHandle* a, TFE_TensorHandle* b) {
  TFE_Op* op = TFE_NewOp(context, name, s);
  if (a) TFE_OpAddInput(op, a, s);
  if (b) TFE_OpAddInput(op, b, s);
  return op;
}

static TFE_TensorHandle* execute(TFE_Op* op) {
  TFE_TensorHandle* results[4] = {NULL};
  int count = 4;
  TFE_Execute(op, results, &count, s);
  TFE_DeleteOp(op);
  return *results;
}

/* Deletes the handle. */
static float element(TFE_TensorHandle* handle, int place) {
  if (!handle) return NAN;
  TF_Tensor* t = TFE_TensorHandleResolve(handle, s);
  float value = FLOATS(t)[place];
  TF_DeleteTensor(t), TFE_DeleteTensorHandle(handle);
  return value;
}
