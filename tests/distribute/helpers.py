import numpy as np

import headrace as tf


def mirrored(count):
    return tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(count)])


def context():
    return tf.distribute.get_replica_context()


def replica(dtype=tf.float32):
    return tf.cast(context().replica_id_in_sync_group, dtype)


def parts(value):
    return [np.asarray(part).tolist() for part in value.values]
