"""An algorithm's settings, and the presets that name combinations of them. See docs/algorithms.md."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic_core import to_jsonable_python

from verihub.core.errors import unknown_name
from verihub.core.settings import Settings, refuse_conflicts, unsaved_if_none
from verihub.core.usercode import is_reference
from verihub.trainer.methods.derived import settings as derived_keys
from verihub.trainer.methods.given import settings as given_keys
from verihub.trainer.methods.guidance import settings as guidance_keys
from verihub.trainer.methods.sampler import settings as sampler_keys
from verihub.trainer.methods.selection import settings as selection_keys
from verihub.trainer.methods.self_rewards import settings as self_rewards_keys
from verihub.trainer.methods.settings import MethodSettings
from verihub.trainer.methods.step_credit import settings as step_credit_keys
from verihub.trainer.methods.terms import settings as term_keys

PRESETS: dict[str, dict[str, Any]] = {
    "grpo": {},
    "dr_grpo": {"advantage": "centred", "normaliser": "constant"},
    "dapo": {
        "normaliser": "token",
        "clip_high": 0.28,
        "dual_clip": 10.0,
        "signed_rewards": True,
        "dynamic_sampling": True,
        "oversample": 3,
        "overlong_buffer": 0.2,
        "mask_truncated": True,
    },
    "rloo": {"advantage": "leave_one_out", "normaliser": "constant"},
    "reinforce_pp": {"advantage": "whitened", "normaliser": "token"},
    "gspo": {"loss": "sequence_clipped", "clip_low": 3e-4, "clip_high": 4e-4},
    "cispo": {"loss": "cispo", "clip_high": 4.0, "normaliser": "token"},
    "lite_ppo": {"advantage": "batch_standardised", "normaliser": "token"},
    "w_reinforce": {"advantage": "outcome", "normaliser": "token"},
    "negative_only": {"advantage": "outcome", "positive_weight": 0.0, "normaliser": "token"},
    "ppo": {"advantage": "gae", "normaliser": "token", "dual_clip": 3.0},
    "brpo": {"advantage": "reward", "signed_rewards": True, "normaliser": "token", "max_skew": 0.6},
    **given_keys.PRESETS,
    **guidance_keys.PRESETS,
    **selection_keys.PRESETS,
    **derived_keys.PRESETS,
    **sampler_keys.PRESETS,
    **step_credit_keys.PRESETS,
    **self_rewards_keys.PRESETS,
    **term_keys.PRESETS,
}
SECTIONS: dict[str, type[MethodSettings]] = {
    "given": given_keys.Given,
    "guidance": guidance_keys.Guidance,
    "selection": selection_keys.Selection,
    "derived": derived_keys.Derived,
    "sampler": sampler_keys.SamplerControl,
    "step_credit": step_credit_keys.StepCredit,
    "self_reward": self_rewards_keys.SelfReward,
    "canon": term_keys.Canon,
    "length_bonus": term_keys.LengthBonus,
    "self_score": term_keys.SelfScore,
    "rare_tokens": term_keys.RareTokens,
    "entropy_anchor": term_keys.EntropyAnchor,
    "mastered_tokens": term_keys.MasteredTokens,
}
WITH_GROUP_BASELINE = (
    "standardised",
    "centred",
    "leave_one_out",
    "whitened",
    "batch_standardised",
    "canon",
    "balanced",
)
_CHOICES = {
    "advantage": (*WITH_GROUP_BASELINE, "reward", "outcome", "gae"),
    "loss": ("clipped", "sequence_clipped", "cispo", "pacs"),
}


def _preset(names: str) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name in map(str.strip, names.split("+")):
        if name not in PRESETS:
            joined = " Join several with +, as in dapo+ghpo." * ("," in name)
            raise ValueError(unknown_name("preset", name, PRESETS, len(PRESETS)) + joined)
        keys = merged(keys, PRESETS[name])
    return keys


def merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings, where `later` wins. Neither is changed, since a YAML anchor may share a part."""
    both = [key for key, value in later.items() if isinstance(value, Mapping) and isinstance(earlier.get(key), Mapping)]
    return {**earlier, **later, **{key: merged(earlier[key], later[key]) for key in both}}


def beside_its_preset(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the keys of a saved algorithm that its preset sets anyway.

    A saved algorithm has every key, so an override of the preset would otherwise change nothing.
    """

    def own(keys: Mapping[str, Any], model: type[Settings], preset: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {name: field.get_default(call_default_factory=True) for name, field in model.model_fields.items()}
        given = to_jsonable_python(defaults | dict(preset))
        return {key: value for key, value in keys.items() if key == "preset" or key not in given or given[key] != value}

    found = own(saved, Algorithm, preset := _preset(str(saved.get("preset", "grpo"))))
    for key, model in SECTIONS.items():
        if isinstance(found.get(key), Mapping) and key in preset:
            found[key] = own(found[key], model, preset[key])
    return {key: value for key, value in found.items() if value != {} or key not in preset}


def _with_nulls(saved: dict[str, Any], settings: Settings, preset: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in preset.items():
        own = getattr(settings, key)
        if own is None and value is not None and type(settings).model_fields[key].exclude_if:
            saved[key] = None
        elif isinstance(own, Settings) and isinstance(value, Mapping) and key in saved:
            _with_nulls(saved[key], own, value)
    return saved


class Algorithm(Settings):
    """How rewards become a gradient. A preset fills in the keys, and any key that you set beside it wins."""

    preset: str = "grpo"
    """The name of a preset, such as `dr_grpo`, or several joined by `+`, such as `dapo+ghpo`. Where two presets set the
    same key, the later one wins."""

    advantage: str = "standardised"
    """How a reward becomes an advantage: `standardised`, `centred`, `leave_one_out`, `whitened`, `batch_standardised`,
    `reward`, `outcome`, `gae`, `canon` or `balanced`. Name a function of your own as `module:function`."""
    positive_weight: NonNegativeFloat = 0.1
    """The advantage of a right reply under `advantage: outcome`, where a wrong reply has -1."""
    correction: Literal["backward", "forward"] | None = None
    """Corrects rewards of 0 and 1 for a noisy verifier, and replaces `advantage`. It uses the error rates that the
    monitor measures against the entry's `reference`. `backward` removes the bias of both kinds of error, and `forward`
    uses only the rate of false rejects."""
    loss: str = "clipped"
    """The policy loss: PPO's `clipped`, GSPO's `sequence_clipped`, `cispo` or `pacs`. Name a function of your own as
    `module:function`."""
    normaliser: Literal["sequence", "token", "constant", "sum"] = "sequence"
    """How the tokens' losses are averaged. `sequence` is the mean of each reply's mean, `token` is the mean over all
    tokens, and `sum` is the mean of each reply's sum. `constant` divides each reply's sum by `max_tokens` before taking
    the mean."""
    clip_low: float = Field(0.2, gt=0, le=1)
    """The probability ratio is clipped from below at 1 minus this value."""
    clip_high: float = Field(0.2, gt=0)
    """The probability ratio is clipped from above at 1 plus this value. Under `loss: cispo`, that is the cap on a
    token's weight."""
    dual_clip: float | None = Field(None, gt=1)
    """Caps the loss of a token with a negative advantage at this many times the size of the advantage."""
    importance_cap: float | None = Field(2.0, ge=1)
    """Each token's loss is weighted by its probability under the learner over that under the sampler, up to this cap.
    The weight corrects for an engine with other numerics or older weights, and has no gradient. `null` turns it off."""
    updates_per_step: PositiveInt = 1
    """The number of optimiser updates that a step's groups are divided among. With one update and one epoch, the ratio
    is 1 and nothing is clipped."""
    epochs: int = Field(1, ge=1, le=1000)
    """The number of passes over a step's groups."""

    kl_coef: NonNegativeFloat = 0.0
    """The weight of the KL penalty against the reference model, which is the starting model by default. Above 0, full
    fine-tuning holds a second copy of the model in memory."""
    kl_estimator: Literal["k1", "k2", "k3"] = "k3"
    """The estimator of the KL divergence. `k2` and `k3` are added to the loss. `k1` is subtracted from the reward,
    since as a loss it has no gradient on average."""
    reference_every: NonNegativeInt = 0
    """The number of steps after which the KL reference is replaced by the current policy. With 0 it is not replaced.
    Otherwise a LoRA run also holds a second copy of the model."""
    entropy_coef: NonNegativeFloat = 0.0
    """The weight of a bonus on each token's entropy, which is averaged as `normaliser` says."""
    top_entropy: float = Field(1.0, gt=0, le=1)
    """Only this share of an update's tokens, those of highest entropy, keep their advantage. A value under 1 costs a
    forward pass."""

    critic_lr: NonNegativeFloat = 1e-5
    """The critic's learning rate under `advantage: gae`. It follows the same schedule as the policy's."""
    gamma: float = Field(1.0, ge=0, le=1)
    """The discount for each token under `advantage: gae`."""
    gae_lambda: float = Field(1.0, ge=0, le=1)
    """GAE's λ. At 1 an advantage uses the whole return, and lower values rely more on the critic."""
    value_clip: PositiveFloat | None = 0.5
    """The critic's loss is clipped where a value moves further than this from its value before the step. `null` turns
    that off."""

    signed_rewards: bool = False
    """Whether rewards of 0 and 1 become -1 and 1, before any length bonus or overlong penalty."""
    overlong_buffer: float = Field(0.0, ge=0, le=1)
    """DAPO's soft length penalty. Over this last share of `max_tokens`, a penalty that grows from 0 to 1 is subtracted
    from the reward."""
    mask_truncated: bool = False
    """Whether a reply that was cut off is left out of the loss. Its reward still counts in its group's baseline."""

    max_skew: float | None = Field(None, ge=0)
    """A group is dropped if its mean advantage is further than this from 0, as in BRPO."""
    dynamic_sampling: bool = False
    """Whether to drop groups that are all right or all wrong, and draw more tasks from the same environment in their
    place."""
    oversample: PositiveInt = 1
    """Each round of dynamic sampling draws this many times an environment's groups. Groups that are not needed are
    discarded."""
    max_rounds: PositiveInt = 10
    """The most rounds of dynamic sampling in one step."""
    on_shortfall: Literal["stop", "continue"] = "stop"
    """What happens if a step is not full after `max_rounds`. `stop` saves and ends the run, and `continue` trains on
    the groups that were found."""

    given: given_keys.Given | None = unsaved_if_none()
    """Learning from replies that the policy did not just write. The presets `sft`, `distill`, `rl_plus`, `relift`,
    `dph_rl` and `dph_rl_js` turn it on."""
    guidance: guidance_keys.Guidance | None = unsaved_if_none()
    """Hints in the training prompts. The presets `ghpo`, `guide` and `ruscarl` turn them on."""
    selection: selection_keys.Selection | None = unsaved_if_none()
    """The choice of tasks and replies to train on. The presets `dars`, `dars_hw`, `self`, `rstar2_agent`, `limr`,
    `drive` and `one_shot_rlvr` turn it on."""
    derived: derived_keys.Derived | None = unsaved_if_none()
    """Tasks that a model writes during the run. The presets `absolute_zero`, `clpo`, `sws` and `rise` turn them on."""
    sampler: sampler_keys.SamplerControl | None = unsaved_if_none()
    """Annealed or branching sampling. The presets `ead`, `cure`, `latr` and `arpo` turn it on."""
    step_credit: step_credit_keys.StepCredit | None = unsaved_if_none()
    """Scores for the steps of a reply. The presets `capo`, `clip_delta` and `prof` turn them on."""
    self_reward: self_rewards_keys.SelfReward | None = unsaved_if_none()
    """Rewards from a majority vote, which need no gold answer. The presets `ttrl` and `co_reward` turn them on."""
    canon: term_keys.Canon | None = unsaved_if_none()
    """The settings of `advantage: canon`, which the presets `canon` and `canon_length` use."""
    length_bonus: term_keys.LengthBonus | None = unsaved_if_none()
    """A bonus for short right replies. The presets `laser` and `laser_d` turn it on."""
    self_score: term_keys.SelfScore | None = unsaved_if_none()
    """A loss that teaches the policy to score its own replies. The preset `laser_verify` turns it on."""
    rare_tokens: term_keys.RareTokens | None = unsaved_if_none()
    """Protection for rare tokens in bad replies. The preset `lp_reg` turns it on."""
    entropy_anchor: term_keys.EntropyAnchor | None = unsaved_if_none()
    """A loss that holds entropy near its starting value. The preset `siren` turns it on."""
    mastered_tokens: term_keys.MasteredTokens | None = unsaved_if_none()
    """A mask on tokens that the policy is already sure of. The preset `ulorl` turns it on."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        given = {"preset": given} if isinstance(given, str | list) else given
        if not isinstance(given, Mapping):
            return given
        return merged(_preset(str(given.get("preset", "grpo"))), given)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key, known in _CHOICES.items():
            if (name := getattr(self, key)) not in known and not is_reference(name):
                raise ValueError(f"{unknown_name(key, name, known)} Name your own as module:function.")
        by_outcome, by_verdict = self.advantage == "outcome", self.reads_only_verdicts
        terms = self.self_score, self.rare_tokens, self.entropy_anchor, self.mastered_tokens
        conflicts = {
            "the advantage `outcome` learns from groups that are all wrong, so dynamic_sampling must be off": (
                by_outcome and self.dynamic_sampling
            ),
            f"the advantage `{self.advantage}` reads no reward, so it takes no overlong_buffer and no k1 penalty": (
                by_verdict and (self.overlong_buffer or self.kl_in_reward)
            ),
            f"the advantage `{self.advantage}` reads no reward, so it takes no length_bonus": (
                by_verdict and self.length_bonus
            ),
            "correction is for rewards of 0 and 1, so it takes no length_bonus": self.correction and self.length_bonus,
            "the loss `pacs` needs `advantage: balanced`, `normaliser: sum` and no correction": (
                self.loss == "pacs" and (self.advantage, self.normaliser, self.correction) != ("balanced", "sum", None)
            ),
            f"canon needs `advantage: canon` and no correction, and a key or a later preset set `{self.advantage}`": (
                self.canon and (self.advantage != "canon" or self.correction)
            ),
            "a supervised stage learns no reply by the policy's own loss, so it takes none of that loss's terms": (
                self.given and self.given.use == "only" and (self.loss == "pacs" or any(terms))
            ),
            "entropy_anchor takes the place of the entropy bonus, so entropy_coef must be 0": (
                self.entropy_anchor and self.entropy_coef
            ),
            "correction takes the place of the advantage, so it cannot go with a critic": (
                self.correction and self.has_critic
            ),
            "reference_every needs a kl_coef above 0": self.reference_every and not self.kl_coef,
        }
        refuse_conflicts(conflicts)
        return self

    @model_serializer(mode="wrap")
    def _keeps_what_was_turned_off(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A key that is None is not saved. If the preset sets it, reading the recipe again would turn it back on."""
        return _with_nulls(dump(self), self, _preset(self.preset))

    @property
    def sections(self) -> list[MethodSettings]:
        return [section for key in SECTIONS if (section := getattr(self, key)) is not None]

    @property
    def reads_only_verdicts(self) -> bool:
        """Whether the advantage asks only which replies are right, and reads no reward."""
        return self.advantage in ("outcome", "balanced")

    @property
    def has_critic(self) -> bool:
        return self.advantage == "gae"

    @property
    def kl_in_reward(self) -> bool:
        """Whether the KL penalty is taken from the reward. That holds for k1, which as a loss has no mean gradient."""
        return bool(self.kl_coef) and self.kl_estimator == "k1"

    @property
    def kl_in_loss(self) -> bool:
        return bool(self.kl_coef) and not self.kl_in_reward

    @property
    def learns_without_advantage(self) -> bool:
        has_own_loss = self.loss == "pacs" or is_reference(self.loss)
        return self.kl_in_loss or bool(self.entropy_coef) or self.has_critic or has_own_loss
