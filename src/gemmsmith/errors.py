"""The one error class that Python does not already have."""


class DeviceError(RuntimeError):
    """A device is missing, lacks something that the call needs, or failed."""
