model: HuggingFaceTB/SmolLM2-135M-Instruct
algorithm: dr_grpo
steps: 4

envs:
  my/lights-v1:
    # This small model has never seen a tool call, so it is shown two, and its episodes end after one turn.
    # A model that knows tools needs neither setting.
    interaction: {max_turns: 1}
    examples:
      - prompt: Switch off the light in the shed.
        reply: "<tool_call>\n{\"name\": \"switch_off\", \"arguments\": {\"room\": \"shed\"}}\n</tool_call>"
      - prompt: The barn is empty. Switch off its light.
        reply: "<tool_call>\n{\"name\": \"switch_off\", \"arguments\": {\"room\": \"barn\"}}\n</tool_call>"

rollout: {groups: 3, group_size: 8, max_tokens: 40}
optimizer: {lr: 2.0e-5}
eval: {tasks: 16}
