"""Switches for how `Module.to`, its kin and `load_state_dict` replace parameters. By default they change the data."""

_overwrites = _swaps = False


def set_overwrite_module_params_on_conversion(value: bool) -> None:
    """Make conversions give the module new parameters, and leave the old ones as they are."""
    global _overwrites
    _overwrites = value


def get_overwrite_module_params_on_conversion() -> bool:
    return _overwrites


def set_swap_module_params_on_conversion(value: bool) -> None:
    """Make conversions and loading use `utils.swap_tensors`. This prevails over the other switch."""
    global _swaps
    _swaps = value


def get_swap_module_params_on_conversion() -> bool:
    return _swaps
