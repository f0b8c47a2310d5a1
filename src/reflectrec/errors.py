"""The exceptions that users see. Each message names the cause and how to fix it."""


class ReflectrecError(Exception):
    """An error that the user can fix. The command line prints it and exits with status 2."""


class DataError(ReflectrecError, ValueError):
    """Input that is missing, malformed or ambiguous."""


class SettingsError(ReflectrecError, ValueError):
    """An unknown option, a value out of range, or a request that the model does not support."""


class ModelFileError(ReflectrecError):
    """A model file or checkpoint that is missing, corrupt or from a later release."""


class OutputError(ReflectrecError):
    """A result that could not be written. An existing file at its path is unchanged."""


class TrainingError(ReflectrecError):
    """A fit that diverged or would exceed the memory limit."""


class PluginError(ReflectrecError):
    """A model from another package that cannot be imported, or whose name is a duplicate."""
