/* Explains why a kernel written for TensorFlow's C++ interface does not compile. */
#ifndef HEADRACE_TENSORFLOW_CORE_FRAMEWORK_OP_KERNEL_H
#define HEADRACE_TENSORFLOW_CORE_FRAMEWORK_OP_KERNEL_H

#include "tensorflow/core/framework/op.h"

#endif
