"""A table of named cases, each a function of a library and one of its vision packages."""

import numpy as np


class Cases(dict):
    def add(self, *variants):
        """Register a body once, or once for each variant of its further arguments."""

        def register(body):
            for variant in variants or [()]:
                arguments = variant if isinstance(variant, tuple) else (variant,)
                name = " ".join([body.__name__, *map(str, arguments)])
                self[name] = lambda lib, package, arguments=arguments: body(lib, package, *arguments)
            return body

        return register


def normal(lib, *shape, seed=0, dtype="float32"):
    return lib.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype), requires_grad=True)
