"""`-select tensor_value` on checkpoints that TensorFlow has just written."""

import numpy as np
import pytest
from conftest import ask, run

VALUES = {
    "single": np.arange(6, dtype=np.float32).reshape(2, 3) / 4,
    "double": np.float64(-1.25),
    "half": np.array([0.5, -2], np.float16),
    "small": np.array([-3, 7], np.int8),
    "count": np.array([[-(2**40)]], np.int64),
    "flags": np.array([True, False]),
    "words": np.array([b"a", b"", "é".encode()], object),
    **{f"many_with_a_shared_prefix_{index}": np.int32(index) for index in range(40)},
}
SPLIT = np.arange(600 * 4, dtype=np.float32).reshape(600, 4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    import tensorflow.compat.v1 as tf

    folder = tmp_path_factory.mktemp("checkpoint")
    with tf.Graph().as_default() as graph, tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
        for index, (name, value) in enumerate(VALUES.items()):
            with tf.device(f"/cpu:{index % 2}"):
                tf.Variable(value, name=name)
        for axis in (0, 1):
            parts = tf.fixed_size_partitioner(3, axis)
            start = tf.constant_initializer(0)
            split = tf.get_variable(f"split{axis}", SPLIT.shape, initializer=start, partitioner=parts)
            session.run([part.assign(value) for part, value in zip(split, np.array_split(SPLIT, 3, axis))])
        session.run([variable.initializer for variable in tf.global_variables() if "split" not in variable.name])
        tf.train.Saver(sharded=True).save(session, str(folder / "model"), global_step=7)
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder


def view(folder, checkpoint=""):
    return [
        "scope",
        "--graph_path",
        folder / "graph.pb",
        "--checkpoint_path",
        folder / checkpoint,
        "-select",
        "tensor_value",
    ]


@pytest.mark.parametrize("checkpoint", ["", "model-7", "model-7.index"])
def test_every_type_shard_and_partition_reads_back(saved, checkpoint):
    rows = {row["name"]: row.get("tensor_value") for row in ask(*view(saved, checkpoint))["children"]}
    assert len(list(saved.glob("*.data-*"))) > 1
    for name, value in {**VALUES, "split0": SPLIT, "split1": SPLIT}.items():
        expected = [it.decode() if isinstance(it, bytes) else it for it in np.ravel(value).tolist()]
        assert rows[name]["value_double"] + rows[name]["value_int64"] + rows[name]["value_str"] == expected, name


def test_long_values_are_cut_in_the_text(saved):
    text = run(*view(saved), "-show_name_regexes", "split0,double").stdout.decode()
    assert "double ()\n[-1.25 ],\n" in text and "omitted from display" in text and len(text) < 11_000


def test_damage_is_named(saved, tmp_path):
    for file in saved.iterdir():
        data = file.read_bytes()
        (tmp_path / file.name).write_bytes(bytes(len(data)) if ".data-00000" in file.name else data)
    assert any("checksum is wrong" in caveat for caveat in ask(*view(tmp_path))["caveats"])
    (tmp_path / "model-7.index").write_bytes((saved / "model-7.index").read_bytes()[:-9])
    assert b"model-7.index is damaged" in run(*view(tmp_path), code=1).stderr
