"""Options that several commands share, and their defaults from the environment and warpsmith.toml."""

import dataclasses
import difflib
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from warpsmith.errors import SetupError
from warpsmith.text import read_text

if TYPE_CHECKING:
    from warpsmith.records import Rules
    from warpsmith.sandbox.options import Options

CONFIG_FILE = "warpsmith.toml"
BASELINES = ("eager", "compile", "eager-graph", "compile-graph")


def setting(name: str, help: str, *, flag: str | None = None, **more: Any) -> Any:
    """An option that WARPSMITH_<NAME> and the settings file can give too."""
    return typer.Option(flag or f"--{name}", envvar=f"WARPSMITH_{name.upper().replace('-', '_')}", help=help, **more)


Db = Annotated[str, setting("db", "SQLite file or PostgreSQL URL.", metavar="PATH_OR_URL")]
DEFAULT_DB = "warpsmith.db"
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def parse_size(text: str | None, option: str) -> int:
    if not text:
        return 0
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])i?B?", text.strip(), re.IGNORECASE)
    if not match:
        raise SetupError(f"{option} takes a size with a unit, such as 24G or 500M, not {text!r}")
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2].upper())))


@dataclass(frozen=True)
class Building:
    cache: Annotated[Path | None, setting("cache", "Build cache.  [default: ~/.cache/warpsmith]")] = None
    cache_size: Annotated[str, setting("cache-size", "Size that the cache is trimmed to.", metavar="SIZE")] = "10G"
    build_timeout: Annotated[float, setting("build-timeout", "Seconds for one compiler call.", min=0.001)] = 600
    builders: Annotated[
        int, setting("builders", "Builds at once.  [default: one a core]", min=0, show_default=False)
    ] = 0
    allow_read: Annotated[
        list[Path] | None, setting("allow-read", "A further folder that candidates may read, such as CUTLASS.")
    ] = None

    def options(self, **more: Any) -> "Options":
        from warpsmith.sandbox.cache import default_root
        from warpsmith.sandbox.options import Options

        return Options(
            cache=self.cache.expanduser() if self.cache else default_root(),
            cache_limit=parse_size(self.cache_size, "--cache-size"),
            build_timeout=self.build_timeout,
            builders=self.builders,
            readable=tuple(path.expanduser().resolve() for path in self.allow_read or ()),
            **more,
        )


@dataclass(frozen=True)
class Judging(Building):
    """A rule that is None was not given: it is then the stored attempt's, or the default."""

    db: Db = DEFAULT_DB
    device: Annotated[
        str | None, setting("device", "cuda (every GPU), cuda:N or cpu.  [default: cuda if there is one]")
    ] = None
    language: Annotated[str | None, setting("language", "cuda, triton or cpp.  [default: the device's]")] = None
    baselines: Annotated[str | None, setting("baselines", f"Any of {','.join(BASELINES)}.  [default: all]")] = None
    timeout: Annotated[
        float | None, setting("timeout", "Seconds for running one candidate.  [default: 60]", min=0.001, max=1e6)
    ] = None
    precision: Annotated[
        Literal["default", "tf32", "fp16", "bf16"] | None,
        setting("precision", "Allow lower precision inside, for candidates and baselines alike."),
    ] = None
    clock: Annotated[Literal["latency", "device"] | None, setting("clock", "What ranks.  [default: latency]")] = None
    allow_torch_only: Annotated[bool, setting("allow-torch-only", "Accept a candidate with no kernel of its own.")] = (
        False
    )
    memory: Annotated[str | None, setting("memory", "Cap on the memory for judging, such as 24G.", metavar="SIZE")] = (
        None
    )
    judges: Annotated[int, setting("judges", "Judges on each GPU.  [default: up to 4]", min=0, show_default=False)] = 0
    ray: Annotated[str | None, setting("ray", "Build and judge on this Ray cluster.", metavar="ADDRESS")] = None

    def rules(self, kind: str, stored: "Rules | None" = None) -> "Rules":
        from warpsmith.records import Rules
        from warpsmith.sandbox.languages import choose_language

        names = None if self.baselines is None else tuple(dict.fromkeys(re.findall(r"[^,\s]+", self.baselines)))
        if names is not None and (not names or set(names) - set(BASELINES)):
            raise SetupError(f"--baselines takes some of {','.join(BASELINES)}, not {self.baselines!r}")
        given = {
            "language": choose_language(self.language, kind).name if self.language or not stored else None,
            "baselines": names,
            "timeout": self.timeout,
            "precision": self.precision,
            "clock": self.clock,
            "allow_torch_only": self.allow_torch_only or None,
        }
        return Rules(**(dict(stored or {}) | {name: value for name, value in given.items() if value is not None}))


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of a command's dataclass parameters as options of its own."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        part.name: part.annotation for part in parameters if dataclasses.is_dataclass(part.annotation)
    }

    @functools.wraps(command)
    def grouped(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    spread = [part for part in parameters if part.name not in groups]
    spread += [part for group in groups.values() for part in inspect.signature(group).parameters.values()]
    vars(grouped)["__signature__"] = inspect.Signature([part.replace(kind=part.KEYWORD_ONLY) for part in spread])
    grouped.__annotations__ = {part.name: part.annotation for part in spread}
    return grouped


def defaults_from(path: Path | None, context: Any) -> dict[str, dict[str, Any]]:
    """The settings file, as each command's defaults. Its keys are the options that have an environment variable."""
    if path is None and not Path(CONFIG_FILE).exists():
        return {}
    import tomllib

    application = context.command
    path = path or Path(CONFIG_FILE)
    try:
        given = tomllib.loads(read_text(path, "settings file"))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    known = {part.name: part for command in application.commands.values() for part in command.params if part.envvar}
    values = {}
    for key, value in given.items():
        name = key.replace("-", "_").lower()
        if name == "api_key":
            raise SetupError(f"{path}: the API key does not belong in a file; set WARPSMITH_API_KEY")
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            advice = (
                "settings go at the top level"
                if isinstance(value, dict)
                else f"did you mean {near[0]}?"
                if near
                else ""
            )
            raise SetupError(f"{path}: unknown setting {key!r}; {advice}".removesuffix("; "))
        items = [str(item) for item in (value if isinstance(value, list) else [value])]
        values[name] = items if known[name].multiple else ",".join(items)
        try:
            known[name].process_value(context, values[name])
        except typer.BadParameter as error:
            raise SetupError(f"{path}: {key}: {error.message}") from None
    return {
        name: {part.name: values[part.name] for part in command.params if part.envvar and part.name in values}
        for name, command in application.commands.items()
    }
