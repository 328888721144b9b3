"""The Hugging Face Trainer, on a tiny GPT-2 with dropout. Usage: DIR"""

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

import course


class Progress(TrainerCallback):
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: object, **_: object) -> None:
        course.started(state.global_step)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: object, **_: object) -> None:
        course.stepped(state.global_step)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: object, **_: object) -> None:
        course.saved(state.global_step)


set_seed(0)
config = GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(8, (256, 4))]
arguments = TrainingArguments(
    output_dir=course.DIRECTORY,
    max_steps=course.STEPS,
    save_steps=course.SAVE_EVERY,
    save_total_limit=2,
    learning_rate=0.01,
    use_cpu=True,
    ddp_backend="gloo",
    disable_tqdm=True,
)
trainer = Trainer(model=model, args=arguments, train_dataset=texts, callbacks=[Progress()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(course.DIRECTORY))
course.finished(model.parameters())
