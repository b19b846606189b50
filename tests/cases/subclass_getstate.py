"""A Tensor subclass whose __getstate__ returns __dict__ saves a file that loads with weights_only."""

import io

import torch


class Tagged(torch.Tensor):
    def __getstate__(self):
        return (1, self.__dict__)

    def __setstate__(self, state):
        self.__dict__.update(state[1])


t = torch.ones(1).as_subclass(Tagged)
t.tag = "a"
print(list(vars(t)))
file = io.BytesIO()
torch.save(t, file)
with torch.serialization.safe_globals([Tagged]):
    print(torch.load(io.BytesIO(file.getvalue())).tag)
