"""Play one episode by hand."""

import verihub

with verihub.make("my/lights-v0") as env:
    prompt, info = env.reset(seed=0)
    print(env.task.prompt)
    print("tools:", [tool["function"]["name"] for tool in info["tools"]])

    for room in ["moon", env.task.answer]:
        call = {"function": {"name": "switch_off", "arguments": {"room": room}}}
        result, reward, done, _, _ = env.step({"role": "assistant", "tool_calls": [call]})
        print(f"switch_off({room}): {result}")

    _, reward, done, _, _ = env.step("The light is off.")
    print(f"reward: {reward}, done: {done}")
