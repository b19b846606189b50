"""Where data lies: values, storages and the windows onto them."""
