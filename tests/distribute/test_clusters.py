"""Cluster descriptions, and what a single process can tell of multi-worker and TPU strategies."""

import json
import subprocess
import sys

import pytest

import headrace as tf

resolvers = tf.distribute.cluster_resolver
JOBS = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2", "127.0.0.1:3"]}


def test_cluster_spec():
    spec = tf.train.ClusterSpec({"worker": ["a:1"], "ps": {1: "b:2"}})
    assert spec == tf.train.ClusterSpec(spec.as_cluster_def()) == tf.train.ClusterSpec(spec.as_dict())
    assert repr(spec) == "ClusterSpec({'ps': {1: 'b:2'}, 'worker': ['a:1']})" and spec.job_tasks("ps") == [None, "b:2"]
    with pytest.raises(ValueError, match="No task"):
        spec.task_address("ps", 0)
    with pytest.raises(TypeError):
        tf.train.ClusterSpec({"worker": "a:1"})


def test_resolvers(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": JOBS, "task": {"type": "worker", "index": 1}}))
    found = resolvers.TFConfigClusterResolver(rpc_layer="grpc")
    assert (found.task_type, found.task_id, found.master()) == ("worker", 1, "grpc://127.0.0.1:3")
    simple = resolvers.SimpleClusterResolver(found.cluster_spec(), "m:1")
    assert simple.cluster_spec().as_dict() == JOBS and (simple.master(), simple.master("chief", 0)) == (
        "m:1",
        *JOBS["chief"],
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{'cluster'", "not JSON"),
        ("[]", "JSON object"),
        ({"cluster": JOBS}, "not one of those"),
        ({"cluster": JOBS, "task": {"type": "worker", "index": 2}}, "not one of those"),
        ({"cluster": {**JOBS, "ps": ["127.0.0.1:4"]}}, "not ps"),
        ({"cluster": {"worker": ["127.0.0.1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}, "host:port"),
    ],
)
def test_a_bad_tf_config(monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config if isinstance(config, str) else json.dumps(config))
    with pytest.raises(ValueError, match=message):
        tf.distribute.MultiWorkerMirroredStrategy()


def test_a_lone_worker_needs_no_cluster(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    assert strategy.reduce("SUM", strategy.run(lambda: tf.constant(2)), None) == 2
    assert tf.raw_ops.CollectiveGatherV2(input=[1], group_size=1, group_key=0, instance_key=0, ordering_token=[]) == [1]
    with pytest.raises(tf.errors.FailedPreconditionError, match="2 members"):
        tf.raw_ops.CollectiveBcastSendV2(input=1, group_size=2, group_key=0, instance_key=0)


def test_tpus_are_said_to_be_missing():
    for name, message in ((None, r"headrace\[tpu\]"), ("my-tpu", "cannot look up")):
        with pytest.raises(ValueError, match=message):
            resolvers.TPUClusterResolver(name)
    local = resolvers.TPUClusterResolver("local")
    tf.config.experimental_connect_to_cluster(local)
    for start in (tf.tpu.experimental.initialize_tpu_system, tf.distribute.TPUStrategy):
        with pytest.raises(tf.errors.NotFoundError, match="No TPU"):
            start(local)
    with pytest.raises(NotImplementedError, match="another process"):
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(JOBS))


def test_the_base_install_mirrors_and_names_the_extra():
    program = f"""if True:
        import sys
        sys.modules["jax"] = None
        import headrace as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy()
        print(int(strategy.reduce("SUM", strategy.run(lambda: tf.constant(3)), None)))
        spec = tf.train.ClusterSpec({JOBS})
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(spec, "", "chief", 0)
        tf.distribute.MultiWorkerMirroredStrategy(resolver)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.stdout == "6\n" and "pip install 'headrace[xla]'" in done.stderr
