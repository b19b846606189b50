"""A bad label in a child process must fail that process, or its pool task."""

import io
import multiprocessing
import sys

import torch

model = torch.nn.Linear(3, 3)


def train(_=None):
    sys.stderr = io.StringIO()
    out = model(torch.ones(2, 3))
    torch.nn.functional.cross_entropy(out, out.argmax(1) + 9).backward()
    return "no error"


if __name__ == "__main__":
    child = multiprocessing.Process(target=train)
    child.start()
    child.join()
    print("exit code", child.exitcode)
    with multiprocessing.Pool(1) as pool:
        try:
            print(pool.apply(train))
        except IndexError:
            print("IndexError")
