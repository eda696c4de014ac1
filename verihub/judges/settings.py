"""The settings that say which model judges, and where it runs."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from verihub.engines.server.client import ClientSettings

OPERATIONAL = frozenset({"base_url", "api_key_env", "concurrency", "retries", "timeout", "device", "cache", "budget"})
"""These keys do not change a verdict, so a run may be resumed with other values for them."""

TRAINED_TOKENS = 16_384
"""The length in tokens of the longest conversations that Skywork's reward models were trained on."""


class HostSettings(ClientSettings):
    """The model that a verifier consults, and where it runs: on this machine, or on a server at `base_url`."""

    model: str = Field(min_length=1)
    """The model's Hugging Face id, or its folder. If you give a `base_url`, this is the server's name for the model."""
    revision: str | None = None
    """The branch, tag or commit to download from Hugging Face. For a served model, this is your own label for the
    weights behind the server, and giving one turns the cache on. Change the label whenever those weights change."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """Where a local model runs: `cpu`, `cuda` or `cuda:N`. `auto` takes the first GPU if there is one, which the
    trainer uses too."""
    timeout: PositiveFloat = 120
    """The seconds to wait for each request to a server."""
    cache: bool = True
    """Whether to keep the model's answers, and reuse them for the same weights, address and settings. Up to two
    million are kept in `judges.sqlite`, under `$VERIHUB_CACHE` or `~/.cache/verihub`. A server's answers are kept
    only if you give a `revision`."""
    budget: PositiveInt | None = None
    """The most tokens to spend, input and output together, in one command or in a run and its resumptions. Once they
    are spent, further verdicts are errors. Requests that are in flight may overshoot the budget."""


class JudgeSettings(HostSettings):
    """A judge: a language model that is asked for a verdict on a reply.

    A model's name alone is short for `{model: NAME}`.
    """

    read: Literal["structured", "probabilities"] | None = None
    """How the verdict is read. `structured`, the default for a server, asks for a JSON object with a reason and a
    verdict. `probabilities` reads those of the answer's first token, and a local model is always read in that way."""
    max_tokens: PositiveInt = 2048
    """The most tokens that the model may write in one answer, including its thinking."""
    temperature: NonNegativeFloat = 0.0
    """The sampling temperature of a served model."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Fields to add to each request to a server, such as `{reasoning_effort: low}`. A field that you set to `null`
    is left out of the request."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.base_url and (self.read == "structured" or self.temperature or self.extra):
            raise ValueError("`read: structured`, `temperature` and `extra` are for a server. Give its base_url.")
        return self


class ClassifierSettings(HostSettings):
    """A sequence classifier that scores replies, and how its input is made."""

    tokenizer: str | None = None
    """The Hugging Face id or the folder that has the model's tokenizer and configuration. Give it if `model` is only
    a server's name for the model."""
    label: str | None = None
    """The name of the output that means a good reply, for a model that has several outputs. The score is that
    output's log-odds."""
    too_long: Literal["floor", "cut"] = "floor"
    """What happens to a reply that does not fit in the model. With `floor` it gets the lowest reward. With `cut` its
    start is scored and the part `cut` is 1, but a policy can then hide anything at the end of a reply."""
    max_input_tokens: PositiveInt = TRAINED_TOKENS
    """The most tokens that a conversation may have, unless the model's context is shorter. The default is the most
    that Skywork's models were trained on, and scores past a model's training length mean little."""
    system: Literal["merge", "keep"] = "merge"
    """What happens to a system message. `merge` puts its text at the start of the first user turn, since models such
    as Skywork's were trained without system messages. `keep` gives it a turn of its own."""
