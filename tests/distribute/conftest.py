import pytest

import headrace as tf
from headrace._src.core import placement


@pytest.fixture(autouse=True, scope="package")
def four_cpus():
    (cpu,) = tf.config.list_physical_devices("CPU")
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((placement, "routed"), (placement.Layout, "splits"), (placement.Layout, "in_use")):
            patch.setattr(owner, name, getattr(owner, name))
        placement.Layout.in_use = False
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
        yield
    placement.reconfigure()


@pytest.fixture
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(params=["eager", "traced"])
def maybe_traced(request):
    return tf.function if request.param == "traced" else lambda function: function
