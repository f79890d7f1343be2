"""Models by name."""

from planstream.models.local import LocalModel
from planstream.models.openai import OpenAIModel
from planstream.models.protocol import Model


def as_model(model: Model | str) -> Model:
    if not isinstance(model, str):
        if not hasattr(model, "stream"):
            raise TypeError(
                f"a model is a name, or an object with stream(request), not {type(model).__name__}"
            )
        return model
    provider, _, name = model.partition(":")
    if provider == "local":
        return LocalModel(name) if name else LocalModel()
    if provider == "openai" and name:
        return OpenAIModel(name)
    raise ValueError(f"there is no model {model!r}. Use 'openai:NAME', 'local' or 'local:REPO_OR_PATH'.")
