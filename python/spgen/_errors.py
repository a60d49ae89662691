class Error(RuntimeError):
    """A failure of spgen, on this rank or on another."""


class ArgumentError(Error, ValueError):
    """A spec, a module, weights or tensors cannot be used as given. Later calls still work."""


class DifferentWorkError(ArgumentError):
    """The ranks are about to run different things, and all have heard of it."""


class OutOfRangeError(ArgumentError, IndexError):
    """A look-up got an index outside its table."""


class DigitsError(ArgumentError):
    """A convolution got values too small for the f16 in which Winograd's method multiplies."""


class OwnDigitsError(DigitsError):
    """The same, of the very call that raises it, which may so be made again."""
