/* Explains why an op written for TensorFlow's C++ interface does not compile. */
#ifndef HEADRACE_TENSORFLOW_CORE_FRAMEWORK_OP_H
#define HEADRACE_TENSORFLOW_CORE_FRAMEWORK_OP_H

#error "headrace does not have TensorFlow's C++ interface (REGISTER_OP, OpKernel). Use tensorflow/c/ops.h and kernels.h."

#endif
