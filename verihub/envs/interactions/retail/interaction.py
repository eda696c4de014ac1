"""The `retail` interaction. An episode is paid if the customer leaves with the database and the chat as due."""

from pathlib import Path

from verihub.core.errors import InputError, ReplyFault, VerifierError
from verihub.core.hashing import digest
from verihub.core.protocols import Interaction, Session
from verihub.core.settings import Settings
from verihub.core.types import Conversation, FunctionCall, Message, Task, Verdict
from verihub.data.retail.database import load_database
from verihub.data.retail.shop import Shop, changes_after
from verihub.envs.interactions.retail.criteria import AssertionJudge, is_told, transcript
from verihub.envs.interactions.retail.tools import TOOLS, result_of
from verihub.envs.interactions.turns import MaxTurns
from verihub.envs.interactions.user import SimulatedUser, Unanswerable, is_rehearsal
from verihub.judges.settings import JudgeSettings
from verihub.verifiers.judged.asking import AskingSettings

_HOW = "M is a model, a name from the registry's `judges`, or {model: NAME, base_url: URL} (docs/simulated-users.md)."
_NO_USER = f"no model plays the customer. Set `interaction: {{name: retail, user: M}}` in the entry. {_HOW}"
_NO_JUDGE = f"the task has nl_assertions, and no model judges them. Give the interaction `judge: M`. {_HOW}"


class RetailSettings(Settings):
    """The settings of the `retail` interaction."""

    user: JudgeSettings | None = None
    """The model that plays the customer: a local model, a name from the registry's `judges`, or a judge's settings.

    Only `add` and `audit` work without it.
    """
    judge: JudgeSettings | None = None
    """The model that checks a task's `nl_assertions`, given as `user` is. Without it, such a task is an `error`."""
    max_turns: MaxTurns = 100
    """The most messages that the policy may send. An episode gets 0 if the customer has not left by then."""


class Retail(Interaction):
    """Plays tau2-bench's retail tasks, in which the policy uses a shop's tools to serve a simulated customer."""

    Settings = RetailSettings
    tools = tuple(tool.schema for tool in TOOLS.values())
    scores = True

    def __init__(self, settings: RetailSettings) -> None:
        self.max_turns = settings.max_turns
        self._user = SimulatedUser(settings.user) if settings.user else None
        self._judge = AssertionJudge(AskingSettings(judge=settings.judge)) if settings.judge else None

    def task_problem(self, task: Task) -> str | None:
        is_read = task.info.keys() >= {"scenario", "database", "actions", "communicate_info", "nl_assertions"}
        return None if is_read else "it takes tau2-bench's retail tasks (docs/simulated-users.md)"

    def _customer(self) -> SimulatedUser | None:
        if not (self._user or is_rehearsal()):
            raise InputError(_NO_USER)
        return None if is_rehearsal() else self._user

    async def start(self) -> None:
        if user := self._customer():
            if self._judge:
                await self._judge.start()
            self.revision = digest(await user.start(), self._judge and self._judge.revision)

    async def open(self, task: Task) -> Session:
        user = self._customer()
        if user and task.info["nl_assertions"] and not self._judge:  # Before the policy acts, so it has no say in this.
            raise VerifierError(_NO_JUDGE)
        opening = await user.opening(task.info["scenario"], task.info.get("guidelines")) if user else "Hello."
        return _Chat(task, user, self._judge if user else None, opening)

    def close(self) -> None:
        for model in (self._user, self._judge):
            if model:
                model.close()


class _Chat(Session):
    """One episode with a customer. `user` is None only in an audit's rehearsal."""

    def __init__(self, task: Task, user: SimulatedUser | None, judge: AssertionJudge | None, opening: str) -> None:
        self._task, self._user, self._judge, self._opening = task, user, judge, opening
        self.tools, self.briefing = Retail.tools, f"\n\n{opening}"
        self._database = load_database(Path(task.info["database"]))
        self._shop, self._has_left = Shop(self._database), False

    async def call(self, function: FunctionCall) -> str:
        return result_of(self._shop, function)

    def _messages(self, conversation: Conversation) -> list[Message]:
        """Return the conversation from the customer's first message on, without the prompt and its examples."""
        own = [place for place, each in enumerate(conversation.messages) if each["role"] == "assistant"]
        return [Message(role="user", content=self._opening), *conversation.messages[own[-len(conversation.replies)] :]]

    async def respond(self, conversation: Conversation) -> str | None:
        scenario, guidelines = self._task.info["scenario"], self._task.info.get("guidelines")
        try:
            text = await self._user.reply(scenario, self._messages(conversation), guidelines) if self._user else None
        except Unanswerable as fault:
            raise ReplyFault(str(fault)) from None
        self._has_left = text is None
        return text

    async def score(self, conversation: Conversation) -> Verdict:
        info, messages = self._task.info, self._messages(conversation)
        if not self._has_left:
            return Verdict.wrong(reason="the episode reached a limit before the customer left")
        if info["actions"] is not None and self._shop.changes != changes_after(self._database, info["actions"]):
            return Verdict.wrong(reason="the database does not end as the task's actions leave it")
        if not all(is_told(fact, messages) for fact in info["communicate_info"]):
            return Verdict.wrong(reason="the customer was not told all of communicate_info")
        if not info["nl_assertions"]:
            return Verdict.right()
        if not self._judge:
            return Verdict.ungradable("an audit asks no judge about nl_assertions")
        try:
            return await self._judge.score(self._task, transcript(messages))
        except Unanswerable as fault:
            return Verdict.ungradable(str(fault))
