/* Statuses, buffers, strings and tensors: the part of the interface that needs no Python. */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

#include "internal.h"

enum { ALIGNMENT = 64, MAX_RANK = 254 };

const char* TF_Version(void) { return HEADRACE_TF_VERSION; }

typedef struct Payload {
  char *key, *value;
  struct Payload* next;
} Payload;

struct TSL_Status {
  TF_Code code;
  char* message;
  Payload* payloads;
};

TF_Status* TF_NewStatus(void) { return calloc(1, sizeof(TF_Status)); }
TF_Code TF_GetCode(const TF_Status* s) { return s ? s->code : TF_INVALID_ARGUMENT; }
const char* TF_Message(const TF_Status* s) { return s && s->message ? s->message : ""; }

void TF_SetStatus(TF_Status* s, TF_Code code, const char* message) {
  if (!s) return;
  TF_Status old = *s; /* `message` may be its own. */
  *s = (TF_Status){code, code != TF_OK && message ? strdup(message) : NULL, NULL};
  free(old.message);
  for (Payload *each = old.payloads, *next; each; each = next) {
    next = each->next;
    free(each->key), free(each->value), free(each);
  }
}

void TF_DeleteStatus(TF_Status* s) {
  TF_SetStatus(s, TF_OK, NULL);
  free(s);
}

void TF_SetPayload(TF_Status* s, const char* key, const char* value) {
  if (!s || s->code == TF_OK || !key || !value) return;
  Payload** place = &s->payloads;
  while (*place && strcmp((*place)->key, key)) place = &(*place)->next;
  if (!*place) (*place = calloc(1, sizeof(Payload)))->key = strdup(key);
  char* old = (*place)->value;
  (*place)->value = strdup(value);
  free(old);
}

void TF_ForEachPayload(const TF_Status* s, TF_PayloadVisitor visitor, void* capture) {
  for (Payload* each = s && visitor ? s->payloads : NULL; each; each = each->next) {
    visitor(each->key, each->value, capture);
  }
}

static TF_Code code_of_errno(int number) {
  switch (number) {
    case 0: return TF_OK;
    case EINVAL: case ENAMETOOLONG: case E2BIG: case EDOM: case EFAULT: case EILSEQ: case ESPIPE: case ENOTTY:
      return TF_INVALID_ARGUMENT;
    case ETIMEDOUT: return TF_DEADLINE_EXCEEDED;
    case ENOENT: case ENODEV: case ENXIO: case ESRCH: return TF_NOT_FOUND;
    case EEXIST: case EALREADY: return TF_ALREADY_EXISTS;
    case EPERM: case EACCES: case EROFS: return TF_PERMISSION_DENIED;
    case ENOTEMPTY: case EISDIR: case ENOTDIR: case EBADF: case EBUSY: case ECHILD: case EPIPE: case ETXTBSY:
      return TF_FAILED_PRECONDITION;
    case ENOSPC: case EDQUOT: case EMFILE: case EMLINK: case ENFILE: case ENOBUFS: case ENOMEM:
      return TF_RESOURCE_EXHAUSTED;
    case EFBIG: case EOVERFLOW: case ERANGE: return TF_OUT_OF_RANGE;
    case ENOSYS: case ENOTSUP: case EXDEV: return TF_UNIMPLEMENTED;
    case EAGAIN: case EINTR: case ECONNREFUSED: case ECONNRESET: case ECONNABORTED: case ENOLCK:
      return TF_UNAVAILABLE;
    case EDEADLK: case ESTALE: return TF_ABORTED;
    case ECANCELED: return TF_CANCELLED;
    default: return TF_UNKNOWN;
  }
}

void TF_SetStatusFromIOError(TF_Status* s, int number, const char* context) {
  char message[4352];
  snprintf(message, sizeof message, "%s; %s", context ? context : "", strerror(number));
  TF_SetStatus(s, code_of_errno(number), message);
}

static void free_bytes(void* data, size_t length) { free(data); }

TF_Buffer* TF_NewBuffer(void) { return calloc(1, sizeof(TF_Buffer)); }
TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return buffer ? *buffer : (TF_Buffer){0}; }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length) {
  TF_Buffer* buffer = TF_NewBuffer();
  void* copy = bytes ? malloc(length ? length : 1) : NULL;
  if (copy) *buffer = (TF_Buffer){memcpy(copy, bytes, length), length, free_bytes};
  return buffer;
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) buffer->data_deallocator((void*)buffer->data, buffer->length);
  free(buffer);
}

void TF_StringInit(TF_TString* s) { TF_TString_Init(s); }
void TF_StringCopy(TF_TString* s, const char* bytes, size_t size) { TF_TString_Copy(s, bytes, size); }
void TF_StringAssignView(TF_TString* s, const char* bytes, size_t size) { TF_TString_AssignView(s, bytes, size); }
const char* TF_StringGetDataPointer(const TF_TString* s) { return TF_TString_GetDataPointer(s); }
TF_TString_Type TF_StringGetType(const TF_TString* s) { return TF_TString_GetType(s); }
size_t TF_StringGetSize(const TF_TString* s) { return TF_TString_GetSize(s); }
size_t TF_StringGetCapacity(const TF_TString* s) { return TF_TString_GetCapacity(s); }
void TF_StringDealloc(TF_TString* s) { TF_TString_Dealloc(s); }

size_t TF_DataTypeSize(TF_DataType type) {
  switch (type) {
    case TF_STRING: case TF_RESOURCE: case TF_VARIANT: return 0;
    case TF_INT16: case TF_UINT16: case TF_QINT16: case TF_QUINT16: case TF_HALF: case TF_BFLOAT16: return 2;
    case TF_FLOAT: case TF_INT32: case TF_UINT32: case TF_QINT32: return 4;
    case TF_DOUBLE: case TF_INT64: case TF_UINT64: case TF_COMPLEX64: return 8;
    case TF_COMPLEX128: return 16;
    default: return type >= TF_FLOAT && type <= TF_FLOAT4_E2M1FN;
  }
}

typedef void (*Deallocator)(void* data, size_t length, void* argument);

typedef struct {
  atomic_int users;
  void* data;
  size_t length;
  Deallocator deallocator;
  void* argument;
} Storage;

struct TF_Tensor {
  TF_DataType type;
  int rank;
  int64_t* dims;
  Storage* storage;
};

/* The bytes that a shape needs, or -1 if it is not a shape. */
static int64_t bytes_needed(TF_DataType type, const int64_t* dims, int rank) {
  int64_t total = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
  if (type < TF_FLOAT || type > TF_FLOAT4_E2M1FN || rank < 0 || rank > MAX_RANK || (rank && !dims)) return -1;
  for (int i = 0; i < rank; i++) {
    if (dims[i] < 0 || __builtin_mul_overflow(total, dims[i], &total)) return -1;
  }
  return total;
}

static void free_data(void* data, size_t length, void* argument) { free(data); }

static void free_strings(void* data, size_t length, void* argument) {
  for (size_t i = 0; i < length / sizeof(TF_TString); i++) TF_TString_Dealloc((TF_TString*)data + i);
  free(data);
}

static void* aligned(size_t length) {
  void* data;
  return posix_memalign(&data, ALIGNMENT, length ? length : 1) ? NULL : data;
}

static void release(Storage* storage) {
  if (atomic_fetch_sub(&storage->users, 1) > 1) return;
  if (storage->deallocator) storage->deallocator(storage->data, storage->length, storage->argument);
  free(storage);
}

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int rank) {
  if (!tensor || bytes_needed(tensor->type, dims, rank) < 0) return;
  int64_t* own = calloc(rank + 1, sizeof *own);
  for (int i = 0; i < rank; i++) own[i] = dims[i];
  free(tensor->dims);
  tensor->dims = own, tensor->rank = rank;
}

static TF_Tensor* view(Storage* storage, TF_DataType type, const int64_t* dims, int rank) {
  TF_Tensor* tensor = malloc(sizeof *tensor);
  *tensor = (TF_Tensor){type, 0, NULL, storage};
  atomic_fetch_add(&storage->users, 1);
  TF_SetShape(tensor, dims, rank);
  return tensor;
}

TF_Tensor* TF_NewTensor(
    TF_DataType type, const int64_t* dims, int rank, void* data, size_t length, Deallocator deallocator,
    void* argument) {
  int64_t needed = bytes_needed(type, dims, rank);
  bool refused = needed < 0 || length < (size_t)needed || (needed && !data);
  if (refused || (data && (uintptr_t)data % ALIGNMENT && TF_DataTypeSize(type))) {
    void* copy = refused ? NULL : aligned(length);
    if (copy) memcpy(copy, data, length);
    if (deallocator) deallocator(data, length, argument);
    if (!copy) return NULL;
    data = copy, deallocator = free_data;
  }
  Storage* storage = malloc(sizeof *storage);
  *storage = (Storage){0, data, length, deallocator, argument};
  return view(storage, type, dims, rank);
}

/* The strings in it stay the caller's to free, since callers copy their own TF_TStrings in bytewise. */
TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int rank, size_t length) {
  void* data = aligned(length);
  if (data && type == TF_STRING) memset(data, 0, length);
  return data ? TF_NewTensor(type, dims, rank, data, length, free_data, NULL) : NULL;
}

void TF_DeleteTensor(TF_Tensor* tensor) {
  if (!tensor) return;
  release(tensor->storage);
  free(tensor->dims), free(tensor);
}

size_t TF_TensorDefaultAlignment(void) { return ALIGNMENT; }
TF_DataType TF_TensorType(const TF_Tensor* t) { return t ? t->type : 0; }
int TF_NumDims(const TF_Tensor* t) { return t ? t->rank : -1; }
int64_t TF_Dim(const TF_Tensor* t, int index) { return t && index >= 0 && index < t->rank ? t->dims[index] : -1; }
size_t TF_TensorByteSize(const TF_Tensor* t) { return t ? t->storage->length : 0; }
void* TF_TensorData(const TF_Tensor* t) { return t ? t->storage->data : NULL; }
bool TF_TensorIsAligned(const TF_Tensor* t) { return (uintptr_t)TF_TensorData(t) % ALIGNMENT == 0; }

int64_t TF_TensorElementCount(const TF_Tensor* t) { return t ? bytes_needed(TF_INT8, t->dims, t->rank) : 0; }

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* t) {
  bool own = t && (t->storage->deallocator == free_data || t->storage->deallocator == free_strings);
  return own && t->storage->users == 1 ? t : NULL;
}

/* Makes `to` what `from` is, and deletes `from`. */
TF_CAPI_EXPORT void headrace_replace_tensor(TF_Tensor* to, TF_Tensor* from) {
  TF_Tensor old = *to;
  *to = *from, *from = old;
  TF_DeleteTensor(from);
}

void TF_TensorBitcastFrom(
    const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* dims, int rank, TF_Status* status) {
  if (!from || !to || !TF_DataTypeSize(from->type) || !TF_DataTypeSize(type)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "A bitcast needs two tensors, and types whose size is fixed.");
  } else if (bytes_needed(type, dims, rank) != bytes_needed(from->type, from->dims, from->rank)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "A bitcast needs shapes and types that come to the same size.");
  } else {
    headrace_replace_tensor(to, view(from->storage, type, dims, rank));
    TF_SetStatus(status, TF_OK, NULL);
  }
}

/* A tensor of just the size that its shape needs, which frees its strings with itself. */
TF_CAPI_EXPORT TF_Tensor* headrace_new_tensor(TF_DataType type, const int64_t* dims, int rank) {
  int64_t needed = bytes_needed(type, dims, rank);
  TF_Tensor* tensor = needed < 0 ? NULL : TF_AllocateTensor(type, dims, rank, needed);
  if (tensor && type == TF_STRING) tensor->storage->deallocator = free_strings;
  return tensor;
}

TF_CAPI_EXPORT TF_Tensor* headrace_share_tensor(const TF_Tensor* t) {
  return view(t->storage, t->type, t->dims, t->rank);
}
