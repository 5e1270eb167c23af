"""These tests run on XLA: on two logical CPUs, unless HEADRACE_CONFIG names an accelerator."""

import os

os.environ.setdefault("HEADRACE_CONFIG", "xla")

import headrace as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.experimental.enable_tensor_float_32_execution(False)
