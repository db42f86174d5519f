"""Starting a buffer's actors, and finding them by name."""

from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from relive.errors import ArgumentError, IdError
from relive.integrations.ray._handle.links import Links, ShardError
from relive.integrations.ray._shard.actor import Shard
from relive.integrations.ray._spec import Board, Spec

_RESERVED = {"name", "max_concurrency", "max_task_retries", "get_if_exists"}
_LEAST_SECONDS_TO_PLACE = 60.0


def start(spec: Spec, name: str | None, actor_options: Mapping[str, Any] | None) -> Links:
    """Start the shards, one on each node in turn, and wait until they are ready."""
    options = _checked_options(actor_options)
    _check_cluster()
    alive = [node for node in ray.nodes() if node["Alive"]]
    # A head node is often given no CPUs, to keep work away from it.
    nodes = [node for node in alive if node["Resources"].get("CPU")] or alive
    links = Links(spec, [])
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
            links.actors.append(_start_one(spec, index, defaults | options))
        if name is not None:
            _directory().set(links.actors[0]._actor_id.hex(), spec)
        _wait_until_loaded(links)
        links.ask_all("hello", links.to_each())
    except BaseException:
        stop(links)
        raise
    return links


def _wait_until_loaded(links: Links) -> None:
    """A shard may take as long as it needs to load, but Ray must find it a place in time."""
    spec, calls = links.spec, list(links.send("load_error", links.to_each()).values())
    patience = max(spec.timeout, _LEAST_SECONDS_TO_PLACE)
    _, waiting = ray.wait(calls, num_returns=len(calls), timeout=patience)
    for index, call in enumerate(calls):
        if call in waiting and not Board(spec.run).get(f"placed/{index}"):
            raise ShardError(
                f"Ray has not started shard {index} within {patience:g} s. Check that the cluster "
                "has free what actor_options asks for each shard, or pass a longer timeout=."
            )
    for reply in ray.get(calls):
        if reply.value is not None:
            raise reply.value


def _start_one(spec: Spec, index: int, options: dict[str, Any]) -> Any:
    try:
        return ray.remote(Shard).options(**options).remote(spec, index)
    except (ValueError, TypeError) as error:
        if "already taken" in str(error):
            raise ArgumentError(
                "A buffer of this name exists already. Reach it with ShardedBuffer.find, or "
                "choose another name."
            ) from error
        raise ArgumentError(f"Ray refused actor_options: {error}") from error


def stop(links: Links) -> None:
    links.close()
    if ray.is_initialized():
        for actor in links.actors:
            ray.kill(actor)
        Board(links.spec.run).erase()


def find(name: str, namespace: str | None) -> Links:
    _check_cluster()

    def actor(index: int) -> Any:
        actor_name = _actor_name(name, index)
        try:
            return ray.get_actor(actor_name, namespace)
        except ValueError as error:
            raise IdError(
                f"There is no buffer named {name!r}, or its shard {index} is gone. It lives as "
                "long as the handle that made it, and in that job's Ray namespace."
            ) from error

    spec = _directory().get(actor(0)._actor_id.hex())
    if spec is None:
        raise IdError(f"The buffer named {name!r} is still being made. Try again.")
    return Links(spec, [actor(index) for index in range(spec.shards)])


def _directory() -> Board:
    """The spec of each named buffer, which can be read while its shards are down."""
    return Board("named")


def _actor_name(name: Any, index: int) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"name must be a string that is not empty, not {name!r}.")
    return f"relive/{name}/{index}"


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
