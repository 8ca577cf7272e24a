"""One run over a stream: what was injected is taken out, and what is asked for is put in."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from headroom.inject.annotations import misspellings, settings_of
from headroom.inject.changes import RECORD, Changes, is_injected, undo
from headroom.inject.choosing import Choice, choose, kind_of, named
from headroom.inject.documents import Document, Manifest
from headroom.inject.json_patch import transformer
from headroom.inject.limit_ranges import limits_in
from headroom.inject.other_kinds import other_framework, unsupported_worker
from headroom.inject.patches import check_patchable, patch_between
from headroom.inject.rendering import block
from headroom.inject.rewriting import rewrite
from headroom.inject.scaling import (
    disruption_budget,
    is_budget_of,
    scale_target,
    scaled_object,
    scales,
    users_triggers,
)
from headroom.inject.settings import InjectSettings
from headroom.inject.sidecar import NAME
from headroom.inject.wiring import Wiring
from headroom.inject.workloads import Workload, is_workload, manifests_in
from heartbeat.errors import UsageError

_KEEP_ITS_SIZE = (
    "`replicas` is taken out. If it is running, first delete that line with "
    "`kubectl apply edit-last-applied`, or an apply will cut it to one pod"
)


@dataclass(frozen=True, slots=True)
class Added:
    """A workload that has been injected, with what it was before and the objects that are made for it."""

    workload: Workload
    original: Manifest
    objects: Sequence[Manifest]


class Stream:
    """The manifests of one input, as they are edited."""

    def __init__(
        self, documents: Sequence[Document], settings: InjectSettings, say: Callable[[str], None]
    ) -> None:
        self._documents = documents
        self._settings = settings
        self._say = say
        self._contents = [deepcopy(each.content) for each in documents]
        self._manifests = [each for content in self._contents for each in manifests_in(content)]
        self._workloads = [Workload(each) for each in self._manifests if is_workload(each)]
        self._dropped: set[int] = set()
        self._earlier: list[Manifest] = []
        """The objects that an earlier run made."""
        self._added: list[Added] = []

    def remove(self) -> None:
        """Take Headroom out of the chosen workloads."""
        for workload in named(self._workloads, self._settings) or self._workloads:
            if is_injected(workload.manifest):
                self._take_out(workload)
                self._say(f"{workload}: restored")
        if self._contents == [each.content for each in self._documents]:
            self._say("nothing in the input has been injected")

    def inject(self, earlier_resources: Sequence[Manifest] = ()) -> None:
        """Wire Headroom into the chosen workloads, in place of any earlier wiring."""
        settings = self._settings
        self._earlier += earlier_resources
        touched = named(self._workloads, settings) or self._workloads
        earlier = {each: self._take_out(each) for each in touched if is_injected(each.manifest)}
        others = (unsupported_worker(each) for each in self._manifests if not is_workload(each))
        notes = [*filter(None, others)]
        notes += [
            f"{each}: {text}"
            for each in self._workloads
            if (text := other_framework(each, kind_of(each, settings)))
        ]
        notes += [f"{each}: {text}" for each in self._workloads for text in misspellings(each.annotations)]
        try:
            choices = choose(self._workloads, earlier, settings)
        except UsageError as error:
            raise UsageError("; ".join([*notes, str(error)])) from None
        for note in notes:
            self._say(f"warning: {note}")
        if settings.pool and len(choices) > 1:
            raise UsageError("--pool names the pool of one workload: choose that with --workload")
        names = Counter(each.name for each in self._workloads)
        for choice in choices:
            name, namespace = choice.workload.name, choice.workload.namespace
            try:
                own = settings_of(choice.workload.annotations, settings)
            except UsageError as error:
                raise UsageError(f"{choice.workload}: {error}") from None
            pool = own.pool or (f"{namespace}/{name}" if namespace and names[name] > 1 else name)
            self._added.append(self._put_in(choice, own, pool))

    def text(self) -> str:
        """The edited manifests."""
        return _joined(list(self._texts()))

    def patches(self) -> str:
        """The edits, as Kustomize transformers or patches."""
        between = transformer if self._settings.transformer else patch_between
        return as_yaml([between(each.original, each.workload.manifest) for each in self._added])

    def resources(self, earlier: Sequence[Manifest]) -> str:
        """The file of --resources: this run's objects, and the `earlier` ones of workloads not named."""
        touched = named(self._workloads, self._settings) or self._workloads
        kept = [
            one for each in self._workloads if each not in touched for one in self._made_for(each, earlier)
        ]
        return as_yaml([*kept, *(one for each in self._added for one in each.objects)])

    def _made_for(self, workload: Workload, objects: Sequence[Manifest]) -> list[Manifest]:
        """A workload's ScaledObject and disruption budget, among some objects."""
        target = scale_target(workload, self._manifests)
        return [each for each in objects if scales(each, target) or is_budget_of(each, workload)]

    def _take_out(self, workload: Workload) -> list[str]:
        """Undo one workload's wiring. Returns the containers that had been wired."""
        paths = undo(workload.manifest, name=str(workload))
        if any(mount.name == NAME for each in workload.pod.containers for mount in each.volume_mounts):
            raise UsageError(f"{workload} has a container that was renamed since: give it its earlier name")
        target = scale_target(workload, self._manifests)
        made = list(filter(is_injected, self._manifests))
        ours = [each for each in made if scales(each, target)]
        if not (self._settings.remove or self._settings.scaled_object) and any(map(users_triggers, ours)):
            raise UsageError(
                f"the ScaledObject of {workload} has a trigger of yours: give --scaled-object, "
                f"or delete its {RECORD} annotation to keep it as it is"
            )
        self._earlier += ours
        self._dropped.update(map(id, self._made_for(workload, made)))
        if ours and not self._settings.scaled_object:
            self._say(f"{workload}: its ScaledObject is left out, and must be deleted from the cluster too")
        return [path[-3] for path in paths if path[-2:] == ("volumeMounts", NAME)]

    def _put_in(self, choice: Choice, settings: InjectSettings, pool: str) -> Added:
        workload, workers = choice
        original = deepcopy(workload.manifest)
        changes = Changes(workload.manifest)
        objects = []
        target = scale_target(workload, self._manifests)

        def warn(text: str) -> None:
            self._say(f"warning: {workload}: {text}")

        Wiring(workload, workers, settings, warn, limits_in(self._manifests, workload.namespace)).apply(
            changes, pool=pool
        )
        if settings.scaled_object:
            self._refuse_other_autoscalers(workload, target)
            kept = [one for each in self._earlier if scales(each, target) for one in users_triggers(each)]
            objects.append(
                scaled_object(workload, workers, settings, warn, pool=pool, target=target, kept=kept)
            )
            if target is workload.manifest:
                if target["spec"].get("replicas") not in (None, 1):
                    self._say(f"{workload}: {_KEEP_ITS_SIZE}")
                changes.drop(("spec", "replicas"))  # Or each apply would undo the scaling.
            elif "replicas" in target["spec"]:
                warn(f"Rollout/{target['metadata']['name']} is what is scaled: take `replicas` out of that")
        if settings.max_unavailable:
            objects.append(disruption_budget(workload, target, settings.max_unavailable))
        if settings.patch:
            check_patchable(Workload(original), workload, warn)
        if not settings.prints_edits:
            changes.leave_record()
        self._say(f"{workload}: wired to {', '.join(each.name for each in workers)}")
        return Added(workload, original, objects)

    def _refuse_other_autoscalers(self, workload: Workload, target: Manifest) -> None:
        for each in self._manifests:
            if id(each) not in self._dropped and scales(each, target):
                raise UsageError(
                    f"{workload} is already scaled by {each['kind']}/{each['metadata']['name']}: "
                    "remove that, or leave out --scaled-object"
                )

    def _texts(self) -> Iterator[str]:
        made = {id(each.workload.manifest): each.objects for each in self._added}
        for document, content in zip(self._documents, self._contents, strict=True):
            manifests = list(manifests_in(content))
            if id(content) not in self._dropped:
                name = str(Workload(content)) if manifests == [content] and "kind" in content else "a List"
                yield rewrite(document, self._without_dropped(content), name=name)
            yield from (as_yaml(made.get(id(each), ())) for each in manifests)

    def _without_dropped(self, content: Any) -> Any:
        if not (isinstance(content, dict) and isinstance(content.get("items"), list)):
            return content
        return content | {"items": [each for each in content["items"] if id(each) not in self._dropped]}


def as_yaml(manifests: Sequence[Manifest]) -> str:
    """Manifests as one stream of YAML."""
    return "".join(f"---\n{block(each)}\n" for each in manifests)


def _joined(texts: Sequence[str]) -> str:
    return "".join(text if text.endswith("\n") or not text else f"{text}\n" for text in texts)
