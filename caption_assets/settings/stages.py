"""The recipe's part of dataset.yaml."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from caption_assets.settings.base import FunctionName, OneOrMore, Section
from caption_assets.settings.engine import EndpointSettings
from caption_assets.settings.rules import RuleSettings

Identifier = Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")]


class Sampling(Section):
    """The sampling settings that go with each request. What is unset is left to the server."""

    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=-1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    repetition_penalty: float | None = Field(default=None, gt=0)
    seed: int | None = None
    stop: OneOrMore[str] | None = None
    extra: dict[str, Any] = {}
    """Any other field of the request, such as `chat_template_kwargs` or `reasoning_effort`."""

    def as_request(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"extra"}) | self.extra


class Adapter(Section):
    """A LoRA adapter for the model."""

    path: str
    sha256: str | None = None
    """Of its files. Filled in by `add` and `run`, so that retraining it changes the recipe."""
    in_project: str | None = None
    """Its path from the folder that holds the store, if it is inside. Filled in likewise."""


class ModelFolder(Section):
    """What `add` and `run` found in the folder that a `model` names."""

    model: str
    """The name as it was given."""
    path: str
    in_project: str | None = None
    """Its path from the folder that holds the store, if it is inside."""
    weights: str
    """A digest of its files, which stands for the model in fingerprints."""
    first_weights: str | None = None
    """For a model whose captions were fingerprinted by its name: the weights that keep the name."""


class FunctionRecord(Section):
    """What `add` and `run` found of a user's function, so that reading results never imports it."""

    version: str
    returns: dict[str, Any]
    """The JSON Schema of its result."""
    folder: str | None = None
    """Where its module is, unless that is installed."""


class StageOptions(Section):
    """The settings of a stage that, at the top of the file, are every stage's defaults."""

    model: str | None = Field(default=None, min_length=1)
    model_revision: str | None = None
    model_folders: list[ModelFolder] = []
    """Filled in by `add` and `run`, at the top of the file."""
    functions: dict[str, FunctionRecord] = {}
    """Filled in likewise, by `module:name`."""
    adapter: Adapter | None = None
    preset: str | None = None
    preset_version: int = Field(default=1, ge=1, le=2)
    """Filled in by `add` and `run`, so that a mended preset never changes an older recipe."""
    prompts: OneOrMore[Annotated[str, Field(pattern=r"\S")]] = Field(
        default=[], validation_alias=AliasChoices("prompts", "prompt")
    )
    system: str | None = None
    order: Literal["text_first", "picture_first"] = "text_first"
    sampling: Sampling = Sampling()
    json_schema: dict[str, Any] | None = None
    rules: RuleSettings = RuleSettings()
    best_of: int = Field(default=1, ge=1, le=16)
    """How many captions to sample for each prompt. The best match for the picture is kept."""


class StageSettings(StageOptions):
    """One stage. Which of these settings it takes depends on its kind of step."""

    name: Identifier
    kind: str | None = None
    """By default `python` where a function is named, and otherwise `chat`."""
    when: str | None = None
    """A DuckDB condition over the source's columns and earlier outputs."""
    python: FunctionName | None = None
    options: dict[str, Any] = {}
    """The step's own settings. A function gets them as keyword arguments."""
    output_field: Identifier | None = None
    """What templates and exports call its outputs: by default, its name."""
    requires: OneOrMore[str] = []
    """Stages to run first, besides those that its templates name."""
    text_only: bool = False
    endpoints: OneOrMore[EndpointSettings] = []
    of: str | None = Field(default=None, min_length=1)
    """The stage or column that a `match` or `verify` stage judges. By default, the caption."""
    threshold: float | None = Field(default=None, ge=-1, le=1)
    """A score below this fails."""
    on_fail: Literal["flag", "drop", "retry"] = "flag"
    """What a `verify` stage does about a sentence that fails."""
    attempts: int = Field(default=3, ge=2, le=10)
    """The most captions that `on_fail: retry` asks for, the first included."""
    device: Literal["auto", "cpu"] = "auto"
    """Where a `match` stage runs its model."""

    @property
    def step_kind(self) -> str:
        return (self.kind or ("python" if self.python else "chat")).strip().lower()

    @property
    def model_folder(self) -> ModelFolder | None:
        return next((folder for folder in self.model_folders if folder.model == self.model), None)
