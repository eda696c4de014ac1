"""Run with `pytest`, in this folder."""

import verihub


def reward_for(env, *rooms):
    for room in rooms:
        call = {"function": {"name": "switch_off", "arguments": {"room": room}}}
        env.step({"role": "assistant", "tool_calls": [call]})
    return env.step("Done.")[1]


def test_the_right_light_is_paid_and_no_light_is_not():
    with verihub.make("my/lights-v0") as env:
        for seed in range(5):
            env.reset(seed=seed)
            assert reward_for(env, env.task.answer) == 1
            env.reset(seed=seed)
            assert reward_for(env) == 0


def test_a_second_light_loses_the_reward():
    with verihub.make("my/lights-v1") as env:
        env.reset(seed=0)
        assert reward_for(env, env.task.answer) == 1
        env.reset(seed=0)
        assert reward_for(env, env.task.answer, "hall", "porch") == 0
