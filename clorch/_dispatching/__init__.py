"""Python dispatch: calls become operators of `torch.ops`, which modes and tensor subclasses carry out."""
