"""The base class of every section of the config file."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """Rejects unknown keys. The docstring of each field is its entry in the config reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    context = info.context or {}
    try:
        return Path(context.get("config_directory", ""), path.expanduser())
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} names no user's home directory; write the full path") from None


ConfigPath = Annotated[Path, AfterValidator(_resolve_config_path)]
"""A path that, if relative, is resolved against `config_directory` in the validation context."""
