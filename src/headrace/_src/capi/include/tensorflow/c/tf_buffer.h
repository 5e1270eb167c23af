/* Blocks of bytes, which mostly hold serialized protocol buffers. */
#ifndef HEADRACE_TENSORFLOW_C_TF_BUFFER_H
#define HEADRACE_TENSORFLOW_C_TF_BUFFER_H

#include "tensorflow/c/c_api_macros.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  void (*data_deallocator)(void* data, size_t length); /* If set, TF_DeleteBuffer calls it. */
} TF_Buffer;

/* A buffer made from a string has its own copy of the bytes. */
TF_CAPI_EXPORT TF_Buffer* TF_NewBufferFromString(const void* proto, size_t proto_len);
TF_CAPI_EXPORT TF_Buffer* TF_NewBuffer(void);
TF_CAPI_EXPORT void TF_DeleteBuffer(TF_Buffer* buffer);
TF_CAPI_EXPORT TF_Buffer TF_GetBuffer(TF_Buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif
