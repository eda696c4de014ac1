"""Sample what an evaluation's folder lacks, and sum it up."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from verihub.auditing.execution import vet
from verihub.core.checksums import same_model
from verihub.core.errors import InputError, VerifierError, require_extra
from verihub.core.ownership import RECORD_MARK, require_own
from verihub.core.protocols import Verifier
from verihub.core.resuming import changed_settings, changed_sources
from verihub.core.runfolder import read_record, write_record
from verihub.core.types import Group, Record
from verihub.data.given_rows import with_rows_kept
from verihub.envs.environment import Environment
from verihub.envs.registry.former_defaults import as_stored
from verihub.evaluation.cot import CotJudge, CotSettings
from verihub.evaluation.folder import EvalFolder, address, keep_only, saved_groups
from verihub.evaluation.marks import marks
from verihub.evaluation.models import find_model
from verihub.evaluation.origins import EvalOrigins
from verihub.evaluation.settings import GENERATED_TASKS, EvaluationSettings
from verihub.evaluation.summary import summary_of
from verihub.models.renderers.templates import stored_wording
from verihub.rollout.collector import Collector
from verihub.rollout.mixture import Draw
from verihub.rollout.records import episode_record
from verihub.scoring.held_out import held_out_draws, note_shortfall
from verihub.trainer.state.revisions import as_judged_by
from verihub.verifiers.entries import require_judge

logger = logging.getLogger(__name__)

# Replies asked for at once. The torch engine hands none over until all are done, so these are what a crash can cost.
_ROWS = {"torch": 128, "other": 1024}
_ASKED_AGAIN = 4
_OF_TURNS = ("interaction", "tools", "agent")
_OUTAGE = 32
"""An evaluation goes on through this many tasks in a row with no verdict, since the rest narrow the range."""

OnProgress = Callable[[int, int], None]


def evaluate(
    envs: Mapping[str, Environment],
    settings: EvaluationSettings,
    out: Path,
    on_progress: OnProgress = lambda *_: None,
    cot: CotSettings | None = None,
) -> Record:
    """Run an evaluation and return its summary. The caller checks the missing replies against the limit."""
    for env in envs.values():
        require_judge(env.id, env.spec.verifier)
        if env.agent:
            require_extra("serve", "an agent")
    folder = EvalFolder(out)
    if not folder.manifest.exists():
        folder.require_unused()
    require_own(folder.summary, RECORD_MARK)
    with ExitStack() as cleanup:
        origins = EvalOrigins(folder, envs, settings)
        judge = cleanup.enter_context(closing(CotJudge(cot))) if cot else None
        return _evaluate(origins.pinned_envs(cleanup), settings, folder, origins, on_progress, judge)


def _evaluate(
    envs: Mapping[str, Environment],
    settings: EvaluationSettings,
    folder: EvalFolder,
    origins: EvalOrigins,
    on_progress: OnProgress,
    cot: CotJudge | None,
) -> Record:
    for env_id, saved in read_record(folder.manifest)["envs"].items() if folder.manifest.exists() else ():
        if env_id in envs:
            envs[env_id].split_as_stored(saved["tasks"], folder)
    for env in envs.values():
        env.tasks(settings.split)
        vet(env)
    wording = stored_wording(read_record(folder.manifest)) if folder.manifest.exists() else None
    model = find_model(origins.pinned_settings, wording)
    prompter, draws = model.prompter(envs), []
    for env_id, env in envs.items():
        count = settings.count or (GENERATED_TASKS if "generator" in env.spec.tasks else None)
        draws += held_out_draws(prompter, env_id, count, settings.seed, settings.split)
        if settings.count:
            note_shortfall(prompter, env_id, settings.count, settings.split)

    async def run() -> Record:
        await asyncio.gather(*(env.start() for env in envs.values()))
        judged = await cot.start() if cot else {}
        described = {env_id: describe_env(env, env.verifier) | judged for env_id, env in envs.items()}
        made_with = origins.record(model.revision, envs)
        for env_id, entry in origins.pinned_entries.items():
            described[env_id]["entry"] = entry
        for env_id, found in marks(settings, prompter, draws).items():
            found |= envs[env_id].unusable_rows(settings.split)
            asked = [draw.id.index for draw in draws if draw.id.env == env_id]
            described[env_id] |= {"passed_over": len(prompter.passed_over[env_id]), "marks": found, "asked": asked}
        manifest = {"settings": settings.fixed(), "model_revision": model.revision, "envs": described, **made_with}
        manifest["template_wording"] = model.template_wording
        with folder.locked(), ExitStack() as cleanup:
            done = set()
            if folder.manifest.exists():
                manifest["envs"] = as_stored(
                    described, as_judged_by(envs, origins.judges), read_record(folder.manifest)["envs"]
                )
                _require_same(folder, manifest)
                if settings.server and not settings.revision and _is_finished(folder):
                    collector = Collector(model.engine(cleanup), prompter, grade_truncated=settings.grade_truncated)
                    await _require_same_replies(collector, draws, settings, folder)
                done = _resume(folder, manifest, settings.samples)
            missing = [draw for draw in draws if (draw.id.env, draw.id.index) not in done]
            if missing:
                collector = Collector(model.engine(cleanup), prompter, grade_truncated=settings.grade_truncated)
                await _sample(collector, missing, settings, folder, manifest, on_progress)
            if cot:
                await cot.add_votes(folder, envs)
            write_record(folder.summary, await summary_of(folder, envs))
        return read_record(folder.summary)

    return asyncio.run(run())


def describe_env(env: Environment, verifier: Verifier) -> Record:
    voted = verifier.ballot("1") is not None
    return {"domain": env.spec.domain, "voted": voted, "entry": env.spec.model_dump(mode="json"), **env.fingerprints()}


def with_ballot(record: Record, verifier: Verifier) -> Record:
    return {**record, "ballot": None if record["extracted"] is None else verifier.ballot(record["extracted"])}


def _require_same(folder: EvalFolder, manifest: Record) -> None:
    saved = read_record(folder.manifest)
    if manifest["settings"]["server"] and not saved["settings"].get("revision"):
        saved["settings"]["revision"] = manifest["settings"]["revision"]  # Only the user can name a server's weights.
    # In one turn, the limit on prompts decides which tasks are asked, and no reply.
    in_turns = any(env["entry"].get(key) for env in manifest["envs"].values() for key in _OF_TURNS)
    changes = ["it was not asked of this server"] * (saved["settings"].get("server") != manifest["settings"]["server"])
    stored = {name: saved["settings"].get(name) for name in manifest["settings"]}
    free = {"server"} | (set() if in_turns else {"max_prompt_tokens"})
    if not manifest["settings"]["server"] and same_model(saved["model_revision"], manifest["model_revision"]):
        free.add("model")  # The same weights, by another path.
    changes += changed_settings(stored, manifest["settings"], free)
    changes += changed_sources(saved, manifest)
    if changes:
        raise InputError(f"{folder.path} holds another evaluation: {'; '.join(changes)}. Choose another --out.")


def _is_finished(folder: EvalFolder) -> bool:
    results = read_record(folder.summary)["envs"].values() if folder.summary.exists() else ()
    return bool(results) and not any(each["verifier_errors"] for each in results)


async def _require_same_replies(
    collector: Collector, draws: Sequence[Draw], settings: EvaluationSettings, folder: EvalFolder
) -> None:
    """A server does not say which weights it has. So a few tasks are asked again, with the seeds that they had."""
    saved = {
        address(group[0]): sorted(each["reply"] for each in group)
        for group in saved_groups(folder.log_path("episodes"))
    }
    again = [draw for draw in draws if (draw.id.env, draw.id.index) in saved][:_ASKED_AGAIN]
    for group in await collector.collect(again, settings.samples, settings.sampling):
        if sorted(each.reply for each in group.episodes) != saved[group.id.env, group.id.index]:
            raise InputError(
                f"{folder.path} holds a finished evaluation, and the server no longer gives its replies, so it may "
                "have other weights. Choose another --out, or if the weights are the same, name them with --revision."
            )


def _resume(folder: EvalFolder, manifest: Record, samples: int) -> set[tuple[str, int]]:
    """The tasks that are done. One that is half written, or that the verifier failed on, is sampled again."""

    def is_whole(group: list[Record]) -> bool:
        return len(group) == samples and all(episode["status"] == "ok" for episode in group)

    log = folder.log_path("episodes")
    keep_only(log, filter(is_whole, saved_groups(log)))
    done = {address(group[0]) for group in saved_groups(log)}
    write_record(folder.manifest, with_rows_kept(manifest, folder.path))
    logger.info("Resuming %s, which has %d tasks done.", folder.path, len(done))
    return done


class _Outage:
    """Stops an evaluation whose verifier or server has gone down."""

    def __init__(self, manifest: Record, settings: EvaluationSettings) -> None:
        self._tasks = {env_id: len(env["asked"]) for env_id, env in manifest["envs"].items()}
        self._max_rate = settings.max_error_rate
        self._in_a_row: Counter[str] = Counter()

    def check(self, group: Group) -> None:
        env, verdicts = group.id.env, [episode.verdict for episode in group.episodes]
        self._in_a_row[env] = 0 if any(each.status == "ok" for each in verdicts) else self._in_a_row[env] + 1
        if (count := self._in_a_row[env]) > max(_OUTAGE, self._max_rate * self._tasks[env]):
            raise VerifierError(
                f"{env}: {count} tasks in a row got no verdict, which is over max_error_rate={self._max_rate} of "
                f"its {self._tasks[env]}. The latest: {verdicts[-1].reason}"
            )


async def _sample(
    collector: Collector,
    draws: Sequence[Draw],
    settings: EvaluationSettings,
    folder: EvalFolder,
    manifest: Record,
    on_progress: OnProgress,
) -> None:
    outage, finished = _Outage(manifest, settings), 0
    size = max(1, _ROWS["other" if settings.server or settings.engine != "torch" else "torch"] // settings.samples)
    on_progress(0, len(draws))
    for start in range(0, len(draws), size):
        batch = draws[start : start + size]
        groups: list[asyncio.Future[Group]] = [asyncio.get_running_loop().create_future() for _ in batch]
        job = asyncio.create_task(collector.deliver(batch, settings.samples, settings.sampling, groups))
        try:
            for next_done in asyncio.as_completed(groups):
                group = await next_done
                if not folder.manifest.exists():  # Only now, so that one that cannot start leaves its folder free.
                    write_record(folder.manifest, with_rows_kept(manifest, folder.path))
                verifier = collector.prompter.envs[group.id.env].verifier
                folder.append("episodes", [with_ballot(episode_record(group, e), verifier) for e in group.episodes])
                outage.check(group)
                on_progress(finished := finished + 1, len(draws))
        finally:
            job.cancel()
            await asyncio.gather(job, *groups, return_exceptions=True)
