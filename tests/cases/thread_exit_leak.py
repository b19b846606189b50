"""A thread that ends without reading its last result must not keep its inputs alive."""

import resource
import threading

import torch

model = torch.nn.Linear(32, 64)


def request():
    with torch.no_grad():
        model(torch.rand(2048, 32))


def serve(count):
    for _ in range(count):
        thread = threading.Thread(target=request)
        thread.start()
        thread.join()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


before = serve(100)
print("grew by under 50 MB:", serve(1000) - before < 50)
