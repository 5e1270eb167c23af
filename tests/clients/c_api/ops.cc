// Custom ops that use most of ops.h and kernels.h. This builds on TensorFlow's own headers and on ours.
#include "tensorflow/c/ops.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tensorflow/c/kernels.h"

namespace {

using Specs = std::initializer_list<const char*>;
using Tensor = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;

struct Status {
  TF_Status* pointer = TF_NewStatus();
  ~Status() { TF_DeleteStatus(pointer); }
  operator TF_Status*() const { return pointer; }
};

Tensor input(TF_OpKernelContext* context, int index) {
  TF_Tensor* tensor = nullptr;
  TF_GetInput(context, index, &tensor, Status());
  return {tensor, TF_DeleteTensor};
}

Tensor output(TF_OpKernelContext* context, int index, std::vector<int64_t> dims) {
  TF_DataType type = TF_ExpectedOutputDataType(context, index);
  size_t size = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
  for (int64_t dim : dims) size *= dim;
  return {TF_AllocateOutput(context, index, type, dims.data(), dims.size(), size, Status()), TF_DeleteTensor};
}

template <typename T>
T* data(const Tensor& tensor) { return static_cast<T*>(TF_TensorData(tensor.get())); }

void unknown(TF_ShapeInferenceContext* context, TF_Status* status) { TF_ShapeInferenceContextSetUnknownShape(context, status); }

void define(const char* name, Specs inputs, Specs outputs, Specs attrs, decltype(unknown) shape = unknown, bool stateful = false) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (auto spec : inputs) TF_OpDefinitionBuilderAddInput(op, spec);
  for (auto spec : outputs) TF_OpDefinitionBuilderAddOutput(op, spec);
  for (auto spec : attrs) TF_OpDefinitionBuilderAddAttr(op, spec);
  TF_OpDefinitionBuilderSetIsStateful(op, stateful);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, shape);
  TF_RegisterOpDefinition(op, Status());
}

void add_kernel(TF_KernelBuilder* builder, TF_DataType type = TF_DataType(0)) {
  if (type) TF_KernelBuilder_TypeConstraint(builder, "T", type, Status());
  TF_RegisterKernelBuilder("kernel", builder, Status());
}

// RowSums2D takes a matrix, and gives the sums of its rows and how many there are.
void row_sums_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle *given = TF_NewShapeHandle(), *rows = TF_NewShapeHandle(), *scalar = TF_ShapeInferenceContextScalar(context);
  TF_ShapeInferenceContextGetInput(context, 0, given, status);
  TF_ShapeInferenceContextWithRank(context, given, 2, rows, status);
  if (TF_GetCode(status) == TF_OK) {
    TF_ShapeInferenceContextSubshape(context, rows, 0, -1, given, status);
    TF_ShapeInferenceContextSetOutput(context, 0, given, status);
    TF_ShapeInferenceContextSetOutput(context, 1, scalar, status);
  }
  for (auto handle : {given, rows, scalar}) TF_DeleteShapeHandle(handle);
}

template <typename T>
void row_sums(void*, TF_OpKernelContext* context) {
  Tensor x = input(context, 0);
  if (TF_NumDims(x.get()) != 2) {
    Status status;
    TF_SetStatus(status, TF_OUT_OF_RANGE, "x must be a matrix");
    return TF_OpKernelContext_Failure(context, status);
  }
  int64_t rows = TF_Dim(x.get(), 0), columns = TF_Dim(x.get(), 1);
  Tensor sums = output(context, 0, {rows});
  std::fill_n(data<T>(sums), rows, T(0));
  for (int64_t i = 0; i < rows * columns; i++) data<T>(sums)[i / columns] += data<T>(x)[i];
  *data<int64_t>(output(context, 1, {})) = rows;
}

// Describe gives a string that spells out its attrs, then one more for each string that it takes.
void* describe_attrs(TF_OpKernelConstruction* context) {
  Status status;
  int32_t count, size, numbers[8];
  TF_Bool flags[2];
  TF_Tensor* table;
  TF_OpKernelConstruction_GetAttrSize(context, "mode", &count, &size, status);
  auto text = new std::string(size, ' ');
  TF_OpKernelConstruction_GetAttrString(context, "mode", &(*text)[0], size, status);
  TF_OpKernelConstruction_GetAttrSize(context, "sizes", &count, &size, status);
  TF_OpKernelConstruction_GetAttrInt32List(context, "sizes", numbers, 8, status);
  for (int i = 0; i < std::min(count, 8); i++) *text += " " + std::to_string(numbers[i]);
  TF_OpKernelConstruction_GetAttrBoolList(context, "flags", flags, 2, status);
  *text += flags[1] ? " on" : " off";
  TF_OpKernelConstruction_GetAttrTensor(context, "table", &table, status);
  *text += " " + std::to_string(TF_TensorElementCount(table));
  TF_DeleteTensor(table);
  *text += TF_OpKernelConstruction_HasAttr(context, "none", status) ? "?" : ".";
  return text;
}

void describe(void* state, TF_OpKernelContext* context) {
  const std::string& text = *static_cast<std::string*>(state);
  Tensor words = input(context, 0);
  int64_t count = TF_TensorElementCount(words.get());
  Tensor result = output(context, 0, {count + 1});
  TF_StringCopy(data<TF_TString>(result), text.data(), text.size());
  for (int64_t i = 0; i < count; i++) {
    TF_TString_Assign(data<TF_TString>(result) + i + 1, data<TF_TString>(words) + i);
    TF_TString_AppendN(data<TF_TString>(result) + i + 1, "!", 1);
  }
}

// Reverse gives its second list backwards and its first as it is, from another thread.
void reverse(void*, TF_OpKernelContext* context, TF_AsyncOpKernelDoneCallback* done) {
  std::thread([=] {
    {
      Status status;
      TF_InputRange_Args range = {TF_InputRange_Args_STRUCT_SIZE, nullptr, 0, 0, status};
      TF_InputRange(context, "same", &range);
      int count = range.stop - range.start;
      for (int i = 0; i < count; i++) TF_SetOutput(context, i, input(context, range.stop - 1 - i).get(), status);
      for (int i = 0; i < range.start; i++) TF_SetOutput(context, count + i, input(context, i).get(), status);
    }
    TF_RunAsyncOpKernelDoneCallback(done);
  }).detach();
}

// Tally counts its runs, and says how many of its kernels exist.
int live_kernels;

void* new_tally(TF_OpKernelConstruction* context) {
  live_kernels++;
  auto count = new int32_t;
  TF_OpKernelConstruction_GetAttrInt32(context, "start", count, Status());
  return count;
}

void tally(void* count, TF_OpKernelContext* context) {
  Tensor result = output(context, 0, {2});
  data<int32_t>(result)[0] = (*static_cast<int32_t*>(count))++;
  data<int32_t>(result)[1] = live_kernels;
}

const bool defined = [] {
  define("RowSums2D", {"x: T"}, {"sums: T", "rows: int64"}, {"T: {float, int32, double}"}, row_sums_shape);
  add_kernel(TF_NewKernelBuilder("RowSums2D", "CPU", nullptr, row_sums<float>, nullptr), TF_FLOAT);
  add_kernel(TF_NewKernelBuilder("RowSums2D", "CPU", nullptr, row_sums<int32_t>, nullptr), TF_INT32);
  define("Tests>Describe", {"words: string"}, {"text: string"},
         {"mode: {'fast', 'slow'} = 'fast'", "sizes: list(int) >= 1", "flags: list(bool) = [true, false]",
          "table: tensor = { dtype: DT_INT32 tensor_shape { dim { size: 3 } } int_val: 5 }"});
  add_kernel(TF_NewKernelBuilder("Tests>Describe", "CPU", describe_attrs, describe, [](void* text) { delete static_cast<std::string*>(text); }));
  define("ReverseList", {"mixed: Types", "same: N * T"}, {"reversed: N * T", "kept: Types"}, {"N: int >= 2", "T: type", "Types: list(type)"});
  add_kernel(TF_NewAsyncKernelBuilder("ReverseList", "CPU", nullptr, reverse, nullptr));
  define("Tally", {}, {"counts: int32"}, {"start: int >= 0 = 0"}, unknown, true);
  add_kernel(TF_NewKernelBuilder("Tally", "CPU", new_tally, tally, [](void* count) { live_kernels--, delete static_cast<int32_t*>(count); }));
  define("Forgetful", {}, {"y: float"}, {});
  add_kernel(TF_NewKernelBuilder("Forgetful", "CPU", nullptr, [](void*, TF_OpKernelContext*) {}, nullptr));
  return true;
}();

}  // namespace
