"""The exceptions of the public interface."""


class InputError(ValueError):
    """A file, image or setting is invalid. The message is one line for the user: the cause, and what to do."""


class Cancelled(Exception):
    """Raised by a progress callback to cancel the computation that called it."""


class AmbiguousInputError(InputError):
    """The input has several valid interpretations, and the user must select one.

    Parameters
    ----------
    message : str
        The cause, and how to specify the interpretation.
    parameter : str
        The name of the parameter that resolves the ambiguity, such as "axes".
    suggestions : tuple of str
        Valid values of that parameter, the most likely first.
    """

    def __init__(self, message: str, parameter: str = "", suggestions: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.parameter = parameter
        self.suggestions = suggestions
