from datasets import load_dataset
from rewards import names_unit, right_number
from trl import GRPOConfig, GRPOTrainer

dataset = load_dataset("json", data_files="problems.jsonl", split="train")

config = GRPOConfig(
    output_dir="runs/trl",
    max_steps=4,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_generations=4,
    max_completion_length=48,
    learning_rate=1e-5,
    reward_weights=[1.0, 0.25],
    bf16=False,
)
trainer = GRPOTrainer(
    model="HuggingFaceTB/SmolLM2-135M-Instruct",
    reward_funcs=[right_number, names_unit],
    train_dataset=dataset,
    args=config,
)
trainer.train()
