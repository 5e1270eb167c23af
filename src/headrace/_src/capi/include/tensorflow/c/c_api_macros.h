/* Macros that the other headers share. */
#ifndef HEADRACE_TENSORFLOW_C_C_API_MACROS_H
#define HEADRACE_TENSORFLOW_C_C_API_MACROS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TF_CAPI_EXPORT __attribute__((visibility("default")))
#define TF_Bool unsigned char
#define TF_OFFSET_OF_END(type, member) (offsetof(type, member) + sizeof(((type*)0)->member))

#endif
