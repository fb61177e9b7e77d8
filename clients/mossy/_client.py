"""The client, which has the same methods over HTTP and in process."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from mossy._agent import Agent, AsyncAgent, FilePath
from mossy._async import AsyncHandle, make_async, make_async_factory, make_threaded
from mossy._controller import AsyncController, Controller
from mossy._logs.importer import import_log
from mossy._logs.progress import Progress, ignore_progress
from mossy._looker import AsyncLooker
from mossy._memory import AsyncMemory, Memory
from mossy._resource import check_exists
from mossy._run import AsyncRunHandle, RunHandle
from mossy._vision import VisionMethods
from mossy._world import AsyncWorld, World
from mossy._write_ids import add_write_ids
from mossy_core.operations import Services
from mossy_core.schemas.agents import AgentInfo, AgentSpec, LearnerInfo, StreamReceipt
from mossy_core.schemas.base import parse
from mossy_core.schemas.controllers import ControllerInfo, ControllerSpec
from mossy_core.schemas.insight import Evaluation
from mossy_core.schemas.language import Embedding, Inquiry, Passage, Percept
from mossy_core.schemas.memories import MemoryInfo, MemoryShape
from mossy_core.schemas.pool import HomeostatSpec
from mossy_core.schemas.resources import ListQuery, ResourceInfo
from mossy_core.schemas.runs import ExperimentSpec, LookingSpec, Run, RunSpec, TrainingSpec
from mossy_core.schemas.worlds import TableRequest, WorldInfo
from mossy_core.settings import load_settings
from mossy_server.container import create_container

if TYPE_CHECKING:
    import httpx

    from mossy_core.http_client.transport import Transport


def connect(
    url: str,
    api_key: str | None = None,
    *,
    timeout_s: float = 600,
    retry_s: float = 5,
    transport: httpx.BaseTransport | None = None,
) -> Client:
    """Return a client that calls a server over HTTP.

    Args:
        url: The server's base URL.
        api_key: The bearer token. By default, `MOSSY_API_KEY`.
        timeout_s: The timeout of each request, in seconds.
        retry_s: How long to retry after a connection failure or an overload response, in seconds.
        transport: A custom httpx transport.
    """
    from mossy_core.http_client.transport import Transport

    return _create_client(Transport, url, api_key, timeout_s=timeout_s, retry_s=retry_s, transport=transport)


def connect_async(
    url: str,
    api_key: str | None = None,
    *,
    timeout_s: float = 600,
    retry_s: float = 5,
    transport: httpx.AsyncBaseTransport | None = None,
) -> AsyncClient:
    """Return a client with awaitable methods, built on `httpx.AsyncClient`.

    `url`, `api_key`, `timeout_s`, `retry_s` and `transport` are as in `connect`.
    """
    from mossy_core.http_client.async_transport import AsyncTransport

    options = {"timeout_s": timeout_s, "retry_s": retry_s, "transport": transport}
    return AsyncClient(_create_client(AsyncTransport, url, api_key, **options))


def _create_client(transport_type: type[Transport], url: str, api_key: str | None, **options: Any) -> Client:
    from mossy_core.http_client.proxy import create_http_services

    services = create_http_services(transport_type(url, api_key or load_settings().key, **options))
    return Client(add_write_ids(services, url.rstrip("/")))


def local(folder: FilePath | None = None, **settings: Any) -> Client:
    """Return a client that runs all four services in this process.

    Args:
        folder: The data directory. If it is None, state is held in memory only.
        **settings: Overrides of the `MOSSY_*` variables, in lower case without the prefix, such as `model`.
    """
    directory = None if folder is None else Path(folder).expanduser()
    services = create_container(load_settings(**settings), directory)
    # An in-memory write cannot be interrupted, so it needs no idempotency key.
    return Client(add_write_ids(services, str(directory.resolve())) if directory else services)


class Client(VisionMethods):
    """The entry point to agents, controllers, memories, worlds and runs. Create one with `connect` or `local`."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def agent(self, /, name: str, actions: Sequence[str | Mapping[str, Any]] | None = None, **spec: Any) -> Agent:
        """Create or update an agent. With only `name`, return an existing one or raise `NotFound`.

        Args:
            name: The agent's name.
            actions: Actions to add or update: ids, or mappings with `id` and, for example, `description` or `retired`.
            **spec: `learner`, the learner's name; `questions`, feature-acquisition actions; `discount`, the discount
                factor; `seed`; `reward_window_s`, how long a decision accepts rewards; `default_reward`, used if none
                arrives; `reward_merge`, "sum" to add up a decision's rewards; `min_probability`, the exploration floor
                per action; `apprentice`, True to always choose the first allowed action; `per_call_actions`, True if
                each request supplies its actions as `offered`; `min_confidence`, below which a decision abstains and
                takes `fallback_action`; `reward_range`, the `(low, high)` outside which a reward is rejected;
                `missing_rewards`, "ignore" to never impute a reward.
        """
        if actions is not None:
            spec["actions"] = actions
        if spec:
            self._services.agents.put(name, parse(AgentSpec, spec))
        else:
            check_exists(lambda: self._services.agents.get(name, digest=False))
        return Agent(self._services, name)

    def agents(self, *, after: str | None = None, limit: int | None = None) -> list[AgentInfo | ResourceInfo]:
        """List up to `limit` agents in name order, starting after the name `after`."""
        return self._services.agents.list_all(parse(ListQuery, {"after": after, "limit": limit}))

    def learners(self) -> list[LearnerInfo]:
        """List the learners that an agent can use, each with the JSON Schema of its `learner_config`."""
        return self._services.agents.list_learners()

    def restore_agent(self, name: str, snapshot: bytes, *, replace: bool = False) -> Agent:
        """Create the agent `name` from a `snapshot` of `Agent.export`. `replace` overwrites an existing one."""
        self._services.agents.restore(name, snapshot, replace)
        return Agent(self._services, name)

    def import_log(
        self,
        agent: str,
        path: FilePath,
        *,
        format: str | None = None,
        add_actions: bool = False,
        progress: Progress = ignore_progress,
    ) -> StreamReceipt:
        """Train an agent on a file of logged interactions or labelled texts.

        Args:
            agent: The agent's name. It is created if it does not exist.
            path: The input file.
            format: "csv", "jsonl" or "vw". By default, the extension of `path`.
            add_actions: Add the file's unknown actions to an existing agent, instead of raising `InvalidInput`.
            progress: Called with the number of completed experiences and their total.
        """
        return import_log(self._services, agent, Path(path), format, add_actions, progress)

    def evaluate(
        self,
        path: FilePath,
        *,
        learner: str = "default",
        agent: str | None = None,
        format: str | None = None,
        progress: Progress = ignore_progress,
    ) -> Evaluation:
        """Estimate a learner's mean reward off-policy, by inverse propensity scoring and the doubly robust method.

        Args:
            path: A log in which every experience has its propensity (`probability`).
            learner: The learner to evaluate from an untrained state.
            agent: Evaluate a copy of this agent instead of `learner`.
            format: "csv", "jsonl" or "vw". By default, the extension of `path`.
            progress: Called with the number of completed experiences and their total.
        """
        from mossy._logs.evaluation import evaluate_log

        return evaluate_log(
            Path(path), format, self._services.agents.export(agent) if agent else None, learner, progress
        )

    def memory(self, /, name: str, **shape: Any) -> Memory:
        """Create a memory (an SDM) if needed. With only `name`, return an existing one or raise `NotFound`.

        Args:
            name: The memory's name.
            **shape: `key_size` and `value_size`, the vector lengths (required); `cells`, the number of locations;
                `active`, the number that a key activates; `learning_rate`; `associative`, True to enable `complete` and
                `sample`; `seed`.
        """
        if shape:
            self._services.memories.put(name, parse(MemoryShape, shape))
        else:
            check_exists(lambda: self._services.memories.get(name, digest=False))
        return Memory(self._services.memories, name)

    def memories(self, *, after: str | None = None, limit: int | None = None) -> list[MemoryInfo | ResourceInfo]:
        """List up to `limit` memories in name order, starting after the name `after`."""
        return self._services.memories.list_all(parse(ListQuery, {"after": after, "limit": limit}))

    def restore_memory(self, name: str, snapshot: bytes, *, replace: bool = False) -> Memory:
        """Create the memory `name` from a `snapshot` of `Memory.export`. `replace` overwrites an existing one."""
        self._services.memories.restore(name, snapshot, replace)
        return Memory(self._services.memories, name)

    def controller(self, /, name: str, **spec: Any) -> Controller:
        """Create or update a controller. With only `name`, return an existing one or raise `NotFound`.

        Args:
            name: The controller's name.
            **spec: `intent`, the bound on the outcome, as `{"at_most": x}` or `{"at_least": x}`; `action`, the range as
                `{"min": a, "max": b, "step": c}`; `relevant`, streams known to affect the outcome; `learner`; `risk`,
                the accepted probability of violating the intent.
        """
        if spec:
            self._services.controllers.put(name, parse(ControllerSpec, spec))
        else:
            check_exists(lambda: self._services.controllers.get(name, digest=False))
        return Controller(self._services.controllers, name)

    def controllers(self, *, after: str | None = None, limit: int | None = None) -> list[ControllerInfo | ResourceInfo]:
        """List up to `limit` controllers in name order, starting after the name `after`."""
        return self._services.controllers.list_all(parse(ListQuery, {"after": after, "limit": limit}))

    def restore_controller(self, name: str, snapshot: bytes, *, replace: bool = False) -> Controller:
        """Create the controller `name` from an exported `snapshot`. `replace` overwrites an existing one."""
        self._services.controllers.restore(name, snapshot, replace)
        return Controller(self._services.controllers, name)

    def ask(self, stimulus: str, questions: Sequence[str]) -> list[Percept]:
        """Return the language model's answer and P(yes) for each of the yes/no `questions` about `stimulus`, a text."""
        [perception] = self._services.language.answer_questions(
            [parse(Inquiry, {"stimulus": stimulus, "questions": questions})]
        )
        return perception.answers

    def embed(self, text: str) -> Embedding:
        """Return the embedding of `text`."""
        return self.embed_many([text])[0]

    def embed_many(self, texts: Iterable[str]) -> list[Embedding]:
        """Return the embedding of each of `texts`, in one request."""
        return self._services.language.embed([parse(Passage, {"text": text}) for text in texts])

    def world(self, name: str, rules: FilePath | None = None, table: FilePath | None = None) -> World:
        """Create or replace a world (an environment). With only `name`, return an existing one or raise `NotFound`.

        Args:
            name: The world's name.
            rules: A YAML file that defines its questions, actions and rewards, or the name of a built-in one.
            table: A CSV file of its rows, which overrides the one that `rules` names.
        """
        if rules or table:
            from mossy_env.files import read_world

            source = rules if isinstance(rules, str) else Path(rules) if rules else name
            self._services.worlds.put(name, read_world(source, Path(table) if table else None))
        else:
            check_exists(lambda: self._services.worlds.get(name))
        return World(self._services.worlds, name)

    def generate_world(self, name: str, rules: FilePath, *, size: int = 1_000, seed: int = 0) -> World:
        """Create a world whose table the language model generates.

        Args:
            name: The world's name.
            rules: A YAML file with its objects and questions.
            size: The number of rows.
            seed: The seed for sampling the rows.
        """
        from mossy_env.files import read_rules

        fields = read_rules(rules if isinstance(rules, str) else Path(rules))[0].model_dump()
        spec = self._services.worlds.generate(parse(TableRequest, fields | {"size": size, "seed": seed}))
        self._services.worlds.put(name, spec)
        return World(self._services.worlds, name)

    def worlds(self) -> list[WorldInfo | ResourceInfo]:
        """List the worlds."""
        return self._services.worlds.list_all()

    def train(self, /, agent: str, world: str = "garden", **spec: Any) -> RunHandle:
        """Start a run that trains an agent on a world's episodes.

        Args:
            agent: The agent's name. It is created if it does not exist.
            world: The world's name.
            **spec: `id`, the run's id; `learner`; `subset`, the training rows; `transitions`, the run's length;
                `batch`, the number of parallel episodes; `checkpoints`, the number of evaluations; `also_score`, other
                subsets to evaluate; `score_first`, True to evaluate before training; `percepts` and `rewards`, "table"
                or "live" (from the language model); `seed`.
        """
        return self._start_run(parse(TrainingSpec, {"agent": agent, "world": world, **spec}))

    def train_looker(self, /, looker: str, world: str, **spec: Any) -> RunHandle:
        """Start a run that trains a looker on an image world's episodes.

        Args:
            looker: The looker's name. It is created if it does not exist.
            world: The image world's name.
            **spec: `id`, the run's id; `subset`; `observes`, "encoding" or "features"; `steps`, the number of updates;
                `checkpoints`, the number of evaluations; `seed`.
        """
        return self._start_run(parse(LookingSpec, {"looker": looker, "world": world, **spec}))

    def experiment(self, /, name: str, **spec: Any) -> RunHandle:
        """Start a run that reproduces one of the papers' experiments.

        Args:
            name: "homeostat", or a garden experiment such as "garden-few-shot".
            **spec: `id`, the run's id; `learners`, the names to compare; `seeds`, the number of trials of each. For the
                garden: `world` and `transitions`. For the homeostat: `load`, `ticks`, `decoys` and `noise`.
        """
        fields = {"experiment": name, **spec}
        return self._start_run(parse(HomeostatSpec, fields) if name == "homeostat" else parse(ExperimentSpec, fields))

    def run(self, id: str) -> RunHandle:
        """Return a handle on the run `id`, or raise `NotFound`."""
        return RunHandle(self._services.runs, self._services.runs.get(id).id)

    def runs(self) -> list[Run]:
        """List the runs."""
        return self._services.runs.list_all()

    def close(self) -> None:
        """Close the client's connections, or shut down its in-process services."""
        self._services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start_run(self, spec: RunSpec) -> RunHandle:
        return RunHandle(self._services.runs, self._services.runs.start(spec).id)


class AsyncClient(AsyncHandle[Client]):
    """`Client` with awaitable methods. Create one with `connect_async`."""

    agent = make_async_factory(Client.agent, AsyncAgent)
    agents = make_async(Client.agents)
    learners = make_async(Client.learners)
    restore_agent = make_async_factory(Client.restore_agent, AsyncAgent)
    import_log = make_threaded(Client.import_log)
    evaluate = make_threaded(Client.evaluate)
    memory = make_async_factory(Client.memory, AsyncMemory)
    memories = make_async(Client.memories)
    restore_memory = make_async_factory(Client.restore_memory, AsyncMemory)
    controller = make_async_factory(Client.controller, AsyncController)
    controllers = make_async(Client.controllers)
    restore_controller = make_async_factory(Client.restore_controller, AsyncController)
    ask = make_async(Client.ask)
    embed = make_async(Client.embed)
    embed_many = make_async(Client.embed_many)
    world = make_async_factory(Client.world, AsyncWorld)
    generate_world = make_async_factory(Client.generate_world, AsyncWorld)
    worlds = make_async(Client.worlds)
    network = make_async(Client.network)
    classify = make_async(Client.classify)
    classify_many = make_async(Client.classify_many)
    look = make_async(Client.look)
    gate = make_async(Client.gate)
    gate_many = make_async(Client.gate_many)
    embed_images = make_async(Client.embed_images)
    image_world = make_threaded(Client.image_world)
    image_worlds = make_async(Client.image_worlds)
    delete_image_world = make_async(Client.delete_image_world)
    image_experiment = make_threaded(Client.image_experiment)
    lookers = make_async(Client.lookers)
    looker = make_async_factory(Client.looker, AsyncLooker)
    restore_looker = make_async_factory(Client.restore_looker, AsyncLooker)
    train_looker = make_async_factory(Client.train_looker, AsyncRunHandle)
    train = make_async_factory(Client.train, AsyncRunHandle)
    experiment = make_async_factory(Client.experiment, AsyncRunHandle)
    run = make_async_factory(Client.run, AsyncRunHandle)
    runs = make_async(Client.runs)
    close = make_async(Client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
