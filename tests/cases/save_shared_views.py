import io

import torch

whole = torch.arange(6).view(2, 3)
gain = torch.nn.Parameter(torch.tensor([1.5], dtype=torch.bfloat16))
for _ in range(2):
    buf = io.BytesIO()
    torch.save({"whole": whole, "col": whole[:, 1], "flip": whole.t(), "a": gain, "b": gain}, buf)
    buf.seek(0)
    got = torch.load(buf, map_location="cpu")
    got["col"].add_(40)
    print(got["whole"].tolist(), got["flip"].tolist(), whole.tolist())
print(list(got["col"].stride()), got["col"].storage_offset(), got["flip"].is_contiguous())
print(got["a"] is got["b"], type(got["a"]).__name__, str(got["a"].dtype), got["a"].requires_grad)
