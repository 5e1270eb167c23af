// Typed functions for ops, written by `headrace build wrappers`. It needs C++11, and the library and headers
// that `headrace build c-api` makes. Each function runs its op at once, and throws headrace::Error if it fails.

#ifndef HEADRACE_WRAPPERS_H
#define HEADRACE_WRAPPERS_H

#include <complex>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

namespace headrace {

class Error : public std::runtime_error {
 public:
  Error(TF_Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  TF_Code code() const { return code_; }

 private:
  TF_Code code_;
};

// A shape attr. A size of -1 is unknown, and `Shape{}` is a scalar's.
struct Shape {
  Shape() {}
  Shape(std::initializer_list<int64_t> sizes) : sizes(sizes) {}
  Shape(std::vector<int64_t> sizes) : sizes(std::move(sizes)) {}
  static Shape Unknown() {
    Shape shape;
    shape.has_rank = false;
    return shape;
  }
  int rank() const { return has_rank ? static_cast<int>(sizes.size()) : -1; }

  std::vector<int64_t> sizes;
  bool has_rank = true;
};

// A function attr: the name of one that was given to TFE_ContextAddFunction.
struct Function {
  std::string name;
};

namespace detail {

class Status {
 public:
  Status() : status_(TF_NewStatus(), TF_DeleteStatus) {}
  operator TF_Status*() const { return status_.get(); }
  void Check() const {
    if (TF_GetCode(*this) != TF_OK) throw Error(TF_GetCode(*this), TF_Message(*this));
  }

 private:
  std::unique_ptr<TF_Status, void (*)(TF_Status*)> status_;
};

using HostTensor = std::unique_ptr<TF_Tensor, void (*)(TF_Tensor*)>;

template <typename T> struct Element;
template <typename T, TF_DataType kind> struct Plain {
  static TF_DataType dtype() { return kind; }
  static TF_Tensor* Allocate(const std::vector<int64_t>& shape, size_t count) {
    return TF_AllocateTensor(kind, shape.data(), static_cast<int>(shape.size()), count * sizeof(T));
  }
  static void Put(void* data, size_t at, T value) { static_cast<T*>(data)[at] = value; }
  static T Get(const void* data, size_t at) { return static_cast<const T*>(data)[at]; }
};
template <> struct Element<bool> : Plain<bool, TF_BOOL> {};
template <> struct Element<float> : Plain<float, TF_FLOAT> {};
template <> struct Element<double> : Plain<double, TF_DOUBLE> {};
template <> struct Element<int8_t> : Plain<int8_t, TF_INT8> {};
template <> struct Element<int16_t> : Plain<int16_t, TF_INT16> {};
template <> struct Element<int32_t> : Plain<int32_t, TF_INT32> {};
template <> struct Element<int64_t> : Plain<int64_t, TF_INT64> {};
template <> struct Element<uint8_t> : Plain<uint8_t, TF_UINT8> {};
template <> struct Element<uint16_t> : Plain<uint16_t, TF_UINT16> {};
template <> struct Element<uint32_t> : Plain<uint32_t, TF_UINT32> {};
template <> struct Element<uint64_t> : Plain<uint64_t, TF_UINT64> {};
template <> struct Element<std::complex<float>> : Plain<std::complex<float>, TF_COMPLEX64> {};
template <> struct Element<std::complex<double>> : Plain<std::complex<double>, TF_COMPLEX128> {};
template <> struct Element<std::string> {
  static TF_DataType dtype() { return TF_STRING; }
  static TF_Tensor* Allocate(const std::vector<int64_t>& shape, size_t count) {
    TF_TString* items = new TF_TString[count];
    for (size_t at = 0; at < count; ++at) TF_StringInit(items + at);
    return TF_NewTensor(TF_STRING, shape.data(), static_cast<int>(shape.size()), items, count * sizeof(TF_TString),
                        Release, nullptr);
  }
  static void Release(void* data, size_t bytes, void*) {
    TF_TString* items = static_cast<TF_TString*>(data);
    for (size_t at = 0; at < bytes / sizeof(TF_TString); ++at) TF_StringDealloc(items + at);
    delete[] items;
  }
  static void Put(void* data, size_t at, const std::string& value) {
    TF_StringCopy(static_cast<TF_TString*>(data) + at, value.data(), value.size());
  }
  static std::string Get(const void* data, size_t at) {
    const TF_TString* item = static_cast<const TF_TString*>(data) + at;
    return std::string(TF_StringGetDataPointer(item), TF_StringGetSize(item));
  }
};

}  // namespace detail

// Where ops run. Copies share one context, which lasts as long as any of them or of its tensors.
class Context {
 public:
  Context() {
    std::unique_ptr<TFE_ContextOptions, void (*)(TFE_ContextOptions*)> options(TFE_NewContextOptions(),
                                                                               TFE_DeleteContextOptions);
    detail::Status status;
    TFE_Context* made = TFE_NewContext(options.get(), status);
    status.Check();
    context_.reset(made, TFE_DeleteContext);
  }
  TFE_Context* get() const { return context_.get(); }

 private:
  std::shared_ptr<TFE_Context> context_;
};

// Loads a library of custom ops, for as long as the program runs.
inline void LoadOps(const std::string& path) {
  detail::Status status;
  TF_Library* library = TF_LoadLibrary(path.c_str(), status);
  status.Check();
  TF_DeleteLibraryHandle(library);
}

// An immutable tensor. Copies share it, and the last one frees it.
class Tensor {
 public:
  Tensor() {}

  // Takes over a handle that the C API made.
  explicit Tensor(TFE_TensorHandle* handle) : handle_(handle, TFE_DeleteTensorHandle) {}
  Tensor(TFE_TensorHandle* handle, Context context)
      : handle_(handle, [context](TFE_TensorHandle* dying) { TFE_DeleteTensorHandle(dying); }) {}

  // A copy of `values`, which are in row-major order.
  template <typename T>
  static Tensor From(const std::vector<T>& values, const std::vector<int64_t>& shape) {
    double count = 1;
    for (int64_t size : shape) count *= size < 0 ? std::numeric_limits<double>::quiet_NaN() : size;
    if (count != values.size()) throw Error(TF_INVALID_ARGUMENT, "The number of values does not fit the shape.");
    detail::HostTensor host(detail::Element<T>::Allocate(shape, values.size()), TF_DeleteTensor);
    if (!host) throw Error(TF_RESOURCE_EXHAUSTED, "Cannot make a tensor of that shape.");
    void* data = TF_TensorData(host.get());
    for (size_t at = 0; at < values.size(); ++at) detail::Element<T>::Put(data, at, values[at]);
    detail::Status status;
    TFE_TensorHandle* handle = TFE_NewTensorHandle(host.get(), status);
    status.Check();
    return Tensor(handle);
  }
  template <typename T>
  static Tensor From(const std::vector<T>& values) {
    return From<T>(values, {static_cast<int64_t>(values.size())});
  }
  template <typename T>
  static Tensor Scalar(const T& value) {
    return From<T>(std::vector<T>(1, value), {});
  }

  explicit operator bool() const { return static_cast<bool>(handle_); }
  TFE_TensorHandle* get() const {
    if (!handle_) throw Error(TF_INVALID_ARGUMENT, "The Tensor has no value.");
    return handle_.get();
  }
  TF_DataType dtype() const { return TFE_TensorHandleDataType(get()); }
  std::vector<int64_t> shape() const {
    detail::Status status;
    std::vector<int64_t> sizes;
    int rank = TFE_TensorHandleNumDims(get(), status);
    for (int axis = 0; axis < rank; ++axis) sizes.push_back(TFE_TensorHandleDim(get(), axis, status));
    status.Check();
    return sizes;
  }

  // A copy of the elements, whose type must be T.
  template <typename T>
  std::vector<T> values() const {
    if (dtype() != detail::Element<T>::dtype()) throw Error(TF_INVALID_ARGUMENT, "The Tensor has another dtype.");
    detail::HostTensor host = Resolve();
    const void* data = TF_TensorData(host.get());
    std::vector<T> found(static_cast<size_t>(TF_TensorElementCount(host.get())));
    for (size_t at = 0; at < found.size(); ++at) found[at] = detail::Element<T>::Get(data, at);
    return found;
  }
  detail::HostTensor Resolve() const {
    detail::Status status;
    detail::HostTensor host(TFE_TensorHandleResolve(get(), status), TF_DeleteTensor);
    status.Check();
    return host;
  }

 private:
  std::shared_ptr<TFE_TensorHandle> handle_;
};

namespace detail {

// One run of one op.
class Call {
 public:
  Call(const Context& context, const char* type) : context_(context), op_(NewOp(type)) {}

  void Input(const Tensor& x) {
    TFE_OpAddInput(op(), x.get(), status_);
    status_.Check();
  }
  void Input(const std::vector<Tensor>& xs) {
    std::vector<TFE_TensorHandle*> handles;
    for (const Tensor& x : xs) handles.push_back(x.get());
    TFE_OpAddInputList(op(), handles.data(), Count(xs), status_);
    status_.Check();
  }

  void Attr(const char* name, bool value) { TFE_OpSetAttrBool(op(), name, value); }
  void Attr(const char* name, int64_t value) { TFE_OpSetAttrInt(op(), name, value); }
  void Attr(const char* name, float value) { TFE_OpSetAttrFloat(op(), name, value); }
  void Attr(const char* name, TF_DataType value) { TFE_OpSetAttrType(op(), name, value); }
  void Attr(const char* name, const std::string& value) { TFE_OpSetAttrString(op(), name, value.data(), value.size()); }
  void Attr(const char* name, const Function& value) {
    TFE_OpSetAttrFunctionName(op(), name, value.name.data(), value.name.size());
  }
  void Attr(const char* name, const Shape& value) {
    TFE_OpSetAttrShape(op(), name, value.sizes.data(), value.rank(), status_);
    status_.Check();
  }
  void Attr(const char* name, const Tensor& value) {
    if (value) TFE_OpSetAttrTensor(op(), name, value.Resolve().get(), status_);
    status_.Check();
  }
  void Attr(const char* name, const std::vector<bool>& values) {
    std::vector<unsigned char> bytes(values.begin(), values.end());
    TFE_OpSetAttrBoolList(op(), name, bytes.data(), Count(values));
  }
  void Attr(const char* name, const std::vector<int64_t>& values) {
    TFE_OpSetAttrIntList(op(), name, values.data(), Count(values));
  }
  void Attr(const char* name, const std::vector<float>& values) {
    TFE_OpSetAttrFloatList(op(), name, values.data(), Count(values));
  }
  void Attr(const char* name, const std::vector<TF_DataType>& values) {
    TFE_OpSetAttrTypeList(op(), name, values.data(), Count(values));
  }
  void Attr(const char* name, const std::vector<std::string>& values) {
    std::vector<const void*> starts;
    std::vector<size_t> lengths;
    for (const std::string& value : values) {
      starts.push_back(value.data());
      lengths.push_back(value.size());
    }
    TFE_OpSetAttrStringList(op(), name, starts.data(), lengths.data(), Count(values));
  }
  void Attr(const char* name, const std::vector<Shape>& values) {
    std::vector<const int64_t*> sizes;
    std::vector<int> ranks;
    for (const Shape& value : values) {
      sizes.push_back(value.sizes.data());
      ranks.push_back(value.rank());
    }
    TFE_OpSetAttrShapeList(op(), name, sizes.data(), ranks.data(), Count(values), status_);
    status_.Check();
  }
  void Attr(const char* name, const std::vector<Function>& values) {
    std::vector<Op> owned;
    std::vector<const TFE_Op*> functions;
    for (const Function& value : values) {
      owned.push_back(NewOp(value.name.c_str()));
      functions.push_back(owned.back().get());
    }
    TFE_OpSetAttrFunctionList(op(), name, functions.data(), Count(values));
  }

  void Run(int64_t outputs) {
    if (outputs < 0 || outputs > (1 << 24)) throw Error(TF_INVALID_ARGUMENT, "An op cannot have so many outputs.");
    std::vector<TFE_TensorHandle*> handles(static_cast<size_t>(outputs));
    int count = Count(handles);
    TFE_Execute(op(), handles.data(), &count, status_);
    status_.Check();
    for (int at = 0; at < count; ++at) results_.emplace_back(handles[at], context_);
  }
  Tensor Next() { return results_.at(taken_++); }
  std::vector<Tensor> Next(size_t count) {
    std::vector<Tensor> list;
    while (list.size() < count) list.push_back(Next());
    return list;
  }

 private:
  using Op = std::unique_ptr<TFE_Op, void (*)(TFE_Op*)>;

  template <typename T>
  static int Count(const std::vector<T>& values) {
    return static_cast<int>(values.size());
  }
  Op NewOp(const char* type) {
    Op made(TFE_NewOp(context_.get(), type, status_), TFE_DeleteOp);
    status_.Check();
    return made;
  }
  TFE_Op* op() const { return op_.get(); }

  Context context_;
  Status status_;
  Op op_;
  std::vector<Tensor> results_;
  size_t taken_ = 0;
};

}  // namespace detail
}  // namespace headrace

#endif  // HEADRACE_WRAPPERS_H
