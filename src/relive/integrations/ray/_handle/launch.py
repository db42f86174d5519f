"""Starting a buffer's actors, and finding them by name."""

import uuid
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from relive.errors import ArgumentError, IdError
from relive.integrations.ray._coordinator import Coordinator, ask, on_head_node
from relive.integrations.ray._errors import ShardError
from relive.integrations.ray._handle.shards import Shards
from relive.integrations.ray._shard.actor import Shard
from relive.integrations.ray._spec import Spec

_RESERVED = {"name", "max_concurrency", "max_task_retries", "get_if_exists"}
_SHARED_WITH_COORDINATOR = {"lifetime", "namespace", "runtime_env"}
_LEAST_SECONDS_TO_PLACE = 60.0


def start(spec: Spec, name: str | None, actor_options: Mapping[str, Any] | None) -> Shards:
    """Start the shards, one on each node in turn, and wait until they are ready."""
    options = _checked_options(actor_options)
    _check_cluster()
    alive = [node for node in ray.nodes() if node["Alive"]]
    # A head node is often given no CPUs, to keep work away from it.
    nodes = [node for node in alive if node["Resources"].get("CPU")] or alive
    coordinator = {
        "num_cpus": 0,
        "scheduling_strategy": on_head_node(alive),
        "name": _actor_name(uuid.uuid4().hex if name is None else name, "coordinator"),
        **{key: options[key] for key in _SHARED_WITH_COORDINATOR & options.keys()},
    }
    shards = Shards(spec, _start_actor(Coordinator, coordinator, spec), [])
    # By name, since Ray logs an error where an actor that may restart is given a handle.
    address = coordinator["name"], options.get("namespace")
    try:
        for index in range(spec.shards):
            node = nodes[index % len(nodes)]["NodeID"]
            defaults = {
                "num_cpus": 0,
                "memory": 2**20,  # Ray places an actor that asks for nothing at random.
                "max_restarts": -1,
                "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True),
                "name": None if name is None else _actor_name(name, index),
            }
            actor = _start_actor(Shard, defaults | options, spec, address, index)
            shards.actors.append(actor)
        _wait_until_loaded(shards)
        shards.ask_all("hello", shards.to_each())
    except BaseException:
        stop(shards)
        raise
    return shards


def _wait_until_loaded(shards: Shards) -> None:
    """A shard may take as long as it needs to load, but Ray must find it a place in time."""
    spec, calls = shards.spec, list(shards.send("load_error", shards.to_each()).values())
    patience = max(spec.timeout, _LEAST_SECONDS_TO_PLACE)
    _, waiting = ray.wait(calls, num_returns=len(calls), timeout=patience)
    for index, call in enumerate(calls):
        if call in waiting and not shards.ask_coordinator("has_started", index):
            raise ShardError(
                f"Ray has not started shard {index} within {patience:g} s. Check that the cluster "
                "has free what actor_options asks for each shard, or pass a longer timeout=."
            )
    for reply in ray.get(calls):
        if reply.value is not None:
            raise reply.value


def _start_actor(kind: type, options: dict[str, Any], *arguments: Any) -> Any:
    try:
        return ray.remote(kind).options(**options).remote(*arguments)
    except (ValueError, TypeError) as error:
        if "already taken" in str(error):
            raise ArgumentError(
                "A buffer of this name exists already. Reach it with ShardedBuffer.find, or "
                "choose another name."
            ) from error
        raise ArgumentError(f"Ray refused actor_options: {error}") from error


def stop(shards: Shards) -> None:
    shards.close()
    if ray.is_initialized():
        for actor in (*shards.actors, shards.coordinator):
            ray.kill(actor)


def find(name: str, namespace: str | None) -> Shards:
    _check_cluster()

    def actor(role: int | str) -> Any:
        actor_name = _actor_name(name, role)
        try:
            return ray.get_actor(actor_name, namespace)
        except ValueError as error:
            raise IdError(
                f"There is no buffer named {name!r}, or {actor_name} is gone. It lives as "
                "long as the handle that made it, and in that job's Ray namespace."
            ) from error

    coordinator = actor("coordinator")
    spec = ask(coordinator, "spec")
    return Shards(spec, coordinator, [actor(index) for index in range(spec.shards)])


def _actor_name(name: Any, role: int | str) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"name must be a string that is not empty, not {name!r}.")
    return f"relive/{name}/{role}"


def _checked_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise ArgumentError(f"actor_options must be a dict of Ray's options, not {options!r}.")
    if reserved := sorted(_RESERVED.intersection(options or ())):
        raise ArgumentError(f"actor_options cannot set {reserved[0]!r}, which the shards rely on.")
    return dict(options or {})


def _check_cluster() -> None:
    if not ray.is_initialized():
        raise ShardError(
            'This process is not in a Ray cluster. Call ray.init("auto") to join one, or '
            "ray.init() to start one, before you make the buffer."
        )
