model: HuggingFaceTB/SmolLM2-135M-Instruct
algorithm: dr_grpo
steps: 3

envs:
  my/lights-v1:
    # This model has never seen a tool call, so it is shown one. A model that knows tools needs no example.
    examples:
      - prompt: Switch off the light in the shed.
        reply: "<tool_call>\n{\"name\": \"switch_off\", \"arguments\": {\"room\": \"shed\"}}\n</tool_call>"
      - prompt: "<tool_response>\nIt is off.\n</tool_response>"
        reply: Done.

rollout: {groups: 2, group_size: 8, max_tokens: 48}
optimizer: {lr: 3.0e-5}
eval: {tasks: 8, samples: 2}
