/* SoftShrink moves each element towards zero by `threshold`, and no further. SoftShrinkGrad is its gradient.

   Build it with `headrace build op soft_shrink.c`, then run check.py. */
#include <math.h>
#include <stdlib.h>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void shape_of_first_input(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  if (TF_GetCode(status) == TF_OK) TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

/* A kernel's state is made once from the attrs, and given to each run. */
static void* create(TF_OpKernelConstruction* context) {
  TF_Status* status = TF_NewStatus();
  float* threshold = (float*)calloc(1, sizeof(float));
  TF_OpKernelConstruction_GetAttrFloat(context, "threshold", threshold, status);
  if (*threshold < 0) TF_SetStatus(status, TF_INVALID_ARGUMENT, "threshold must not be negative");
  if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(context, status);
  TF_DeleteStatus(status);
  return threshold;
}

static double get(const TF_Tensor* tensor, int64_t i) {
  void* data = TF_TensorData(tensor);
  return TF_TensorType(tensor) == TF_FLOAT ? ((float*)data)[i] : ((double*)data)[i];
}

static void set(TF_Tensor* tensor, int64_t i, double value) {
  if (TF_TensorType(tensor) == TF_FLOAT) ((float*)TF_TensorData(tensor))[i] = (float)value;
  else ((double*)TF_TensorData(tensor))[i] = value;
}

/* Serves both ops: the gradient has a second input. */
static void compute(void* state, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor *x = NULL, *dy = NULL, *result = NULL;
  TF_GetInput(context, 0, &x, status);
  if (x && TF_NumInputs(context) == 2) TF_GetInput(context, 1, &dy, status);
  if (dy && TF_TensorElementCount(dy) != TF_TensorElementCount(x)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "x and dy must have the same size");
  }
  if (TF_GetCode(status) == TF_OK) {
    int64_t dims[256];
    for (int axis = 0; axis < TF_NumDims(x); axis++) dims[axis] = TF_Dim(x, axis);
    result = TF_AllocateOutput(context, 0, TF_TensorType(x), dims, TF_NumDims(x), TF_TensorByteSize(x), status);
  }
  for (int64_t i = 0, count = result ? TF_TensorElementCount(x) : 0; i < count; i++) {
    double value = get(x, i), excess = fabs(value) - *(float*)state;
    set(result, i, excess <= 0 ? 0 : dy ? get(dy, i) : copysign(excess, value));
  }
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
  TF_DeleteTensor(x);
  TF_DeleteTensor(dy);
  TF_DeleteTensor(result);
  TF_DeleteStatus(status);
}

static void define(const char* name, const char* second_input) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  TF_OpDefinitionBuilderAddInput(op, "x: T");
  if (second_input) TF_OpDefinitionBuilderAddInput(op, second_input);
  TF_OpDefinitionBuilderAddOutput(op, "result: T");
  TF_OpDefinitionBuilderAddAttr(op, "T: {float, double}");
  TF_OpDefinitionBuilderAddAttr(op, "threshold: float = 0.5");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, shape_of_first_input);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, compute, free), status);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void define_ops(void) {
  define("SoftShrink", NULL);
  define("SoftShrinkGrad", "dy: T");
}
