"""What only a real GPU can show."""

from tests.xla.test_default_device import run


def test_the_card_describes_itself():
    run("""
        assert tf.test.is_gpu_available(cuda_only=True) and tf.test.is_built_with_cuda()
        assert tf.config.experimental.get_device_details(gpu)["compute_capability"] >= (5, 0)
    """)


def test_memory_is_counted_and_given_back():
    run("""
        tf.config.experimental.set_memory_growth(gpu, True)
        info = lambda: (tf.test.experimental.sync_devices(), tf.config.experimental.get_memory_info("GPU:0"))[1]
        x = tf.random.normal([1 << 26])
        assert 1 << 28 <= info()["current"] < 1 << 29
        del x
        assert info()["current"] < 1 << 20 and info()["peak"] >= 1 << 28
        tf.config.experimental.reset_memory_stats("GPU:0")
        assert info()["peak"] < 1 << 20
    """)


def test_logical_gpus_share_a_limit_and_train_together():
    run("""
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(512)] * 2)
        with tf.device("GPU:1"):
            assert tf.random.normal([1 << 20]).device.endswith("GPU:1")
        with pytest.raises(tf.errors.ResourceExhaustedError):
            tf.random.normal([1 << 29]).numpy()
        strategy = tf.distribute.MirroredStrategy()
        with strategy.scope():
            v = tf.Variable(tf.zeros([100]), aggregation=tf.VariableAggregation.SUM)
        tf.function(lambda: strategy.run(lambda: v.assign_add(tf.ones([100]))))()
        assert strategy.num_replicas_in_sync == 2 and v.numpy()[0] == 2
    """)


def test_tensor_float_32_can_be_switched_off_at_any_time():
    run("""
        x = tf.fill([1024, 1024], 1.0001)
        f = tf.function(lambda x: (x @ tf.ones_like(x * x) @ x)[0, :2])
        coarse = f(x)[0]
        tf.config.experimental.enable_tensor_float_32_execution(False)
        assert abs(f(x)[0] / 2**20 - 1.0002) < 5e-5 < abs(coarse / 2**20 - 1.0002)
    """)


def test_determinism_fixes_the_order_of_sums():
    run("""
        tf.config.experimental.enable_op_determinism()
        x, ids = tf.random.normal([1 << 20]), tf.range(1 << 20) % 3
        assert len({tf.math.unsorted_segment_sum(x, ids, 3).numpy().tobytes() for _ in range(10)}) == 1
    """)
