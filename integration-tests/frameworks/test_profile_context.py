"""A real TensorFlow script under ProfileContext."""

import pytest
from conftest import ask, named, run
from test_tf1_hook import Puppet, steps_of


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    puppet = Puppet(tmp_path_factory.mktemp("context"))
    puppet.do("Builder, hooked = tf.profiler.ProfileOptionBuilder, tf.Session.run")
    yield puppet
    puppet.close()


def block(puppet, arguments, *lines):
    body = "".join(f"\n    {line}" for line in lines)
    puppet.do(f"exec({f'with fleetprof.ProfileContext({arguments}) as context:{body}'!r}, globals())")
    puppet.do("assert tf.Session.run is hooked")


def steps_in(profile):
    return ask("hosts", profile)["hosts"][0]["workers"][0]["steps"]


def test_our_shell_and_real_tfprof_open_its_dumps(puppet, oracle, tmp_path):
    block(puppet, f"'{tmp_path}', trace_steps=[1, 2, 5], dump_steps=[2, 6]", "for _ in range(8): step()")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["profile_2", "profile_6"]
    assert [steps_in(tmp_path / name) for name in ("profile_2", "profile_6")] == [[1, 2], [1, 2, 5]]
    for view in ("scope", "graph", "op", "code"):
        with oracle.loaded_from(tmp_path / "profile_6"):
            theirs = oracle.ask(view, [])
        shown = run("shell", "--profile_path", tmp_path / "profile_6", input=f"{view} -format proto\n".encode())
        ours = oracle.decode_answer(view, shown.stdout)
        assert ours.total_exec_micros == theirs.total_exec_micros > 0
        assert ours.total_float_ops == theirs.total_float_ops > 0


def test_by_default_it_samples_and_dumps_at_100_and_at_the_end(puppet, tmp_path):
    block(puppet, f"'{tmp_path}'", "for _ in range(300): step()")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["profile_100", "profile_299"]
    sampled = steps_in(tmp_path / "profile_299")
    assert sampled[0] == 11 and 5 < len(sampled) < 40


def test_next_step_calls_and_views_take_the_builders_options(puppet, tmp_path):
    block(
        puppet,
        f"'{tmp_path}', trace_steps=[], dump_steps=[]",
        "quiet = Builder(Builder.time_and_memory(0, 0)).with_empty_output().build()",
        "context.add_auto_profiling('op', quiet, [3])",
        "step(); context.trace_next_step(); step(); context.dump_next_step(); step(); step()",
        "ops = context.profiler.profile_operations(quiet)",
        "params = Builder(Builder.trainable_variables_parameter()).with_empty_output().build()",
        "assert context.profiler.profile_name_scope(params).total_parameters == 32",
        f"context.profiler.profile_graph(Builder().with_step(1).with_timeline_output('{tmp_path}/t').build())",
        f"context.profiler.profile_python(Builder().with_pprof_output('{tmp_path}/p').build())",
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p", "profile_2", "t_1"]
    assert steps_in(tmp_path / "profile_2") == [1]
    puppet.do("assert context.get_profiles('op') == {3: ops} and ops.total_exec_micros > 0")
    puppet.do("assert context.profiler.profile_operations(quiet) == ops")
    puppet.do("import pytest; pytest.raises(ValueError, context.profiler.profile_graph, {'order_by': 'size'})")


def test_an_agent_captures_the_same_steps(puppet, tmp_path):
    puppet.begin()
    block(puppet, f"'{tmp_path}', trace_steps=[1], dump_steps=[2]", "for _ in range(3): step()")
    assert len(steps_of(puppet.end())) == 3
    assert steps_in(tmp_path / "profile_2") == [1]
    assert named(ask("scope", tmp_path / "profile_2"), "product")["run_count"] == 1


def test_without_the_program_training_goes_on_and_the_traces_are_kept(puppet, tmp_path):
    puppet.do("import os; program = os.environ['FLEETPROF_BINARY']; os.environ['FLEETPROF_BINARY'] = '/absent'")
    block(puppet, f"'{tmp_path}', trace_steps=[1], dump_steps=[1]", "for _ in range(3): step()")
    puppet.do("os.environ['FLEETPROF_BINARY'] = program")
    run("merge", *tmp_path.glob(".fleetprof-*/traces"), "--out", tmp_path / "saved")
    assert steps_in(tmp_path / "saved") == [1]
