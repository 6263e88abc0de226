"""Makes the source of random programs of views, joins, reductions, products and writes in place.

Some end in masked attention of which only a part is read, so that rows are left out.
"""

import random

import torch
import torch.nn.functional as F

EXAMPLE = (11, 13)
SIZES = [EXAMPLE, (0, 0), (0, 5), (4, 0), (1, 1), (1, 6), (9, 1), (2, 3), (8, 16), (19, 35)]
STATEMENTS = 9
MOST_ELEMENTS = 40_000
ATTENDING = 0.2


def make_inputs(n, m):
    """Small whole numbers, so that every order of summation gives the same result."""
    return [torch.randint(-4, 5, shape).float() for shape in [(n, m), (m, 4, n), (n,)]]


def project(x, width):
    """A product by whole weights, so that it is exact on whole numbers."""
    weights = torch.tensor(
        [
            [(row * 3 + row * column) % 5 - 2.0 for row in range(width)]
            for column in range(x.size(-1))
        ]
    )
    return x @ weights


def attend(x, allowed):
    heads = project(x, 4)[:, None] / 8
    return x + F.scaled_dot_product_attention(heads, heads, heads, allowed)[:, 0]


def compile_source(source):
    scope = {"torch": torch, "F": F, "project": project, "attend": attend}
    exec(source, scope)
    return scope["program"]


class Generator:
    """Adds one statement at a time, and keeps it only if eager can run it at every size."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.names = ["a", "b", "c"]
        self.shapes = self.probe([])

    def source(self, lines=None, results=None):
        body = [
            *(self.lines if lines is None else lines),
            f"return [{', '.join(results or self.names)}]",
        ]
        return "def program(a, b, c):\n" + "".join(f"    {line}\n" for line in body)

    def probe(self, lines, names=None):
        """For each variable, its shape at each of SIZES."""
        program = compile_source(self.source(lines, names))
        runs = [program(*make_inputs(*size)) for size in SIZES]
        return {
            name: [run[index].shape for run in runs]
            for index, name in enumerate(names or self.names)
        }

    def generate(self):
        while len(self.lines) < STATEMENTS:
            x = self.random.choice(self.names[-4:] if self.random.random() < 0.7 else self.names)
            kind = self.random.choice(
                [self.view] * 3 + [self.join, self.combine, self.reduce, self.write, self.multiply]
            )
            text = kind(x)
            names = self.names if kind == self.write else [*self.names, f"v{len(self.names)}"]
            line = text if kind == self.write else f"{names[-1]} = {text}"
            try:
                shapes = self.probe([*self.lines, line], names)
            except (RuntimeError, IndexError):
                continue
            if shapes[names[-1]][-1].numel() <= MOST_ELEMENTS and len(shapes[names[-1]][0]) <= 5:
                self.lines.append(line)
                self.names, self.shapes = names, shapes
        results = [self.names[-1], *self.random.sample(self.names[:-1], 2)]
        if self.random.random() < ATTENDING:
            results.append(self.masked_ending())
        return self.source(results=results)

    def masked_ending(self):
        """It comes last, since attention gives no whole numbers."""
        x = self.random.choice([name for name in self.names if self.rank(name) == 2])
        allowed = self.random.choice(
            [
                "keep[:, None, None]",
                "keep[:, None, None] & (places <= places[:, None])",
                "torch.where(keep[:, None, None] & (places + 2 > places[:, None]), 0.0, -3e38)",
            ]
        )
        self.lines += [
            f"keep, places = {x} > {self.random.randint(-3, 2)}, torch.arange({x}.size(1))",
            f"allowed = {allowed}",
            # A row that is skipped counts as finite, as docs/less-work.md says.
            f"tokens = project({x}[..., None].nan_to_num().clamp(-4, 4), 4)",
            "rows = attend(attend(tokens, allowed), allowed)",
        ]
        return self.random.choice(
            ["rows[:, -1:]", "rows[:, -3::2]", "(rows * keep[..., None]).sum(1)"]
        )

    def rank(self, x):
        return len(self.shapes[x][0])

    def axis(self, x):
        return self.random.randrange(max(self.rank(x), 1))

    def sizes(self, x, axis):
        return [shape[axis] for shape in self.shapes[x]]

    def sizes_of(self, x):
        """In terms of the inputs. Export would simplify `x.shape` under guards that we strip."""
        known = {"a.size(0)": self.sizes("a", 0), "a.size(1)": self.sizes("a", 1)}
        known |= {str(size): [size] * len(SIZES) for size in range(1, 9)}
        return "[{}]".format(
            ", ".join(
                next((text for text, sizes in known.items() if sizes == self.sizes(x, axis)), "-1")
                for axis in range(self.rank(x))
            )
        )

    def partner(self, x, agree):
        """A variable whose sizes agree with those of `x` at every size, not by accident at some."""
        return self.random.choice([y for y in self.names if agree(y)] or [x])

    def broadcasts(self, x, y, one_way=False):
        ones = [1] * len(SIZES)
        for axis in range(-min(self.rank(x), self.rank(y)), 0):
            ours, theirs = self.sizes(x, axis), self.sizes(y, axis)
            if theirs not in (ours, ones) and (one_way or ours != ones):
                return False
        return True

    def subscript(self, x):
        start, stop = (self.random.choice(["", "", "1", "2", "-1", "-3", "5"]) for _ in range(2))
        return f"{x}[{':, ' * self.axis(x)}{start}:{stop}:{self.random.choice([1, 1, 2, 3])}]"

    def view(self, x):
        axis, other = self.axis(x), self.axis(x)
        stretched = [-1] * self.rank(x)
        stretched.insert(axis, self.random.choice([2, "a.size(0)", "a.size(1)"]))
        return self.random.choice(
            [
                self.subscript(x),
                self.subscript(x),
                f"{x}.transpose({axis}, {other})",
                f"{x}.permute({self.random.sample(range(self.rank(x)), self.rank(x))})",
                f"{x}.unsqueeze({axis})",
                f"{x}.select({axis}, {self.random.choice([0, -1, 2])})",
                # Whether a reshape copies depends on the sizes, so these always do.
                f"{x}.flatten({min(axis, other)}, {max(axis, other)}).clone()",
                f"{x}.reshape({self.sizes_of(x)}[::-1]).clone()",
                f"{x}.unsqueeze({axis}).expand({', '.join(map(str, stretched))}).clone()",
                f"{x}.flip({axis})",
            ]
        )

    def join(self, x):
        axis = self.axis(x)
        if self.random.random() < 0.4:
            amounts = [0, 0] * (self.rank(x) - 1 - axis) + [
                self.random.randint(0, 3) for _ in range(2)
            ]
            return f"F.pad({x}, {amounts}, value=2.0)"
        others = [each for each in range(self.rank(x)) if each != axis]
        y = self.partner(
            x,
            lambda y: (
                self.rank(y) == self.rank(x)
                and all(self.sizes(x, i) == self.sizes(y, i) for i in others)
            ),
        )
        return f"torch.cat([{x}, {y}], {axis})"

    def combine(self, x):
        y = self.partner(x, lambda y: self.broadcasts(x, y))
        return self.random.choice(
            [
                f"{x} + {y}",
                f"{x} * {y}.sign()",
                f"torch.where({x} > {y}, {x}, 1 - {y})",
                f"{x}.maximum({y})",
            ]
        )

    def reduce(self, x):
        axis, keep = self.axis(x), self.random.random() < 0.5
        return self.random.choice(
            [
                f"{x}.sum({axis}, keepdim={keep}).clamp(-9, 9)",
                f"{x}.sum({sorted({axis, self.axis(x)})}, keepdim={keep}).clamp(-9, 9)",
                f"{x}.amax({axis}, keepdim={keep})",
                f"({x} > 2).any({axis}, keepdim={keep}).float()",
                f"({x} - {x}.sum({axis}, keepdim=True)).clamp(-9, 9)",
                f"{x}.cumsum({axis}).clamp(-9, 9)",
            ]
        )

    def multiply(self, x):
        product = f"project({x}[..., None], 3).clamp(-9, 9)"
        return self.random.choice([product, f"{product}[{':, ' * self.axis(x)}-2:]"])

    def write(self, x):
        y = self.partner(x, lambda y: self.broadcasts(x, y, one_way=True))
        part = self.subscript(x)
        return self.random.choice(
            [
                f"{x}.add_({y}.clone())",
                f"{x}.copy_({y} * 2)",
                f"{part}.mul_(-1)",
                f"{part}.fill_(3)",
                f"{x}.relu_()",
            ]
        )


def random_program(seed):
    return Generator(seed).generate()
