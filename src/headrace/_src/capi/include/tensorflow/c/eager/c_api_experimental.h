/* Additions to the eager interface. */
#ifndef HEADRACE_TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H
#define HEADRACE_TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TFE_Executor TFE_Executor;
typedef struct TFE_OpAttrs TFE_OpAttrs;

/* Every op has finished when its call returns, so an executor never has anything to wait for. */
TF_CAPI_EXPORT TFE_Executor* TFE_NewExecutor(bool is_async, bool enable_streaming_enqueue, int in_flight_nodes_limit);
TF_CAPI_EXPORT void TFE_DeleteExecutor(TFE_Executor* executor);
TF_CAPI_EXPORT bool TFE_ExecutorIsAsync(TFE_Executor* executor);
TF_CAPI_EXPORT void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* executor, TF_Status* status);
TF_CAPI_EXPORT void TFE_ExecutorClearError(TFE_Executor* executor);
TF_CAPI_EXPORT void TFE_ContextSetExecutorForThread(TFE_Context* context, TFE_Executor* executor);
TF_CAPI_EXPORT TFE_Executor* TFE_ContextGetExecutorForThread(TFE_Context* context);
TF_CAPI_EXPORT void TFE_ContextAsyncWait(TFE_Context* ctx, TF_Status* status);

TF_CAPI_EXPORT void TFE_OpReset(
    TFE_Op* op_to_reset, const char* op_or_function_name, const char* raw_device_name, TF_Status* status);
TF_CAPI_EXPORT uint64_t TFE_GetContextId(TFE_Context* ctx);
TF_CAPI_EXPORT void* TFE_TensorHandleDevicePointer(TFE_TensorHandle* handle, TF_Status* status);
TF_CAPI_EXPORT size_t TFE_TensorHandleDeviceMemorySize(TFE_TensorHandle* handle, TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandleFromDeviceMemory(
    TFE_Context* ctx, const char* device_name, TF_DataType dtype, const int64_t* dims, int num_dims, void* data,
    size_t len, void (*deallocator)(void* data, size_t len, void* arg), void* deallocator_arg, TF_Status* status);
TF_CAPI_EXPORT void TFE_HostAddressSpace(TFE_Context* ctx, TF_Buffer* buf);
TF_CAPI_EXPORT const TFE_OpAttrs* TFE_OpGetAttrs(const TFE_Op* op);
TF_CAPI_EXPORT void TFE_OpAddAttrs(TFE_Op* op, const TFE_OpAttrs* attrs);
TF_CAPI_EXPORT void TFE_OpAttrsSerialize(const TFE_OpAttrs* attrs, TF_Buffer* buf, TF_Status* status);
TF_CAPI_EXPORT void TFE_OpSetAttrValueProto(
    const TFE_Op* op, const char* attr_name, const void* proto, size_t proto_len, TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextGetFunctionDef(
    TFE_Context* ctx, const char* function_name, TF_Buffer* buf, TF_Status* status);
TF_CAPI_EXPORT TF_Function* TFE_ContextGetFunction(TFE_Context* ctx, const char* name, TF_Status* status);
TF_CAPI_EXPORT TF_Tensor* TFE_AllocateHostTensor(
    TFE_Context* ctx, TF_DataType dtype, const int64_t* dims, int num_dims, TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandleFromTensor(TFE_Context* ctx, TF_Tensor* t, TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextSetSoftDevicePlacement(TFE_Context* ctx, unsigned char enable, TF_Status* status);
TF_CAPI_EXPORT const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* h, TF_Status* status);
TF_CAPI_EXPORT int TFE_TensorHandleDeviceID(TFE_TensorHandle* h, TF_Status* status);
TF_CAPI_EXPORT void TFE_TensorHandleGetStatus(TFE_TensorHandle* h, TF_Status* status);

/* Not built: these set TF_UNIMPLEMENTED. */
TF_CAPI_EXPORT void TFE_ContextUpdateServerDef(
    TFE_Context* ctx, int keep_alive_secs, const void* proto, size_t proto_len, TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextUpdateServerDefWithTimeout(
    TFE_Context* ctx, int keep_alive_secs, const void* proto, size_t proto_len, int64_t init_timeout_in_ms,
    TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextSetServerDefWithTimeout(
    TFE_Context* ctx, int keep_alive_secs, const void* proto, size_t proto_len, int64_t init_timeout_in_ms,
    TF_Status* status, bool clear_existing_contexts);
TF_CAPI_EXPORT void TFE_ContextSetServerDefWithTimeoutAndRetries(
    TFE_Context* ctx, int keep_alive_secs, const void* proto, size_t proto_len, int64_t init_timeout_in_ms, int retries,
    TF_Status* status, bool clear_existing_contexts);
TF_CAPI_EXPORT bool TFE_ContextCheckAlive(TFE_Context* ctx, const char* worker_name, TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_CreatePackedTensorHandle(
    TFE_Context* ctx, TFE_TensorHandle** handles, int* num_handles, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
