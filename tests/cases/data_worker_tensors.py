import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

offset = (torch.ones(64, 64) @ torch.ones(64, 2))[0]  # runtime is busy before workers start


class Rows(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 5

    def __getitem__(self, i):
        return {"x": self.transform(torch.full((2,), float(i))), "w": i / 2, "by": get_worker_info().id}


# A lambda and no __main__ guard, as Linux scripts that rely on fork are written.
loader = DataLoader(Rows(lambda t: t * 2 + offset), batch_size=2, num_workers=2, timeout=60)
for _ in range(2):
    for b in loader:
        print(b["x"].tolist(), b["by"].tolist(), str(b["w"].dtype), str(b["by"].dtype))
